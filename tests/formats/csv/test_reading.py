import bz2
import csv
import gzip
import io
import lzma
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import indexing
from feedline.formats.csv import records as csv_records
from feedline.formats.csv.format import CsvFormat
from tests.formats.tables_support import assert_resumes_everywhere, stream
from tests.record_files import read_file_as, resolved

CLEAN = "name,zip,n,x\nAnn,007,1,1.5\nZoë,120,-2,\nBo,034,3000,1234.25\n"
ROWS = [
    {"name": "Ann", "zip": "007", "n": 1, "x": 1.5},
    {"name": "Zoë", "zip": "120", "n": -2, "x": "nan"},
    {"name": "Bo", "zip": "034", "n": 3000, "x": 1234.25},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.rstrip(), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", ", ").replace("Bo", ' "Bo" '), {}),
        (CLEAN.replace("name,zip,", " name , zip,").replace("-2", " \N{MINUS SIGN}2 "), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",\n").replace("x,", "x"), {}),
        (CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
        ("".join('"' + line.replace(",", '","') + '"\n' for line in [*CLEAN.split(), ",,,"]), {}),
        ("Sales, 2024\n\n" + CLEAN, {}),
        ("Sales,,,\nExported,today,,\n,,,\n" + CLEAN, {}),
        ("sep=;\n" + GERMAN, {}),
        ("Umsatz, 2024\n" + GERMAN, {}),
        (GERMAN.replace("3000", "3.000").replace("1234", "1.234"), {}),
        (GERMAN.replace("1234", "1\xa0234").replace("3000", "3\u202f000"), {}),
        (GERMAN.replace("1234", "1 234"), {"thousands": " "}),
        (CLEAN.replace("1234.25", '"1,234.25"'), {}),
        (CLEAN.replace("-2,", "-2,N/A"), {}),
        (CLEAN.replace("-2,", "-2,?"), {"na_values": "?"}),
        (CLEAN.replace("-2,", "-2"), {"pad_rows": True}),
        (CLEAN + "Total,,2999,\n", {"total_row": True}),
        ("a,b,c,d\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN, {"column_names": list(ROWS[0])}),
        (CLEAN.partition("\n")[2], {"column_names": list(ROWS[0])}),
        (CLEAN.replace("name", "who"), {"column_names": list(ROWS[0]), "header": True}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode()), {}),
        (bz2.compress(CLEAN.encode()), {}),
        (lzma.compress(CLEAN.encode("utf-16")), {"encoding": "utf-16"}),
        ("# a, b, c, d\n" + CLEAN, {}),
        ('# Made by "a tool\n#\n\n' + "# one; two, three\n" * 200 + CLEAN, {}),
        ("# no header\n" + CLEAN.partition("\n")[2], {"column_names": list(ROWS[0])}),
    ],
)
def test_tables_as_people_save_them_give_the_same_rows(save, text, options):
    assert repr(stream(CsvFormat(**options), save(text))) == repr(ROWS)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "+2", str(2**63 - 1)], {}, [1, 2, 2**63 - 1]),
        (["1", str(2**63)], {}, ["1", str(2**63)]),
        (["1", str(2**64 - 1), "-0"], {"dtypes": {"x": "uint64"}}, [1, 2**64 - 1, 0]),
        (["1", ""], {}, [1.0, "nan"]),
        (["1", "", "NA"], {"fill": {"x": -1}}, [1, -1, -1]),
        (["", str(2**53 + 1)], {}, [None, str(2**53 + 1)]),
        (["1", "2.5e3", "-inf", ".5", "1e300"], {}, [1.0, 2500.0, -np.inf, 0.5, 1e300]),
        (["007", "3.0"], {"dtypes": [int, "int8"]}, [7, 3]),
        (["0x1F", "0x20"], {}, ["0x1F", "0x20"]),
        (["TRUE", "false"], {}, [True, False]),
        (["TRUE", ""], {"dtypes": {"x": float}}, [1.0, "nan"]),
        (["NA", " b ", "", '5" disk'], {}, ["NA", " b ", None, '5" disk']),
        ([" b ", ""], {"strip": True, "fill": {"x": ""}}, ["b", ""]),
        (["1", "é"], {"dtypes": {"x": bytes}}, [b"1", "é".encode()]),
        (['"a'], {"quotechar": None}, ['"a']),
        (["", ""], {}, ["nan", "nan"]),
    ],
)
def test_types_and_missing_values(save, cells, options, expected):
    path = save("k,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert repr([row["x"] for row in stream(CsvFormat(**options), path)]) == repr(expected)
    assert all(
        column.flags.writeable
        for block in read_file_as(CsvFormat(**options), path)
        for column in block.chunk.tree.values()
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (b"x,1.5,a", ["column 'n'", "'x' is not a number", "dtypes={'n': str}"]),
        (b"0x1,1.5,a", ["column 'n'", "not a number"]),
        (b"1.5,1.5,a", ["column 'n'", "not a whole number", "dtypes={'n': float}"]),
        (b",1.5,a", ["column 'n'", "missing", "fill={'n'"]),
        (b"007,1.5,a", ["column 'n'", "leading zero"]),
        (b"9223372036854775808,1.5,a", ["column 'n'", "does not fit int64"]),
        (b"1,9007199254740993,a", ["column 'x'", "lose digits"]),
        (b"1,1e999,a", ["column 'x'", "does not fit"]),
        (b'1,"1,500",a', ["column 'x'", "thousands="]),
        (b"1,1.5", ["3 columns, but the row has 2", "pad_rows="]),
        (b"1,1.5,a,b", ["the row has 4", "delimiter="]),
        (b'1,1.5,"a', ["not closed", "quotechar="]),
        (b"1,1.5,\xe9", ["utf-8", "encoding="]),
    ],
)
def test_a_late_fault_names_its_line_and_loses_one_row(save, small_blocks, row, words):
    good = b'1,2.5,"two\r\nlines"\r\n\r\n'
    path = save(b"n,x,t\n" + good * 4 + row + b"\n" + good * 2)
    form = resolved(CsvFormat(), save(b"n,x,t\n" + good, "first.csv"))
    found = stream(form, path)
    fault = found.pop(4)
    assert found == [{"n": 1, "x": 2.5, "t": "two\r\nlines"}] * 6
    assert str(fault).startswith(f"{path}, line 14")
    assert [word for word in words if word not in str(fault)] == []
    assert_resumes_everywhere(form, path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a;b\n1;1,234\n", {}, "line 2, column 'b'.*decimal="),
        ("a;b\n1;1.234\n", {}, "line 2, column 'b'.*decimal="),
        ("a;b\n1.5;2,5\n", {}, "line 2, column 'b'.*decimal="),
        ('a,b\n1,"1,5"\n', {}, "line 2, column 'b'.*decimal="),
        ("a;b,c\n1;2,3\n", {}, "line 1.*delimiter="),
        ("1,2.5,x\n3,4.5,y\n", {}, "line 1.*column_names="),
        ("a,b\n1,2\n", {"column_names": ["c", "d"]}, "line 1.*header=True"),
        ("a,b\nr1,1,2\nr2,3,4\n", {}, "line 1.*skip_rows=1.*column_names="),
        ("1,2,3\n4,5,6\n", {}, "line 1.*column_names="),
        ("0,1,2,3\n4,5,6,7\n", {}, "line 1.*column_names="),
        ("Ohio,1999\nIowa,2004\n", {}, "line 1.*header=True"),
        ("zip,x\n007,oops\n120,1\n121,2\n122,3\n", {}, "line 2, column 'x'.*not a number"),
        ("ann,30\nbo,25\n", {}, "line 1.*header=True"),
        ('"text,n\nann,a\nbo 12",b\ncy,c\n', {}, "line 1.*quotechar="),
        ("a,b\nx,1\ny,2".encode("utf-16") + b"\0\xd8\n\0", {"encoding": "utf-16"}, "line 3.*encoding="),
        ("a,b\n1,2\n3,4\n5,six\n", {}, "line 4, column 'b'.*dtypes="),
        ("a,b\nx,2\nTotal,2\n", {}, "line 3.*total_row="),
        ("a,b,\n" + "1,2,\n" * 9 + "1,2,3\n", {"dtypes": [int, int]}, "line 11.*under no name"),
        ("a,b\n1,2\n", {"dtypes": {"c": int}}, "no column 'c', which dtypes="),
        ("a,b\n1,300\n", {"dtypes": "int8"}, "line 2, column 'b'.*does not fit int8"),
        ("a,b\n1,\n", {"dtypes": int, "fill": {"b": 0.5}}, "fill= gives 0.5"),
        (CLEAN.encode("utf-16"), {}, "line 1.*encoding="),
        (CLEAN.encode("utf-16-le"), {}, "line 1.*encoding="),
        (CLEAN, {"encoding": "ascii"}, "line 3.*encoding="),
        (CLEAN, {"encoding": "utf-16"}, "encoding="),
    ],
)
def test_what_is_ambiguous_or_wrong_names_the_way_out(save, small_blocks, text, options, message):
    with pytest.raises(ValueError, match=message):
        list(fl.CsvDataset(save(text), **options))


