"""Cuts CSV bytes into records, so that each has an offset and a line, and a bad one can be left out alone."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from feedline._native import line_ends as after_line_feeds
from feedline.elements.ragged import Array, Indices
from feedline.storage import buffering

BLOCK_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_WORD = re.compile(r"\w")
_LF, _CR = b"\n\r"


class Dialect:
    """The grammar of records. A quote opens a cell only at its start, and must then close it; spaces may pad both."""

    def __init__(self, delimiter: str, quotechar: str | None) -> None:
        self.delimiter = delimiter.encode()
        self.quote = (quotechar or "").encode()
        d = re.escape(self.delimiter)
        q = re.escape(self.quote) or b"(?!)"
        pad = b"" if delimiter == " " else b" *+"
        inside = rb"(?>[^%b]*(?:%b%b[^%b]*)*)" % (q, q, q, q)
        plain = rb"(?!%b%b)[^%b\r\n]*+" % (pad, q, d)
        cell = rb"(?:%b%b%b%b%b|%b)" % (pad, q, inside, q, pad, plain)
        self._cell = re.compile(rb"(?:%b%b(%b)%b%b|(%b))(?:%b|\r\n?|\n)" % (pad, q, inside, q, pad, plain, d))
        self._loose_cell = re.compile(rb"(%b%b%b%b%b(?=[%b\n])|[^%b\n]*+)[%b\n]" % (pad, q, inside, q, pad, d, d, d))
        self.record = re.compile(rb"(?>(?:%b%b)*)%b(?:\r\n?|\n)" % (cell, d, cell))
        self.unclosed = re.compile(rb"(?>(?:%b%b)*)%b%b%b\Z" % (cell, d, pad, q, inside))
        # A table of one column writes a missing value as a lone pair of quotes, so that does not count as an empty row.
        self.empty_row = re.compile(rb"[ \t%b]*+[\r\n]|(?:(?:%b%b)?%b)+(?:%b%b)?[\r\n]" % (d, q, q, d, q, q))

    def cells(self, record: bytes) -> list[bytes]:
        """The values in a record that fits the grammar."""
        if not self.quote or self.quote not in record:
            return record.rstrip(b"\r\n").split(self.delimiter)
        return [plain or quoted.replace(self.quote * 2, self.quote) for quoted, plain in self._cell.findall(record)]

    def loose_cells(self, line: bytes) -> list[bytes]:
        """Splits a line that has no line break into cells, and keeps their quotes. An unclosed quote counts as text."""
        return self._loose_cell.findall(line + b"\n")

    def join(self, cells: list[bytes]) -> bytes:
        """Joins cells into a record. Every cell is quoted, so that all parsers read it the same way."""
        if self.quote:
            cells = [self.quote + cell.replace(self.quote, self.quote * 2) + self.quote for cell in cells]
        return self.delimiter.join(cells) + b"\n"


dialect_of = cache(Dialect)


@dataclass(frozen=True)
class RowShape:
    """What a table's rows look like. It tells a cell with line breaks from rows that lie between two stray quotes."""

    dialect: Dialect
    widths: frozenset[int]  # The numbers of cells that a row may have. Each is above 1.
    numeric: frozenset[int]  # The columns that hold numbers.
    spaced: bool  # Whether a space may follow a delimiter. If not, a line with such a space is prose.

    def swallows_rows(self, record: bytes) -> bool:
        """Whether the lines of this record would be rows if its quotes were text."""
        lines = [line for line in record.splitlines() if line.strip()]
        # Two lines of two text cells each are too little evidence, unless the delimiter is a tab.
        weak = not self.numeric and max(self.widths) == 2 and self.dialect.delimiter != b"\t"
        if len(lines) < 2 + weak:
            return False
        misfits = (line for line in lines if not self._fits(line))
        return next(islice(misfits, len(lines) // 5, None), None) is None

    def _fits(self, line: bytes) -> bool:
        cells = self.dialect.loose_cells(line)
        if len(cells) not in self.widths or (not self.spaced and any(cell.startswith(b" ") for cell in cells[1:])):
            return False
        bare = [cell.strip(b" " + self.dialect.quote).decode(errors="replace") for cell in cells]
        if self.numeric:
            return any(NUMBER.fullmatch(bare[column]) for column in self.numeric if column < len(bare))
        return sum(bool(_WORD.search(cell)) or text == self.dialect.quote for cell, text in zip(bare, cells)) > 1

    def any_swallows_rows(self, data: bytes, ends: Indices, line_ends: Indices) -> bool:
        """Whether `swallows_rows` is true of any record in `data`. `ends` has the offset at which each record ends."""
        bounds = np.r_[0, ends]
        several_lines = np.diff(line_ends.searchsorted(bounds, "right")) > 1
        if not several_lines.any():
            return False
        codes = np.frombuffer(data, np.uint8)
        delimiters = np.flatnonzero(codes == self.dialect.delimiter[0])
        if not self.spaced:
            delimiters = delimiters[codes[delimiters + 1] != ord(" ")]
        enough = np.diff(delimiters.searchsorted(bounds)) >= 2 * (min(self.widths) - 1)
        suspects = np.flatnonzero(several_lines & enough).tolist()
        return any(self.swallows_rows(data[bounds[at] : bounds[at + 1]]) for at in suspects)


@dataclass(frozen=True)
class Records:
    """Whole records, without the empty rows: record `i` is `data[starts[i]:ends[i]]`."""

    data: bytes
    offset: int  # The offset of `data` in the text.
    line: int  # The number of the line on which `data` begins.
    starts: Indices
    ends: Indices
    line_ends: Indices
    regular: bool  # Whether every quote lies where RFC 4180 puts it.
    last: bool

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]]

    def line_of(self, index: int) -> int:
        return self.line + int(self.line_ends.searchsorted(self.starts[index], "right"))

    def joined(self) -> bytes:
        if int((self.ends - self.starts).sum()) == len(self.data):
            return self.data
        gaps = np.flatnonzero(self.starts[1:] != self.ends[:-1])
        runs = map(slice, self.starts[np.r_[0, gaps + 1]].tolist(), self.ends[np.r_[gaps, -1]].tolist())
        return b"".join(map(self.data.__getitem__, runs))


