"""Streaming the rows of one JSON file."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from feedline.elements.chunk import Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.failures import unskippable
from feedline.formats.json.layout import Layout, Start, find_start
from feedline.formats.json.parsing import TOO_DEEP, BadRow, Row, parse, parse_all, parse_lines
from feedline.formats.json.values import SEPARATORS, ValueEnds, split_values
from feedline.formats.lines import line_ends, runs_of_ends
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import Stream
from feedline.storage.failures import unreadable
from feedline.storage.lines import line_at

MAX_ROW_BYTES = 256 << 20

_INDENT_BYTES = 4096
_NOT_SPACE = re.compile(rb"\S")
_ROW_BOUNDARY = re.compile(rb"\}\s*(,\s*)?\{")


class Run(NamedTuple):
    """Where some rows, good or bad, lie in a stream's `data`."""

    starts: Indices
    ends: Indices
    line_ends: Indices
    texts: list[bytes] | None = None  # Lines are not copied out until they have to be.


class Reader:
    """Reads the rows of one stream. A place is `[offset, rows, lines]`, with the rows and lines before that offset.

    Where a file was entered by seeking, the rows count from there, and the lines are `None` or left out.
    """

    def __init__(self, stream: Stream, place: Json = None, end: int | None = None, start: Start | None = None) -> None:
        self._stream = stream
        self.layout, first, lines = start or find_start(stream)
        place = place or [first, 0, lines]
        self._lines: int | None = place[2] if len(place) > 2 else None
        stream.end_at(end)
        stream.resume(place[:2])

    def runs(self) -> Iterator[Run]:
        """Yields runs of rows. The stream stays at each run until the next is asked for."""
        for run in self._runs_of_lines() if self.layout is Layout.LINES else self._runs_of_values():
            if len(run.starts):
                yield run
            self._stream.record += len(run.starts)
            if self._lines is not None:
                self._lines += len(run.line_ends)

    def rows(self, select: Callable[[list[Row]], list[Row]]) -> Iterator[PlacedChunk | Exception]:
        stream = self._stream
        for run in self.runs():
            place_at = partial(_place_at, stream.offset, stream.record, self._lines, run._replace(texts=None))
            # With a last line that has no end, or with blank lines, the lines are not the rows.
            are_lines = run.texts is None and np.array_equal(run.ends, run.line_ends)
            rows = parse_lines(stream.data, run.ends) if are_lines else None
            texts = [] if rows else run.texts or _cut_out(stream.data, run)
            if rows := rows or parse_all(texts):
                yield PlacedChunk(Rows(select(rows)), partial(place_at, 0))
                continue
            done = 0
            for is_good, group in groupby(map(parse, texts), key=lambda row: isinstance(row, dict)):
                found: list[Json] = list(group)
                if is_good:
                    yield PlacedChunk(Rows(select(found)), partial(place_at, done))
                else:
                    yield from (self._error(bad, run, at) for at, bad in enumerate(found, done))
                done += len(found)

    def _runs_of_lines(self) -> Iterator[Run]:
        stream = self._stream
        for ends in runs_of_ends(stream, line_ends, MAX_ROW_BYTES, self._too_long):
            starts = np.append(0, ends[:-1])
            firsts = np.frombuffer(stream.data, np.uint8)[starts]
            kept = ends - starts > 1 + (firsts == ord("\r"))
            for at in np.flatnonzero(kept & (firsts != ord("{"))).tolist():
                kept[at] = not is_blank(bytes(stream.data[starts[at] : ends[at]]))
            yield Run(starts[kept], ends[kept], ends)
        stream.check_end()
        if not is_blank(bytes(stream.data)):
            yield Run(np.array([0]), np.array([len(stream.data)]), np.empty(0, np.int64))

    def _runs_of_values(self) -> Iterator[Run]:
        stream, in_array = self._stream, self.layout is Layout.ARRAY
        find_ends = ValueEnds(in_array)

        def too_long() -> ValueError:
            return self._fault_of_brackets(find_ends) or self._too_long()

        for ends in runs_of_ends(stream, find_ends, MAX_ROW_BYTES, too_long):
            text = bytes(stream.data[: ends[-1]])
            values = split_values(text, ends)
            kept = np.fromiter(map(bool, values), bool, len(values))
            yield Run(np.append(0, ends[:-1])[kept], ends[kept], line_ends(text), list(filter(None, values)))
        if error := self._fault_of_brackets(find_ends):
            raise error
        stream.check_end()
        rest = bytes(stream.data)
        # Only the array's `]` ends a last value such as a number, and that bracket lies outside the block.
        if in_array and stream.is_part and (last := rest.strip(SEPARATORS)) and len(find_ends(b"]")):
            yield Run(np.array([0]), np.array([len(rest)]), line_ends(rest), [last])
        elif not find_ends.is_closed and (rest.strip(SEPARATORS) or (in_array and not stream.is_part)):
            raise self._unfinished(rest)

    def _fault_of_brackets(self, find_ends: ValueEnds) -> ValueError | None:
        if find_ends.gave_up:
            return self._fatal(TOO_DEEP)
        if not find_ends.is_closed:
            return None
        advice = "A file must hold one array of objects, or objects alone"
        if self.layout is not Layout.ARRAY or self._stream.data[0] != ord("]"):
            return self._fatal(f"a bracket is unmatched. {advice}")
        if _NOT_SPACE.search(self._stream.data, 1):
            return self._fatal(f"more follows the end of the array. {advice}")
        return None

    def _unfinished(self, rest: bytes) -> Exception:
        text = rest.strip(SEPARATORS)
        # A stray quote also makes the text seem unfinished. That must not be reported as one truncated row.
        if text and isinstance(bad := parse(text), BadRow) and not bad.is_cut:
            return self._fatal(str(bad), bad.lines_in)
        where = "a row" if text else "the array"
        return self._stream.ended_early(f"the file ends within {where}, from line {self._line()}")

    def _error(self, bad: BadRow, run: Run, at: int) -> ValueError:
        start, stream = int(run.starts[at]), self._stream
        if self._lines is None:
            line = line_at(stream.path, stream.offset + start)
        else:
            line = self._lines + int(run.line_ends.searchsorted(start, "right")) + 1
        return row_error(bad, stream.path, line, bytes(stream.data[start : run.ends[at]]), self.layout)

    def _line(self) -> int:
        """The line on which the next row begins."""
        stream = self._stream
        line = line_at(stream.path, stream.offset) if self._lines is None else self._lines + 1
        return line + _lines_before(bytes(stream.data[:_INDENT_BYTES]))

    def _fatal(self, reason: str, lines_in: int = 0) -> ValueError:
        return unreadable(ValueError(f"{self._stream.path}, line {self._line() + lines_in}: {reason}."))

    def _too_long(self) -> ValueError:
        return self._fatal(
            f"a row is longer than the limit of {MAX_ROW_BYTES:,} bytes. If it is one object that holds the rows, "
            "rewrite the file as JSON Lines, as `jq -c '.KEY[]'` does",
        )