@pytest.mark.parametrize(
    "options", [{"delimiter": "::"}, {"decimal": "x"}, {"columns": "a"}, {"dtypes": complex}, {"fill": 0}]
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))}="):
        CsvFormat(**options)


def test_the_first_file_with_rows_fixes_columns_and_types(save):
    empty = [save("", "0"), save("a,b\n", "1")]
    form = resolved(CsvFormat(), *empty, save("a,b\n007,1.5\n", "2"))
    assert pickle.loads(pickle.dumps(form)) in {form}
    assert indexing.count(form, empty) == 0
    assert repr(stream(form, save("b;a\n2;3\n"))) == "[{'a': '3', 'b': 2.0}]"
    with pytest.raises(ValueError, match="no column 'b'"):
        stream(form, save("a,c\n1,2\n"))
    wider = save("a,b,c\n1,2,3\n")
    with pytest.raises(ValueError, match="'c' is not in the first file"):
        stream(form, wider)
    assert stream(CsvFormat(columns=["c"]), wider) == [{"c": 3}]


def test_a_row_of_units_is_refused_and_changes_no_type(save):
    fault, *rows = stream(CsvFormat(), save(CLEAN.replace("x\n", "x\n,,,kg\n")))
    assert "line 2" in str(fault)
    assert repr(rows) == repr(ROWS)


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("a,a,b,a\n1,2,3,4\n", "a a.1 b a.2", 1),
        ("a,a,a.1\n1,2,3\n", "a a.2 a.1", 1),
        ("column_1,\n1,2\n", "column_1 column_1.1", 1),
        ("state,2022\nOhio,11756058\n", "state 2022", 1),
        ("Title\n\nstate,2021,2022\nOhio,1.5,\nIowa,2,NA\n", "state 2021 2022", 2),
        ("2021,2022\n5,6\n7,8\n", "2021 2022", 2),
        ("0,1\n0.5,0.25\n1.5,2.5\n", "0 1", 2),
        ("sample,400,410,420\na,7,3,9\n", "sample 400 410 420", 1),
        (",0.1,0.5\na,1,2\nb,3,4\n", "column_0 0.1 0.5", 2),
        ("who,7\nann,yes\nbo,no\n", "who 7", 2),
        ("who,tools,,\nann,saw,awl,axe\nbo,saw,awl,file\n", "who tools column_2 column_3", 2),
        ("who,tools,,\nann,saw,awl,\nbo,a,b,c\ncy,a,b,c\ndi,a,b,c\n", "who tools column_2 column_3", 4),
        ("Kit,,,\nwho,scores,,\nann,1,2,3\nbo,4,5,6\ncy,7,8,9\n", "who scores column_2 column_3", 3),
        ("Kit,,\nwho,tool,place\nann,saw,shed\n", "who tool place", 1),
        ("Made,today,,\n\na,b,c,d\ne,f,g,h\n", "a b c d", 1),
        ('"x" "y"\n"r1" 1 2\n"r2" 3 4\n'.replace(" ", ","), "column_0 x y", 2),
        ("##one\n##two, three\n#chrom\tstart\nc1\t5\nc2\t6\n", "#chrom start", 2),
        ("#tag,n\n#a,1\n#b,2\nc,3\n", "#tag n", 3),
        ("#tag,n\n#a,1\n#b,2\n", "#tag n", 2),
        ("a\ufffd,b\n1,2\n", "a\ufffd b", 1),
    ],
)
def test_headers_as_people_write_them(save, text, names, count):
    rows = list(fl.CsvDataset(save(text)))
    assert (list(rows[0]), len(rows)) == (names.split(), count)


