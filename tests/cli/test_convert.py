import bz2
import dataclasses
import datetime
import gzip
import json
import lzma
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.cli.records.spooling import shuffled
from feedline.formats.csv.options import CsvOptions
from feedline.formats.example.schema import list_record
from feedline.storage.patterns import shard_names
from tests.cli.inputs import PEOPLE, PEOPLE_ROWS, encoded, write, write_tar
from tests.http_server import serve
from tests.record_files import random_records
from tests.support import write_numbers

EXAMPLES = [
    {"id": 2**63 - 1, "x": 0.1, "text": "é\n\u2028", "blob": b"\xff\0", "tokens": [1, -2], "rare": 1.0},
    {"id": -(2**63), "x": np.nan, "text": "", "blob": b"ok", "tokens": np.empty(0, np.int64)},
    {"id": 0, "x": -np.inf, "text": "007", "blob": b"", "tokens": [7], "rare": 1e-45},
]


def meaning(pattern):
    """What a parser sees in each record, whatever the order of its keys."""

    def section(features):
        return {
            key: [[] if step is None else [repr(value) for value in step.tolist()] for step in feature.steps]
            for key, feature in features.items()
            if feature.values is not None and any(step is not None and len(step) for step in feature.steps)
        }

    listed = ((record, list_record(record)) for record in fl.TFRecordDataset(str(pattern)))
    return [(section(found.features), section(found.feature_lists)) if found else record for record, found in listed]


def test_csv_leaves_missing_values_out_and_keeps_types(feedline):
    write("people.csv", PEOPLE)
    feedline("convert people.csv people")
    assert repr([sorted(row.items()) for row in feedline.rows("people")]) == repr(
        [sorted(row.items()) for row in PEOPLE_ROWS]
    )


def test_csv_options(feedline):
    write("data.txt", "Title\n1\tcafé\t?\t1,5\n2\tthé\t3\t\n".encode("cp1252"))
    feedline(
        r"convert data.txt data --from csv --encoding cp1252 --delimiter '\t' --skip-rows 1 --column-names a,b,c,d "
        "--no-header --decimal , --na-values ? --dtype a=str --fill c=-1 --fill d=nan"
    )
    assert feedline.rows("data") == [
        {"a": "1", "b": "café", "c": -1, "d": 1.5},
        {"a": "2", "b": "thé", "c": 3, "d": "NaN"},
    ]


def test_every_csv_option_is_a_flag(feedline):
    listed = feedline("convert --help")
    for option in dataclasses.fields(CsvOptions):
        assert "--" + option.name.replace("_", "-").replace("dtypes", "dtype") in listed


def test_a_gap_after_the_rows_that_fix_the_types(feedline):
    write("late.csv", "n,pad\n" + f"1,{'x' * 1000}\n" * 1200 + ",last\n")
    feedline("convert late.csv late")
    assert feedline("head late --skip 1200 --json") == '{"pad": "last"}\n'


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: ("\ufeff" + text.replace("\n", "\r\n\r\n")).encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_json_lines_have_one_type_for_each_key(feedline, save):
    write(
        "data.jsonl",
        save('{"x": 1, "box": {"w": 2}, "items": [{"n": "é"}, {"n": ""}]}\n{"x": 1.5, "box": null, "items": []}'),
    )
    feedline("convert data.jsonl data")
    first, second = feedline.rows("data")
    assert repr(first) == repr({"x": 1.0, "box.w": 2, "items.n": ["é", ""]})
    assert (second["x"], "box.w" in second) == (1.5, False)


def test_a_json_array_and_the_line_of_a_fault(feedline):
    write("data.json", json.dumps([{"q": "a"}, {"q": "b", "n": 1}], indent=1))
    feedline("convert data.json data")
    assert feedline.rows("data") == [{"q": "a"}, {"q": "b", "n": 1}]
    write("gaps.jsonl", '\n{"x": 1}\n\n\n{"x": "one"}\n')
    assert "gaps.jsonl, line 5: 'x' is text" in feedline.attempt("convert gaps.jsonl out").err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_json_in_another_encoding(feedline, encoding):
    write("data.jsonl", '{"a": "é", "b": 1}\n{"a": "ü", "b": 2}'.encode(encoding))
    feedline(f"convert data.jsonl data --encoding {encoding} --columns a")
    assert feedline.rows("data") == [{"a": "é"}, {"a": "ü"}]


