"""Many Parquet files as one table: their types, their folders and their downloads."""

import datetime
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.parquet import dtypes, ranges
from tests.formats.tables_support import plain
from tests.http_server import serve
from tests.storage.test_remote import bucket, put, s3_endpoint  # noqa: F401

NEAR, FAR = datetime.datetime(2024, 1, 31, 12, 0, 0, 5), datetime.datetime(9999, 12, 31)
NOON = NEAR.replace(microsecond=0)
SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, columns=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns or {"x": [1]}), path, **options)
    return path


def rows(files, *columns, **options):
    return list(map(plain, fl.ParquetDataset(files, columns or None, **options)))


def column(files, name="x", **options):
    return fl.ParquetDataset(files, **options).batch(1000).peek()[name]


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "dtype", "expected"),
    [
        (pa.array([1], "int32"), [2**40], "int64", [1, 2**40]),
        (pa.array([2**63], "uint64"), [1], "uint64", [2**63, 1]),
        (pa.array([1], "uint64"), [-1], "int64", [1, -1]),
        (pa.array([0.5], "float32"), [0.1], "float64", [0.5, 0.1]),
        ([2**40 + 1], pa.array([0.5], "float32"), "float64", [2**40 + 1, 0.5]),
        ([2**53 + 1], [3.0], "int64", [2**53 + 1, 3]),
        ([1], [2, None], "float64", [1, 2, "nan"]),
        ([None], [True], "float64", ["nan", 1]),
        ([None], ["a"], "object", [None, "a"]),
        (pa.array(["a"], "large_string"), pa.array(["b"]).dictionary_encode(), "object", ["a", "b"]),
        ([Decimal("0.5")], [Decimal(10**20)], "object", ["0.5", str(10**20)]),
        ([Decimal("0.5")], [2], "float64", [0.5, 2]),
        (pa.array([NOON], "timestamp[ms]"), [NEAR], "datetime64[us]", [NOON, NEAR]),
        (pa.array([NEAR], "timestamp[ns]"), [FAR], "datetime64[us]", [NEAR, FAR]),
        ([FAR.date()], [NEAR], "datetime64[us]", [FAR, NEAR]),
        ([[]], [[1, 2]], "int64", [[], [1, 2]]),
        ([None], [[1, 2]], "int64", [[], [1, 2]]),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), [[2, 300]], "int64", [[1], [2, 300]]),
    ],
)
def test_files_share_a_type_that_holds_all_their_values(first, second, dtype, expected, statistics):
    save("0", {"x": first, "y": [0] * len(first)}, write_statistics=statistics)
    save("1", {"y": [0] * len(second), "x": second}, write_statistics=statistics)
    paths = fl.Dataset.from_tensor_slices(["0", "1"])
    for files in "?", paths, fl.Dataset.list_files("?", shuffle=False):
        assert (plain(column(files)), column(files).dtype) == (expected, dtype)
    assert column(["1", "0"]).dtype == dtype


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**53 + 1], [0.5]),
        (pa.array([2**63], "uint64"), [-1]),
        ([1], ["a"]),
        (["a"], [b"a"]),
        ([1], [[1]]),
        ([{"a": [1]}], [{"a": 1}]),
        (pa.array([1], "timestamp[ns]"), [FAR]),
    ],
)
def test_types_with_nothing_in_common_name_both_files(first, second):
    with pytest.raises(ValueError, match=r"Column 'x.*columns=") as caught:
        fl.ParquetDataset([save("one", {"x": first, "y": [1]}), save("two", {"x": second, "y": [2]})])
    assert " one" in str(caught.value) and " two" in str(caught.value)
    assert rows(["one", "two"], "y") == [{"y": 1}, {"y": 2}]


def test_dtypes_settle_a_conflict():
    files = [save("0", {"x": [1]}), save("1", {"x": ["a"]})]
    assert column(files, dtypes={"x": str}).tolist() == ["1", "a"]


