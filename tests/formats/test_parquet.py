import datetime
import decimal
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline.elements.ragged import Ragged, VarLenArray
from feedline.elements.structure import leaves
from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.parquet import table as parquet_table
from feedline.formats.parquet.format import ParquetFormat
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


def test_the_first_file_with_rows_fixes_columns_and_types(save):
    empty = save({"a": pa.array([], pa.int64())}, "0")
    form = pickle.loads(pickle.dumps(resolved(ParquetFormat(), empty, save({"a": [None, 1], "b": [1, 2]}, "1"))))
    good, bad = stream(form, save({"b": [3, None], "a": [4, 5]}, "2"))
    assert repr(good) == "{'a': 4.0, 'b': 3}"
    assert "fill={'b'" in str(bad)
    with pytest.raises(ValueError, match="no column 'b'"):
        stream(form, empty)
    with pytest.raises(ValueError, match="'c' is not in the first file"):
        stream(form, save({"a": [1], "b": [1], "c": [1]}, "3"))


def test_chooses_columns_counts_and_resumes(save, monkeypatch):
    monkeypatch.setattr(parquet_table, "_MAX_BATCH_ROWS", 3)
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


@pytest.mark.parametrize("name", ["Csv", "Parquet"])
def test_missing_pyarrow_names_its_install_command(name):
    code = f"import sys; sys.modules['pyarrow'] = None; from feedline.formats.{name.lower()} import *; "
    result = subprocess.run([sys.executable, "-c", f"{code}{name}Format().resolved()"], capture_output=True, text=True)
    assert result.stderr.endswith("pip install 'feedline[tables]'\n")
