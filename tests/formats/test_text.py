import gzip
import os

import pytest

import feedline as fl
from feedline.errors import DataLossError
from feedline.formats import indexing, streamed, text
from feedline.formats.text import TextLineFormat
from tests.record_files import COMPRESSORS, check_resumes_everywhere, outcomes, read_all, save

AUTO = TextLineFormat()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lines"


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("buffer_size", [None, 1, 5])
@pytest.mark.parametrize(
    "content, lines",
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\xef\xbb\xbfone\r\n\r\n\xef\xbb\xbftwo", [b"one", b"", b"\xef\xbb\xbftwo"]),
        (b"x^2\n" + b"long " * 40 + b"\n\nend\0\n", [b"x^2", b"long " * 40, b"", b"end\0"]),
        (b"caf\xe9\n\r", [b"caf\xe9"]),
    ],
)
def test_lines_resume_from_every_place(path, compression, buffer_size, content, lines):
    check_resumes_everywhere(TextLineFormat(buffer_size=buffer_size), save(path, content, compression), lines)


def test_many_blocks(path):
    lines = [b"%d" % number * (number % 30) for number in range(40_000)] + [b"x" * (3 << 20), b"last"]
    save(path, b"\n".join(lines))
    assert read_all(AUTO, path) == lines
    assert indexing.count(AUTO, [str(path)] * 2) == 2 * len(lines)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_encodings_get_a_message(path, encoding):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read_all(AUTO, save(path, "\ufeffone\ntwo\n".encode(encoding)))


@pytest.mark.parametrize("content", [b"one\rtwo\r", b"one\rtwo"])
def test_lines_that_end_in_cr_alone_are_not_joined(path, content):
    with pytest.raises(ValueError, match="CR alone"):
        read_all(AUTO, save(path, content))


def test_the_line_limit(path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    seen, fatal = outcomes(TextLineFormat(buffer_size=8), save(path, b"a" * 100 + b"\n" + b"b" * 101 + b"\n"))
    assert seen == [b"a" * 100]
    assert "line 2: longer than the limit of 100 bytes" in str(fatal)


def test_a_cut_line_of_a_cut_stream_is_not_delivered(path):
    seen, fatal = outcomes(AUTO, save(path, gzip.compress(b"whole\ncut short", 0)[:-10]))
    assert (seen, fatal.record, fatal.reason[:9]) == ([b"whole"], 1, "truncated")


def test_compression_mistakes(path):
    with pytest.raises(DataLossError, match="is not compressed"):
        read_all(TextLineFormat("GZIP"), save(path, b"plain\n"))
    with pytest.raises(DataLossError, match="ZIP"):
        read_all(AUTO, save(path, b"PK\3\4packed\n"))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xef\xbb\xbf",
        b"\xef\xbb\xbf\n",
        b"\xef\xbb\xbfalone",
        b"\xef\xbb\xbfone\r\n\r\n\xef\xbb\xbft\rwo\r",
        b"ab\nx\ry",
        b"\n\na\n\r",
        b"o\0n\0e\0\n\0t\0w\0o\0",
    ],
)
def test_an_index_and_blocks_give_the_streamed_lines(path, content, monkeypatch):
    file, lines, ds = fl.File(save(path, content)), read_all(AUTO, path), fl.TextLineDataset(path)
    assert [ds[number] for number in range(len(ds))] == lines
    assert sorted(ds.shuffle(seed=0)) == sorted(lines)
    assert AUTO.count(fl.File(save(path.with_suffix(".gz"), content, "GZIP"))) == len(lines)
    for size in 1, 2, 5:
        monkeypatch.setattr(streamed, "BLOCK_BYTES", size)
        parts = [part for block in AUTO.blocks(file) for part in AUTO.read(file, block)]
        assert [line for part in parts for line in part.chunk.rows()] == lines


def test_a_block_is_entered_without_an_index(path, monkeypatch):
    monkeypatch.setattr(TextLineFormat, "index", None)
    save(path, b"a" * 100_000 + b"\nb\nc\nd")
    (part,) = AUTO.read(fl.File(str(path)), fl.Block(1, 100_004))
    assert part.chunk.rows() == [b"b", b"c"]
    assert read_all(AUTO, path, part.place_after(1)) == [b"c", b"d"]


def test_compressed_text_is_one_block_with_no_index(path, monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 1)
    assert AUTO.blocks(fl.File(save(path, b"a\nb\n", "GZIP"))) == [fl.Block()]
    with pytest.raises(fl.NoRandomAccessError, match="compressed"):
        fl.TextLineDataset(path)[0]


def test_bytes_that_are_not_one_line_show_a_stale_index(path):
    ds = fl.TextLineDataset(save(path, b"one\ntwo\nend"))
    assert ds[1] == b"two"
    before = path.stat()
    path.write_bytes(b"o\nnetwoe\nnd")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for number in range(3):
        with pytest.raises(DataLossError, match="does not fit its index"):
            ds[number]