def test_fields_go_by_name_and_one_that_is_missing_is_null():
    values = [{"a": 1, "b": "p"}, {"b": "q", "a": 2, "c": 7}, None]
    files = [save(str(n), {"x": [value]}) for n, value in enumerate(values)]
    assert repr(plain(column(files))) == repr({"a": [1.0, 2.0, "nan"], "b": ["p", "q", None], "c": ["nan", 7.0, "nan"]})
    python = [row["x"] for row in fl.ParquetDataset(files, nested="python")]
    assert repr(python) == repr([{"a": 1, "b": "p", "c": None}, {"a": 2, "b": "q", "c": 7}, None])


def test_large_integers_stay_whole_though_another_file_has_a_null():
    files = [save("0", {"x": [1, None]}), save("1", {"x": [2**53 + 1]})]
    assert [row["x"] for row in fl.ParquetDataset(files).ignore_errors()] == [1, 2**53 + 1]


def test_a_file_that_a_function_names_is_held_to_the_first():
    save("0", {"x": pa.array([1], "int8")}), save("1", {"x": [2, 300]}), save("2", {"x": ["a"]})
    ds = fl.ParquetDataset(fl.Dataset.range(2).map(str))
    assert [repr(row["x"]) for row in ds.ignore_errors()] == [repr(np.int8(1)), repr(np.int8(2))]
    with pytest.raises(ValueError, match="int8 in 0 and str in 2"):
        list(fl.ParquetDataset(fl.Dataset.range(0, 3, 2).map(str)).ignore_errors())


def test_a_cut_first_file_is_skipped_like_any_other():
    Path("0").write_bytes(Path(save("1")).read_bytes()[:-9])
    assert len(list(fl.ParquetDataset("?").ignore_errors())) == 1


def test_spark_dates_are_nanoseconds_unless_one_is_far(monkeypatch):
    fine = np.array(["1969-12-31T23:59:59.999999999", "NaT"], "datetime64[ns]")
    save("fine", {"x": fine}, **SPARK)
    save("near", {"x": [NEAR, None]}, **SPARK)
    save("far", {"x": [datetime.datetime(1, 1, 1), FAR]}, **SPARK)
    np.testing.assert_array_equal(column("fine"), fine, strict=True)
    assert column(["near", "far"]).tolist() == [NEAR, None, datetime.datetime(1, 1, 1), FAR]
    with pytest.raises(ValueError, match=r"fine, row 0, column 'x': datetime64\[us\] cannot hold"):
        column(["far", "fine"])
    with pytest.raises(ValueError, match=r"far, row 0, column 'x': datetime64\[ns\] cannot hold"):
        column("far", dtypes={"x": "datetime64[ns]"})
    ds = fl.ParquetDataset("fine")
    os.replace("far", "fine")
    with pytest.raises(ValueError, match="cannot hold"):
        list(ds)
    monkeypatch.setattr(dtypes, "_INT96_BYTES", 0)
    assert column("near").tolist() == [NEAR, None]


def test_spark_dates_within_lists_and_maps():
    pairs = pa.array([[("k", FAR)]] * 700, pa.map_(pa.string(), pa.timestamp("us")))
    save("0", {"x": [[{"at": FAR}, {"at": None}]] * 700, "m": pairs}, **SPARK)
    assert rows("0") == [{"x": {"at": [FAR, None]}, "m": {"key": ["k"], "value": [FAR]}}] * 700


def save_as_spark(folder):
    for name in "k=a/part-0", "k=b/part-0", "_temporary/0/k=a/part-1", "k=a/.part-2", "k=a/_part-3":
        save(f"{folder}/{name}")
    for name in "_SUCCESS", "_metadata", "k=a/.part-0.crc", "README.md":
        Path(folder, name).write_text("no data")