@pytest.mark.parametrize("ending", ["zst", "zstd", "xz", "bz2"])
def test_the_kind_shows_through_a_compression(feedline, ending):
    compress = {"xz": lzma.compress, "bz2": bz2.compress}.get(ending, lambda data: pa.compress(data, "zstd", True))
    for kind, content in ("csv", b"text\nword\n"), ("jsonl", b'{"text": "word"}'), ("txt", b"word\n"):
        write(f"data.{kind}.{ending}", compress(content))
        feedline(f"convert data.{kind}.{ending} out --overwrite")
        assert feedline.rows("out") == [{"text": "word"}]


@pytest.mark.parametrize("given", ["set", "set/", "'set/**'", "set --from parquet"])
def test_a_parquet_folder_as_spark_writes_it(feedline, given):
    write("set/_SUCCESS", "")
    for year, values in (2023, [1, None]), (2024, [2**40]):
        write(f"set/year={year}/.part-0.snappy.parquet.crc", "checksum")
        pq.write_table(pa.table({"n": values}), f"set/year={year}/part-0.snappy.parquet")
    feedline(f"convert {given} out")
    expected = [{"n": 1, "year": 2023}, {"year": 2023}, {"n": 2**40, "year": 2024}]
    assert repr([sorted(row.items()) for row in feedline.rows("out")]) == repr([list(row.items()) for row in expected])
    assert feedline(f"count {given}") == "3\n"


def test_a_folder_of_images_may_hold_a_table_too(feedline):
    write("pets/cat/1.png", encoded(np.zeros((4, 4))))
    pq.write_table(pa.table({"n": [1, 2]}), "pets/metadata.parquet")
    feedline("convert pets out")
    assert [row["class_name"] for row in feedline.rows("out")] == ["cat"]


def test_parquet_tells_nulls_from_nan_and_empty_lists(feedline):
    when = pa.array([None, 1, 2], pa.timestamp("ns"))
    table = pa.table({"when": when, "x": [np.nan, None, 1], "n": [1, None, 3], "list": [[], None, [1]]})
    pq.write_table(table, "data.parquet", use_deprecated_int96_timestamps=True)
    feedline("convert data.parquet data --fill n=-1")
    assert feedline.rows("data") == [
        {"x": "NaN", "n": 1, "list": []},
        {"when": 1, "n": -1},
        {"when": 2, "x": 1.0, "n": 3, "list": [1]},
    ]


def test_parquet_nulls_are_missing(feedline):
    columns = {"id": [2**60 + 1, None], "list": [[1, 2], None], "box": [{"w": 1.5}, None], "text": [None, "b"]}
    pq.write_table(pa.table(columns | {"day": [datetime.date(1970, 1, 3), None]}), "data.parquet")
    assert "'day' is datetime64[D] and is stored as int64" in feedline("convert data.parquet data")
    assert feedline.rows("data") == [{"id": 2**60 + 1, "list": [1, 2], "box.w": 1.5, "day": 2}, {"text": "b"}]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_in_any_layout(feedline, save):
    grid = np.arange(12).reshape(2, 2, 3)
    save("data.npz", grid=np.asfortranarray(grid), big=np.array([1, 2], ">i4"), name=["é", "b"], raw=grid.astype(">u2"))
    assert "'grid' has shape [2, 3] and is stored flat" in feedline("convert data.npz data --raw raw")
    row = fl.io.parse_single_example(list(fl.TFRecordDataset("data"))[1])
    assert (row["big"].tolist(), row["name"].tolist()) == ([2], [b"b"])
    assert row["grid"].tolist() == fl.io.decode_raw(row["raw"][0], "uint16").tolist() == list(range(6, 12))


