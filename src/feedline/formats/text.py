"""Reading text files line by line."""

from __future__ import annotations

import codecs
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.formats.lines import line_ends, mark_length, next_line_start, runs_of_ends
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import Stream, open_stream, settle_options, wrong_compression, wrong_format
from feedline.formats.streamed import Records, StreamedFormat
from feedline.storage.detection import by_magic_number, inflates
from feedline.storage.file import File
from feedline.storage.lines import line_at

MAX_LINE_BYTES = 256 << 20


@tagged("text")
@dataclass(frozen=True)
class TextLineFormat(StreamedFormat):
    """Lines as `bytes`. As in TensorFlow, a line ends at LF and loses every CR.

    A place is `[offset, line]`, where lines count from where the file was entered.
    """

    kind: ClassVar[str] = "TextLineDataset"
    gives_bytes = True
    read_cost = 8

    compression: str | None = None
    buffer_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        settle_options(self)

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        with self._open(path) as stream:
            for ends in _ends_of_lines(stream, place, end):
                yield stream.take_block(_lines(bytes(stream.data[: ends[-1]]), len(ends)), np.append(0, ends))

    def is_enterable(self, file: File) -> bool:
        if file.is_pipe:
            return False
        with self._open(file.path) as stream:
            return stream.size is not None

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        start = next_line_start(file, offset, MAX_LINE_BYTES)
        return start, [start, 0]

    def index(self, file: File) -> Indices | None:
        with self._open(file.path) as stream:
            if stream.size is None:
                return None
            # The first line starts at 0, so it includes any byte order mark.
            return np.concatenate([[0], *(stream.offset + ends for ends in _ends_of_lines(stream))])

    def count(self, file: File) -> int:
        with self._open(file.path) as stream:
            for ends in _ends_of_lines(stream):
                stream.record += len(ends)
            return stream.record

    def decode(self, records: Records) -> Columns:
        lines: list[bytes] = records.data.tree.tolist()
        for at in np.flatnonzero(records.starts == 0).tolist():
            lines[at] = lines[at].removeprefix(codecs.BOM_UTF8)
        text, ends = b"".join(lines), np.fromiter(map(len, lines), np.int64, len(lines)).cumsum()
        if not np.array_equal(line_ends(text), ends):
            text = b"".join(_with_its_end(line, records, at) for at, line in enumerate(lines))
        return _lines(text, len(lines))

    @contextmanager
    def _open(self, path: str) -> Iterator[Stream]:
        with open_stream(path, self.compression, buffer_size=self.buffer_size) as stream:
            if self.compression == "" and stream.fill(3) and by_magic_number(bytes(stream.data)) == "GZIP":
                stream.fill(4096)
                if inflates(bytes(stream.data)):  # The magic number alone proves nothing.
                    raise wrong_format(wrong_compression("", "GZIP"), path)
            yield stream


def _ends_of_lines(stream: Stream, place: Json = None, end: int | None = None) -> Iterator[Indices]:
    """Yields where the next lines end in `stream.data`. The file's last line needs no LF."""
    first = mark_length(stream)
    stream.end_at(end)
    offset, line = place or (0, 0)
    stream.resume([max(offset, first), line])
    yield from runs_of_ends(stream, line_ends, MAX_LINE_BYTES, partial(_too_long, stream))
    stream.check_end()
    last = bytes(stream.data).strip(b"\r")
    if stream.offset == first and b"\r" in last:
        raise ValueError(f"{stream.path} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    if last:
        yield np.array([len(stream.data)])


def _too_long(stream: Stream) -> ValueError:
    line = stream.record + 1 if stream.size is None else line_at(stream.path, stream.offset)
    return ValueError(
        f"{stream.path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "To read a file in one piece, use fl.io.read_file."
    )


def _lines(text: bytes, count: int) -> Columns:
    return Columns(np.fromiter(text.replace(b"\r", b"").split(b"\n"), object, count), count)


def _with_its_end(line: bytes, records: Records, at: int) -> bytes:
    """Returns the line with its LF, which the file's last line may lack. Raises unless it is exactly one line."""
    if line and line.find(b"\n") == len(line) - 1:
        return line
    end = records.starts[at] + len(records.data.tree[at])
    if b"\n" in line or end != File(records.paths[records.files[at]]).size:
        raise records.misfit(at)
    return line + b"\n"