@pytest.mark.parametrize("files", ["{}", "{}/", "{}/*", "{}/**", "{}/*/*", "{}/**/*part*", "{}/k=*"])
def test_only_data_is_read_and_only_folders_within_the_table_are_columns(files):
    save_as_spark("lr=0.1/_runs/set")
    assert rows(files.format("lr=0.1/_runs/set")) == [{"x": 1, "k": "a"}, {"x": 1, "k": "b"}]
    assert len(fl.ParquetDataset(files.format(os.path.abspath("lr=0.1/_runs/set")))) == 2


def test_lists_and_datasets_of_paths():
    save_as_spark("lr=1/set")
    os.unlink("lr=1/set/k=a/_part-3"), os.unlink("lr=1/set/README.md")
    paths = ["lr=1/set/_SUCCESS", "lr=1/set/k=a/part-0", "lr=1/set/k=b/part-0"]
    listed = fl.Dataset.list_files("lr=1/set/**", shuffle=False)
    for files in paths, ["lr=1/set/k=a", Path("lr=1/set/k=b")], listed, fl.Dataset.from_tensor_slices(paths):
        assert rows(files) == [{"x": 1, "k": "a"}, {"x": 1, "k": "b"}]
    assert rows(paths[1]) == rows("lr=1/set/k=a") == rows("lr=1/set/k=a/*") == [{"x": 1}]
    assert rows(paths[1], "lr", "k") == [{"lr": 1, "k": "a"}]


def test_a_hidden_name_is_read_when_it_is_asked_for():
    save("set [v2]/_a"), save("other/_a")
    assert rows("set [v2]/_a") == rows("other/_*") == [{"x": 1}]
    with pytest.raises(FileNotFoundError, match="no data files"):
        rows("set [v2]")


def test_a_remote_folder(bucket):  # noqa: F811
    for name in "k=a%20b/0", "k=c/0", "_temporary/0", "_SUCCESS":
        put(f"{bucket}/lr=1/set/{name}", Path(save("0")).read_bytes())
    for files in f"{bucket}/lr=1/set", [f"{bucket}/lr=1/set/"], f"{bucket}/lr=1/set/**":
        assert rows(files) == [{"x": 1, "k": "a b"}, {"x": 1, "k": "c"}]
    put(f"{bucket}/lr=1/set/_delta_log/0.json", b"{}")
    with pytest.raises(ValueError, match="Delta Lake"):
        rows(f"{bucket}/lr=1/set")


@pytest.mark.parametrize(
    ("log", "data"),
    [("_delta_log/0.json", ""), (".hoodie/0", ""), ("_spark_metadata/0", ""), ("metadata/v1.metadata.json", "data/")],
)
def test_a_table_with_a_log_is_read_only_from_a_list(log, data):
    live = save(f"lake/t/{data}k=1/a.parquet")
    save(f"lake/t/{log}")
    for files in "lake", "lake/t", f"lake/t/{data}k=1", "lake/**/*.parquet", fl.Dataset.list_files("lake/**/a.*"):
        with pytest.raises(ValueError, match="list of the live files"):
            fl.ParquetDataset(files)
    assert rows([live]) == [{"x": 1}]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["-1", "10"], [-1, 10]),
        (["01", "10"], ["01", "10"]),
        (["0.5", "2"], [0.5, 2.0]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "nan"], ["1", "nan"]),
        (["false", "true"], [False, True]),
        (["1", "9" * 19], ["1", "9" * 19]),
        (["1", "__HIVE_DEFAULT_PARTITION__"], [1.0, "nan"]),
        ([str(2**60), "__HIVE_DEFAULT_PARTITION__"], [str(2**60), None]),
        (["a%2Fb%3D%C3%A9+", "b=c"], ["a/b=é+", "b=c"]),
        (["7"], [7]),
    ],
)
def test_a_partition_is_typed_by_all_its_values(texts, expected):
    for text in texts:
        save(f"set/k={text}/0")
    assert repr(column("set", "k").tolist()).replace(", nan", ", 'nan'") == repr(expected)


