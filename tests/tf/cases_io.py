"""`tf.io`, `tf.sparse` and `tf.train`."""

import numpy as np

import feedline as fl
from tests.tf.harness import fails

RECORDS = [
    fl.io.encode_example({"id": 1, "name": "ada", "ids": [3, 4], "steps": [1], "w": [0.5, 1.5], "tags": ["a", "b"]}),
    fl.io.encode_example({"id": 2, "ids": [5], "w": [2.5, 3.5]}),
    fl.io.encode_example({"id": 3, "name": b"\0", "w": [0.0, 1.0], "tags": ["c"]}),
]
SEQUENCES = [
    fl.io.encode_sequence_example({"id": 1, "tags": ["a"]}, {"x": [1, 2], "ids": [[1], [2, 3]]}),
    fl.io.encode_sequence_example({"id": 2}, {"x": [3], "ids": [[4, 5, 6]]}),
]
LINES = ["1,2.5,a", ",,", '3,-1e3,"b,""c"""', " 4 ,nan, d"]
SPARSE = "tf.sparse.SparseTensor([[0, 1], [2, 0]], [7, 3], [3, 2])"


def spec(tf):
    return {
        "w": tf.io.FixedLenFeature([2], tf.float32),
        "name": tf.io.FixedLenFeature((), tf.string, default_value=""),
        "id": tf.io.FixedLenFeature([], tf.int64, -1),
        "absent": tf.io.FixedLenFeature([2], tf.int64, default_value=np.array([1, 2])),
        "tags": tf.io.VarLenFeature(tf.string),
        "steps": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        "rows": tf.io.RaggedFeature(tf.int64, value_key="ids"),
    }


def parsing(tf):
    batch = tf.io.parse_example(RECORDS, spec(tf))
    singles = [tf.io.parse_single_example(record, spec(tf)) for record in RECORDS]
    dense = [tf.sparse.to_dense(each["tags"], "-") for each in (batch, *singles)]
    return batch, singles, dense, list(batch), singles[0]["tags"].values, spec(tf)["w"].dtype


def features(tf):
    return [
        tf.io.parse_example(RECORDS[:1], {"ids": feature})
        for feature in (
            tf.io.FixedLenFeature([2, 1], tf.int64, tf.convert_to_tensor([[0], [0]], tf.int64)),
            tf.io.FixedLenFeature([1, 2], tf.int64, [[0, 0]]),
            tf.io.FixedLenSequenceFeature([2], tf.int64, True),
            tf.io.VarLenFeature(tf.int64),
            tf.io.RaggedFeature(tf.int64),
        )
    ]


def sequences(tf):
    context = {"id": tf.io.FixedLenFeature([], tf.int64), "tags": tf.io.VarLenFeature(tf.string)}
    results = []
    for kind in tf.io.VarLenFeature, tf.io.RaggedFeature:
        lists = {"x": tf.io.FixedLenSequenceFeature([], tf.int64), "ids": kind(tf.int64)}
        results.append(tf.io.parse_single_sequence_example(SEQUENCES[0], context, lists))
        results.append(tf.io.parse_sequence_example(SEQUENCES, context, lists))
    return results


def example(tf):
    feature = {
        "b": tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"a\n\xff", b""])),
        "f": tf.train.Feature(float_list=tf.train.FloatList(value=np.array([0.1, 2]))),
        "i": tf.train.Feature(int64_list=tf.train.Int64List(value=[np.int32(-1), 2**40, tf.convert_to_tensor(3)])),
        "empty": tf.train.Feature(int64_list=tf.train.Int64List(value=[])),
        "none": tf.train.Feature(),
    }
    return tf.train.Example(features=tf.train.Features(feature=feature))


def described(message):
    kinds = {key: feature.WhichOneof("kind") for key, feature in message.feature.items()}
    return {key: kind and (kind, list(getattr(message.feature[key], kind).value)) for key, kind in kinds.items()}


def writing_an_example(tf):
    made = example(tf)
    read = tf.train.Example.FromString(serialized := made.SerializeToString())
    return described(made.features), described(read.features), read == made, fl.io.parse_single_example(serialized)


def filling_an_example(tf):
    made = tf.train.Example()
    made.ParseFromString(RECORDS[0])
    feature = made.features.feature
    feature["new"].float_list.value.extend([1.5, 2])
    feature["ids"].int64_list.value.append(9)
    feature["name"].bytes_list.value[:] = [b"x"]
    feature["copy"].CopyFrom(feature["ids"])
    del feature["w"]
    other = list(feature["id"].float_list.value), feature["id"].HasField("int64_list"), "w" in feature
    return described(tf.train.Example.FromString(made.SerializeToString()).features), other


def messages_hold_copies(tf):
    values = tf.train.Int64List(value=[1])
    feature = tf.train.Feature(int64_list=values)
    features = tf.train.Features(feature={"a": feature})
    values.value.append(2)
    feature.int64_list.value.append(3)
    return described(features), str(tf.train.Example(features={"feature": {"a": {"bytes_list": {"value": [b"'"]}}}}))


def sequence_example(tf):
    steps = [tf.train.Feature(int64_list=tf.train.Int64List(value=[n])) for n in (1, 2)]
    lists = tf.train.FeatureLists(feature_list={"x": tf.train.FeatureList(feature=steps)})
    made = tf.train.SequenceExample(context=example(tf).features, feature_lists=lists)
    made.feature_lists.feature_list["y"].feature.add().float_list.value.append(0.5)
    read = tf.train.SequenceExample.FromString(serialized := made.SerializeToString())
    parsed = fl.io.parse_single_sequence_example(serialized, None, {"x": fl.io.FixedLenSequenceFeature([], "int64")})
    return described(read.context), str(read.feature_lists.feature_list["y"]), parsed


