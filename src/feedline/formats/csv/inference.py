"""Infers a schema. The first rows suggest the types, and later rows widen any type that cannot hold them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline.elements.ragged import Array
from feedline.formats.arrow import EXACT_IN_FLOAT, pa, pc, to_numpy
from feedline.formats.csv.guessing import Sample, UnclearMarkError, are_mistakes, choose_style, guess_schema
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.rows import Run
from feedline.formats.csv.sampling import Plan, sampled_runs
from feedline.formats.csv.schema import ColumnType, Schema, Style
from feedline.formats.csv.table import TOO_MANY_BAD_ROWS, runs_of
from feedline.formats.csv.values import (
    BOOLEAN,
    LEADING_ZERO,
    NO_VALUE,
    cast_plain,
    matches,
    out_of_range,
    respelled,
    tidied,
    without_markers,
)

# Matches a number that has a decimal mark or a thousands separator, in any style.
_MARKED = "^[-+]?[0-9]*([.,\xa0\u202f][0-9]+)+$"


def infer_schema(options: CsvOptions, paths: Sequence[str], plan: Plan) -> Schema | None:
    """Infers the schema from the rows that `plan` samples. Returns `None` if no file has a row."""
    first = next(filter(None, (_first_run(options, path) for path in paths)), None)
    if first is None:
        return None
    if first.path not in plan.paths:
        plan = Plan([first.path, *plan.paths], plan.pieces)
    try:
        schema = guess_schema(first, options.decimal)
    except UnclearMarkError:
        if (decimal := _decimal_shown_later(first, plan)) is None:
            raise
        schema = guess_schema(first, decimal)
    while True:
        survey = _Survey(first, schema)
        survey.read(plan)
        widened = survey.schema()
        # A row that was skipped for a word is valid once that column is text. Its other cells then need a new survey.
        if not survey.passed_over or _text_columns(widened) == _text_columns(schema):
            return widened
        schema = widened


def _first_run(options: CsvOptions, path: str) -> Run | None:
    with closing(runs_of(options, path)) as runs:
        return next(runs, None)


def _text_columns(schema: Schema) -> set[str]:
    return {column.name for column in schema.columns if column.dtype == "str"}


def _style_of(run: Run, cells: dict[str, Any], decimal: str | None, thousands: str | None) -> Style:
    samples = {name: Sample(column) for name, column in cells.items()}
    return choose_style(samples, decimal, thousands, run.layout.dialect.delimiter, lambda row, name: name)


def _decimal_shown_later(first: Run, plan: Plan) -> str | None:
    """The decimal mark, if later rows settle what the first leave open."""
    options, table = first.options, first.cells()[0]
    any_style = [Style(".", ","), Style(",", ".")]
    samples = {name: Sample(table[name].chunk(0)) for name in options.columns or first.layout.names}
    marked = {
        name: sample.present
        for name, sample in samples.items()
        if sample.first_with_mark() and any(map(sample.numbers, any_style))
    }
    for run in chain.from_iterable(sampled_runs(options, plan)):
        if marked.keys() <= set(run.layout.names):
            later = run.cells(list(marked))[0]
            cells = {name: later[name].chunk(0) for name in marked}
            if any(matches(tidied(column), _MARKED).any() for column in cells.values()):
                with suppress(UnclearMarkError):
                    _style_of(run, cells, None, options.thousands)  # A cheap check first: most runs are unclear too.
                    both = {name: pa.concat_arrays([marked[name], cells[name]]) for name in marked}
                    return _style_of(first, both, None, options.thousands).decimal
    return None


@dataclass
class _Tally:
    """Counts of the cells seen so far in a numeric or boolean column. `column` has a type that holds their values."""

    column: ColumnType
    values: int = 0  # Cells that are numbers, or in a column of booleans, booleans.
    words: int = 0
    boolean_words: int = 0
    has_large: bool = False  # A whole number that float64 would round.
    # The type that the user declared, for an unnamed column that is surveyed only to see whether it has values.
    declared_as: str | None = None

    def widen(self, dtype: str) -> None:
        if not self.column.declared and self.column.dtype != "str":
            self.column = self.column._replace(dtype=dtype)

    def add_plain(self, cells: Any, style: Style) -> bool:
        """Counts the cells if the column's type takes them all as they are, and tells whether it does."""
        if self.column.dtype == "bool":
            return False
        cells = without_markers(cells)
        # Missing values must be noticed even if `fill` does not fit the type. The reader reports such a `fill` later.
        gaps = cells.null_count and self.column.fill is None
        dtype = "float64" if self.column.declared else self.column.dtype
        values = None if gaps and dtype == "int64" else cast_plain(cells, ColumnType("", dtype, False, 0), style)
        if values is None:
            return cells.null_count == len(cells) and dtype == "float64"
        self.values += len(cells) - cells.null_count
        self.has_large |= bool(max(-int(values.min()), int(values.max())) >= EXACT_IN_FLOAT)
        return True

    def add_values(self, text: Any, has_gaps: bool, style: Style) -> None:
        """Widens the type until it takes these cells, which are all numbers or all booleans."""
        has_gaps = has_gaps and self.column.fill is None
        if self.column.dtype == "bool":
            if has_gaps:
                self.widen("str")
            return
        if matches(text, LEADING_ZERO).any():
            self.widen("str")
        text = respelled(text, style)
        large = text.filter(np.abs(to_numpy(text.cast(pa.float64()))) >= EXACT_IN_FLOAT)
        large = large.filter(matches(large, "^-?[0-9]+$"))
        self.has_large |= len(large) > 0
        if has_gaps or not matches(text, r"^-?[0-9]+(\.0*)?$").all():
            self.widen("float64")
        if out_of_range(large, np.ones(len(large), bool), np.dtype(np.int64)).any():
            self.widen("str")

    def settled(self) -> ColumnType:
        column = self.column
        if self.declared_as:
            return column._replace(dtype=self.declared_as, declared=True)
        if column.declared:
            return column
        if self.words and not self.values and self.words == self.boolean_words and column.fill is not None:
            return column._replace(dtype="bool")
        too_many_words = self.words and (column.dtype == "bool" or not are_mistakes(self.words, self.values))
        rounded = self.has_large and column.dtype == "float64"
        return column._replace(dtype="str") if too_many_words or rounded else column


