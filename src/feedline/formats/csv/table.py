"""Reads the rows of a CSV file as columns. A place is `[offset, line, rows to pass over]`."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.formats.arrow import blocks_between, pa, pc, to_numpy
from feedline.formats.csv.layout import Layout, find_layout, wrong_encoding
from feedline.formats.csv.records import BLOCK_BYTES, MAX_RECORD_BYTES, Records, read_records
from feedline.formats.csv.values import (
    MISSING,
    Column,
    Sample,
    Style,
    choose_style,
    convert,
    has_leading_zero,
    plain_numbers,
)
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import Stream, open_stream
from feedline.formats.table_options import check_columns, check_no_others
from feedline.storage.detection import by_magic_number, inflates
from feedline.storage.failures import unreadable

if TYPE_CHECKING:
    from feedline.formats.csv.format import CsvFormat

_HEAD_BYTES = 1 << 16
# With this many bad rows and no good one, a file has other columns, types or encoding than it is read with.
_TOO_MANY_BAD_ROWS = 8
_TOTAL = re.compile(rb"(?i)\W*(grand )?totals?:? *(?![\w ])")


@tagged("csv_schema")
class Schema(NamedTuple):
    columns: tuple[Column, ...]
    style: Style


def first_schema(options: CsvFormat, paths: Sequence[str]) -> Schema | None:
    for path in paths:
        with closing(_runs(options, path, None)) as runs:
            for run in runs:
                return run.guess_schema()
    return None


def read_table(options: CsvFormat, path: str, place: Json) -> Generator[PlacedChunk | Exception, None, None]:
    passed = place[2] if place else 0
    with closing(_runs(options, path, place)) as runs:
        for run in runs:
            assert options.schema, "A file with a row has a schema."
            rows, faults = run.rows(options.schema)
            if run.records.offset == run.layout.offset and len(faults) == len(rows) >= _TOO_MANY_BAD_ROWS:
                unreadable(faults[0])
            yield from blocks_between(rows, faults, passed, partial(_place, run.records.offset, run.records.line))
            passed = max(0, passed - len(rows))


def _place(offset: int, line: int, row: int) -> Json:
    return [offset, line, row]


@contextmanager
def _text(path: str, encoding: str, offset: int) -> Iterator[Callable[[int], bytes]]:
    """A function that reads the file as UTF-8, from `offset` in that. What would not decode is invalid UTF-8."""
    with open_stream(path, None, _is_plain) as stream:
        if encoding == "utf-8":
            stream.resume([offset, 0])
            yield partial(_read, stream)
            return
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        unwanted = offset

        def read(size: int) -> bytes:
            nonlocal unwanted
            while True:
                data = _read(stream, size)
                try:
                    text = decoder.decode(data, final=not data).encode(errors="surrogatepass")
                except UnicodeError as error:
                    raise ValueError(f"{path}: {wrong_encoding(encoding)}") from error
                text, unwanted = text[unwanted:], max(0, unwanted - len(text))
                if text or not data:
                    return text

        yield read


def is_compressed(path: str) -> bool:
    with open_stream(path, None, _is_plain) as stream:
        return stream.size is None


def _is_plain(head: bytes) -> bool:
    return by_magic_number(head) == "ZLIB" and not inflates(head)  # Text such as "x^2" begins as ZLIB does.


def _read(stream: Stream, size: int) -> bytes:
    stream.fill(size)
    data = stream.data[:size].tobytes()
    stream.move_to(stream.offset + len(data))
    if not data:
        stream.check_end()
    return data


def _runs(options: CsvFormat, path: str, place: Json) -> Generator[_Run, None, None]:
    with _text(path, options.encoding, 0) as read:
        layout, head = _read_layout(read, options, path)
        if layout and not place:
            unread = io.BytesIO(head[layout.offset :])
            yield from _runs_from(lambda size: unread.read(size) or read(size), options, path, layout)
    if layout and place:
        with _text(path, options.encoding, place[0]) as read:
            yield from _runs_from(read, options, path, layout, *place[:2])


def _runs_from(
    read: Callable[[int], bytes], options: CsvFormat, path: str, layout: Layout, *start: int
) -> Iterator[_Run]:
    for records in read_records(read, layout.dialect, path, *(start or (layout.offset, layout.line))):
        if len(records):
            yield _Run(options, path, layout, records)


def _read_layout(read: Callable[[int], bytes], options: CsvFormat, path: str) -> tuple[Layout | None, bytes]:
    head, window = b"", _HEAD_BYTES
    while window <= MAX_RECORD_BYTES:
        try:
            while len(head) <= window and (more := read(window + 1 - len(head))):
                head += more
        except DataLossError:  # The next read raises it again, after the rows that came before.
            if layout := find_layout(head, False, True, options, path):
                return layout, head
            raise
        last = len(head) <= window
        layout = find_layout(head[:window], last, window >= 16 * BLOCK_BYTES, options, path)
        if layout or last:
            return layout, head
        window *= 4
    raise ValueError(f"{path}: no row ends within the limit of {MAX_RECORD_BYTES >> 20} MiB. Is this a CSV file?")


@dataclass
class _Run:
    """Some records of a file, on their way to columns."""

    options: CsvFormat
    path: str
    layout: Layout
    records: Records

    def where(self, row: int, column: str | None = None) -> str:
        line = f"{self.path}, line {self.records.line_of(row)}"
        return line if column is None else f"{line}, column {column!r}"

    def guess_schema(self) -> Schema:
        table, faults = self._cells()
        schema = self._guess(table, faults)
        # A row that is refused, such as one of units, must not turn the other columns into floats or text.
        refused = self._convert(table, schema, faults)[1]
        return self._guess(table, refused) if len(faults) < len(refused) < len(table) else schema

    def _guess(self, table: Any, faults: dict[int, str]) -> Schema:
        options = self.options
        sound = [row for row in range(len(self.records)) if row not in faults]
        if faults:
            table = table.take(pa.array(sound, pa.int64()))
        cells = {name: table[name].combine_chunks() for name in self.layout.names}
        names = options.columns or [
            name for name in cells if name not in self.layout.unnamed or not _blank(cells[name]).all()
        ]
        check_columns(names, cells, "columns=", self.path)
        declared = self._declared(names)
        fill = options.fill or {}
        check_columns(fill, cells, "fill=", self.path)
        samples = {name: Sample(cells[name]) for name in names if declared.get(name) not in ("str", "bytes")}
        delimiter = self.layout.dialect.delimiter
        style = choose_style(
            samples, options.decimal, options.thousands, delimiter, lambda row, name: self.where(sound[row], name)
        )
        dtypes = {name: declared.get(name) or samples[name].dtype(style, fill.get(name)) for name in names}
        return Schema(tuple(Column(name, dtypes[name], name in declared, fill.get(name)) for name in names), style)

    def _declared(self, names: Sequence[str]) -> dict[str, str]:
        dtypes = self.options.dtypes
        if isinstance(dtypes, str):
            return dict.fromkeys(names, dtypes)
        if isinstance(dtypes, dict):
            check_columns(dtypes, self.layout.names, "dtypes=", self.path)
            return dtypes
        if len(dtypes) != len(names):
            raise ValueError(f"{self.path}: dtypes= lists {len(dtypes)} types for {len(names)} columns.")
        return dict(zip(names, dtypes))

    def rows(self, schema: Schema) -> tuple[Columns, dict[int, Exception]]:
        """A row for each record, and the faults of those that must not be used."""
        names = [column.name for column in schema.columns]
        check_columns(names, self.layout.names, "the first file", self.path)
        others = [] if self.options.columns else sorted(set(self.layout.names) - set(names))
        check_no_others([name for name in others if name not in self.layout.unnamed], self.path)
        if plain := self._convert_while_parsing(schema):
            table, tree = plain
            faults = self._total_row()
        else:
            table, faults = self._cells()
            tree, faults = self._convert(table, schema, faults)
        for name in others:
            for row in (~_blank(table[name].chunk(0))).nonzero()[0].tolist():
                reason = "a value lies under no name. Quote cells that hold the delimiter, or pass columns=."
                faults.setdefault(row, f"{self.where(row, name)}: {reason}")
        rows = Columns(tree, len(self.records))
        if self.records.last and self.options.total_row:
            rows = rows.slice(0, len(rows) - 1)
        return rows, {row: ValueError(message) for row, message in faults.items() if row < len(rows)}

    def _convert_while_parsing(self, schema: Schema) -> tuple[Any, dict[str, Any]] | None:
        """The table and its columns in a third less time, if nothing in these records is unusual."""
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

    def _convert(self, table: Any, schema: Schema, faults: dict[int, str]) -> tuple[dict[str, Any], dict[int, str]]:
        """The columns, and `faults` with those of the cells added."""
        tree, faults = {}, dict(faults)
        gaps: dict[int, str] = {}  # A bad row's gaps did not count when the types were chosen, so they come last.
        for column in schema.columns:
            tree[column.name], reasons = convert(table[column.name].chunk(0), column, schema.style)
            for row, reason in reasons.items():
                found = gaps if reason.startswith(MISSING) else faults
                found.setdefault(row, f"{self.where(row, column.name)}: {reason}")
        return tree, gaps | faults

    def _cells(self) -> tuple[Any, dict[int, str]]:
        """A table of text with a row for each record, and the faults of the records that are no row."""
        faults: dict[int, str] = {}
        table = self._parse_as_it_is()
        if table is None:
            blank = self.layout.dialect.join([b""] * len(self.layout.names))
            texts = [self._tidy(self.records[row]) for row in range(len(self.records))]
            faults = {row: f"{self.where(row)}: {text}" for row, text in enumerate(texts) if isinstance(text, str)}
            table = self._parse(b"".join(blank if isinstance(text, str) else text for text in texts))
        return table, faults | self._total_row()

    def _total_row(self) -> dict[int, str]:
        final, told = len(self.records) - 1, self.options.total_row
        if not self.records.last or not (_TOTAL.match(self.records[final]) if told is None else told):
            return {}
        advice = "Pass total_row=True to leave it out, or total_row=False if it is data."
        return {final: f"{self.where(final)}: the last row looks like totals. {advice}"}

    def _parse_as_it_is(self, schema: Schema | None = None) -> Any:
        if not self.records.regular or self.layout.strip or not _is_utf8(self.records.data):
            return None
        try:
            return self._parse(self.records.joined(), schema)
        except pa.ArrowInvalid:  # Some row has too few cells or too many, or a cell is no plain number.
            return None

    def _tidy(self, record: bytes) -> bytes | str:
        """The record with a cell for each column and regular quotes, or what is wrong with it."""
        dialect, width = self.layout.dialect, len(self.layout.names)
        if not _is_utf8(record):
            return wrong_encoding(self.options.encoding)
        quoted = dialect.quote and dialect.quote in record
        if not quoted and not self.layout.strip and record.count(dialect.delimiter) + 1 == width:
            return record
        if quoted and not dialect.record.fullmatch(record):
            return "a quoted cell is not closed, or has text after its quote. Pass quotechar=None if quotes are text."
        cells = dialect.cells(record)
        count = f"the table has {self.layout.required} columns, but the row has {len(cells)}."
        if any(map(bytes.strip, cells[width:])):
            return f"{count} Quote cells that hold {dialect.delimiter.decode()!r}, or pass the right delimiter=."
        if len(cells) < self.layout.required and not self.options.pad_rows:
            return f"{count} Pass pad_rows=True if the cells left off are missing values."
        cells = (cells + [b""] * width)[:width]
        return dialect.join([cell.strip() for cell in cells] if self.layout.strip else cells)

    def _parse(self, data: bytes, schema: Schema | None = None) -> Any:
        """A table of text, or with the numbers of a `schema` as numbers."""
        import pyarrow.csv

        dialect, names = self.layout.dialect, self.layout.names
        numbers = {column.name: column.dtype for column in schema.columns if column.is_number} if schema else {}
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
                check_utf8=False,
            ),
        )
        assert len(table) == len(self.records), "Arrow and the grammar agree on where records end."
        return table.combine_chunks()


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _blank(cells: Any) -> Any:
    return to_numpy(pc.match_substring_regex(cells.fill_null(""), r"^\s*$"))
