"""`zip`."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import map_leaves, transpose
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, UNKNOWN, Nary, Output, Probe
from feedline.engine.tolerance import HOLE

_MISALIGNED = (
    "feedline: ignore_errors cannot drop this without putting the inputs of a zip out of step. "
    "Zip first, and batch, filter or read files after it."
)


@tagged("zip")
class Zip(Nary):
    structure: Any  # The elements' structure, with the number of a source at each leaf.
    has_access = goes_by_count = True

    def run(self, ctx: Context, at: Position) -> Output:
        starts = [Position(*start) for start in at.detail] if at.detail else [Position(at.done)] * len(self.sources)
        lenient = ctx.tolerance is not None
        with ExitStack() as stack:
            cursors = [stack.enter_context(ctx.open(*source, holes=lenient)) for source in zip(self.sources, starts)]
            while True:
                try:
                    if not all(cursor.peek(ctx.want) for cursor in cursors):
                        return
                except Exception as error:
                    if lenient and not any("max_errors" in note for note in getattr(error, "__notes__", ())):
                        error.add_note(_MISALIGNED)
                    raise
                count = min(cursor.buffered for cursor in cursors)
                chunks, marks = zip(*(cursor.read(count) or () for cursor in cursors))
                chunk, kept = self._zipped(chunks), None
                if lenient and isinstance(chunk, Rows):
                    failed = [any(row is HOLE for row in rows) for rows in zip(*(part.rows() for part in chunks))]
                    if ctx.holes:
                        chunk = Rows([HOLE if lost else row for row, lost in zip(chunk.items, failed)])
                    else:
                        kept = np.flatnonzero(np.logical_not(failed))
                        chunk = chunk.take(kept)
                yield chunk, _side_by_side([mark.after(kept) for mark in marks])

    def _zipped(self, chunks: Any) -> Chunk:
        count = len(chunks[0])
        if all(isinstance(chunk, Columns) for chunk in chunks):
            return Columns(map_leaves(lambda number: chunks[number].tree, self.structure), count)
        return Rows(list(transpose(self.structure, count, lambda number: chunks[number].rows())))

    def seeks(self, ctx: Context) -> bool:
        return ctx.tolerance is None or ctx.holes

    def size(self, count_files: bool = False) -> int:
        sizes = [source.size(count_files) for source in self.sources]
        return UNKNOWN if UNKNOWN in sizes else min((size for size in sizes if size != INFINITE), default=INFINITE)

    def spec(self, probe: Probe) -> Any:
        return map_leaves(lambda number: self.sources[number].spec(probe), self.structure)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self._zipped([source.gather(indices, draws) for source in self.sources])

    @property
    def passes_holes(self) -> bool:
        return True

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return None if lenient else count


def _side_by_side(details: list[Detail]) -> Detail:
    return lambda k: [detail(k) for detail in details]