def is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def row_error(bad: BadRow, path: str, line: int, text: bytes, layout: Layout) -> ValueError:
    """Returns the error for the bad row in `text`, which begins on `line` and may have separators around it."""
    if layout is Layout.LINES:
        cut = "truncated: " if bad.is_cut and not text.endswith(b"\n") else ""
        return ValueError(f"{path}, line {line}: {cut}{bad}.")
    error = ValueError(f"{path}, line {line + _lines_before(text) + bad.lines_in}: {bad}.")
    # Without line ends, a stray quote or bracket joins several rows. Skipping them would count as a single error.
    return unskippable(error) if bad.is_syntax and _ROW_BOUNDARY.search(text) else error


def _lines_before(text: bytes) -> int:
    return text.count(b"\n", 0, len(text) - len(text.lstrip(SEPARATORS)))


def _cut_out(data: memoryview, run: Run) -> list[bytes]:
    return [bytes(data[start:end]) for start, end in zip(run.starts.tolist(), run.ends.tolist())]


def _place_at(offset: int, rows: int, lines: int | None, run: Run, first: int, count: int) -> Json:
    at = int(run.ends[first + count - 1] if count else run.starts[first])
    if lines is not None:
        lines += int(run.line_ends.searchsorted(at, "right"))
    return [offset + at, rows + first + count, lines]