def record_files(tf):
    with tf.io.TFRecordWriter("a", tf.io.TFRecordOptions(compression_type="GZIP")) as writer:
        writer.write(b"one")
        writer.write(tf.io.serialize_tensor([1.5]).numpy())
    tf.io.write_file("made/b", tf.convert_to_tensor("text"))
    return tf.data.TFRecordDataset("a", "GZIP"), tf.io.read_file("made/b"), tf.io.matching_files("made/*")


def files(tf):
    tf.io.gfile.makedirs("d/e/f")
    tf.io.gfile.mkdir("d/e")
    with tf.io.gfile.GFile(tf.io.gfile.join("d", "a.txt"), "w") as file:
        file.write("é\r\nb\n")
    with tf.io.gfile.GFile("d/a.txt", "ab") as file:
        file.write(b"c")
    tf.io.gfile.copy("d/a.txt", "d/.b")
    tf.io.gfile.copy("d/a.txt", "c")
    tf.io.gfile.rename("c", "d/e/c", overwrite=True)
    with tf.io.gfile.GFile("d/.b") as text, tf.io.gfile.GFile("d/e/c", "rb") as raw:
        found = [text.readline(), list(text), raw.read(2), raw.tell(), raw.size(), raw.readlines()]
    found += [sorted(tf.io.gfile.glob(pattern)) for pattern in ("d/*", "*", ["d/*.txt", "d/*/c"], "x/*", "d/[^a]")]
    found += [sorted(tf.io.gfile.listdir("d")), [(top, a, sorted(b)) for top, a, b in tf.io.gfile.walk("d")]]
    found += [tf.io.gfile.stat("d/.b").length, tf.io.gfile.stat("d").is_directory, tf.io.gfile.isdir("d/.b")]
    tf.io.gfile.remove("d/.b")
    tf.io.gfile.rmtree("d/e")
    return found, [tf.io.gfile.exists(path) for path in ("d", "d/.b", "d/e")]


def errors(tf):
    tf.io.write_file("a", "not records " * 9)
    tf.io.write_file("c", "")
    attempts = [
        (tf.errors.NotFoundError, lambda: tf.io.read_file("b")),
        (tf.errors.NotFoundError, lambda: tf.io.gfile.listdir("b")),
        (tf.errors.AlreadyExistsError, lambda: tf.io.gfile.copy("a", "c")),
        (tf.errors.DataLossError, lambda: list(tf.data.TFRecordDataset("a"))),
        (tf.errors.InvalidArgumentError, lambda: tf.io.parse_single_example(b"", spec(tf))),
        (tf.errors.OutOfRangeError, lambda: iter(tf.data.Dataset.range(0)).get_next()),
        (tf.errors.OpError, lambda: tf.io.decode_csv("x", [0])),
    ]
    caught = []
    for kind, attempt in attempts:
        try:
            attempt()
        except kind as error:
            caught.append(isinstance(error, tf.errors.PermissionDeniedError))
    return caught


CASES = [
    parsing,
    features,
    sequences,
    writing_an_example,
    filling_an_example,
    messages_hold_copies,
    sequence_example,
    record_files,
    files,
    errors,
    fails("tf.io.parse_single_example(RECORDS, spec(tf))"),
    *(fails(f"tf.train.{made}") for made in ("Int64List(value=[1.5])", "BytesList(value=['a'])", "Int64List(value=1)")),
    *(fails(f"tf.train.{made}") for made in ("FloatList(value=['1'])", "FloatList(value=np.ones((2, 2)))")),
    fails("tf.train.Example.FromString(b'\\n\\xff')"),
    "tf.io.decode_raw(b'\\1\\0\\2\\0', tf.int16), tf.io.decode_raw(['ab', 'c'], tf.uint8, fixed_length=2)",
    "tf.io.decode_raw(b'\\1\\0', out_type=tf.uint16, little_endian=False)",
    "[tf.io.serialize_tensor(value) for value in ([[1, 2]], 1.5, 'a', np.ones(2))]",
    "tf.io.parse_tensor(tf.io.serialize_tensor(['a']), tf.string)",
    "tf.io.parse_tensor(tf.io.serialize_tensor(1), 'int32')",
    fails("tf.io.parse_tensor(tf.io.serialize_tensor(1), tf.int64)"),
    "tf.io.encode_base64([b'\\xff\\xfe', b'']), tf.io.encode_base64('a', pad=True), tf.io.decode_base64('__4')",
    "[tf.io.decode_csv(lines, [[0], [0.5], ['x']]) for lines in (*LINES, LINES, LINES[:2], [LINES[:2]])]",
    "tf.io.decode_csv(LINES[0], [tf.constant([], tf.int64), np.float64(1), tf.constant([], 'string')])",
    "[tf.io.decode_csv(line, [1, ''], ';', False, '?', [0, 2]) for line in ('?;x;\"a', ['2;;?'])]",
    *(
        fails(f"tf.io.decode_csv({line}, [[], 0])")
        for line in ("',1'", "'1'", "'1,2.5'", "['1,2,3', '4']", "['1,9e99']")
    ),
    f"tf.sparse.to_dense({SPARSE}), tf.sparse.to_dense({SPARSE}, -1), tf.sparse.to_indicator({SPARSE}, 8)",
    f"tf.sparse.reshape({SPARSE}, [2, -1]), tf.sparse.from_dense([[0, 1.5]]), tf.sparse.from_dense(['', 'a'])",
    "tf.sparse.reorder(tf.SparseTensor([[1, 0], [0, 1]], [1, 2], [2, 2]))",
    fails("tf.sparse.to_dense(tf.SparseTensor([[2]], [1], [2]))"),
    fails("tf.sparse.to_dense(tf.SparseTensor([[1], [1]], [1, 2], [2]))"),
]
