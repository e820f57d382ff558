"""Finds the table in the first lines of a CSV file: its delimiter, its header and where its rows begin."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from feedline.formats.csv.records import Dialect, Records, cut

if TYPE_CHECKING:
    from feedline.formats.csv.format import CsvFormat

_DELIMITERS = ",;\t|"
_ROWS_LOOKED_AT = 100
_FEWEST_ROWS = 8
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_WEB_PAGE = re.compile(rb"(?i)\s*<(!doctype html|html[ >]|\?xml )")
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: tuple[str, ...]  # One for each cell of a row.
    unnamed: frozenset[str]  # Names made up for columns that have none.
    required: int  # Cells up to the last that has a name.
    strip: bool
    offset: int  # Of the first row.
    line: int


def wrong_encoding(encoding: str) -> str:
    return f"the text is not valid {encoding}. Pass encoding= with the file's own, such as 'cp1252' or 'utf-16'."


class _Head:
    """The first rows as one delimiter cuts them. A row whose quotes are broken has no cells."""

    def __init__(self, records: Records, dialect: Dialect) -> None:
        self.records, self.dialect = records, dialect
        texts = [records[index] for index in range(min(len(records), _ROWS_LOOKED_AT))]
        self.padded = [
            [cell.decode(errors="replace") for cell in dialect.cells(text)] if dialect.record.fullmatch(text) else []
            for text in texts
        ]
        self.rows = [[cell.strip() for cell in row] for row in self.padded]
        widths = [len(row) for row in self.rows]
        self.width = _commonest(widths)
        fits = [width == self.width for width in widths]
        self.fitting = sum(fits)
        self.splits = self.width > 1 and 2 * self.fitting >= len(fits)
        # Where two rows of the usual width first follow each other.
        start = next((index for index in range(len(fits)) if all(fits[index : index + 2])), None)
        self.table_line = float("inf") if start is None else records.line_of(start)


def find_layout(data: bytes, last: bool, enough: bool, options: CsvFormat, path: str) -> Layout | None:
    """The layout of the file that begins with `data`. `None` if that has no row, or few and is not `enough`."""
    offset = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    line = 1 + (options.skip_rows or 0)
    for _ in range(line - 1):
        line_end = _LINE_END.search(data, offset)
        offset = line_end.end() if line_end else len(data)
    if _WEB_PAGE.match(data, offset) and options.skip_rows is None:
        raise ValueError(
            f"{path} holds HTML or XML, such as a server's error page. If it is a table, pass skip_rows=0."
        )
    dialects = [Dialect(delimiter, options.quotechar) for delimiter in options.delimiter or _DELIMITERS]
    heads = [_Head(cut(data[offset:], dialect, offset, line, last), dialect) for dialect in dialects]
    if min(len(head.rows) for head in heads) < (1 if last or enough else _FEWEST_ROWS):
        return None
    head = _best(heads, path)
    settled = options.skip_rows is not None or options.column_names is not None or options.header is False
    first = 0 if settled else _past_titles(head, path)
    where = f"{path}, line {head.records.line_of(first)}"
    if _has_header(head, first, options, where):
        cells = options.column_names or _header_cells(head, first, options, where)
        offset += int(head.records.ends[first])
        line += int(head.records.line_ends.searchsorted(head.records.ends[first], "right"))
    else:
        cells = options.column_names or [f"column_{index}" for index in range(head.width)]
    required = _reach(list(cells))
    cells = [*cells, *[""] * (head.width - len(cells))] if head.width >= len(cells) else cells
    names = tuple(cell or f"column_{index}" for index, cell in enumerate(cells))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{where}: two columns are called {repeated[0]!r}. Pass column_names= with header=True to rename them, "
            "or skip_rows= if this line is not the header."
        )
    strip = _is_spaced(head.padded[first:]) if options.strip is None else options.strip
    unnamed = frozenset(name for name, cell in zip(names, cells) if not cell)
    return Layout(head.dialect, names, unnamed, required, strip, offset, line)


def _commonest(numbers: list[int]) -> int:
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number), default=0)


def _reach(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _numeric(cells: list[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}


def _best(heads: list[_Head], path: str) -> _Head:
    # A delimiter that splits the first line too beats one that occurs only in values, such as a decimal comma.
    def rank(head: _Head) -> tuple[float, int]:
        return head.table_line, -head.fitting

    splitting = sorted((head for head in heads if head.splits), key=rank)
    if not splitting:
        return max(heads, key=lambda head: len(head.rows[0]))
    if len(splitting) > 1 and rank(splitting[0]) == rank(splitting[1]):
        one, other = (head.dialect.delimiter.decode() for head in splitting[:2])
        raise ValueError(
            f"{path}, line {splitting[0].records.line_of(0)}: both {one!r} and {other!r} could separate the columns. "
            "Pass delimiter= to say which does."
        )
    return splitting[0]


def _past_titles(head: _Head, path: str) -> int:
    """The number of the first row that spans the table, as a header does and a title does not."""
    span = _commonest([_reach(row) for row in head.rows])
    first = next(index for index, row in enumerate(head.rows) if _reach(row) >= span)
    header, below = head.rows[first], head.rows[first + 1 : first + 2]
    plainly_header = not _numeric(header) and any(map(_numeric, below))
    for index, row in enumerate(head.rows[:first]):
        if not row:
            return index
        if not plainly_header and (_reach(row) > max(1, span // 2) or _numeric(header)):
            raise ValueError(
                f"{path}, line {head.records.line_of(index)}: this line names {_reach(row)} of the {span} columns "
                f"below it. If it is a title, pass skip_rows={head.records.line_of(first) - 1}; if it is the header, "
                "pass column_names= for all the columns with header=True, or else the right delimiter=."
            )
    return first


def _has_header(head: _Head, first: int, options: CsvFormat, where: str) -> bool:
    if options.header is not None:
        return options.header
    row = head.rows[first]
    below = [_numeric(cells) for cells in head.rows[first + 1 : first + 4]]
    numeric_below = set.intersection(*below) if below else set()
    if options.column_names is not None:
        if tuple(row[: _reach(row)]) == options.column_names:
            return True
        if numeric_below and not _numeric(row) and all(row):
            raise ValueError(
                f"{where}: this line looks like a header, but column_names= is given. "
                "Pass header=True to replace it, or header=False if it is data."
            )
        return False
    if _numeric(row) and _numeric(row) >= numeric_below:
        raise ValueError(
            f"{where}: this line has numbers where a header has names, such as {row[min(_numeric(row))]!r}. "
            "Pass column_names= if the file has no header, or header=True if this is it."
        )
    return True


def _header_cells(head: _Head, first: int, options: CsvFormat, where: str) -> list[str]:
    cells = head.rows[first]
    if any("\ufffd" in cell or "\0" in cell for cell in cells):
        raise ValueError(f"{where}: {wrong_encoding(options.encoding)}")
    if not any(cells):
        raise ValueError(f"{where}: the header has no names, or a broken quote. Pass skip_rows= or quotechar=None.")
    return cells


def _is_spaced(rows: list[list[str]]) -> bool:
    """Whether a space follows the delimiters, in the first row and wherever else a cell is not a quoted one."""
    later = [cell.startswith(" ") for row in rows[1:] for cell in row[1:] if cell]
    spaced_first = len(rows[0]) > 1 and all(cell.startswith(" ") for cell in rows[0][1:] if cell)
    return spaced_first and 2 * sum(later) > len(later)
