"""Finding where lines end, for text and JSON Lines."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator

from feedline._native import line_ends as line_ends
from feedline.elements.ragged import Indices
from feedline.formats.stream import Stream
from feedline.storage import buffering
from feedline.storage.file import File
from feedline.storage.files import read_range

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WINDOW_BYTES = 1 << 20
_FIRST_SEEK_BYTES = 8 << 10


def mark_length(stream: Stream) -> int:
    """Returns the length of a new stream's byte order mark.

    Raises for UTF-16 and UTF-32, which cannot be split at LF.
    """
    stream.fill(len(codecs.BOM_UTF32_BE))
    head = bytes(stream.data[: len(codecs.BOM_UTF32_BE)])
    if head.startswith(_WIDE_MARKS):
        raise ValueError(f"{stream.path} is UTF-16 or UTF-32 text, which cannot be split as bytes. Save it as UTF-8.")
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def runs_of_ends(
    stream: Stream, find_ends: Callable[[memoryview], Indices], limit: int, too_long: Callable[[], Exception]
) -> Iterator[Indices]:
    """Yields where the next lines or values end in `stream.data`, and then moves the stream past them.

    `find_ends` is shown each byte once, in order. What follows the last end is left in `stream.data`.
    """
    searched = 0
    while searched <= limit:
        # Doubling keeps the copying linear in the length of a long line.
        if searched == len(stream.data) and not _read_more(stream, min(2 * searched, limit) + 1):
            return
        window = stream.data[searched : searched + buffering.within(_WINDOW_BYTES)]
        ends = find_ends(window) + searched
        searched += len(window)
        del window  # It would keep the old buffer alive while a larger one is filled.
        if len(ends):
            after = stream.offset + int(ends[-1])
            searched -= int(ends[-1])
            yield ends
            stream.move_to(after)
    raise too_long()


def _read_more(stream: Stream, at_least: int) -> bool:
    held = len(stream.data)
    stream.fill_block(at_least)
    return len(stream.data) > held


def next_line_start(file: File, offset: int, limit: int) -> int:
    """The first offset from `offset` on where a line of a plain file begins, or else the file's size."""
    if offset <= 0:
        return 0
    at, step = offset - 1, _FIRST_SEEK_BYTES
    # A line past the limit is not searched to its end: the block that it begins in will refuse it.
    while at < offset + limit:
        data = read_range(file.path, at, at + step)
        if (found := data.find(b"\n")) >= 0:
            return at + found + 1
        if len(data) < step:
            break
        at, step = at + step, min(4 * step, _WINDOW_BYTES)
    return file.size
