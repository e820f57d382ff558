"""Turns records into columns, and says what is wrong with any record that is not a valid row."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.elements.chunk import Columns
from feedline.formats.arrow import pa, pc, to_numpy
from feedline.formats.csv.layout import Layout
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.records import Records
from feedline.formats.csv.schema import Schema
from feedline.formats.csv.text import wrong_encoding
from feedline.formats.csv.values import HAS_LEADING_ZERO, MISSING, convert, has_leading_zero, plain_numbers
from feedline.formats.table_options import check_columns, check_no_others

TOTAL = re.compile(rb"(?i)\W*(grand )?totals?:? *(?![\w ])")
LOOKS_LIKE_TOTALS = (
    "the last row looks like totals. Pass total_row=True to leave it out, or total_row=False if it is data."
)
_BROKEN_QUOTE = (
    "a quoted cell is not closed, has text after its quote, or would swallow the rows below it. "
    "Pass quotechar=None if quotes are text, or multiline=True if those lines are part of the cell."
)


class Fault(NamedTuple):
    reason: str
    column: str | None = None

    def error(self, path: str, line: int) -> ValueError:
        return ValueError(f"{_where(path, line, self.column)}: {self.reason}")


Faults = dict[int, Fault]  # By row.


def _where(path: str, line: int, column: str | None) -> str:
    return f"{path}, line {line}" + ("" if column is None else f", column {column!r}")


@dataclass
class Run:
    """Consecutive records of one file, with the methods that parse them into columns."""

    options: CsvOptions
    path: str
    layout: Layout
    records: Records
    encoding: str = "utf-8"  # The records' encoding. They are the file's own bytes, or its text as UTF-8.
    ends_in_totals: bool = False  # The file's last record is here, and looks like totals or is declared to be.
    # Returns the number to add to the records' line numbers. Calling it may read the file.
    lines_before: Callable[[], int] = int

    def line_of(self, row: int) -> int:
        return self.lines_before() + self.records.line_of(row)

    def where(self, row: int, column: str) -> str:
        return _where(self.path, self.line_of(row), column)

    @property
    def row_count(self) -> int:
        return len(self.records) - bool(self.ends_in_totals and self.options.total_row)

    @property
    def _strip(self) -> bool:
        return self.layout.spaced if self.options.strip is None else self.options.strip

    def unread_columns(self, schema: Schema) -> list[str]:
        """The columns with no name that must be empty. Raises if the file has other columns than the schema."""
        names = [column.name for column in schema.columns]
        check_columns(names, self.layout.names, "the first file", self.path)
        others = [] if self.options.columns else sorted(set(self.layout.names) - set(names))
        check_no_others([name for name in others if name not in self.layout.unnamed], self.path)
        return others

    def rows(self, schema: Schema) -> tuple[Columns, Faults]:
        """Returns a row for each record, except a dropped row of totals, and the faults of the invalid rows."""
        others = self.unread_columns(schema)
        if plain := self._convert_while_parsing(schema):
            table, tree = plain
            faults = self._total_row()
        else:
            table, faults = self.cells()
            tree, faults = self.convert(table, schema, faults)
        for name in others:
            for row in (~blank(table[name].chunk(0))).nonzero()[0].tolist():
                reason = "a value lies under no name. Quote cells that hold the delimiter, or pass columns=."
                faults.setdefault(row, Fault(reason, name))
        rows = Columns(tree, len(self.records)).slice(0, self.row_count)
        return rows, {row: fault for row, fault in faults.items() if row < len(rows)}

    def _convert_while_parsing(self, schema: Schema) -> tuple[Any, dict[str, Any]] | None:
        """A fast path that has Arrow parse the numbers, in a third less time. Returns `None` if anything is unusual."""
        if has_leading_zero(self.records.data, self.layout.dialect.delimiter + self.layout.dialect.quote):
            return None
        table = self._parse_as_it_is(schema)
        if table is None:
            return None
        tree = {}
        for column in schema.columns:
            cells = table[column.name].chunk(0)
            values, reasons = (
                (plain_numbers(cells, column), {}) if column.is_number else convert(cells, column, schema.style)
            )
            if values is None or reasons:
                return None
            tree[column.name] = values
        return table, tree

    def convert(self, table: Any, schema: Schema, faults: Faults) -> tuple[dict[str, Any], Faults]:
        """The columns, and `faults` with those of the cells added."""
        tree, faults = {}, dict(faults)
        # A bad row's missing values and leading zeros were ignored when the types were chosen. So any other fault in
        # the row is the real cause, and is reported instead.
        lesser: Faults = {}
        for column in schema.columns:
            tree[column.name], reasons = convert(table[column.name].chunk(0), column, schema.style)
            for row, reason in reasons.items():
                found = lesser if reason.startswith(MISSING) or HAS_LEADING_ZERO in reason else faults
                found.setdefault(row, Fault(reason, column.name))
        return tree, lesser | faults

    def cells(self, wanted: Sequence[str] = ()) -> tuple[Any, Faults]:
        """Returns the `wanted` columns, or all of them, as a table of text, and the faults of malformed records."""
        faults: Faults = {}
        table = self._parse_as_it_is(wanted=wanted)
        if table is None:
            empty = self.layout.dialect.join([b""] * len(self.layout.names))
            texts = [self._tidy(self.records[row]) for row in range(len(self.records))]
            faults = {row: Fault(text) for row, text in enumerate(texts) if isinstance(text, str)}
            table = self._parse(b"".join(empty if isinstance(text, str) else text for text in texts), wanted=wanted)
        return table, faults | self._total_row()

    def _total_row(self) -> Faults:
        return {len(self.records) - 1: Fault(LOOKS_LIKE_TOTALS)} if self.ends_in_totals else {}

    def _parse_as_it_is(self, schema: Schema | None = None, wanted: Sequence[str] = ()) -> Any:
        if not self.records.regular or (schema and self._strip) or not self._decodes(self.records.data):
            return None
        try:
            table = self._parse(self.records.joined(), schema, wanted)
        except pa.ArrowInvalid:  # Some row has too few cells or too many, or a cell is no plain number.
            return None
        return self._stripped(table) if self._strip else table

    def _stripped(self, table: Any) -> Any:
        missing, null = pa.array(["", *(self.options.na_values or ())]), pa.scalar(None, pa.string())
        trimmed = (pc.ascii_trim_whitespace(cells.chunk(0)) for cells in table.columns)
        return pa.table([pc.if_else(pc.is_in(cells, missing), null, cells) for cells in trimmed], table.column_names)

    def _decodes(self, data: bytes) -> bool:
        try:
            return data.isascii() or bool(data.decode(self.encoding))
        except UnicodeDecodeError:
            return False

    def _tidy(self, record: bytes) -> bytes | str:
        """The record with a cell for each column and regular quotes, or what is wrong with it."""
        dialect, width = self.layout.dialect, len(self.layout.names)
        if not self._decodes(record):
            return wrong_encoding(self.options.encoding)
        quoted = dialect.quote and dialect.quote in record
        if not quoted and not self._strip and record.count(dialect.delimiter) + 1 == width:
            return record
        if quoted and not dialect.record.fullmatch(record):
            return _BROKEN_QUOTE
        cells = dialect.cells(record)
        count = f"the table has {self.layout.required} columns, but the row has {len(cells)}."
        if any(map(bytes.strip, cells[width:])):
            return f"{count} Quote cells that hold {dialect.delimiter.decode()!r}, or pass the right delimiter=."
        if len(cells) < self.layout.required and not self.options.pad_rows:
            return f"{count} Pass pad_rows=True if the cells left off are missing values."
        cells = (cells + [b""] * width)[:width]
        return dialect.join([cell.strip() for cell in cells] if self._strip else cells)

    def _parse(self, data: bytes, schema: Schema | None = None, wanted: Sequence[str] = ()) -> Any:
        """Parses `data` into an Arrow table of text. With a `schema`, its numeric columns are parsed as numbers."""
        import pyarrow.csv

        dialect, names = self.layout.dialect, self.layout.names
        numbers = {column.name: column.dtype for column in schema.columns if column.is_number} if schema else {}
        if self.encoding != "utf-8":
            data = data.decode(self.encoding).encode()
        if data.startswith(codecs.BOM_UTF8):  # Arrow drops one from the start of what it is given.
            data = codecs.BOM_UTF8 + data
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter.decode(),
                quote_char=dialect.quote.decode() or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | numbers,
                decimal_point=schema.style.decimal if schema else ".",
                null_values=["", *(self.options.na_values or ())],
                strings_can_be_null=True,
                include_columns=list(wanted),
                check_utf8=False,
            ),
        )
        assert len(table) == len(self.records), "Arrow and the grammar agree on where records end."
        return table.combine_chunks()


def blank(cells: Any) -> Any:
    return to_numpy(pc.match_substring_regex(cells.fill_null(""), r"^\s*$"))
