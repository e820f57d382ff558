import datetime
import decimal
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.elements.ragged import Ragged, VarLenArray
from feedline.elements.structure import leaves
from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.parquet import reader
from feedline.formats.parquet.format import ParquetFormat
from feedline.formats.protocol import Block
from feedline.storage.file import File
from feedline.testing import check_format
from tests.formats.tables_support import assert_resumes_everywhere, stream
from tests.record_files import read_file_as, resolved

DAY = datetime.date(2024, 1, 31)
MOMENT = datetime.datetime(2024, 1, 31, 12)
PAIR = pa.list_(pa.float32(), 2)


@pytest.fixture
def save(tmp_path):
    def save(columns, name="table.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **{"row_group_size": 2} | options)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, 2, 3], pa.uint8(), None),
        ([1, 2, 2**63 - 1], pa.int64(), None),
        ([1, 2, None], pa.int32(), [1.0, 2.0, "nan"]),
        ([True, False, True], pa.bool_(), None),
        ([True, False, None], pa.bool_(), [1.0, 0.0, "nan"]),
        ([0.5, 1.5, None], pa.float32(), [0.5, 1.5, "nan"]),
        (["é", "", None], pa.large_string(), None),
        ([b"a\0", b"b\0", None], pa.binary(2), None),
        (["a", "b", None], pa.dictionary(pa.int8(), pa.string()), None),
        ([None, None, None], pa.null(), None),
        ([DAY, DAY, None], pa.date32(), None),
        ([MOMENT, MOMENT, None], pa.timestamp("us", "UTC"), None),
        ([datetime.time(1)] * 2 + [None], pa.time32("ms"), [datetime.timedelta(hours=1)] * 2 + [None]),
        ([decimal.Decimal("0.10"), 2, None], pa.decimal128(9, 2), [0.1, 2.0, "nan"]),
        ([10**30 + 1, 2, None], pa.decimal128(38, 0), [str(10**30 + 1), "2", None]),
        ([[1, 2], [], None], pa.list_(pa.int16()), [[1, 2], [], []]),
        ([[["a"], []], [], [["b", None]]], pa.list_(pa.large_list(pa.string())), None),
        ([[1, 2], [3, 4], [5, None]], PAIR, [[1.0, 2.0], [3.0, 4.0], [5.0, "nan"]]),
        ([[[1, 2]], [], [[3, 4], [5, 6]]], pa.list_(PAIR), [[[1.0, 2.0]], [], [[3.0, 4.0], [5.0, 6.0]]]),
        ([[[1], []], [[2], [3]], [[], []]], pa.list_(pa.list_(pa.int8()), 2), None),
        ([{"a": 1}, {"a": 2}, None], pa.struct({"a": pa.int8()}), [{"a": 1.0}, {"a": 2.0}, {"a": "nan"}]),
        ([[{"a": 1}], [], [{"a": 2}]], pa.list_(pa.struct({"a": pa.int8()})), [{"a": [1]}, {"a": []}, {"a": [2]}]),
        (
            [[("k", 1)], [], None],
            pa.map_(pa.string(), pa.int8()),
            [{"key": ["k"], "value": [1]}, {"key": [], "value": []}, {"key": [], "value": []}],
        ),
    ],
)
def test_each_type_has_one_layout_in_every_row_group(save, values, kind, expected, statistics):
    path = save({"x": pa.array(values, kind), "last": [1, 2, 3]}, write_statistics=statistics)
    rows = [{"x": value, "last": index + 1} for index, value in enumerate(expected or values)]
    assert repr(stream(ParquetFormat(), path)) == repr(rows)
    first, second = (block.chunk for block in read_file_as(ParquetFormat(), path))
    assert first.layout() == second.layout()
    for leaf in leaves(first.tree):
        while isinstance(leaf, Ragged):
            leaf = leaf.values
        assert leaf.flags.writeable


