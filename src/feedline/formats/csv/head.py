"""The first rows of a CSV file, and which of them is the header."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

from feedline.formats.csv.options import LayoutOptions
from feedline.formats.csv.records import NUMBER, Dialect, Records

_ROWS_LOOKED_AT = 100
_YEAR = re.compile(r"(1[89]|20)\d\d|2100")
_WHOLE = re.compile(r"[+-]?\d{1,18}")
_NO_VALUE = re.compile(r"(?i)\W*(n/?a|nan|null|none|n|inf)?\W*")


class Head:
    """The first rows of a file, split with one candidate delimiter. A row whose quotes are broken has no cells."""

    def __init__(self, records: Records, dialect: Dialect) -> None:
        self.records, self.dialect = records, dialect
        texts = [records[index] for index in range(min(len(records), _ROWS_LOOKED_AT))]
        self.padded = [cells_of(text, dialect) for text in texts]
        self.rows = [[cell.strip() for cell in row] for row in self.padded]
        widths = [len(row) for row in self.rows]
        self.width = _commonest(widths)
        fits = [width == self.width for width in widths]
        self.fitting = sum(fits)
        self.splits = self.width > 1 and 2 * self.fitting >= len(fits)
        # Where two rows of the usual width first follow each other.
        start = next((index for index in range(len(fits)) if all(fits[index : index + 2])), None)
        self.table_line = float("inf") if start is None else records.line_of(start)

    def column(self, index: int, first: int) -> list[str]:
        """The values of column `index` from row `first` on, without the missing ones."""
        return [row[index] for row in self.rows[first:] if index < len(row) and not _NO_VALUE.fullmatch(row[index])]

    def numeric_columns(self, first: int) -> frozenset[int]:
        columns = (self.column(index, first) for index in range(self.width))
        return frozenset(index for index, cells in enumerate(columns) if 2 * len(_numeric(cells)) > len(cells))

    def names_numbers(self, first: int) -> bool:
        """Whether row `first` has no numbers, and has a word above a numeric column. Such a row is surely a header."""
        row = self.rows[first]
        named = (index for index in self.numeric_columns(first + 1) if index < len(row))
        return not _numeric(row) and any(not _NO_VALUE.fullmatch(row[index]) for index in named)

    def is_spaced(self, first: int) -> bool:
        """Whether a space follows every delimiter in the first row, and most later ones (quoted cells lose theirs)."""
        top, *rows = self.padded[first:]
        later = [cell.startswith(" ") for row in rows for cell in row[1:] if cell]
        return len(top) > 1 and all(cell.startswith(" ") for cell in top[1:] if cell) and 2 * sum(later) > len(later)

    def lacks_name_for_labels(self, first: int) -> bool:
        """Whether this is R's layout, in which each row starts with a quoted label that the quoted header omits."""
        rows, quote = self.rows[first:], self.dialect.quote
        quoted = quote and all(self.records[first + index].startswith(quote) for index in range(len(rows)))
        if not quoted or len(rows) < 3 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) + 1 for row in rows[1:]):
            return False
        return any(row[-1] for row in rows[1:]) and len({row[0] for row in rows[1:]}) == len(rows) - 1


def cells_of(record: bytes, dialect: Dialect) -> list[str]:
    cells = dialect.cells(record) if dialect.record.fullmatch(record) else []
    return [cell.decode(errors="surrogateescape") for cell in cells]


def _commonest(numbers: list[int]) -> int:
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number), default=0)


