"""Finds the table in the first lines of a CSV file: its delimiter, its columns and where its rows begin."""

from __future__ import annotations

import codecs
import hashlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from feedline.errors import DataLossError
from feedline.formats.csv.head import Head, cells_of, check_not_one_column, has_header, past_titles, reach
from feedline.formats.csv.options import LayoutOptions
from feedline.formats.csv.records import BLOCK_BYTES, MAX_RECORD_BYTES, Dialect, RowShape, cut, dialect_of
from feedline.formats.csv.text import wrong_encoding

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_FEWEST_ROWS = 8
_WEB_PAGE = re.compile(rb"(?i)\s*<(!doctype html|html[ >]|\?xml )")
_TSV_NAME = re.compile(r"(?i)\.(tsv|tab)(\.\w+)?(\?.*)?$")
_LINE_END = re.compile(rb"\r\n?|\n")
_COMMENT = re.compile(rb"[\r\n]*+(#[^\r\n]*+(?:\r\n?|\n))")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class Table:
    """How rows are written. Files that agree in this can be parsed together."""

    dialect: Dialect
    names: tuple[str, ...]  # One for each cell of a row.
    unnamed: frozenset[str]  # Names made up for columns that have none.
    required: int  # The number of cells that a row must have: those up to the last named column.
    spaced: bool  # A space follows each delimiter.
    shape: RowShape | None  # None if any quoted line break is to be trusted.


@dataclass(frozen=True)
class Layout(Table):
    offset: int  # The offset of the first row in the text, once that is encoded as UTF-8.
    line: int

    @property
    def table(self) -> Table:
        return Table(self.dialect, self.names, self.unnamed, self.required, self.spaced, self.shape)


def read_layout(read: Callable[[int], bytes], options: LayoutOptions, path: str) -> tuple[Layout | None, bytes]:
    """The layout, or `None` for a file with no table, and the text that was read to find it."""
    head, window = b"", _HEAD_BYTES
    while window <= MAX_RECORD_BYTES:
        try:
            while len(head) <= window and (more := read(window + 1 - len(head))):
                head += more
        except DataLossError:  # The next read raises it again, after the rows that came before.
            if layout := _find_layout(head, False, True, options, path):
                return layout, head
            raise
        last = len(head) <= window
        layout = _find_layout(head[:window], last, window >= 16 * BLOCK_BYTES, options, path)
        if layout or last:
            return layout, head
        window *= 4
    raise ValueError(f"{path}: no row ends within the limit of {MAX_RECORD_BYTES >> 20} MiB. Is this a CSV file?")


@lru_cache(maxsize=1024)
def _earlier_answer(*question: object) -> list[Layout | None]:
    return []


def _find_layout(data: bytes, last: bool, enough: bool, options: LayoutOptions, path: str) -> Layout | None:
    """Caches `_work_out_layout`, since every epoch needs the layout and it costs as much as parsing a few megabytes."""
    answer = _earlier_answer(hashlib.blake2b(data).digest(), last, enough, options, path)
    if not answer:
        answer.append(_work_out_layout(data, last, enough, options, path))
    return answer[0]


def _work_out_layout(data: bytes, last: bool, enough: bool, options: LayoutOptions, path: str) -> Layout | None:
    """The layout of the file that begins with `data`.

    Returns `None` if `data` has no rows, or has only a few and is neither the `last` of the file nor `enough`.
    """
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    for _ in range(options.skip_rows or 0):
        line_end = _LINE_END.search(data, start)
        if not line_end:
            return None
        start = line_end.end()
    if _WEB_PAGE.match(data, start) and options.skip_rows is None:
        raise ValueError(
            f"{path} holds HTML or XML, such as a server's error page. If it is a table, pass skip_rows=0."
        )

    def head_at(offset: int) -> Head | None:
        line = 1 + len(_LINE_END.findall(data, 0, offset))
        dialects = [dialect_of(delimiter, options.quotechar) for delimiter in options.delimiter or _DELIMITERS]
        heads = [Head(cut(data[offset:], dialect, None, offset, line, last), dialect) for dialect in dialects]
        too_few = min(len(head.rows) for head in heads) < (1 if last or enough else _FEWEST_ROWS)
        return None if too_few else _best(heads, path)

    head = head_at(start if options.skip_rows is not None else _past_comments(data, start, head_at, options))
    if head is None:
        return None
    layout = _layout_of(head, options, path)
    return replace(layout, offset=min(layout.offset, len(data)))  # `cut` may have appended a line break.


