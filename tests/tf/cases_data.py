"""`tf.data`, and functions inside it."""

import collections
import gzip
from pathlib import Path

import numpy as np

import feedline as fl
from tests.tf.cases_io import RECORDS, spec
from tests.tf.harness import fails

Pair = collections.namedtuple("Pair", "x y")
TEN, WORDS = "tf.data.Dataset.range(10)", "tf.data.Dataset.from_tensor_slices(['a', 'bb', 'a'])"
TABLE = 'id,price,city,big,none\n1,2.5,Oslo,1,\n2,,"a,\nb",3000000000,\n007,?,NA,3,\n,1e3, é,4,\n'


def rows(tf):
    """Rows of one to four numbers."""
    return tf.data.Dataset.range(1, 5).map(lambda n: tf.convert_to_tensor([1, 2, 3, 4])[:n])


def records(tf):
    return tf.data.Dataset.from_tensor_slices(RECORDS)


def table(name="t.csv"):
    Path(name).write_bytes(gzip.compress(TABLE.encode()) if name.endswith("gz") else TABLE.encode())
    return name


def shards():
    return fl.io.write_tfrecords(RECORDS * 3, "part", num_shards=2)


def values_in_a_function(tf):
    def function(element, label):
        image = element.pop("image")
        image.set_shape([2, None])
        return {"half": image / 2, "is": element["name"] == "b", "axes": image.shape.as_list(), "n": 1}, [0.5], label

    columns = {"image": np.ones((2, 2, 3), np.uint8), "name": ["a", "b"]}
    ds = tf.data.Dataset.from_tensor_slices((columns, [1, 2])).map(function, num_parallel_calls=tf.data.AUTOTUNE)
    return ds, ds.batch(2), ds.element_spec, ds.batch(2).element_spec


def parsing_alone(tf):
    features = {name: feature for name, feature in spec(tf).items() if name not in ("rows", "steps")}

    def pair(record):
        parsed = tf.io.parse_example(record, features)
        return [parsed["tags"], {"w": parsed["w"]}]

    whole = records(tf).map(lambda record: tf.io.parse_single_example(record, features))
    after = records(tf).batch(2).map(lambda batch: tf.io.parse_example(batch, spec(tf)))
    dense = whole.batch(3).map(lambda batch: tf.sparse.to_dense(batch["tags"]))
    return (
        whole,
        whole.batch(2),
        after,
        dense,
        records(tf).map(pair),
        records(tf).batch(2).map(pair),
        whole.element_spec,
    )


def sparse_elements(tf):
    sparse = tf.SparseTensor([[0, 1], [2, 0]], [7, 3], [3, 2])
    built = tf.data.Dataset.range(3).map(lambda n: tf.SparseTensor([[0, n]], [1.5], [1, n + 1]))
    sliced = tf.data.Dataset.from_tensor_slices(sparse)
    return (
        built,
        built.batch(2),
        built.take(2).batch(1).batch(2),
        sliced,
        sliced.batch(2),
        tf.data.Dataset.from_tensors(sparse),
    )


def generators(tf):
    def generator(count, prefix):
        for n in range(count):
            yield {"ids": [n] * n, "name": prefix.decode() + "é"}, tf.convert_to_tensor(0.5)

    signature = {"ids": tf.TensorSpec([None], tf.int32), "name": tf.TensorSpec((), tf.string)}, tf.TensorSpec([])
    new = tf.data.Dataset.from_generator(generator, args=(3, "p"), output_signature=signature)
    old = tf.data.Dataset.from_generator(lambda: [(1, ["a"])], (tf.int64, tf.string), ((), tf.TensorShape([None])))
    ragged = tf.RaggedTensor.from_row_lengths([1, 2, 3], [1, 2])
    uneven = tf.data.Dataset.from_generator(lambda: [ragged], output_signature=tf.RaggedTensorSpec([2, None], tf.int32))
    return new, new.padded_batch(2), new.element_spec, old, uneven, uneven.element_spec


