"""Reading text files line by line."""

from __future__ import annotations

import codecs
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.elements.structure import Json
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import Stream, open_stream, settle_options, wrong_compression, wrong_format
from feedline.formats.streamed import StreamedFormat
from feedline.storage.detection import by_magic_number, is_utf8
from feedline.storage.file import File

MAX_LINE_BYTES = 256 << 20
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_SAMPLE_BYTES = 64


@tagged("text")
@dataclass(frozen=True)
class TextLineFormat(StreamedFormat):
    """Lines as `bytes`. As in TensorFlow, a line ends at LF and loses every CR. A place is `[offset, line]`."""

    kind: ClassVar[str] = "TextLineDataset"
    gives_bytes = True

    compression: str | None = None
    buffer_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        settle_options(self)

    def is_enterable(self, file: File) -> bool:
        return False

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        with open_stream(path, self.compression, is_utf8, self.buffer_size) as stream:
            if place is None:
                _pass_mark(stream)
            else:
                stream.resume(place)
            needed, more = 1, True
            while more:
                more = stream.fill_block(needed)
                ends = np.flatnonzero(np.frombuffer(stream.data, np.uint8) == ord("\n")) + 1
                if len(ends):
                    yield stream.take_block(_lines(stream.data[: ends[-1]], len(ends)), np.append(0, ends))
                if len(stream.data) > MAX_LINE_BYTES:
                    raise ValueError(
                        f"{path}, line {stream.record + 1}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                        "To read a file in one piece, use fl.io.read_file."
                    )
                needed = min(2 * len(stream.data), MAX_LINE_BYTES) + 1
            stream.check_end()
            if not stream.record and b"\r" in bytes(stream.data).strip(b"\r"):
                raise ValueError(f"{path} ends its lines with CR alone. Save it with LF or CRLF line ends.")
            if (last := _lines(stream.data, 1)).tree[0]:
                yield stream.take_block(last, np.array([0, len(stream.data)]))


def _lines(data: memoryview, count: int) -> Columns:
    return Columns(np.fromiter(bytes(data).replace(b"\r", b"").split(b"\n"), object, count), count)


def _pass_mark(stream: Stream) -> None:
    stream.fill(_SAMPLE_BYTES)
    head = bytes(stream.data[:_SAMPLE_BYTES])
    if not stream.compression and by_magic_number(head) == "GZIP":
        raise wrong_format(wrong_compression("", "GZIP"), stream.path)
    # Without a mark, Latin text in UTF-16 shows as NUL in every other byte.
    halves = sorted([head[::2].count(0), head[1::2].count(0)])
    if head.startswith(_WIDE_MARKS) or (halves[0] == 0 and halves[1] > max(2, len(head) // 3)):
        raise ValueError(f"{stream.path} is UTF-16 or UTF-32 text, which cannot be split as bytes. Save it as UTF-8.")
    if head.startswith(codecs.BOM_UTF8):
        stream.move_to(len(codecs.BOM_UTF8))
