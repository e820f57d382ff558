"""Parquet columns that some files lack, and what `fill=` puts in the place of a null."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.cli.conversion.tables import _ParquetWithGaps
from feedline.formats.parquet import schema_cache
from tests.formats.tables_support import plain
from tests.formats.test_parquet_sets import FAR, NEAR, SPARK, column, in_own_folder, rows, save  # noqa: F401
from tests.record_files import resolved

BIG = 2**60 + 1
NULL = "__HIVE_DEFAULT_PARTITION__"
SECOND_DAY = datetime.datetime(1970, 1, 2)
TENSOR = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2), np.float32))


@pytest.mark.parametrize("nested", ["columns", "python"])
@pytest.mark.parametrize(
    "values",
    [
        [7],
        [True],
        [0.5],
        ["a"],
        [b"a"],
        [NEAR],
        [NEAR.date()],
        [NEAR.time()],
        [Decimal("0.5")],
        [Decimal(10**20)],
        [[BIG]],
        [[["a"]]],
        [{"a": 1, "b": [2]}],
        [[{"a": 1}]],
        pa.array(["a"]).dictionary_encode(),
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([[1, 2]], pa.list_(pa.float32(), 2)),
        TENSOR,
    ],
)
def test_a_column_that_a_file_lacks_reads_as_if_it_held_nulls(values, nested):
    values = pa.array(values) if isinstance(values, list) else values
    lacking, full = save("0", {"x": [1, 2]}), save("1", {"x": [3], "new": values})
    if values is TENSOR or pa.types.is_fixed_size_list(values.type):
        nulls = save("2", {"x": [1, 2], "new": [None, None]})
    else:
        nulls = save("2", {"x": [1, 2], "new": pa.nulls(2, values.type)})
    for columns in (), ("new",):
        assert repr(rows([lacking, full], *columns, nested=nested)) == repr(
            rows([nulls, full], *columns, nested=nested)
        )
        assert repr(rows([full, lacking], *columns, nested=nested)) == repr(
            rows([full, nulls], *columns, nested=nested)
        )


def test_an_added_column_takes_fill_and_dtypes_and_resumes():
    save("set/day=1/0", {"x": [1, 2]}), save("set/day=2/0", {"new": [7], "x": [3], "at": [NEAR]}, **SPARK)
    assert list(rows("set")[0]) == ["x", "new", "at", "day"]
    assert plain(column("set", "new")) == ["nan", "nan", 7]
    assert np.isnat(column("set", "at")).tolist() == [True, True, False]
    assert rows("set", "x", fill={"new": -1}) == [{"x": 1}, {"x": 2}, {"x": 3}]
    ds = fl.ParquetDataset("set", ["new"], fill={"new": -1}, dtypes={"new": "int8"})
    np.testing.assert_array_equal(ds.batch(3).peek()["new"], np.int8([-1, -1, 7]), strict=True)
    with iter(ds) as iterator:
        next(iterator)
        assert list(ds.iterate(state=iterator.state_dict())) == [{"new": -1}, {"new": 7}]


@pytest.mark.parametrize(
    ("old", "new", "name", "options"),
    [
        ({}, [BIG], "new", {}),
        ({}, [1], "new", {"dtypes": {"new": "int32"}}),
        ({}, pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "new", {}),
        ({}, [{"id": BIG}], "new.id", {}),
        ({"new": [{"a": "b"}]}, [{"id": BIG}], "new.id", {}),
    ],
)
def test_a_file_of_nothing_but_bad_rows_is_refused_at_once(old, new, name, options):
    files = [save("late", {"x": [1], "new": new}), save("early", {"x": [2], **old})]
    with pytest.raises(ValueError, match=f"early has no values for column '{name}'.*fill=.*columns="):
        fl.ParquetDataset(files, **options)
    assert "-1" in str(rows(files, fill={name: -1}, **options)[1]["new"])
    assert rows(files, "x", **options) == [{"x": 1}, {"x": 2}]


def test_records_leave_out_a_column_that_a_file_lacks():
    files = [save(f"u={NULL}/0"), save(f"u={BIG}/0", {"x": [2], "new": [BIG], "list": [[1]]})]
    form = resolved(_ParquetWithGaps(), *files)
    early, late = (next(form.read(fl.File(path))).chunk.tree for path in files)
    assert plain(early) == {"x": [[1]], "new": [[]], "list": [[]], "u": [[]]}
    assert plain(late) == {"x": [[2]], "new": [[BIG]], "list": [[[1]]], "u": [[BIG]]}


@pytest.mark.parametrize("option", [{"columns": ["x", "nwe"]}, {"fill": {"nwe": 0}}, {"dtypes": {"nwe": int}}])
def test_a_name_that_no_file_has_is_an_error(option):
    with pytest.raises(ValueError, match=r"no column 'nwe'.* 2 files. They have 'x', 'new'"):
        fl.ParquetDataset([save("0"), save("1", {"x": [1], "new": [1]})], **option)


def test_a_file_of_another_table_is_refused_unless_its_columns_are_named():
    files = [save("0"), save("1", {"y": ["a"]})]
    for columns in None, ["x"]:
        with pytest.raises(ValueError, match="1 has no column in common with 0"):
            fl.ParquetDataset(files, columns)
    assert rows(files, "x", "y") == [{"x": 1, "y": None}, {"x": "nan", "y": "a"}]


def test_a_folder_on_a_later_path_gives_a_column_that_is_named():
    assert rows([save("0"), save("k=a/0")], "k") == [{"k": None}, {"k": "a"}]


@pytest.mark.parametrize("kind", ["int96", pa.timestamp("ms"), pa.timestamp("us", "Asia/Tokyo"), pa.date32()])
def test_a_time_is_filled_from_any_form(kind):
    nulls = pa.nulls(1, pa.timestamp("us") if kind == "int96" else kind)
    files = [save("0", {"x": [1]}), save("1", {"x": [1], "at": nulls}, **(SPARK if kind == "int96" else {}))]
    values = [SECOND_DAY, SECOND_DAY.date(), "1970-01-02", *(np.datetime64(SECOND_DAY, u) for u in ("D", "h", "ns"))]
    for value in values + ([] if kind == pa.date32() else ["1970-01-02T01:00+01:00"]):
        assert list(column(files, "at", fill={"at": value})) == [np.datetime64(SECOND_DAY)] * 2
    assert np.isnat(column(files, "at", fill={"at": np.datetime64("NaT", "D")})).all()


def test_a_duration_is_filled_in_any_unit():
    save("0", {"x": pa.nulls(1, pa.duration("ms"))})
    assert column("0", fill={"x": np.timedelta64(2, "h")}).tolist() == [datetime.timedelta(hours=2)]


@pytest.mark.parametrize(
    ("values", "value"),
    [([NEAR], np.datetime64(FAR, "D")), ([NEAR], "soon"), ([1], np.datetime64(NEAR, "D")), ([1], object()), ([1], "a")],
)
def test_a_fill_that_does_not_fit_is_refused_at_once(values, value):
    with pytest.raises(ValueError, match=r"fill= gives .* for column 'x'.*dtypes="):
        fl.ParquetDataset(save("0", {"x": values}, **SPARK), fill={"x": value})


@pytest.mark.parametrize("fill", [{}, {"x": np.nan}, {"x": None}])
def test_a_null_among_large_integers_asks_for_a_whole_number(fill):
    save("0", {"x": [BIG, None]})
    with pytest.raises(ValueError, match=r"Pass fill=\{'x': ...\} with a whole number") as caught:
        rows("0", fill=fill)
    assert "nan" not in str(caught.value).lower()
    assert column("0", fill={"x": -1}).tolist() == [BIG, -1]


def test_a_partition_of_large_ids_stays_whole_if_its_null_is_filled(monkeypatch):
    monkeypatch.setattr(schema_cache, "_WORTH_STORING", 1)
    save(f"set/u={BIG}/0"), save(f"set/u={NULL}/0")
    assert column("set", "u").tolist() == [str(BIG), None]
    assert column("set", "u", fill={"u": "nobody"}).tolist() == [str(BIG), "nobody"]
    for value in -1, np.int64(-1):
        np.testing.assert_array_equal(column("set", "u", fill={"u": value}), np.int64([BIG, -1]), strict=True)
    with pytest.raises(ValueError, match=f"{NULL}/0 has no values for column 'u'"):
        fl.ParquetDataset("set", dtypes={"u": int})