def test_images_and_tar_members_stay_encoded(feedline):
    cat, dog = encoded(np.zeros((4, 4))), encoded(np.ones((4, 4, 3)), "JPEG")
    write("pets/cat/1.png", cat)
    write("pets/dog/2.jpg", dog)
    write_tar("shard.tar", {"a.png": cat, "a.cls": b"0", "b.jpg": dog})
    feedline("convert pets folder")
    feedline("convert shard.tar shard")
    fl.io.write_tfrecords(
        [
            {"image": cat, "label": 0, "class_name": "cat", "path": "cat/1.png"},
            {"image": dog, "label": 1, "class_name": "dog", "path": "dog/2.jpg"},
        ],
        "expected",
    )
    assert meaning("folder") == meaning("expected")
    expected = [{"__key__": "a", "png": cat, "cls": b"0"}, {"__key__": "b", "jpg": dog}]
    write("expected", frame(list(map(fl.io.encode_example, expected))))
    assert meaning("shard") == meaning("expected")


def test_narrowing_is_reported_and_raw_avoids_it(feedline):
    values = np.array([0.5, 16_777_217.0])
    np.savez("data.npz", rough=values, exact=np.array([0.5, np.nan]))
    (note,) = feedline.json("convert data.npz narrow")["notes"]
    assert "'rough' was narrowed to float32, which rounded 1 of 2 values, at worst 16777217.0 to 16777216" in note
    assert f"Note: {note}" in feedline("size data.npz")
    feedline("convert data.npz whole --raw rough")
    kept = [fl.io.parse_single_example(record)["rough"][0] for record in fl.TFRecordDataset("whole")]
    assert b"".join(kept) == values.tobytes()


@pytest.mark.parametrize("middle", ["rows.jsonl", "rows.jsonl.gz", "rows.parquet"])
@pytest.mark.parametrize("with_lists", [False, True])
def test_round_trips_lose_nothing(feedline, middle, with_lists):
    lists = {"steps": [[1, 2], [3, 4]], "words": [[b"a"], [b"b", b"\xff"]]}
    records = [
        fl.io.encode_sequence_example(row, lists) if with_lists else fl.io.encode_example(row) for row in EXAMPLES
    ]
    write("before", frame([*records, b"\xffno Example"] if "jsonl" in middle else records))
    feedline(f"convert before {middle}")
    feedline(f"convert {middle} after")
    assert meaning("after") == meaning("before")


def test_a_feature_named_as_base64_is_marked_survives_json(feedline):
    fl.io.write_tfrecords([{"b64": "YQ=="}, {"b64": b"\xff"}], "before")
    feedline("convert before rows.jsonl")
    feedline("convert rows.jsonl after")
    assert meaning("after") == meaning("before")


def test_round_trips_of_the_corpus_lose_nothing(feedline, corpus):
    for name, facts in json.loads((corpus / "manifest.json").read_text())["files"].items():
        for middle in ["rows.jsonl", "rows.parquet"] if facts["kind"].endswith("example") else ["rows.jsonl"]:
            feedline(f"convert {corpus / name} {middle} --overwrite")
            feedline(f"convert {middle} after --overwrite")
            assert meaning("after") == meaning(corpus / name), (name, middle)


@pytest.mark.parametrize("asked", ["out --shards 4", "out@4", "out --shard-size 30kB"])
def test_shards_are_even_and_keep_the_order(feedline, asked):
    records = random_records(1000)
    write("data", frame(records))
    done = feedline.json(f"convert data {asked} --compression zlib")
    assert (done["files"], done["records"]) == (shard_names("out", 4), 1000)
    assert list(fl.TFRecordDataset("out@4", "ZLIB")) == records
    assert max(map(os.path.getsize, done["files"])) < 1.2 * min(map(os.path.getsize, done["files"]))


