import gzip
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import indexing, streamed
from feedline.formats.csv.format import CsvFormat
from tests.formats.tables_support import plain, stream
from tests.record_files import resolved

BODY = "".join(f'{n},"{"é" * n}\n,x",{n / 2}\n' + "\n,,\n" * (n % 3 == 0) for n in range(30))
TABLE = "n,t,x\n" + BODY
TABLES = [
    (TABLE, {}),
    ("\ufeffTitle\n\n" + TABLE.rstrip(), {}),
    (TABLE.replace("\n", "\r\n"), {}),
    (TABLE.replace("\n", "\r"), {}),
    (TABLE.replace("n,t", "é,t").encode("cp1252"), {"encoding": "cp1252"}),
    (TABLE + "Total,,9\n" + "\n" * 99, {"total_row": True}),
    (TABLE + "Total,,9\n\n", {}),
    (TABLE + "Total,,9\n" + BODY, {}),
    (TABLE + "7,short\nx,y,1\n" + BODY, {}),
    (TABLE + '1,"stray,2\n2,b,3\n3,c",4\n4,"open,5\n5,e,6', {}),
    ((TABLE + "1,").encode("cp1252") + b"\x81,2\n", {"encoding": "cp1252"}),
    (BODY, {"column_names": ["a", "b", "c"]}),
]


def by_index(ds):
    found = []
    for number in range(len(ds)):
        try:
            found.append(plain(ds[number]))
        except ValueError as error:
            found.append(error)
    return found


def items_of(parts):
    return [
        item for part in parts for item in ([part] if isinstance(part, Exception) else map(plain, part.chunk.rows()))
    ]


@pytest.mark.parametrize(("text", "options"), TABLES, ids=range(len(TABLES)))
def test_the_index_gives_the_rows_and_errors_of_the_stream(save, small_blocks, text, options):
    ds, whole = fl.CsvDataset(path := save(text), **options), stream(CsvFormat(**options), path)
    assert repr(by_index(ds)) == repr(whole)
    shuffled = [repr(plain(row)) for row in ds.shuffle(seed=1).ignore_errors()]
    sound = [repr(row) for row in whole if not isinstance(row, Exception)]
    assert shuffled != sound and sorted(shuffled) == sorted(sound)


@pytest.mark.parametrize(("text", "options"), TABLES, ids=range(len(TABLES)))
def test_blocks_hold_each_row_once_and_resume(save, small_blocks, monkeypatch, text, options):
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 200)
    file = fl.File(save(text))
    form, found = resolved(CsvFormat(**options), file.path), []
    assert len(form.blocks(file)) > 3
    for block in form.blocks(file):
        parts = list(form.read(file, block))
        found += items_of(parts)
        if parts and not isinstance(parts[0], Exception):
            place = json.loads(json.dumps(parts[0].place_after(1)))
            assert repr(items_of(form.read(file, block._replace(place=place)))) == repr(items_of(parts)[1:])
    assert repr(found) == repr(stream(form, file.path))


@settings(max_examples=150)
@given(st.text('a1,,""\n\n\r ', max_size=40))
def test_any_text_reads_the_same_through_the_index(save, text):
    options = {"delimiter": ",", "column_names": ["x", "y"], "dtypes": str, "header": False}
    ds, whole = fl.CsvDataset(path := save(text), **options), stream(CsvFormat(**options), path)
    assert repr(by_index(ds)) == repr(whole)


def test_files_of_different_layouts_are_shuffled_together(save):
    paths = [save("a,b\n1,x\n2,y", "0"), save("", "1"), save("Title\nb;a\nz;3\n", "2"), save("a,b\n", "3")]
    ds = fl.CsvDataset([*paths, save("a,b\n4,w", "4")])
    batch = ds.shuffle(seed=0).batch(9).peek()
    assert sorted(zip(batch["a"].tolist(), batch["b"])) == [(1, "x"), (2, "y"), (3, "z"), (4, "w")]


@pytest.mark.parametrize("other", ["a,c\n1,2\n", "a,b\n" + "1,x\n" * 9])
def test_a_shuffle_does_not_skip_a_file_of_another_table(save, other):
    with pytest.raises(ValueError, match="other"):
        list(fl.CsvDataset([save("a,b\n1,2\n"), save(other, "other")]).shuffle(seed=0).ignore_errors())


def test_a_file_rewritten_with_its_old_size_and_time_is_looked_at_again(save):
    path = save("a,b\n1,2\n")
    assert fl.CsvDataset(path)[0] == {"a": 1, "b": 2}
    before = os.stat(path)
    save("b,a\nx,2\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fl.CsvDataset(path)[0] == {"a": 2, "b": "x"}


@pytest.mark.parametrize(("pack", "encoding"), [(gzip.compress, "utf-8"), (bytes, "utf-16"), (bytes, "gbk")])
def test_what_has_no_index_is_counted(save, pack, encoding):
    path = save(pack((TABLE + "bad\nTotal,,1\n").encode(encoding)))
    form = CsvFormat(encoding=encoding, total_row=True)
    assert form.index(fl.File(path)) is None
    assert indexing.count(form, [path]) == 31


def test_only_options_that_move_rows_need_another_index():
    usual = CsvFormat().index_name()
    assert CsvFormat(dtypes=str, columns=["a"], fill={"a": 1}, decimal=",", total_row=False).index_name() == usual
    for options in {"skip_rows": 1}, {"header": False}, {"total_row": True}, {"quotechar": None}, {"multiline": True}:
        assert CsvFormat(**options).index_name() != usual


def test_a_file_that_is_only_a_header_with_no_line_end(save):
    rows = fl.CsvDataset([save("a,b", "empty.csv"), save("a,b\n1,2\n", "full.csv")])
    assert len(rows) == 1
    assert rows[0] == {"a": 1, "b": 2}