def iterators(tf):
    ds = tf.data.Dataset.from_tensor_slices(({"name": ["a", "b"]}, [[1], [2]]))
    iterator, arrays = iter(ds), ds.as_numpy_iterator()
    found = [
        iterator.get_next(),
        iterator.get_next_as_optional().get_value(),
        iterator.get_next_as_optional().has_value(),
    ]
    kinds = isinstance(iterator, tf.data.Iterator), isinstance(arrays, tf.data.NumpyIterator)
    return found, kinds, arrays.next(), list(arrays), [row.tolist() for row in ragged_batches(tf)[0]]


def ragged_batches(tf):
    return list(rows(tf).ragged_batch(2).as_numpy_iterator())


def readers(tf):
    Path("a.txt").write_bytes(b"ab\r\ncd\n")
    paths = shards()
    listed = tf.data.Dataset.list_files(["./part-*", "./nothing-*"], shuffle=False)
    return (
        listed,
        list(listed.as_numpy_iterator()),
        listed.interleave(tf.data.TFRecordDataset, cycle_length=2, num_parallel_calls=tf.data.AUTOTUNE),
        tf.data.TFRecordDataset(listed, num_parallel_reads=2),
        tf.data.TFRecordDataset(tf.convert_to_tensor(paths), compression_type="", buffer_size=1000),
        tf.data.Dataset.from_tensors("a.txt").flat_map(lambda path: tf.data.TextLineDataset([path]).skip(1)),
        tf.data.FixedLengthRecordDataset(Path("a.txt"), record_bytes=3, header_bytes=1),
    )


def options(tf):
    first, second = tf.data.Options(), tf.data.Options()
    first.experimental_deterministic = False
    first.threading = tf.data.ThreadingOptions()
    first.experimental_threading.private_threadpool_size = 48
    first.experimental_slack = True
    first.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    second.autotune = tf.data.experimental.AutotuneOptions()
    second.experimental_optimization = tf.data.experimental.OptimizationOptions()
    second.experimental_distribute = tf.data.experimental.DistributeOptions()
    before = second.experimental_distribute.auto_shard_policy.name, second.deterministic
    second.autotune.ram_budget, second.threading.max_intra_op_parallelism = 2**30, 1
    second.experimental_optimization.map_parallelization = True
    second.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    ds = tf.data.Dataset.range(3).with_options(first).with_options(second)
    merged = ds.options()
    threads = merged.threading.private_threadpool_size, merged.threading.max_intra_op_parallelism
    return ds, before, merged.deterministic, threads, int(merged.experimental_distribute.auto_shard_policy)


def saving(tf):
    tf.data.experimental.save(rows(tf), "saved")
    tf.data.experimental.TFRecordWriter("out", "GZIP").write(records(tf))
    parsed = records(tf).map(lambda record: tf.io.parse_single_example(record, spec(tf))).cache("cached")
    snapshot = rows(tf).apply(tf.data.experimental.snapshot("snapshot"))
    return tf.data.experimental.load("saved"), tf.data.TFRecordDataset("out", "GZIP"), parsed, parsed, snapshot


def seeds(tf):
    def twice(ds):
        return [int(x) for x in ds.take(20)] == [int(x) for x in ds.take(20)]

    endless = [tf.data.Dataset.range(n, n + 1).repeat() for n in range(2)]
    return [
        twice(tf.data.experimental.RandomDataset(1)),
        twice(tf.data.Dataset.random(1, rerandomize_each_iteration=True)),
        twice(tf.data.experimental.sample_from_datasets(endless, tf.convert_to_tensor([0.5, 0.5]), seed=1)),
        twice(tf.data.Dataset.range(99).shuffle(99, seed=1)),
    ]


def functions(tf):
    @tf.function(input_signature=[tf.TensorSpec([], tf.float64)])
    def declared(x):
        return [x, {"n": 1}]

    class Model:
        @tf.function
        def scale(self, x, by=2):
            return x * by

    @tf.numpy_function(Tout=tf.float64)
    def root(x):
        return np.sqrt(x)

    def mapped(word):
        size, upper = tf.py_function(
            lambda w: (len(w.numpy()), w.numpy().decode().upper()), [word], [tf.int64, "string"]
        )
        size.set_shape([])
        return size, upper, tf.numpy_function(lambda w: np.frombuffer(w, np.uint8), [word], tf.uint8), root(size)

    words = tf.data.Dataset.from_tensor_slices(["a", "bb"]).map(mapped)
    return declared(1), Model().scale(np.ones(2), by=3), words, tf.data.Dataset.range(3).map(Model().scale)


