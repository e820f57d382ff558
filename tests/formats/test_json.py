import bz2
import gzip
import json
import lzma
import math
import os
import random
import struct
import subprocess
import sys
import threading

import pytest

import feedline as fl
from feedline.failures import is_skippable
from feedline.formats import lines, streamed
from feedline.formats.json import reader, survey
from feedline.formats.json.format import JsonFormat
from tests.http_server import serve
from tests.record_files import COMPRESSORS, check_resumes_everywhere, outcomes, read_all, read_file_as, save

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = JsonFormat()
ROWS = [
    {"id": 0, "text": 'a "quoted" \\ ]},{[ \\', "tags": []},
    {"id": 1, "text": "é\n\u2028😀", "meta": {"turns": [{"x": 1.5}, {"x": None}]}},
    {},
    {"id": 3, "text": '\\"', "ok": True},
]
TEXTS = [json.dumps(row, ensure_ascii=False) for row in ROWS]
LAYOUTS = {
    "lines": "\n".join(TEXTS) + "\n",
    "lines from Windows": "\ufeff" + "\r\n".join(TEXTS),
    "blank lines": "\ufeff\n \n" + " \n\r\n\t".join(TEXTS) + "\n\n ",
    "joined files": "".join(f"\ufeff{text}\n" for text in TEXTS),
    "CR alone": "\r".join(TEXTS),
    "commas": ",\n".join(TEXTS),
    "concatenated": "".join(TEXTS),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array": json.dumps(ROWS),
    "indented array": "\ufeff\n" + json.dumps(ROWS, indent=1) + "\r\n",
    "array with a row a line": "[\n" + " ,\n".join(TEXTS) + ",\n]\n",
}
BAD_LINES = [
    b'{"a": 1', b'{"a": 1}{"a": 2}', b'{"a": 1} {"a": 2}', b'{"a": 1},', b"[1, 2]", b'[{"a": 1}]', b"null", b"7",
    b"[INFO] start", b'{"a": "\xe9"}', b"{'a': 1}", b'{"a": ' + b"9" * 5000 + b"}", b'{"a":' + b"[" * 50_000, b"\0\0",
]  # fmt: skip


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.json"


def dataset(path, text, columns=None):
    return fl.JsonDataset(save(path, text if isinstance(text, bytes) else text.encode()), columns)


