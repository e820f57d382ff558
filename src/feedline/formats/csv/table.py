"""Streams the rows of a CSV file.

A place is `[offset, line, rows to skip]`, where the offset counts bytes of the text as UTF-8. If reading began from the
file's index, the line is `None` and the offset counts bytes of the file itself.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial

from feedline.elements.chunk import Columns
from feedline.elements.structure import Json
from feedline.formats.arrow import blocks_between
from feedline.formats.csv.layout import Layout, read_layout
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.records import Records, read_records
from feedline.formats.csv.rows import TOTAL, Faults, Run
from feedline.formats.csv.schema import Schema
from feedline.formats.csv.text import Text, open_text
from feedline.formats.protocol import PlacedChunk
from feedline.storage import buffering
from feedline.storage.failures import unreadable
from feedline.storage.file import File
from feedline.storage.lines import line_at

# This many bad rows and no good one mean that the file is being read with the wrong columns, types or encoding.
TOO_MANY_BAD_ROWS = 8


def read_table(
    options: CsvOptions, schema: Schema | None, path: str, place: Json, end: int | None
) -> Generator[PlacedChunk | Exception, None, None]:
    passed = place[2] if place else 0
    entered = bool(place) and place[1] is None
    with closing(runs_of(options, path, place, end)) as runs:
        for run in runs:
            if schema is None:
                raise ValueError(f"{path} had no rows when the dataset was built. Build it again.")
            rows, faults = run.rows(schema)
            errors: dict[int, Exception] = {row: fault.error(path, run.line_of(row)) for row, fault in faults.items()}
            if not entered and run.records.offset == run.layout.offset and 0 < len(rows) == len(faults):
                # A low buffering limit shortens runs, which must not change whether the file counts as unreadable.
                is_short = buffering.is_reduced() and not File(path).is_pipe
                if begins_all_bad(options, schema, path) if is_short else is_all_bad(rows, faults):
                    unreadable(errors[0])
            place_of = partial(_place, run.records.offset, None if entered else run.records.line)
            yield from blocks_between(rows, errors, passed, place_of)
            passed = max(0, passed - len(rows))


def is_all_bad(rows: Columns, faults: Faults) -> bool:
    return len(faults) == len(rows) >= TOO_MANY_BAD_ROWS


@buffering.allowing(buffering.AMPLE_BYTES)
def begins_all_bad(options: CsvOptions, schema: Schema, path: str) -> bool:
    with closing(runs_of(options, path)) as runs:
        run = next(runs, None)
    return run is not None and is_all_bad(*run.rows(schema))


def _place(offset: int, line: int | None, row: int) -> Json:
    return [offset, line, row]


def runs_of(options: CsvOptions, path: str, place: Json = None, end: int | None = None) -> Generator[Run, None, None]:
    """Yields a file's records in runs of about a MiB, or less if the buffering limit is lower."""
    with open_text(path, options.encoding) as text:
        layout, head = read_layout(text.read, options.for_layout, path)
        if layout is None:
            return
        # Reuse the text that was read for the layout, unless it exceeds the buffering limit. Then reopening is cheaper.
        if (
            not place
            and end is None
            and (len(head) <= buffering.allowance() or not buffering.is_reduced() or File(path).is_pipe)
        ):
            unread, read = io.BytesIO(head[layout.offset :]), text.read
            rest = Text(lambda size: unread.read(size) or read(size), False)
            yield from _cut_into_runs(rest, Run, options, path, layout, layout.offset, layout.line)
            return
    del head, text
    offset, line = place[:2] if place else (layout.offset, layout.line)
    make: Callable[..., Run] = Run
    if line is None:
        make = partial(Run, encoding=options.encoding, lines_before=cache(lambda: line_at(path, offset, lone_cr=True)))
    with open_text(path, "utf-8" if line is None else options.encoding, offset, end) as text:
        yield from _cut_into_runs(text, make, options, path, layout, offset, line or 0)


def _cut_into_runs(
    text: Text, make: Callable[..., Run], options: CsvOptions, path: str, layout: Layout, offset: int, line: int
) -> Iterator[Run]:
    pending: Iterator[Records] = filter(len, read_records(text.read, layout.dialect, layout.shape, path, offset, line))
    ahead: Records | None = None
    while records := ahead or next(pending, None):
        totals = not text.is_part and may_be_totals(options, records[len(records) - 1])
        # Empty rows may follow the last row, so only reading the next run shows whether this run is the last.
        try:
            ahead = next(pending, None) if totals else None
        except (OSError, ValueError):
            yield make(options, path, layout, records)
            raise
        yield make(options, path, layout, records, ends_in_totals=totals and ahead is None)


def may_be_totals(options: CsvOptions, record: bytes) -> bool:
    """Whether this record would count as totals if it were the last."""
    return bool(TOTAL.match(record)) if options.total_row is None else options.total_row