def test_shuffling_is_seeded_and_mixes_the_shards(feedline):
    write_numbers("data", range(1000))
    orders = []
    for seed in 0, 0, 1:
        feedline(f"convert data out@4 --shuffle --seed {seed} --overwrite")
        orders.append(list(map(int, fl.TFRecordDataset("out@4"))))
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == list(range(1000))
    assert 400 < np.mean(orders[0][:250]) < 600


def test_a_shuffle_beyond_memory_is_whole_and_even(tmp_path):
    batches = ([b"%d" % n for n in range(start, start + 100)] for start in range(0, 5000, 100))
    mixed = list(shuffled(batches, np.random.default_rng(0), str(tmp_path), memory=10_000))
    order = [int(record) for batch in mixed for record in batch]
    assert max(map(len, mixed)) < 200
    assert sorted(order) == list(range(5000))
    assert abs(np.corrcoef(order, range(5000))[0, 1]) < 0.05


def test_overwriting_removes_an_earlier_set_of_shards_and_nothing_else(feedline):
    write_numbers("data", range(10))
    write("out-notes-of-mine", "kept")
    feedline("convert data out@3")
    feedline("convert data out@2 --overwrite")
    assert sorted(os.listdir()) == ["data", *shard_names("out", 2), "out-notes-of-mine"]


def test_one_file_and_shards_replace_each_other_unless_one_is_the_input(feedline):
    write_numbers("data", range(10))
    feedline("convert data out@4")
    assert feedline.attempt("convert data out").status == 2
    feedline("convert data out --overwrite")
    assert sorted(os.listdir()) == ["data", "out"]
    feedline("convert data out@2 --overwrite")
    assert sorted(os.listdir()) == ["data", *shard_names("out", 2)]
    feedline("convert out@2 out --overwrite")
    feedline("convert data data@1 --overwrite")
    assert sorted(os.listdir()) == ["data", "data-00000-of-00001", "out", *shard_names("out", 2)]


def test_from_one_store_to_another(feedline, tmp_path):
    write("people.csv", PEOPLE)
    out = f"memory://{tmp_path.name}/people@2"
    with serve(Path.cwd()) as server:
        feedline(f"convert {server.url}/people.csv {out}")
    assert feedline.rows(out) == PEOPLE_ROWS
    assert feedline.attempt(f"convert people.csv {out}").status == 2


@pytest.mark.interop
@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_tensorflow_reads_what_convert_writes(feedline, tf, compression):
    def converted(source):
        paths = feedline.json(f"convert {source} out@2 --compression {compression} --overwrite")["files"]
        return list(tf.data.TFRecordDataset(paths, compression.upper().replace("NONE", "")).as_numpy_iterator())

    def values(record):
        features = tf.train.Example.FromString(record).features.feature
        return {key: list(getattr(feature, feature.WhichOneof("kind")).value) for key, feature in features.items()}

    write("people.csv", PEOPLE)
    listed = [{key: [v.encode() if isinstance(v, str) else v] for key, v in row.items()} for row in PEOPLE_ROWS]
    assert list(map(values, converted("people.csv"))) == listed
    pq.write_table(pa.table({"x": [[1.5], None]}), "data.parquet")
    assert list(map(values, converted("data.parquet"))) == [{"x": [1.5]}, {}]
    np.savez("data.npz", x=np.eye(2, dtype=np.uint8))
    assert list(map(values, converted("data.npz --raw x"))) == [{"x": [b"\1\0"]}, {"x": [b"\0\1"]}]
    write("pets/cat/1.png", encoded(np.full((2, 2), 9)))
    assert tf.io.decode_png(values(converted("pets")[0])["image"][0]).numpy().ravel().tolist() == [9] * 4
    write("steps.jsonl", '{"id": 5, "steps": [[1], [2, 3]]}')
    context, lists = tf.io.parse_single_sequence_example(
        converted("steps.jsonl")[0],
        {"id": tf.io.FixedLenFeature([], tf.int64)},
        {"steps": tf.io.RaggedFeature(tf.int64)},
    )
    assert (int(context["id"]), lists["steps"].to_list()) == (5, [[1], [2, 3]])