def streamed_and_indexed(path):
    """The rows and the errors' first lines, which must be the same both ways."""
    seen, fatal = outcomes(FORMAT, path)
    assert fatal is None
    seen = [item if isinstance(item, dict) else str(item) for item in seen]
    ds, indexed = fl.JsonDataset(path), []
    for number in range(len(ds)):
        try:
            indexed.append(ds[number])
        except ValueError as error:
            indexed.append(error.args[0].splitlines()[0])
    assert indexed == seen
    return seen


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("window", [1, 7, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_resumes_from_every_place(path, layout, window, compression, monkeypatch):
    monkeypatch.setattr(lines, "_WINDOW_BYTES", window)
    check_resumes_everywhere(FORMAT, save(path, LAYOUTS[layout].encode(), compression), ROWS)
    assert FORMAT.count(fl.File(str(path))) == len(ROWS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_has_random_access_and_blocks(path, layout, monkeypatch):
    ds, file = dataset(path, LAYOUTS[layout]), fl.File(str(path))
    assert streamed_and_indexed(path) == ROWS
    assert sorted(map(json.dumps, ds.shuffle(seed=0))) == sorted(map(json.dumps, ROWS))
    for size in 1, 2, 50:
        monkeypatch.setattr(streamed, "BLOCK_BYTES", size)
        parts = [part for block in FORMAT.blocks(file) for part in FORMAT.read(file, block)]
        assert [row for part in parts for row in part.chunk.rows()] == ROWS


@pytest.mark.parametrize("text", ["", "\ufeff", " \n\n", "[]", "\n[\n ]\n"])
def test_files_without_rows(path, text):
    assert list(dataset(path, text, ["a"])) == streamed_and_indexed(path) == []


@pytest.mark.parametrize("as_array", [False, True])
def test_rows_longer_than_a_read(path, as_array):
    rows = [{"id": number, "text": '\\"{,' * size} for number, size in enumerate([500_000, 0, 900_000, *range(300)])]
    dataset(path, json.dumps(rows) if as_array else "\n".join(map(json.dumps, rows)))
    assert streamed_and_indexed(path) == rows


def test_values_are_those_of_pythons_parser(path):
    draw = random.Random(0)
    values = [*struct.unpack("500d", draw.randbytes(4000)), -0.0, 1.0, 5e-324, math.inf, -math.inf, math.nan]
    values += [2**63, 2**64, -(2**63) - 1, 10**40, "\ud800", "\udc00x", "\0"]
    text = "\n".join(json.dumps({"value": value}) for value in values)
    assert "\n".join(map(json.dumps, dataset(path, text))) == text
    assert "\n".join(map(json.dumps, streamed_and_indexed(path))) == text


@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize("bad", BAD_LINES, ids=lambda line: repr(line[:20]))
def test_a_bad_line_is_named_and_costs_one_row(path, bad, at):
    good = [b'{"id": 0}', b'{"id": 1}']
    ds = dataset(path, b"\n" + b"\n".join([*good[:at], bad, *good[at:]]) + b"\n")
    assert list(ds.ignore_errors()) == [{"id": 0}, {"id": 1}]
    assert sorted(row["id"] for row in ds.shuffle(seed=0).ignore_errors()) == [0, 1]
    seen = streamed_and_indexed(path)
    assert len(seen) == 3 and seen[at].startswith(f"{path}, line {at + 2}: ")


@pytest.mark.parametrize("first", ["", '{"id": 0}\n'])
@pytest.mark.parametrize("halves", ['{"a": [1,\n2]}', '{"a":\n{"b": 1}}', '{"a": "}\n{"}', '{"a": [{}\n,{}]}'])
def test_bad_lines_never_make_up_for_each_other(path, first, halves):
    ds = dataset(path, f'{first}{halves}\n{{"b": 1}}{{"b": 2}}\n{{"id": 1}}\n')
    assert list(ds.ignore_errors()) == [{"id": 0}, {"id": 1}][not first :]


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("text", ['{"a": 1}\n\n{"a": 2}\n{"a": tru}\n', '[{"a": 1},\n{"a": 2},\n{\n"a": tru}]'])
def test_a_bad_row_keeps_its_line_after_a_resume(path, text, compression):
    first = next(read_file_as(FORMAT, save(path, text.encode(), compression)))
    assert ", line 4: " in str(list(read_file_as(FORMAT, path, first.place_after(1)))[-1])


def test_a_bad_line_is_named_within_a_block(path):
    save(path, b'{"a": 1}\n' * 5 + b"oops\n")
    assert ", line 6: " in str(list(FORMAT.read(fl.File(str(path)), fl.Block(20)))[-1])


@pytest.mark.parametrize("window", [1, 1 << 20])
def test_a_stray_backslash_hides_no_bracket(path, window, monkeypatch):
    monkeypatch.setattr(lines, "_WINDOW_BYTES", window)
    assert list(dataset(path, '[{"a": 1\\}, {"a": 2}, {"a": 3}]').ignore_errors()) == [{"a": 2}, {"a": 3}]


@pytest.mark.parametrize("last", [b"5", b"null", b"oops "])
def test_a_bad_last_value_of_an_array_costs_one_row_in_any_block(path, last):
    path.write_bytes(b'[{"a": 0}, {"a": 1}, ' + last + b"]")
    for middle in range(path.stat().st_size):
        file = fl.File(str(path))
        parts = [*FORMAT.read(file, fl.Block(0, middle)), *FORMAT.read(file, fl.Block(middle))]
        assert [row for part in parts[:-1] for row in part.chunk.rows()] == [{"a": 0}, {"a": 1}]
        assert is_skippable(parts[-1])


def test_bad_values_of_an_array_cost_one_row_each(path):
    dataset(path, '[null,\n{"a": 1},\n[{"b": 2}],\n{"a": tru},\n{"a": 2}, "x"]')
    seen = streamed_and_indexed(path)
    assert [item if isinstance(item, dict) else item.split(": ")[0][-1] for item in seen] == [
        "1", {"a": 1}, "3", "4", {"a": 2}, "5"
    ]  # fmt: skip


@pytest.mark.parametrize(
    "text, cause",
    [
        (b"id,name\n1,a\n", "not JSON Lines"),
        (b"{'a': 1}\n{'a': 2}\n", "not valid JSON"),
        (b'// rows\n[\n{"a": 1},\n{"a": 2},\n{"a": 3}\n]\n', "line 1: this is not valid JSON"),
        (b"[1, 2, 3]", "must be an object"),
        (b"[\n1,\n2\n]", "must be an object"),
        (b'[{"a": 1}]\n[{"a": 2}]\n', "must be an object"),
        (b'"a"\n"b"\n', "must be an object"),
        (b'[{"a":' + b"[" * 1_100_000, "deeper than the limit"),
        (b"[" * 100_000, "deeper than the limit"),
        ('{"a": 1}\n'.encode("utf-16"), "UTF-16"),
        ('{"a": 1}\n'.encode("utf-16-le"), "UTF-16"),
        (b'[\n{"a": 1}]\n[{"a": 2}]', "more follows the end of the array"),
        (b'[\n{"a": 1}}, {"a": 2}\n]', "line 2: a bracket is unmatched"),
        (b'[{"a": "x}, {"a": "y"}, {"a": "z"}]', "not valid JSON"),
        (b'[{"a": "x}, {"a": "y"}, {"a": "z}, {"a": 1}]', "not valid JSON"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_more_than_a_bad_row_is_not_skipped(path, text, cause):
    with pytest.raises(ValueError, match=cause):
        list(dataset(path, text).ignore_errors())


@pytest.mark.parametrize("layout", ["lines", "array", "indented array", "indented objects"])
def test_a_cut_file_gives_its_whole_rows_and_says_truncated(path, layout):
    content = LAYOUTS[layout].encode().rstrip()
    for size in range(12, len(content)):
        seen, fatal = outcomes(FORMAT, save(path, content[:size]))
        rows = [item for item in seen if isinstance(item, dict)]
        errors = [item for item in [*seen, fatal] if isinstance(item, Exception)]
        assert rows == ROWS[: len(rows)]
        assert all("truncated" in str(error) and is_skippable(error) for error in errors), content[:size]
        assert len(errors) == 1 or ("array" not in layout and content[:size].rstrip().endswith(b"}"))


@pytest.mark.parametrize("layout", ["lines", "array"])
def test_a_cut_compressed_file_says_truncated(path, layout):
    seen, fatal = outcomes(FORMAT, save(path, gzip.compress(LAYOUTS[layout].encode(), 0)[:-20]))
    assert (seen, fatal.reason[:9]) == (ROWS[:3], "truncated")


@pytest.mark.parametrize("suffix, compress", [("zst", zstd.compress), ("xz", lzma.compress), ("bz2", bz2.compress)])
def test_other_compressions(tmp_path, suffix, compress):
    ds = dataset(tmp_path / f"rows.jsonl.{suffix}", compress(LAYOUTS["lines"].encode()), ["id"])
    assert ([row["id"] for row in ds], len(ds)) == ([0, 1, None, 3], 4)


def test_the_nesting_limit(path):
    dataset(path, "".join('{"a":' + "[" * depth + "]" * depth + "}\n" for depth in (99, 100)))
    deepest, refused = streamed_and_indexed(path)
    assert str(deepest).count("[") == 99 and "line 2: it is nested deeper than the limit of 100" in refused


def test_a_high_recursion_limit_does_not_overflow_the_stack(path):
    save(path, b'{"a": 1}\n{"a":' + b"[" * 1_000_000 + b"}\n")
    code = (
        "import sys, feedline as fl; sys.setrecursionlimit(10**7); print(*fl.JsonDataset(sys.argv[1]).ignore_errors())"
    )
    assert subprocess.run([sys.executable, "-c", code, path], capture_output=True).stdout == b"{'a': 1}\n"


@pytest.mark.parametrize("start", ['{"a": 1}\n', '[{"a": 1},\n'])
def test_the_length_limit(path, start, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROW_BYTES", 1 << 20)
    seen, fatal = outcomes(FORMAT, save(path, start.encode() + b'{"a": "' + b"x" * (5 << 20) + b'"}\n'))
    assert seen == [{"a": 1}] and not is_skippable(fatal)
    assert "line 2: a row is longer than the limit of 1,048,576 bytes" in str(fatal)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_that_wraps_the_rows_gets_a_way_out(path, indent):
    text = json.dumps({"version": 1, "data": ROWS}, indent=indent)
    with pytest.raises(ValueError, match="under 'data'"):
        dataset(path, text)
    assert list(dataset(path, text, ["data"]).flat_map(lambda whole: fl.Dataset.from_sequence(whole["data"]))) == ROWS
    assert list(dataset(path.with_suffix(".jsonl"), text)) == [json.loads(text)]


def test_one_object_is_a_row_unless_it_is_a_table(path):
    assert list(dataset(path, '{\n "a": [1, 2],\n "b": {"c": 1}\n}')) == [{"a": [1, 2], "b": {"c": 1}}]
    with pytest.raises(ValueError, match='orient="records"'):
        dataset(path, '{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}')


def test_columns_are_in_order_with_none_for_a_missing_key(path):
    ds = dataset(path, LAYOUTS["lines"], ["ok", "id"])
    assert [list(row.items()) for row in ds] == [[("ok", row.get("ok")), ("id", row.get("id"))] for row in ROWS]
    assert ds[3] == {"ok": True, "id": 3}


def test_a_misspelt_column_is_refused(tmp_path, monkeypatch):
    paths = [save(tmp_path / f"{n}.jsonl", b'{"text": "a"}\n' * 20_000 + b'{"only%d": 1}' % n) for n in range(2)]
    assert list(fl.JsonDataset(paths, ["only1"]))[-1] == {"only1": 1}
    with pytest.raises(ValueError, match=r"no column 'txt'.* 40,002 rows.* 'text'"):
        fl.JsonDataset(paths, ["txt"])
    with pytest.raises(ValueError, match="no column 'txt'"):
        list(fl.Dataset.from_sequence(paths).flat_map(lambda path: fl.JsonDataset(path, ["txt"])).ignore_errors())
    monkeypatch.setattr(survey, "SURVEY_BYTES", 1000)
    with pytest.raises(ValueError, match="no column 'only1'"):
        fl.JsonDataset(paths, ["only1"])


def test_a_pipe_is_read_once_and_its_columns_are_checked(path):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_text, args=[LAYOUTS["lines"]], daemon=True)
    writer.start()
    seen, fatal = outcomes(JsonFormat(["id", "txt"]).resolved([fl.File(str(path))]), path)
    assert [row["id"] for row in seen] == [0, 1, None, 3] and "no column 'txt'" in str(fatal)


@pytest.mark.parametrize("opening, gap, closing", [("", "\n", "\n"), ("[", ",", "]")])
def test_a_stale_index_is_not_taken_for_bad_rows(path, opening, gap, closing):
    ds = dataset(path, opening + gap.join(['{"a": 1}', '{"a": 22222222222}', '{"a": 3}']) + closing)
    assert ds[1] == {"a": 22222222222}
    before = path.stat()
    path.write_text(opening + gap.join(['{"a": 11111111111}', '{"a": 2}', '{"a": 3}']) + closing)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for number in 0, 1:
        with pytest.raises(fl.DataLossError, match="does not fit its index"):
            ds[number]


def test_rows_are_not_shared_between_passes(path):
    ds = dataset(path, LAYOUTS["lines"]).cache()
    for row in [*ds, *ds]:
        row.get("tags", []).append("changed")
    assert list(ds) == read_all(FORMAT, path) == ROWS


@pytest.mark.parametrize("layout", ["lines from Windows", "indented array"])
def test_a_remote_file_has_blocks_and_random_access(path, layout, monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 90)
    save(path, LAYOUTS[layout].encode())
    with serve(path.parent) as server:
        file = fl.File(f"{server.url}/{path.name}")
        assert streamed_and_indexed(file.path) == ROWS
        parts = [part for block in FORMAT.blocks(file) for part in FORMAT.read(file, block)]
    assert [row for part in parts for row in part.chunk.rows()] == ROWS
