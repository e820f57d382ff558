"""`skip`."""

from __future__ import annotations

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import START, Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Unary


@tagged("skip")
class Skip(Unary):
    count: int  # Below 0, all.
    reorders = True
    has_access = goes_by_count = True

    def run(self, ctx: Context, at: Position) -> Output:
        if self.count < 0:
            return
        # A user's function is still called on the skipped elements, since it may rely on seeing them.
        reads = at == START and any(stage.calls_user for stage in self.input.walk())
        left = self.count if reads else 0
        with ctx.open(
            self.input, START if reads else Position(at.done + self.count, at.detail), ordered=True
        ) as source:
            while left and (piece := source.read(min(left, LARGEST_CHUNK))):
                left -= len(piece.chunk)
            for chunk, mark in source:
                yield chunk, mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        return size if size < 0 else max(size - self.count, 0) * (self.count >= 0)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices + self.count, draws)

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count + self.count if self.count >= 0 else None
