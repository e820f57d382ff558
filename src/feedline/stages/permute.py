"""Permuting a whole dataset by index: `shuffle()`, and the parts of a split."""

from __future__ import annotations

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Output, Unary
from feedline.stages.table import Table


@tagged("permute")
class Permute(Unary):
    """A permutation of all its input, or the part of that between two fractions. The planner makes a lookup of it."""

    random: Randomness
    low: float = 0.0
    high: float = 1.0
    has_access = permutes = True

    def permutation(self, total: int) -> Permutation:
        return Permutation(self.origin, self.random, total, round(self.low * total), round(self.high * total))

    def size(self, count_files: bool = False) -> int:
        total = self.input.size(count_files)
        return total if total < 0 else self.permutation(total).size()

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(self.permutation(self.input.size()).locate(indices, draws), draws)


class Permutation(Table):
    random: Randomness
    total: int
    start: int
    stop: int
    gives_indices = True

    def run(self, ctx: Context, at: Position) -> Output:
        return super().run(ctx.but(want=LARGEST_CHUNK), at)

    def size(self, count_files: bool = False) -> int:
        return self.stop - self.start

    def locate(self, indices: Indices, draws: Draws) -> Indices:
        return keys.permute(draws.key(self.random), indices + self.start, self.total)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(self.locate(indices, draws), len(indices))
