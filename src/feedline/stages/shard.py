"""`shard`."""

from __future__ import annotations

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Unary


@tagged("shard")
class Shard(Unary):
    shards: int
    index: int
    reorders = True
    has_access = goes_by_count = True

    def run(self, ctx: Context, at: Position) -> Output:
        start = Position((at.done - 1) * self.shards + self.index + 1) if at.done and not at.detail else at.inner()
        draws = ctx.draws._replace(shard=keys.mix(*self.input.shares()))  # Every shard must pick from one stream.
        with ctx.open(self.input, start, draws=draws, ordered=ctx.ordered or self.shards > 1) as source:
            while piece := source.read(min(ctx.want * self.shards, LARGEST_CHUNK)):
                kept = np.arange((self.index - piece.mark.first) % self.shards, len(piece.chunk), self.shards)
                yield piece.chunk.take(kept), piece.mark.after(kept)

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        return size if size < 0 else len(range(self.index, size, self.shards))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices * self.shards + self.index, draws)

    @property
    def share(self) -> int:
        return self.index

    @property
    def keeps_one_in(self) -> int:
        return self.shards