X = "tf.data.experimental"


def later_values(tf):
    """Only code that is not traced sees them."""
    size, numbers = 2, tf.data.Dataset.range(3)

    def scaled(x):
        return x * size

    eager = tf.py_function(Tout=tf.int64)(scaled)
    datasets = [
        numbers.map(tf.function(scaled)),
        numbers.filter(lambda x: x < size),
        numbers.flat_map(lambda x: tf.data.Dataset.from_tensors(x).map(scaled)),
        numbers.map(lambda x: tf.numpy_function(scaled, [x], tf.int64)),
        numbers.map(eager),
        tf.data.Dataset.from_generator(lambda: [size], tf.int32),
    ]
    size = 3
    return datasets


CASES = [
    later_values,
    values_in_a_function,
    parsing_alone,
    sparse_elements,
    generators,
    iterators,
    readers,
    options,
    saving,
    seeds,
    functions,
    fails("tf.py_function(lambda: 1.5, [], tf.int32)"),
    fails(f"{TEN}.map(lambda x: object())"),
    "tf.data.AUTOTUNE, tf.data.INFINITE_CARDINALITY, tf.data.UNKNOWN_CARDINALITY",
    "tf.data.Dataset.from_tensors((1, 1.5, 'a', [True], None)), tf.data.Dataset.from_tensor_slices([(1, 2), (3, 4)])",
    "tf.data.Dataset.from_tensor_slices(Pair([1, 2], np.array(['a', 'b']))).map(lambda pair: pair).batch(2)",
    f"{TEN}.map(lambda x: (x, None)).batch(4), {TEN}.map(lambda x: [x, 1]), {TEN}.map(lambda x: {{'a': [x, 1]}})",
    f"{WORDS}.filter(lambda word: word != 'a'), {WORDS}.unique()",
    f"{WORDS}.enumerate(), {WORDS}.take_while(lambda w: w == 'a')",
    f"{TEN}.cardinality(), len({TEN}), {TEN}.repeat().cardinality() == tf.data.INFINITE_CARDINALITY",
    f"{TEN}.take({TEN}.cardinality() // 2), {TEN}.batch(4).unbatch().shard(2, 1), {TEN}.take(1).get_single_element()",
    f"{TEN}.reduce(np.int64(0), lambda a, b: a + b), {TEN}.reduce((0, 0.5), lambda a, b: (a[0] + 1, a[1] * 2))",
    f"{TEN}.window(3, 2, drop_remainder=True).flat_map(lambda window: window.batch(3))",
    f"tf.data.Dataset.zip(({TEN}, {WORDS})).window(2).flat_map(lambda a, b: tf.data.Dataset.zip(a, b).batch(2))",
    f"{TEN}.group_by_window(lambda x: x % 2, lambda key, ds: ds.batch(key + 2), window_size_func=lambda key: key + 2)",
    "rows(tf).padded_batch(2, tf.TensorShape([5]), tf.convert_to_tensor(-1))",
    "rows(tf).padded_batch(3, padded_shapes=[-1])",
    f"{WORDS}.batch(2).padded_batch(2, padding_values='-')",
    "rows(tf).ragged_batch(3).map(lambda rows: rows.to_tensor())",
    "tf.data.Dataset.from_tensor_slices(tf.RaggedTensor.from_row_lengths([1, 2, 3], [1, 2])).batch(2)",
    f"{X}.Counter(5, 2, tf.int32).take(3), {X}.cardinality({TEN}), {X}.at({TEN}, 3), {X}.get_structure({WORDS})",
    f"{X}.get_single_element({TEN}.batch(10)), {X}.from_list([(1, 'a'), (2, 'b')])",
    f"{X}.choose_from_datasets([{TEN}.take(1), {TEN}], tf.data.Dataset.range(2).repeat(3))",
    f"callable({X}.enable_debug_mode), {X}.AUTOTUNE",
    *(
        f"{source}.apply({X}.{transformation})"
        for source, transformation in [
            (TEN, "map_and_batch(lambda x: x * 2, batch_size=4, num_parallel_batches=2, drop_remainder=True)"),
            (TEN, "parallel_interleave(lambda x: tf.data.Dataset.from_tensors(x).repeat(3), 2, 2)"),
            (f"{TEN}.take(1)", "shuffle_and_repeat(5, 3, seed=0)"),
            (TEN, "assert_cardinality(10)"),
            (TEN, "enumerate_dataset(1)"),
            (TEN, "group_by_window(lambda x: x % 3, lambda key, ds: ds.batch(2), 2)"),
            (TEN, "scan(np.int64(0), lambda total, x: (total + x, total))"),
            (TEN, "take_while(lambda x: x < 3)"),
            (f"{TEN}.take(1)", "rejection_resample(lambda x: 0, [1.0], [1.0], seed=0)"),
            (WORDS, "unique()"),
            (f"{TEN}.batch(3)", "unbatch()"),
            ("rows(tf)", "bucket_by_sequence_length(lambda row: tf.shape(row)[0], [3], [2, 2], padding_values=9)"),
            ("rows(tf)", "dense_to_ragged_batch(3)"),
            ("rows(tf)", "dense_to_sparse_batch(3, [5])"),
            ("records(tf).batch(2)", "parse_example_dataset(spec(tf))"),
            (f"{WORDS}.map(lambda word: tf.io.decode_raw(word, tf.int16))", "ignore_errors()"),
        ]
    ),
    f"{X}.CsvDataset(table(), [0, 0.5, tf.string, tf.int64, 'x'], header=True, na_value='?').batch(3)",
    f"{X}.CsvDataset([table('t.gz')], ['', ''], 'GZIP', select_cols=[0, 2])",
    f"{X}.CsvDataset(table(), [-1], header=True, exclude_cols=[1, 2, 3, 4])",
    fails(f"{X}.CsvDataset(table(), [tf.int32], header=True, select_cols=[0])"),
    f"{X}.make_csv_dataset(table(), 3, label_name='id', na_value='?', num_epochs=2, shuffle=False)",
    f"{X}.make_csv_dataset(table(), 3, select_columns=['city', 0], column_defaults=[9.5, ''], shuffle=False).take(3)",
    f"{X}.make_csv_dataset([table(), table('u.csv')], 8, list('abcde'), num_parallel_reads=2, shuffle=False).take(1)",
    f"sorted(next({X}.make_csv_dataset(table(), 4, num_epochs=1).as_numpy_iterator())['city'])",
    f"{X}.make_csv_dataset(table(), 4, None, [0.5], None, [1], num_epochs=1, shuffle=False, ignore_errors=True)",
    fails(f"{X}.make_csv_dataset(table(), 3, label_name='absent')"),
    f"{X}.make_batched_features_dataset(shards(), 4, spec(tf), label_key='id', num_epochs=2, shuffle=False)",
    f"{X}.make_batched_features_dataset(shards(), 4, spec(tf), reader_num_threads=2, shuffle=False).take(4)",
    "tf.TensorSpec([None], 'int32') == tf.TensorSpec((None,), tf.int32), tf.SparseTensorSpec([2], tf.int64)",
    "tf.TensorSpec.from_tensor(tf.convert_to_tensor([1])).is_compatible_with(tf.TensorSpec(None, tf.int32))",
    "tf.nest.flatten({'b': [1, (2,)], 'a': 3}), tf.nest.pack_sequence_as({'b': 0, 'a': Pair(0, 0)}, [1, 2, 3])",
    "tf.nest.map_structure(lambda a, b: a + b, {'x': [1]}, {'x': [2]}), tf.nest.is_nested('a')",
    fails("tf.nest.map_structure(max, {'x': 1}, {'y': 1})"),
    "tf.compat.as_bytes('é'), tf.compat.as_text(b'a'), tf.compat.as_str('a'), tf.compat.as_str_any(1)",
]
