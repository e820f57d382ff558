"""Datasets of files, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import field
from typing import Any, cast

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Rows
from feedline.elements.ragged import Indices, splits_of
from feedline.elements.spec import ArraySpec, spec_of
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import UNKNOWN, Output, Probe, Stage
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.protocol import Block, ChunkedFormat
from feedline.stages.interleave import Interleave
from feedline.stages.sources import Slices, Table
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import as_path, is_remote

# Files draw nothing.
_NO_DRAWS = Randomness("files", 0, incidental=True)


def _spec(stage: Stage, format: ChunkedFormat, probe: Probe) -> Any:
    return ArraySpec((), bytes) if format.gives_bytes else spec_of(probe(stage))


class ReadFile(Stage):
    format: ChunkedFormat
    path: str

    def run(self, ctx: Context, at: Position) -> Output:
        done = at.done
        if ctx.witness:
            ctx.witness.opened(self.path)
        with reading():  # A format may open the file before its first block.
            blocks = self.format.read(File(self.path), Block(place=at.detail))
        with closing(blocks):
            while True:
                try:
                    with reading():
                        block = next(blocks, None)
                except Exception as error:
                    block = error
                if block is None:
                    return
                if isinstance(block, Exception):
                    ctx.fail(self.origin.blame(block, done, self.path))
                else:
                    done += len(block.chunk)
                    yield block


@tagged("named_files")
class NamedFiles(Interleave):
    """The files that the input names. Its `function` is their format."""

    @classmethod
    def of(cls, origin: Origin, paths: Stage, format: ChunkedFormat, cycle: int) -> NamedFiles:
        return cls(origin, paths, format, cycle, 1, _NO_DRAWS, AUTOTUNE, None)  # type: ignore[arg-type]

    def inner(self, element: Any, number: int, draws: Draws) -> Stage:
        format, path = (
            cast(ChunkedFormat, self.function),
            as_path(*element) if type(element) is tuple else as_path(element),
        )
        return ReadFile(self.origin, format.alone() if self.cycle == 1 and not is_remote(path) else format, path)

    def only_copies(self, inner: Stage) -> bool:
        return self.cycle == 1 and isinstance(inner, ReadFile) and inner.format.only_copies(File(inner.path))

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.function, probe)  # type: ignore[arg-type]

    @property
    def randomness(self) -> tuple[Randomness, ...]:
        return ()

    @property
    def calls_user(self) -> bool:
        return False


@tagged("files")
class Files(Stage):
    """Files that are known beforehand, read `cycle` at a time. The planner turns it into `streamed()`."""

    format: ChunkedFormat
    paths: tuple[str, ...]
    cycle: int

    def streamed(self, nested: bool) -> Stage:
        if nested and len(self.paths) == 1:  # The enclosing stage decides how many files are read at once.
            return ReadFile(self.origin, self.format, self.paths[0])
        return NamedFiles.of(self.origin, Slices(self.origin, Rows(list(self.paths))), self.format, self.cycle)

    def size(self, count_files: bool = False) -> int:
        return indexing.count(self.format, self.paths) if count_files else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.format, probe)

    def files(self) -> Sequence[str]:
        return self.paths

    def described_arguments(self) -> dict[str, Any]:
        return {"format": self.format, "cycle": self.cycle}

    @property
    def has_access(self) -> bool:
        return True

    def check_access(self) -> None:
        indexing.summaries(self.format, self.paths, for_access=True)

    def indexed(self, ctx: Context) -> Stage:
        table = RecordTable.of_all(self.format, self.paths)
        woven = self.cycle > 1 and len(self.paths) > 1
        order = _WovenOrder(np.diff(table.firsts).tolist(), self.cycle) if woven else None
        return IndexedFiles(self.origin, self, table, order)


class _WovenOrder:
    """Finds the record that comes at a given place when files of these lengths are read `cycle` at a time."""

    def __init__(self, counts: list[int], cycle: int) -> None:
        ends = splits_of(counts).tolist()
        waiting = list(map(range, ends, ends[1:]))[::-1]
        slots: list[range | None] = [None] * cycle
        firsts, lengths = [], []  # For each stretch of rounds over the same files: their first records, and its length.
        while waiting or any(slot is not None for slot in slots):
            slots = [waiting.pop() if slot is None and waiting else slot for slot in slots]
            live = [slot for slot in slots if slot]
            # A file that has ended costs its slot one round.
            rounds = min(map(len, live)) if live and (len(live) == cycle or not waiting) else 1
            if live:
                firsts.append([slot.start for slot in live])
                lengths.append(rounds * len(live))
            slots = [slot[rounds:] if slot else None for slot in slots]
        self._starts, self._rows = splits_of(lengths), splits_of(list(map(len, firsts)))
        self._firsts = np.array([first for row in firsts for first in row], np.int64)

    def locate(self, indices: Indices) -> Indices:
        stretch = self._starts.searchsorted(indices, "right") - 1
        rounds, turn = np.divmod(indices - self._starts[stretch], self._rows[stretch + 1] - self._rows[stretch])
        located: Indices = self._firsts[self._rows[stretch] + turn] + rounds
        return located


class IndexedFiles(Table):
    source: Files
    table: RecordTable = field(compare=False)
    order: _WovenOrder | None = field(compare=False)

    def size(self, count_files: bool = False) -> int:
        return len(self.table)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.table.gather(self.order.locate(indices) if self.order else indices)