def read_records(
    read: Callable[[int], bytes], dialect: Dialect, shape: RowShape | None, path: str, offset: int, line: int
) -> Iterator[Records]:
    """Splits the text from `read`, which begins at `offset`, into runs of records. Earlier text has no effect on them.

    An error in `read` is raised after the records before it have been yielded.
    """
    pending, ended, window = b"", False, buffering.within(BLOCK_BYTES)
    fault: Exception | None = None
    while pending or not ended:
        while not ended and len(pending) <= window:
            try:
                more = read(window + 1 - len(pending))
            except (OSError, ValueError) as error:
                fault, more = error, b""
            pending, ended = pending + more, not more
        exhausted = ended and len(pending) <= window
        last, full = exhausted and not fault, window >= MAX_RECORD_BYTES
        records = cut(pending[:window], dialect, shape, offset, line, last, full)
        if records.data:
            yield records
            pending, window = pending[len(records.data) :], buffering.within(BLOCK_BYTES)
            offset, line = offset + len(records.data), line + len(records.line_ends)
        elif exhausted:
            break
        elif window >= MAX_RECORD_BYTES:
            raise ValueError(f"{path}, line {line}: the row is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB.")
        else:
            window = min(2 * window, MAX_RECORD_BYTES)
    if fault:
        raise fault


def cut(
    data: bytes, dialect: Dialect, shape: RowShape | None, offset: int, line: int, last: bool, full: bool = False
) -> Records:
    """The whole records that `data` begins with. A line whose quotes are broken is a record by itself.

    An unclosed quote counts as broken if `data` is the `last` of the text, or if `data` is `full` (at the size limit)
    and holds no other record. A quote that would swallow rows of this `shape` is broken too.
    """
    if not last:  # A final carriage return may be half of a line end.
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
    elif data and not data.endswith((b"\n", b"\r")):
        data += b"\n"
    codes = np.frombuffer(data, np.uint8)
    ends = line_ends = _line_ends(data, codes)
    regular = True
    if dialect.quote and dialect.quote in data:
        quotes = np.flatnonzero(codes == dialect.quote[0])
        ends = line_ends[quotes.searchsorted(line_ends) % 2 == 0]
        # Index -1, before a quote at the very start, is the final line end.
        beside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
        regular = bool(_one_of(b"\r\n" + dialect.delimiter + dialect.quote)[beside].all())
        regular = regular and len(ends) > 0 and not (last and len(quotes) % 2)
        if not regular or (shape and shape.any_swallows_rows(data, ends, line_ends)):
            regular, ends = False, _walk(data, dialect, shape, line_ends, last, full)
    size = int(ends[-1]) if len(ends) else 0
    starts = np.r_[0, ends][:-1]
    filled = _filled(data, codes, starts, dialect)
    return Records(data[:size], offset, line, starts[filled], ends[filled], line_ends[line_ends <= size], regular, last)


def _one_of(characters: bytes) -> Array:
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table


def _line_ends(data: bytes, codes: Array) -> Indices:
    if b"\r" not in data:
        return after_line_feeds(data)
    is_end, returns = codes == _LF, codes == _CR
    returns[:-1] &= ~is_end[1:]
    return np.flatnonzero(is_end | returns) + 1


def _walk(data: bytes, dialect: Dialect, shape: RowShape | None, line_ends: Indices, last: bool, full: bool) -> Indices:
    ends, position, lines = [], 0, line_ends.tolist()
    while position < len(data):
        line_end = lines[bisect_right(lines, position)]
        if record := dialect.record.match(data, position):
            stray = shape and record.end() > line_end and shape.swallows_rows(record[0])
            position = line_end if stray else record.end()
        elif not last and (position or not full) and dialect.unclosed.match(data, position):
            break
        else:
            position = line_end
        ends.append(position)
    return np.array(ends, np.int64)


def _filled(data: bytes, codes: Array, starts: Indices, dialect: Dialect) -> Array:
    first = codes[starts]
    suspect = _one_of(b" \t\r\n" + dialect.delimiter)[first]
    if dialect.quote:
        suspect |= (first == dialect.quote[0]) & (codes.take(starts + 1, mode="clip") == first)
    filled: Array = ~suspect
    filled[suspect] = [not dialect.empty_row.match(data, start) for start in starts[suspect].tolist()]
    return filled
