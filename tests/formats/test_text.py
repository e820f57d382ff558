import gzip

import pytest

from feedline.errors import DataLossError
from feedline.formats import indexing, text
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