def reach(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _numeric(cells: list[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)}


def past_titles(head: Head, path: str) -> int:
    """The number of the first row that spans the table, as a header does and a title does not."""
    span = _commonest([reach(row) for row in head.rows])
    first = next(index for index, row in enumerate(head.rows) if reach(row) >= span)
    header, below = head.rows[first], head.rows[first + 1 : first + 2]
    plainly_header = not _numeric(header) and any(map(_numeric, below))
    if first and not head.names_numbers(first):
        if head.lacks_name_for_labels(first - 1):
            return first - 1
        if (padded := _padded_header(head, first)) is not None:
            return padded
    for index, row in enumerate(head.rows[:first]):
        if not row:
            return index
        if not plainly_header and (reach(row) > max(1, span // 2) or _numeric(header)):
            if _has_numbers_as_names(head, first) and reach(row) <= max(1, span // 2):
                continue
            raise ValueError(
                f"{path}, line {head.records.line_of(index)}: this line names {reach(row)} of the {span} columns "
                f"below it. If it is a title, pass skip_rows={head.records.line_of(first) - 1}; if it is the header, "
                "pass column_names= for all the columns with header=True, or else the right delimiter=."
            )
    return first


def check_not_one_column(head: Head, first: int, path: str) -> None:
    """Raises if the file could be either one column of values such as `a;b`, or a table of text right below a title."""
    delimiter = head.dialect.delimiter.decode()
    if delimiter not in ";|" or not first or head.names_numbers(first) or _has_numbers_as_names(head, first):
        return
    line_of = head.records.line_of
    for index in reversed(range(first)):
        if line_of(index + 1) - line_of(index) > 1:
            return
        if len(head.rows[index]) == 1:
            raise ValueError(
                f"{path}, line {line_of(index)}: this line may be a title, or belong to one column whose values hold "
                f"{delimiter!r}. Pass delimiter={delimiter!r} if it is a title, or delimiter=',' for one column."
            )


def _padded_header(head: Head, first: int) -> int | None:
    """Finds a header with empty cells, such as `who,tools,,,`, right above `first`, the first row that is full."""
    if _has_numbers_as_names(head, first):
        return None
    lines = [head.records.line_of(index) for index in range(min(first + 2, len(head.rows)))]
    spacing = lines[-1] - lines[-2] if len(lines) > first + 1 else 1
    fewest_names = 1 if _numeric(head.rows[first]) else 2  # One cell above a row of words is a title.
    found = None
    for index in reversed(range(first)):
        row = head.rows[index]
        line_breaks = sum(cell.count("\n") for cell in head.padded[index])
        if len(row) < len(head.rows[first]) or lines[index + 1] - lines[index] - line_breaks > spacing:
            break
        if not _numeric(row) and reach(row) >= (2 if found is not None else fewest_names):
            found = index
    return found


def has_header(head: Head, first: int, options: LayoutOptions, where: str) -> bool:
    if options.header is not None:
        return options.header
    row = head.rows[first]
    below = [_numeric(cells) for cells in head.rows[first + 1 : first + 4]]
    numeric_below = set.intersection(*below) if below else set()
    if options.column_names is not None:
        if tuple(row[: reach(row)]) == options.column_names:
            return True
        if numeric_below and not _numeric(row) and all(row):
            raise ValueError(
                f"{where}: this line looks like a header, but column_names= is given. "
                "Pass header=True to replace it, or header=False if it is data."
            )
        return False
    if _numeric(row) and _numeric(row) >= numeric_below and not _has_numbers_as_names(head, first):
        raise ValueError(
            f"{where}: this line has numbers where a header has names, such as {row[min(_numeric(row))]!r}. "
            "Pass column_names= if the file has no header, or header=True if this is it."
        )
    return True


def _has_numbers_as_names(head: Head, first: int) -> bool:
    """Whether the numbers in this row are names, such as years, because they are unlike the values below them."""
    row, rows = head.rows[first], head.rows[first + 1 :]
    places = sorted(_numeric(row))
    names, columns = [row[index] for index in places], [head.column(index, first + 1) for index in places]
    if not rows or not names or len(set(names)) < len(names):
        return False
    if all(len(cells) > 1 and not _numeric(cells) for cells in columns):
        return True
    if not row[0] and all(row[1:]) and len(set(head.column(0, first + 1))) == len(rows) > 1:
        return True  # The empty corner above a column of labels.
    values = [cell for cells in columns for cell in cells]
    has_words = len(names) < reach(row)
    if all(map(_YEAR.fullmatch, names)) and (has_words or len(names) > 1):
        if 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in values) <= len(values):
            return True
        if len(names) < 3:
            return False
    if not _counts(names) or any(_counts([cells[at] for at in places if at < len(cells)]) for cells in rows[:1]):
        return False
    # A short count, such as 0,1, may as well be data, unless the values below it have fractions.
    fractions = sum(not _WHOLE.fullmatch(cell) for cell in values)
    return len(names) > 3 - has_words or (names[0] in ("0", "1") and 2 * fractions > len(values))


def _counts(cells: list[str]) -> bool:
    """Whether these are whole numbers that rise evenly."""
    steps = {int(b) - int(a) for a, b in pairwise(cells)} if all(map(_WHOLE.fullmatch, cells)) else set()
    return len(steps) == 1 and min(steps) > 0