def test_partitions_take_columns_fill_and_dtypes():
    save("set/zip=01/day=2024-01-31/0", {"x": [1, 2]})
    save("set/zip=__HIVE_DEFAULT_PARTITION__/day=2024-01-31/0", {"x": [3]})
    assert list(rows("set")[0]) == ["x", "zip", "day"]
    assert rows("set", "zip") == [{"zip": "01"}, {"zip": "01"}, {"zip": None}]
    assert rows("set", "x")[2] == {"x": 3}
    typed = rows("set", "day", "zip", dtypes={"zip": int, "day": "datetime64[D]"}, fill={"zip": -1})
    assert typed[1:] == [{"day": NEAR.date(), "zip": 1}, {"day": NEAR.date(), "zip": -1}]


def test_a_file_keeps_its_own_values_of_a_partition():
    save("set/k=1/0", {"x": [1]})
    save("set/k=2/0", {"k": ["02"], "x": [2]})
    assert rows("set") == [{"x": 1, "k": "1"}, {"x": 2, "k": "02"}]


def test_caches_and_checkpoints_notice_a_renamed_partition_but_not_a_moved_table():
    save("lr=1/set/k=a/0", {"x": [1, 2]})
    assert [row["k"] for row in fl.ParquetDataset("lr=1/set").cache("cache")] == ["a", "a"]
    with iter(fl.ParquetDataset("lr=1/set")) as iterator:
        next(iterator)
        state = iterator.state_dict()
    os.rename("lr=1", "lr=2")
    assert list(fl.ParquetDataset("lr=2/set").iterate(state=state)) == [{"x": 2, "k": "a"}]
    os.renames("lr=2/set/k=a", "lr=1/set/k=b")
    assert [row["k"] for row in fl.ParquetDataset("lr=1/set").cache("cache")] == ["b", "b"]
    with pytest.raises(fl.CheckpointError):
        fl.ParquetDataset("lr=1/set").iterate(state=state)


@pytest.fixture
def fetched(monkeypatch):
    sizes, read_range = [], ranges.read_range

    def counted(path, start, end):
        sizes.append(end - start)
        return read_range(path, start, end)

    monkeypatch.setattr(ranges, "read_range", counted)
    monkeypatch.setattr(ranges, "WINDOW_BYTES", 2 << 20)
    return sizes


@pytest.mark.parametrize("group_rows", [5_000, 400_000])
@pytest.mark.parametrize("names", ["abt", "b"])
def test_a_remote_file_costs_its_wanted_columns_once(tmp_path, fetched, group_rows, names):
    rng = np.random.default_rng(0)
    times = rng.integers(2**55, size=400_000).astype("datetime64[us]")
    table = {"a": rng.random(400_000), "b": rng.random(400_000), "t": times}
    save("0", table, row_group_size=group_rows, use_dictionary=False, compression=None, **SPARK)
    with serve(tmp_path) as server:
        ds = fl.ParquetDataset(f"{server.url}/0", list(names), dtypes={"t": "datetime64[us]"})
        assert len(ds) == 400_000
        (batch,) = ds.batch(400_000)
    for name in names:
        np.testing.assert_array_equal(batch[name], table[name])
    assert sum(fetched) <= (os.path.getsize("0") if names == "abt" else 3_300_000)
    assert max(fetched) <= 2 << 20
    assert len(fetched) <= (15 if names == "abt" else 85)


def test_a_remote_file_that_changes_is_not_read_from_two_versions(tmp_path, fetched):
    numbers = np.random.default_rng(0).random(800_000)
    save("0", {"x": numbers}, row_group_size=100_000)
    with serve(tmp_path) as server:
        parts = fl.ParquetDataset(f"{server.url}/0")._stage.format.read(fl.File(f"{server.url}/0"))
        next(parts)
        save("0", {"x": numbers[::-1]}, row_group_size=100_000)
        with pytest.raises(OSError, match="changed while"):
            list(parts)
