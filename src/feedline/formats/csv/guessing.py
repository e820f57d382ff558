"""Chooses the types of columns, and the style of numbers, from some rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.formats.arrow import EXACT_IN_FLOAT, pa, pc, to_numpy
from feedline.formats.csv.rows import Faults, Run, blank
from feedline.formats.csv.schema import NO_BREAK, SPACES, ColumnType, Schema, Style
from feedline.formats.csv.values import BOOLEAN, LEADING_ZERO, NO_NUMBER, matches, out_of_range, respelled, tidied
from feedline.formats.table_options import check_columns


class UnclearMarkError(ValueError):
    """The cells do not show whether a point or a comma is the decimal mark."""


def are_mistakes(words: int, numbers: int) -> bool:
    """Whether a column has so few words among its numbers that they are bad cells, and the column is not text."""
    return 2 * words <= numbers and words <= max(1, (words + numbers) // 10)


def guess_schema(run: Run, decimal: str | None) -> Schema:
    table, faults = run.cells()
    schema = _guess(run, decimal, table, faults)
    # A row that is refused, such as one of units, must not turn the other columns into floats or text.
    refused = run.convert(table, schema, faults)[1]
    return _guess(run, decimal, table, refused) if len(faults) < len(refused) < len(table) else schema


def _guess(run: Run, decimal: str | None, table: Any, faults: Faults) -> Schema:
    options, layout = run.options, run.layout
    sound = np.delete(np.arange(len(table)), list(faults))
    if faults:
        table = table.take(pa.array(sound))
    cells = {name: table[name].combine_chunks() for name in layout.names}
    names = options.columns or [name for name in cells if name not in layout.unnamed or not blank(cells[name]).all()]
    check_columns(names, cells, "columns=", run.path)
    declared = _declared(run, names)
    fill = options.fill or {}
    check_columns(fill, cells, "fill=", run.path)
    samples = {name: Sample(cells[name]) for name in names if declared.get(name) not in ("str", "bytes")}
    style = choose_style(
        samples, decimal, options.thousands, layout.dialect.delimiter, lambda row, name: run.where(sound[row], name)
    )
    dtypes = {name: declared.get(name) or samples[name].dtype(style, fill.get(name)) for name in names}
    return Schema(tuple(ColumnType(name, dtypes[name], name in declared, fill.get(name)) for name in names), style)


def _declared(run: Run, names: Sequence[str]) -> dict[str, str]:
    dtypes = run.options.dtypes
    if isinstance(dtypes, str):
        return dict.fromkeys(names, dtypes)
    if isinstance(dtypes, dict):
        check_columns(dtypes, run.layout.names, "dtypes=", run.path)
        return dtypes
    if len(dtypes) != len(names):
        raise ValueError(f"{run.path}: dtypes= lists {len(dtypes)} types for {len(names)} columns.")
    return dict(zip(names, dtypes))


class Sample:
    """Some cells of a column, from which its type is chosen."""

    def __init__(self, cells: Any) -> None:
        text = tidied(cells)
        self.rows = np.flatnonzero(~matches(text, NO_NUMBER))
        self.present = text.take(self.rows)
        self.gaps = len(self.rows) < len(cells)
        self.digits_only = bool(matches(self.present, "^-?[0-9]+$").all())

    def numbers(self, style: Style) -> int:
        """Counts the cells that are numbers in `style`. Returns 0 if there are too few for a numeric column."""
        if self.digits_only:
            return len(self.rows)
        count = int(matches(self.present, style.number()).sum())
        return count if are_mistakes(len(self.rows) - count, count) else 0

    def styles(self, candidates: list[Style], usual: Style | None) -> list[Style]:
        """The styles in which the most cells are numbers, or just the `usual` style if it is one of them."""
        if usual and self.numbers(usual) == len(self.rows):
            return [usual]
        counts = [self.numbers(style) for style in candidates]
        best = [style for style, count in zip(candidates, counts) if count and count == max(counts)]
        return [usual] if usual and usual in best else best

    def first_with_mark(self) -> tuple[int, str] | None:
        if self.digits_only:
            return None
        marked = np.flatnonzero(matches(self.present, f"^[-+]?[0-9]*([.,]|{SPACES[NO_BREAK]})[0-9]"))
        return (int(self.rows[marked[0]]), self.present[int(marked[0])].as_py()) if len(marked) else None

    def dtype(self, style: Style, fill: Any) -> str:
        gaps = self.gaps and fill is None
        # An empty column is assumed numeric. Text in it later raises an error, while numbers read as text would not.
        if not len(self.rows):
            return "str" if isinstance(fill, str) else "float64"
        if matches(self.present, BOOLEAN).all():
            return "str" if gaps else "bool"
        if not self.numbers(style):
            return "str"
        numbers = self.present
        if not self.digits_only:
            numbers = respelled(numbers.filter(pc.match_substring_regex(numbers, style.number())), style)
        if matches(numbers, LEADING_ZERO).any():
            return "str"
        whole = matches(numbers, "^-?[0-9]+$")
        if whole.all() and not gaps and not isinstance(fill, float):
            return "str" if out_of_range(numbers, whole, np.dtype(np.int64)).any() else "int64"
        large = np.abs(to_numpy(numbers.cast(pa.float64()))) >= EXACT_IN_FLOAT
        return "str" if (large & whole).any() else "float64"


def choose_style(
    samples: Mapping[str, Sample],
    decimal: str | None,
    thousands: str | None,
    delimiter: bytes,
    where: Callable[[int, str], str],
) -> Style:
    """Chooses a table's decimal mark and thousands separator. Raises `UnclearMarkError` if the values are ambiguous."""
    candidates = [
        Style(point, group)
        for point, other in (".,", ",.")
        if decimal in (None, point) and thousands != point
        for group in ([thousands] if thousands else [None, other, NO_BREAK])
    ]
    # By default an ambiguous 1.234 has a decimal point. Only the delimiter ";" hints that it may mean 1234.
    usual = None if delimiter == b";" or candidates[0].decimal == "," else candidates[0]
    marked = {name: cell for name, sample in samples.items() if (cell := sample.first_with_mark())}
    fitting = {name: styles for name in marked if (styles := samples[name].styles(candidates, usual))}
    points = {style.decimal for style in candidates}
    left_open = len(points) > 1
    for name, styles in fitting.items():
        points &= {style.decimal for style in styles}
        if not points:
            fitting = {name: styles}
            break
    # In a comma-separated file, "1,5" could also be a list.
    doubtful = [name for name in fitting if len(points) < 2 or re.search("[.,]", marked[name][1])]
    if doubtful and left_open and (len(points) != 1 or (points == {","} and delimiter == b",")):
        name = doubtful[0]
        row, text = marked[name]
        raise UnclearMarkError(
            f"{where(row, name)}: the file does not show what the mark in {text[:60]!r} means. "
            f"Pass decimal=',' or decimal='.', or dtypes={{{name!r}: str}} to read the column as text."
        )
    # `max` returns the first of a tie, so a thousands separator is chosen only if some column uses it.
    left = [style for style in candidates if style.decimal == max(points)]
    return max(left, key=lambda style: sum(style in styles or usual in styles for styles in fitting.values()))