def _past_comments(data: bytes, start: int, head_at: Callable[[int], Head | None], options: LayoutOptions) -> int:
    """The offset after the leading lines that begin with #. The last of them are kept if they are a header or rows."""
    comments, end = [], start
    while comment := _COMMENT.match(data, end):
        comments.append(comment)
        end = comment.end()
    below = head_at(end) if comments else None
    # Rows may begin with # too, and too few other lines follow to compare with. So these lines count as rows if they
    # have equal numbers of commas. Otherwise they are comments, and the table is still to come.
    if below is None:
        return start if len({comment[1].count(b",") for comment in comments[:_FEWEST_ROWS]}) < 2 else end
    if below.width < 2 and any(delimiter.encode() in comments[-1][1] for delimiter in options.delimiter or "\t"):
        return start
    if options.header is False or options.column_names is not None or not below.names_numbers(0):
        while comments and len(cells_of(comments[-1][1], below.dialect)) == below.width:
            end = comments.pop().start()
    return end


def _layout_of(head: Head, options: LayoutOptions, path: str) -> Layout:
    records, dialect = head.records, head.dialect
    settled = options.skip_rows is not None or options.column_names is not None or options.header is False
    first = 0 if settled else past_titles(head, path)
    if options.delimiter is None:
        check_not_one_column(head, first, path)
    where = f"{path}, line {records.line_of(first)}"
    offset, line = records.offset, records.line
    if headed := has_header(head, first, options, where):
        cells = options.column_names or _header_cells(head, first, options, where, settled)
        offset += int(records.ends[first])
        line += int(records.line_ends.searchsorted(records.ends[first], "right"))
    else:
        cells = options.column_names or [f"column_{index}" for index in range(head.width)]
    if not cells:
        raise ValueError(
            f"{where}: most of the first rows have a broken quote, so the columns cannot be counted. "
            "Pass quotechar=None if quotes are text, or else column_names=."
        )
    required = reach(list(cells))
    cells = [*cells, *[""] * (head.width - len(cells))]
    names = _distinct(cells)
    unnamed = frozenset(name for name, cell in zip(names, cells) if not cell)
    spaced, widths, shape = head.is_spaced(first), frozenset({head.width, len(names)} - {0, 1}), None
    if widths and not options.multiline:
        shape = RowShape(dialect, widths, head.numeric_columns(first + headed), spaced or dialect.delimiter == b"\t")
        # If rows have numbers, the header's first line cannot look like a row. So only the later lines are checked, and
        # they are doubled so that a single line is enough.
        lines = records[first].splitlines()
        if headed and shape.swallows_rows(b"\n".join(lines[1:] * 2 if shape.numeric else lines)):
            raise ValueError(
                f"{where}: a quote in the header would swallow the rows below it. "
                "Pass quotechar=None if quotes are text, or multiline=True if those lines are part of a name."
            )
    return Layout(dialect, names, unnamed, required, spaced, shape, offset, line)


def _distinct(cells: Sequence[str]) -> tuple[str, ...]:
    """A name for each column. As in pandas, the second `x` is `x.1`, unless the file has that name too."""
    wanted = [cell or f"column_{index}" for index, cell in enumerate(cells)]
    reserved, names = set(wanted), dict[str, None]()
    repeats: Counter[str] = Counter()
    for base in wanted:
        name = base
        while name in names or (name != base and name in reserved):
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[sys.intern(name)] = None  # Interning saves memory, since the layouts of many files are cached.
    return tuple(names)


def _best(heads: list[Head], path: str) -> Head:
    # A delimiter that splits the first line too beats one that occurs only in values, such as a decimal comma.
    def rank(head: Head) -> tuple[float, int, bool]:
        return head.table_line, -head.fitting, not (head.dialect.delimiter == b"\t" and _TSV_NAME.search(path))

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


def _header_cells(head: Head, first: int, options: LayoutOptions, where: str, settled: bool) -> list[str]:
    cells = head.rows[first]
    if any(map(_NOT_TEXT.search, cells)):
        raise ValueError(f"{where}: {wrong_encoding(options.encoding)}")
    if not any(cells):
        raise ValueError(f"{where}: the header has no names, or a broken quote. Pass skip_rows= or quotechar=None.")
    return ["", *cells] if not settled and head.lacks_name_for_labels(first) else cells