def test_the_name_of_a_tsv_file_settles_a_tie_with_commas(save):
    assert stream(CsvFormat(), save("x,y\tn\na,b\t1\n", "t.tsv")) == [{"x,y": "a,b", "n": 1}]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("row", ["{text},{n}", "{n},{text}", "w{n},{text}", "w{n},{text},w"])
@pytest.mark.parametrize("between", [1, 30])
def test_stray_quotes_lose_one_row_and_swallow_none(save, small_blocks, delimiter, row, between):
    texts = ["fine", '"never closed', *["plain"] * between, 'a disc of 12"', "last"]
    lines = [row.format(text="text", n="n"), *(row.format(text=text, n=n) for n, text in enumerate(texts))]
    path = save("\n".join(lines).replace(",", delimiter))
    found = stream(CsvFormat(), path)
    assert "line 3: a quoted cell" in str(found.pop(1))
    assert [row["text"] for row in found] == texts[:1] + texts[2:]
    assert [row["text"] for row in fl.CsvDataset(path, quotechar=None)] == texts
    assert len(list(fl.CsvDataset(path, multiline=True))) == 3


@pytest.mark.parametrize(
    "cell", ["1 Main St\nSpringfield, IL", "Chez nous\n12, rue Haute", "a\nb,c", "a\n\nb, c\nd, e"]
)
@pytest.mark.parametrize("key", [1, "k"])
def test_a_cell_with_line_breaks_and_delimiters_is_no_stray_quote(save, key, cell):
    assert list(fl.CsvDataset(save(f'k,t\n{key},"{cell}"\n'))) == [{"k": key, "t": cell}]


