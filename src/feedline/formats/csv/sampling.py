"""The rows that types are chosen from: all those of local files up to a size, and otherwise a spread sample."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from feedline.errors import DataLossError
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.records import cut
from feedline.formats.csv.rows import Run
from feedline.formats.csv.table import may_be_totals, runs_of
from feedline.formats.csv.text import extends_ascii
from feedline.storage.file import File
from feedline.storage.files import is_remote, read_range, stat

MAX_TYPED_BYTES = 256 << 20
MAX_TYPED_TEXT = 2 << 30  # The limit on the text that is read, after decompression.
PIECE_BYTES = 128 << 10
# The numbers of files and of pieces to sample. Remote storage charges by the request and by the byte, so it gets fewer.
_LOCAL_SAMPLE, _REMOTE_SAMPLE = (32, 256), (8, 16)
# Sampling ignores these errors. The reader raises them later, after yielding the rows that come before.
_RAISED_LATER = (ValueError, DataLossError, FileNotFoundError, IsADirectoryError, PermissionError)


class Plan(NamedTuple):
    paths: Sequence[str]
    pieces: int | None  # How many pieces to sample from each file after its first MiB. None reads whole files.


def plan_for(paths: Sequence[str]) -> Plan:
    any_remote = any(map(is_remote, paths))
    if not any_remote and _are_small(paths):
        return Plan(paths, None)
    files, pieces = _REMOTE_SAMPLE if any_remote else _LOCAL_SAMPLE
    chosen = np.linspace(0, len(paths) - 1, min(files, len(paths))).round().astype(int).tolist()
    return Plan([paths[number] for number in chosen], pieces // len(chosen))


def _are_small(paths: Sequence[str]) -> bool:
    total = 0
    for path in paths:
        with suppress(*_RAISED_LATER):
            total += stat(path).size
        if total > MAX_TYPED_BYTES:
            return False
    return True


def sampled_runs(options: CsvOptions, plan: Plan) -> Iterator[Generator[Run, None, None]]:
    """The runs of each file in turn. Those of a file that cannot be read end early."""
    left = MAX_TYPED_TEXT

    def of_file(path: str) -> Generator[Run, None, None]:
        nonlocal left
        with suppress(*_RAISED_LATER), closing(runs_of(options, path)) as runs:
            for run in runs:
                yield run
                left -= len(run.records.data)
                if plan.pieces is not None or left < 0:
                    if plan.pieces and not run.records.last:
                        yield from _pieces_after(run, plan.pieces)
                    return

    return map(of_file, plan.paths)


def _pieces_after(first: Run, count: int) -> Iterator[Run]:
    """Evenly spaced pieces of a plain file, the last of them at its end."""
    file = File(first.path)
    if not extends_ascii(first.options.encoding) or file.is_compressed:
        return
    start, size = first.records.offset + len(first.records.data), file.size
    count = min(count, -((start - size) // PIECE_BYTES))
    for number in range(1, count + 1):
        end = start + (size - start) * number // count
        if run := _rows_within(first, read_range(file.path, max(end - PIECE_BYTES, start) - 1, end), end == size):
            yield run


def _rows_within(first: Run, data: bytes, last: bool) -> Run | None:
    """The whole rows in some bytes from the middle of a file, if it is clear where they begin."""
    options, layout = first.options, first.layout
    quote, lines = layout.dialect.quote, data.splitlines(keepends=True)[1:]
    # If the piece begins within a quoted cell, rows begin after the line that closes it.
    closed = next((at + 1 for at, line in enumerate(lines) if quote and line.count(quote) % 2), None)
    for skipped in (0,) if closed is None else (0, closed):
        records = cut(b"".join(lines[skipped:]), layout.dialect, layout.shape, 0, 0, last)
        if len(records):
            totals = last and may_be_totals(options, records[len(records) - 1])
            run = Run(options, first.path, layout, records, options.encoding, totals)
            if closed is None or len(run.cells(layout.names[:1])[1]) <= totals:
                return run
    return None
