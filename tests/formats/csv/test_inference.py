import gzip

import pytest

import feedline as fl
from feedline.formats.csv import records, sampling, schema_cache
from feedline.formats.csv.format import CsvFormat
from feedline.storage.files import user_cache_folder
from tests.formats.tables_support import plain, stream
from tests.record_files import resolved


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 128)


def table(cells):
    return "k;x\n" + "".join(f"key;{cell}\n" for cell in cells)


def dtypes(*paths, **options):
    return [column.dtype for column in resolved(CsvFormat(**options), *paths).schema.columns]


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("early", "late", "options", "expected"),
    [
        ("7", "", {}, [7.0, "nan"]),
        ("7", "NA", {}, [7.0, "nan"]),
        ("7", "-nan", {}, [7.0, "nan"]),
        ("7", "", {"fill": {"x": -1}}, [7, -1]),
        ("7", "7.5", {}, [7.0, 7.5]),
        ("7", "3.0", {}, [7, 3]),
        ("7", "7,5", {}, [7.0, 7.5]),
        ("7", "7,5", {"dtypes": {"x": float}}, [7.0, 7.5]),
        ("1.5", "1,234.5", {}, [1.5, 1234.5]),
        ("1,234", "7,5", {}, [1.234, 7.5]),
        ("7", "007", {}, ["7", "007"]),
        ("7", str(2**63), {}, ["7", str(2**63)]),
        (str(2**53 + 1), "", {}, [str(2**53 + 1), None]),
        ("1.5", str(2**53 + 1), {}, ["1.5", str(2**53 + 1)]),
        ("", "blue", {}, [None, "blue"]),
        ("", "7", {}, ["nan", 7.0]),
        ("", "true", {"fill": {"x": False}}, [False, True]),
        ("true", "", {}, ["true", None]),
        ("true", "maybe", {}, ["true", "maybe"]),
        ("true", "0", {}, [True, False]),
    ],
)
def test_types_come_from_all_rows(save, early, late, options, expected, apart):
    parts = [[early] * 60, [late]] if apart else [[early] * 60 + [late]]
    paths = [save(table(cells), f"{number}.csv") for number, cells in enumerate(parts)]
    values = [plain(row)["x"] for row in fl.CsvDataset(paths, **options)]
    assert repr(values) == repr([expected[0]] * 60 + [expected[1]])


@pytest.mark.parametrize("cells", [["oops"], ["?"] * 5, ["1,234"] * 40])
def test_late_cells_that_are_mistakes_or_unclear_cost_their_rows_and_no_type(save, cells):
    path = save(table(["7"] * 60 + cells))
    with pytest.raises(ValueError, match=r"line 62, column 'x'.*dtypes="):
        list(fl.CsvDataset(path))
    assert repr([plain(row)["x"] for row in fl.CsvDataset(path).ignore_errors()]) == repr([7] * 60)


def test_a_decimal_mark_that_was_seen_is_kept(save):
    *rows, fault = stream(CsvFormat(), save(table(["7"] * 40 + ["1.500"] + ["7"] * 40 + ["2,5"])))
    assert rows[40]["x"] == 1.5 and "'2,5' is not a number" in str(fault)


def test_the_gap_in_a_late_row_counts_only_if_the_row_is_good(save):
    start = "a,b\n" + "1,2\n" * 60
    assert dtypes(save(start + "oops,\n")) == ["int64", "int64"]
    assert dtypes(save(start + "word,\n" * 30)) == ["str", "float64"]


def test_a_column_with_no_name_is_read_if_any_row_fills_it(save):
    rows = stream(CsvFormat(), save("a,b,,\n" + "1,2,,\n" * 60 + "1,2,x,\n"))
    assert [rows[0], rows[-1]] == [{"a": 1, "b": 2, "column_2": None}, {"a": 1, "b": 2, "column_2": "x"}]
    assert dtypes(save("a,,\n" + "1,,\n" * 60 + "1,2,\n"), dtypes=str) == ["str", "str"]


def test_compressed_files_are_typed_whole_and_a_cut_one_fails_in_its_place(save):
    packed = gzip.compress(table(["7"] * 60 + ["7.5"]).encode())
    assert dtypes(save(table(["1"]), "0"), save(packed[:20], "1"), save(packed, "2")) == ["str", "float64"]


def test_large_data_is_typed_from_a_spread_sample(save, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_TYPED_BYTES", 1000)
    monkeypatch.setattr(sampling, "PIECE_BYTES", 100)
    monkeypatch.setattr(sampling, "_LOCAL_SAMPLE", (3, 12))

    def row(middle="1", end="1"):
        return f'1,{middle},{end},"a\n0.5,0.5,0.5\nb"\n'

    text = "n,middle,end,t\n" + row() * 300 + row(middle="") * 300 + row() * 300 + row(end="1.5")
    assert dtypes(save(text)) == ["int64", "float64", "float64", "str"]
    shards = [save(table([cell] * 50), f"{n}.csv") for n, cell in enumerate(["1", "007", "1", "1", "1.5"])]
    assert dtypes(*shards) == ["str", "float64"]  # The second file is not in the sample.


def test_a_schema_is_made_once_for_files_that_stay_the_same(save, monkeypatch):
    calls, infer = [], schema_cache.infer_schema
    monkeypatch.setattr(schema_cache, "infer_schema", lambda *given: calls.append(1) or infer(*given))
    monkeypatch.setattr(schema_cache, "_WORTH_STORING", 0)
    path, form = save(table(["7"] * 60 + [""])), CsvFormat(fill={"x": -1})
    first = resolved(form, path)
    assert resolved(form, path) == first
    schema_cache._remembered.clear()
    assert repr(resolved(form, path)) == repr(first) and len(calls) == 1

    schema_cache._remembered.clear()
    for stored in (user_cache_folder() / "schema").iterdir():
        stored.write_text(stored.read_text().replace("int64", "int8"))
    assert resolved(form, path) == first and len(calls) == 2
    assert dtypes(path) == ["str", "float64"]
    assert dtypes(save(table(["x"] * 60 + [""])), fill={"x": -1}) == ["str", "str"]
