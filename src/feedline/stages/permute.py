"""Permuting a whole dataset by index: `shuffle()`, and the parts of a split."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Output, Stage, Unary
from feedline.stages.table import Table

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


_FEWEST_BLOCKS, _LARGEST_BLOCK = 256, 4096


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

    def partitioned(self, share: Share) -> Stage | None:
        # Move that stage after the permutation, so that it draws and runs within the partition.
        if self.input.ignores_order:
            return share.of(self.input.with_inputs((replace(self, input=self.input.inputs[0]),)))
        return None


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


@tagged("permute_blocks")
class PermuteBlocks(Permute):
    """Permutes blocks of consecutive elements. If an array is stored in chunks, each block is whole chunks."""

    def permutation(self, total: int) -> Permutation:
        rows = max(1, *(stage.rows_per_read or 0 for stage in self.input.walk()))
        size = max(1, min(total // _FEWEST_BLOCKS, _LARGEST_BLOCK))
        return BlockPermutation(self.origin, self.random, total, 0, total, size + -size % rows)


class BlockPermutation(Permutation):
    block: int

    def locate(self, indices: Indices, draws: Draws) -> Indices:
        """Maps output indices to input indices. A short last block stays last."""
        (blocks, within), whole = np.divmod(indices, self.block), self.total // self.block
        moved = blocks < whole
        blocks[moved] = keys.permute(keys.mix(draws.key(self.random), 2), blocks[moved], max(whole, 1))
        located: Indices = blocks * self.block + within
        return located