class _Survey:
    """Reads the sampled rows once, and widens a column's type only for a cell that the type cannot hold."""

    def __init__(self, first: Run, schema: Schema) -> None:
        self._first, self._schema, self._style = first, schema, schema.style
        self._decimal = first.options.decimal or ("," if schema.style.decimal == "," else None)
        if schema.style.thousands in (",", "."):
            self._decimal = schema.style.decimal
        self._tallies = {each.name: _Tally(each) for each in schema.columns if each.dtype not in ("str", "bytes")}
        # A column with no name is left out for as long as it is empty.
        self._unread = [] if isinstance(first.options.dtypes, tuple) else first.unread_columns(schema)
        dtypes, fill = first.options.dtypes, first.options.fill or {}
        for name in self._unread:
            declared = dtypes if isinstance(dtypes, str) else dtypes.get(name)
            self._tallies[name] = _Tally(ColumnType(name, "float64", False, fill.get(name)), declared_as=declared)
        self.passed_over = False  # Whether some row was skipped because it has a word among its numbers.

    def read(self, plan: Plan) -> None:
        for runs in sampled_runs(self._first.options, plan):
            if not self._open_columns():
                return
            with closing(runs):
                for run in runs:
                    try:
                        run.unread_columns(self._schema)
                    except ValueError:  # The reader raises this error when it reaches the file.
                        break
                    self._unread = [name for name in self._unread if name in run.layout.names]
                    if not self._open_columns() or not self._add(run):
                        break

    def schema(self) -> Schema:
        columns = {column.name: column for column in self._schema.columns}
        for name, tally in self._tallies.items():
            if name in columns or (name in self._unread and tally.values + tally.words):
                columns[name] = tally.settled()
        names = self._first.options.columns or [name for name in self._first.layout.names if name in columns]
        return Schema(tuple(columns[name] for name in names), self._style)

    def _open_columns(self) -> list[str]:
        """The columns whose type may still change, or which may still reveal the style of numbers."""
        known = self._decimal and self._style.thousands
        read = {*self._unread, *(column.name for column in self._schema.columns)}
        return [
            name
            for name, tally in self._tallies.items()
            if name in read and tally.column.dtype not in ("str", "bytes") and not (known and tally.column.declared)
        ]

    def _add(self, run: Run) -> bool:
        """Adds a run's cells to the tallies. Returns `False` if the rest of its file should be skipped."""
        table, faults = run.cells(self._open_columns())
        if faults:
            table = table.take(pa.array(np.delete(np.arange(len(table)), list(faults))))
        if not len(table):
            return True
        unusual = {}
        for name in table.column_names:
            cells = table[name].combine_chunks()
            if not self._tallies[name].add_plain(cells, self._style):
                unusual[name] = tidied(cells)
            elif self._decimal is None and pc.any(pc.match_substring(cells, ".")).as_py():
                self._decimal = "."
        return not unusual or self._add_unusual(run, unusual)

    def _add_unusual(self, run: Run, texts: dict[str, Any]) -> bool:
        missing = {name: matches(text, NO_VALUE) for name, text in texts.items()}
        fitting = {name: self._fitting(name, text) for name, text in texts.items()}
        words = {name: ~(missing[name] | fitting[name]) for name in texts}
        marked = {name: words[name] & matches(texts[name], _MARKED) for name in texts if words[name].any()}
        marked = {name: cells for name, cells in marked.items() if cells.any()}
        if marked and not self._style.thousands:
            before = self._style
            try:
                self._style = _style_of(run, {name: texts[name] for name in marked}, self._decimal, None)
            # Ambiguous numbers are not counted as words. Their rows are rejected, and the column keeps its type.
            except UnclearMarkError:
                words |= {name: words[name] & ~cells for name, cells in marked.items()}
            if self._style != before and (self._style.thousands or self._style.decimal == ","):
                self._decimal = self._style.decimal
                return self._add_unusual(run, texts)
            self._style = before
        starts_later_file = run.path != self._first.path and run.records.offset == run.layout.offset
        if starts_later_file and any(self._is_other_column(name, cells) for name, cells in words.items()):
            return False
        good = np.logical_and.reduce([missing[name] | fitting[name] for name in texts])
        self.passed_over |= not good.all() and len(texts) > 1
        for name, text in texts.items():
            tally = self._tallies[name]
            tally.values += int(fitting[name].sum())
            tally.words += int(words[name].sum())
            tally.boolean_words += int(matches(text.filter(words[name]), BOOLEAN).sum())
            values = text.filter(fitting[name] & good)
            tally.add_values(values, bool((missing[name] & good).any()), self._style)
            if self._decimal is None and tally.column.is_number and matches(values, r"\.").any():
                self._decimal = "."
        return True

    def _fitting(self, name: str, text: Any) -> Array:
        return matches(
            text, BOOLEAN + "|^[01]$" if self._tallies[name].column.dtype == "bool" else self._style.number()
        )

    def _is_other_column(self, name: str, words: Array) -> bool:
        """Whether a file starts with only words in a column that is numeric in the other files.

        The reader rejects such a file, so it must not change any type.
        """
        tally = self._tallies[name]
        return tally.column.is_number and tally.values > 0 and len(words) >= TOO_MANY_BAD_ROWS and bool(words.all())