def test_lists_are_ragged_and_tensors_keep_their_shape(save):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    path = save({"tokens": [[1], [2, 3]], "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    (block,) = read_file_as(ParquetFormat(), path)
    assert type(block.chunk.rows()[0]["tokens"]) is VarLenArray
    np.testing.assert_array_equal(block.chunk.tree["image"], images, strict=True)


def test_a_null_that_has_no_value_loses_its_row_unless_filled(save):
    path = save({"id": [2**60 + 1, None, 3, 4], "s": [{"t": [1]}, {"t": []}, {"t": [2]}, {"t": [3, None]}]})
    first, no_id, third, no_token = stream(ParquetFormat(), path)
    assert (first["id"], third["id"]) == (2**60 + 1, 3)
    assert str(no_id).startswith(f"{path}, row 1, column 'id'") and "fill={'id'" in str(no_id)
    assert "row 3, column 's.t'" in str(no_token)
    assert_resumes_everywhere(ParquetFormat(), path)
    filled = stream(ParquetFormat(fill={"id": -1, "s.t": -2}), path)
    assert (filled[1]["id"], filled[3]["s"]["t"]) == (-1, [3, -2])
    assert "would lose digits" in str(stream(ParquetFormat(["id"], {"id": np.nan}), path)[0])


def test_a_file_that_had_no_say_gets_the_settled_columns_and_types(save):
    empty = save({"a": pa.array([], pa.int64())}, "0")
    form = pickle.loads(pickle.dumps(resolved(ParquetFormat(), empty, save({"a": [None, 1], "b": [1, 2]}, "1"))))
    good, bad = stream(form, save({"b": [3, None], "a": [4, 5]}, "2"))
    assert repr(good) == "{'a': 4.0, 'b': 3}"
    assert "fill={'b'" in str(bad)
    with pytest.raises(ValueError, match=r"no values for column 'b'.*fill="):
        stream(form, save({"a": [1]}, "4"))
    assert stream(form, save({"b": [1]}, "5")) == [{"a": "nan", "b": 1}]
    with pytest.raises(ValueError, match="no column in common"):
        stream(form, save({"c": [1]}, "6"))
    assert stream(form, empty) == []
    with pytest.raises(ValueError, match=r"'c' is in no file that was known.*as a list"):
        stream(form, save({"a": [1], "b": [1], "c": [1]}, "3"))


def test_chooses_columns_counts_and_resumes(save, monkeypatch):
    monkeypatch.setattr(reader, "_MAX_BATCH_ROWS", 3)
    path = save({"a": range(17), "b.c": [[n] * n for n in range(17)], "d": ["x"] * 17}, row_group_size=7)
    form = ParquetFormat(["b.c", "a"])
    assert repr(stream(form, path)[2]) == "{'b.c': [2, 2], 'a': 2}"
    assert indexing.count(form, [path, path]) == 34
    assert_resumes_everywhere(form, path)
    with pytest.raises(ValueError, match=r"no column 'e', which columns= .* has 'a', 'b.c', 'd'"):
        stream(ParquetFormat(["e"]), path)


def test_blocks_stay_small_however_well_a_row_group_is_encoded(save):
    path = save({"a": [b"x" * 10_000] * 2000}, row_group_size=2000)
    sizes = [len(block.chunk) for block in read_file_as(ParquetFormat(), path)]
    assert (sum(sizes), max(sizes), max(sizes[1:])) == (2000, 256, 104)


def test_damage_loses_one_row_group_and_a_cut_the_file(save):
    path = save({"a": [b"one", b"two", b"three", b"four", b"five"]}, compression=None, write_page_checksum=True)
    with open(path, "r+b") as file:
        file.seek(file.read().index(b"three"))
        file.write(b"T")
    *before, fault, after = stream(ParquetFormat(), path)
    assert (len(before), type(fault), fault.record, after) == (2, DataLossError, 2, {"a": b"five"})
    with open(path, "r+b") as file:
        file.truncate(100)
    with pytest.raises(DataLossError, match="cut short"):
        stream(ParquetFormat(), path)


def test_blocks_are_row_groups_and_any_range_of_rows_can_be_read(save):
    file = File(save({"a": [[n] if n != 4 else [None] for n in range(8)]}, row_group_size=3))
    form = resolved(ParquetFormat(), file.path)
    assert form.blocks(file) == [Block(0, 3), Block(3, 6), Block(6, 8)]

    def read(block):
        parts = form.read(file, block)
        return [a for p in parts for a in ([4] if isinstance(p, Exception) else p.chunk.tree["a"].values.tolist())]

    for start in range(10):
        for stop in [*range(start, 10), None]:
            assert read(Block(start, stop)) == list(range(8))[start:stop]
    assert read(Block(1, 7, 5)) == [5, 6]


def test_the_length_is_that_of_the_row_groups_whatever_the_total_says(save):
    path = Path(save({"a": [b"x"] * 21}, row_group_size=8))
    total = b"\x16\x2a\x19"  # Thrift's field 3 with the value 21, and then the list of row groups.
    assert path.read_bytes().count(total) == 1
    path.write_bytes(path.read_bytes().replace(total, b"\x16\x00\x19"))
    assert pq.read_metadata(path).num_rows == 0
    ds = fl.ParquetDataset(path)
    assert len(ds) == len(list(ds)) == 21


def test_a_column_with_a_dot_is_not_a_field(save):
    path = save({"a.b": [1], "a": [{"b": "x"}]})
    assert stream(ParquetFormat(), path) == [{"a.b": 1, "a": {"b": "x"}}]
    assert stream(ParquetFormat(["a.b"]), path) == [{"a.b": 1}]


@pytest.mark.parametrize(
    ("values", "kind", "dtype", "expected"),
    [
        ([1, 2**31, -(2**31), None], "int64", "int32", [1, "bad", -(2**31), "bad"]),
        ([-1, 255, 256], "int16", np.uint8, ["bad", 255, "bad"]),
        ([2**63, 2**63 - 1], "uint64", int, ["bad", 2**63 - 1]),
        ([-1, 1], "int8", "uint64", ["bad", 1]),
        ([2**53 + 1, 2**60, 2**63 - 1, None], "int64", float, ["bad", 2.0**60, "bad", "nan"]),
        ([2**24 + 1, 3], "int32", "float32", ["bad", 3.0]),
        ([1.0, 1.5, np.nan, 2.0**63, np.inf], "double", "int64", [1, "bad", "bad", "bad", "bad"]),
        ([0.1, 1e300, np.inf], "double", "float32", [float(np.float32(0.1)), "bad", np.inf]),
        ([0.5, None], "double", "float16", [0.5, "nan"]),
        ([0, 1, 2], "int64", bool, [False, True, "bad"]),
        ([True, None], "bool", "float32", [1.0, "nan"]),
        ([2**60 + 1, None], "int64", str, [str(2**60 + 1), None]),
        (["007", "1.5", "x", "300"], "string", "uint8", [7, "bad", "bad", "bad"]),
        ([str(2**53 + 1), "0.5", None], "string", float, ["bad", 0.5, "nan"]),
        (["2024-01-31", "2024-01-31T12"], "string", "datetime64[D]", [DAY, "bad"]),
        ([b"a", b"\xff", None], "binary", str, ["a", "bad", None]),
        (["é"], "string", bytes, ["é".encode()]),
        ([MOMENT, MOMENT.replace(microsecond=1), None], "timestamp[us]", "datetime64[s]", [MOMENT, "bad", None]),
        ([None], "null", "float32", ["nan"]),
    ],
)
def test_dtypes_never_wrap_or_round_an_integer(save, values, kind, dtype, expected):
    column = pa.array(values, kind)
    path = save({"x": column, "in": pa.ListArray.from_arrays(range(len(values) + 1), column)})
    for name, unwrap in ("x", lambda value: value), ("in", lambda value: value[0]):
        rows = stream(ParquetFormat([name], dtypes={name: dtype}), path)
        assert repr(["bad" if isinstance(row, ValueError) else unwrap(row[name]) for row in rows]) == repr(expected)


def test_dtypes_go_with_fill_and_name_their_mistakes(save):
    path = save({"x": [1.0, np.nan], "s": [{"t": [1]}, {"t": [2, 3]}], "when": [DAY, DAY]})
    batch = fl.ParquetDataset(path, dtypes={"x": "int8", "s.t": "uint16"}, fill={"x": -1}).batch(2).peek()
    assert (batch["x"].tolist(), batch["x"].dtype, batch["s"]["t"].dtype) == ([1, -1], np.int8, np.uint16)
    for dtypes, words in [({"s": int}, "no column 's'"), ({"when": int}, "cannot turn"), ({"x": complex}, "Use an")]:
        with pytest.raises(ValueError, match=words):
            fl.ParquetDataset(path, dtypes=dtypes)
    with pytest.raises(ValueError, match="nested= is"):
        fl.ParquetDataset(path, nested="rows")


CHATS = [
    [{"role": "user", "text": "hi", "ids": [2**60 + 1, None]}, {"role": "bot", "text": None, "ids": None}],
    [],
    None,
    [{"role": "user", "text": "bye", "ids": []}],
    [{"role": "user", "text": "so", "ids": [1]}],
]


def test_python_values_are_those_that_were_written(save):
    columns = {"chat": CHATS, "box": [{"w": None, "at": MOMENT}, None, *[{"w": 1, "at": None}] * 3], "n": range(5)}
    path = save(columns)
    rows = list(fl.ParquetDataset(path, nested="python"))
    assert rows == pa.table(columns).to_pylist()
    assert (type(rows[0]["n"]), type(rows[2]["box"]["w"])) == (np.int64, int)
    assert_resumes_everywhere(ParquetFormat(["n", "box"], nested="python"), path)
    first = fl.ParquetDataset(path, nested="python", fill={"chat.text": ""}, dtypes={"chat.ids": str}).peek()
    assert (first["chat"][0]["ids"], first["chat"][1]["text"]) == ([str(2**60 + 1), None], "")


def unchanged(row):
    return row


def test_lists_of_dicts_pass_through_a_pipeline(save, tmp_path):
    ds = fl.ParquetDataset(save({"chat": CHATS, "n": range(5)}), nested="python")
    on_disk = ds.cache(str(tmp_path / "cache"))
    for each in ds.shuffle(3, seed=0), ds.cache(), on_disk, on_disk, ds.map(unchanged, 2, executor="process"):
        assert [row["chat"] for row in sorted(each, key=lambda row: row["n"])] == CHATS
        for size in 3, 5:
            batches = list(each.batch(size))
            found = {n: chat for batch in batches for n, chat in zip(batch["n"], batch["chat"])}
            assert found == dict(enumerate(CHATS))
    assert [row["chat"] for row in ds.batch(3).unbatch()] == CHATS
    assert ds.batch(3).element_spec["chat"] == fl.ArraySpec([None], object)


@pytest.mark.parametrize("nested", ["columns", "python"])
def test_conforms(save, nested):
    check_format(
        ParquetFormat(nested=nested), save({"t": [[n] * n for n in range(7)], "n": range(7)}), compressed=False
    )
