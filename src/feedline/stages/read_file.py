"""Reading one block of one file."""

from __future__ import annotations

from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output, Stage
from feedline.failures import is_skippable
from feedline.formats.cutting import Pick
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.formats.streamed import StreamedFormat
from feedline.storage import index
from feedline.storage.buffering import allowing
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import is_remote
from feedline.workers import budget


class ReadFile(Stage):
    """Reads one block of a file.

    The detail is the format's own place. With a `pick_of_block`, the element's number in the block comes first.
    """

    format: ChunkedFormat
    path: str
    block: Block = WHOLE
    pick_of_block: Pick | None = None

    def run(self, ctx: Context, at: Position) -> Output:
        done, pick, allowance = at.done, self.pick_of_block, budget.chunk_bytes(ctx)
        number, place = at.detail if pick and at.detail else (done, at.detail)
        if ctx.witness:
            ctx.witness.opened(self.path)
        with reading():  # A format may open the file before its first chunk.
            if done and place is None and isinstance(self.format, StreamedFormat):
                place = self.format.place_of(File(self.path), done)
            parts = self.format.read(File(self.path), self.block._replace(place=place))
        with closing(parts):
            while True:
                try:
                    with reading(), allowing(allowance), nullcontext() if self.format.is_built_in else ctx.watching():
                        part = next(parts, None)
                except Exception as error:
                    part = error
                if part is None:
                    return
                if isinstance(part, Exception):
                    if not pick or len(_picked(pick, number, 1)) or not is_skippable(part):
                        ctx.fail(self.origin.blame(part, done, self.path))
                    number += 1
                    continue
                chunk, detail = _narrowed(part, pick, number) if pick else part
                done, number = done + len(chunk), number + len(part.chunk)
                del part
                yield chunk, detail
                del chunk  # Free this chunk before the next is read.

    def seeks(self, ctx: Context) -> bool:
        """Whether a stored index can give the format's place for a count.

        A position saved from references has no place.
        """
        if ctx.tolerance or self.block != WHOLE or self.pick_of_block or not isinstance(self.format, StreamedFormat):
            return False
        with reading():
            found = index.find(self.path, self.format.index_name())
        return found is not None and found.bounds is not None

    def resume_cost(self, at: Position) -> float:
        with reading():
            return self.format.resume_cost(File(self.path), at.done) + (BULK if is_remote(self.path) else 0)


def _picked(pick: Pick, first: int, count: int) -> Indices:
    turns = np.arange(first, first + count, dtype=np.uint64) * np.uint64(pick.factor) % np.uint64(1 << 32)
    return np.flatnonzero((pick.low <= turns) & (turns < pick.high))


def _narrowed(part: PlacedChunk, pick: Pick, first: int) -> PlacedChunk:
    kept, place_after = _picked(pick, first, len(part.chunk)), part.place_after
    if place_after is None:
        return PlacedChunk(part.chunk.take(kept), None)

    def detail(k: int) -> Any:
        passed = int(kept[k - 1]) + 1 if k else 0
        return [first + passed, place_after(passed)]

    return PlacedChunk(part.chunk.take(kept), detail)