def test_a_pipe_is_refused_before_it_is_used_up(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="only once"):
        fl.CsvDataset(tmp_path / "pipe")


def test_one_column_and_unnamed_columns(save):
    assert stream(CsvFormat(), save('x\n1\n""\n\n3\n')) == [{"x": 1}, {"x": "nan"}, {"x": 3}]
    assert stream(CsvFormat(), save(",x\n0,a\n")) == [{"column_0": 0, "x": "a"}]
    assert stream(CsvFormat(header=False), save("x^2,a\n")) == [{"column_0": "x^2", "column_1": "a"}]


@pytest.mark.parametrize(("encoding", "pack"), [("utf-8-sig", bytes), ("utf-16", bytes), ("utf-8", gzip.compress)])
def test_resumes_at_every_row(save, small_blocks, encoding, pack):
    text = "Title\nn,t\n" + "".join(f'{n},"{"é" * n}\n,"\r\n' for n in range(20))
    path = save(pack(text.encode(encoding)))
    assert [row["n"] for row in stream(CsvFormat(encoding=encoding), path)] == list(range(20))
    assert_resumes_everywhere(resolved(CsvFormat(encoding=encoding), path), path)


def test_rows_before_a_cut_in_the_gzip_stream_arrive(save):
    packed = gzip.compress(("n\n" + "".join(f"{n}\n" for n in range(100_000))).encode())
    found = []
    with pytest.raises(OSError, match=r"t\.csv"):
        for block in read_file_as(CsvFormat(), save(packed[:-1000])):
            found += block.chunk.tree["n"].tolist()
    assert len(found) > 50_000 and found == list(range(len(found)))


