"""`take`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, UNKNOWN, Change, Output, Stage, Unary


@tagged("take")
class Take(Unary):
    count: int  # Below 0, all.
    reorders = True
    has_access = goes_by_count = True

    def run(self, ctx: Context, at: Position) -> Output:
        left = self.count - at.done if self.count >= 0 else 2**63
        with ctx.open(self.input, at, ordered=True) as source:
            while left > 0 and (piece := source.read(min(ctx.want, left))):
                left -= len(piece.chunk)
                yield piece.chunk, piece.mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        if size == UNKNOWN or self.count < 0:
            return size
        return self.count if size == INFINITE else min(size, self.count)

    def remaining(self, at: Position) -> int:
        left = self.input.remaining(at)
        if left == UNKNOWN or self.count < 0:
            return left
        return self.count - at.done if left == INFINITE else min(left, self.count - at.done)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices, draws)

    @property
    def takes(self) -> int:
        return self.count

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        count = arguments["count"]
        is_longer = count >= 0 and (self.count < 0 or self.count > count)
        return (replace(self, count=count), Change.LENGTH) if is_longer else None