def test_an_endless_row_is_refused_and_an_endless_quote_loses_its_line(save, small_blocks, monkeypatch):
    monkeypatch.setattr(csv_records, "MAX_RECORD_BYTES", 256)
    with pytest.raises(ValueError, match="line 3: the row is longer than the limit"):
        stream(CsvFormat(), save("a,b\n1,x\n2," + "x" * 999))
    found = stream(CsvFormat(), save('a,b\n1,x\n2,"x\n' + "3,x\n" * 99))
    assert [index for index, row in enumerate(found) if isinstance(row, Exception)] == [1] and len(found) == 101


CELLS = st.text('a,"\n\r \0é\ufeff', max_size=6)


@given(st.lists(st.tuples(CELLS.map("a{}".format), CELLS)), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_reads_what_the_csv_module_writes(save, rows, quoting):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([("x", "y"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_records, "BLOCK_BYTES", 16)
        assert stream(CsvFormat(dtypes=str), save(text.getvalue())) == [{"x": x, "y": y or None} for x, y in rows]


@settings(max_examples=300)
@given(st.text('a,,""\n\n\r \0\ufeff', max_size=40), st.integers(1, 20))
def test_any_text_reads_the_same_whatever_the_block_size(save, text, size):
    form, path = CsvFormat(",", ["x", "y"], str, header=False, strip=False), save(text)
    whole = repr(stream(form, path))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_records, "BLOCK_BYTES", size)
        assert repr(stream(form, path)) == whole


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*"0019.,+-eEx \t", "nan", "inf", "9" * 17]), max_size=4).map("".join),
    st.sampled_from(["1", "1.5", "1,5"]),
)
def test_a_number_reads_the_same_beside_an_unusual_one(save, cell, first):
    form = resolved(CsvFormat(";"), save(f"k;x\nk;{first}\n"))
    alone = stream(form, save(f"k;x\nk;{cell}\n"))[0]
    for other in "007;1", "007; 1":
        assert repr(stream(form, save(f"k;x\nk;{cell}\n{other}\n"))[0]) == repr(alone)


@pytest.mark.parametrize("mark", ";|")
@pytest.mark.parametrize("values", [["a;b", "c;d", "e;f"], ["a", "b;c", "d;e", "f;g"], ["a;b", "c;1", "d;e", "f;g"]])
def test_one_column_is_not_taken_for_a_title(save, mark, values):
    values = [value.replace(";", mark) for value in values]
    path = save("\n".join(["tags", *values]))
    with pytest.raises(ValueError, match="delimiter=',' for one column"):
        list(fl.CsvDataset(path))
    assert [row["tags"] for row in fl.CsvDataset(path, delimiter=",")] == values


@pytest.mark.parametrize(("title", "options"), [("Towns\n\n", {}), ("Towns;\n", {}), ("Towns\n", {"delimiter": ";"})])
def test_a_title_above_text_with_semicolons(save, title, options):
    rows = fl.CsvDataset(save(title + "name;land\nUlm;DE\nGraz;AT\n"), **options)
    assert [row["name"] for row in rows] == ["Ulm", "Graz"]


def test_broken_quotes_in_most_rows_of_a_file_with_no_header(save):
    path = save('"a"b,1\n"c"d,2\ne,3\n')
    with pytest.raises(ValueError, match=r"t\.csv, line 1: most of the first rows have a broken quote"):
        list(fl.CsvDataset(path, header=False))
    assert [row["column_1"] for row in fl.CsvDataset(path, header=False, quotechar=None)] == [1, 2, 3]
