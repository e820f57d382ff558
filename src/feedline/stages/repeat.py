"""`repeat`."""

from __future__ import annotations

from dataclasses import field, replace
from itertools import count as count_from
from typing import TYPE_CHECKING

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import START, Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, Output, Stage, Unary
from feedline.failures import unskippable
from feedline.stages.parts import gather_by_part, numbered
from feedline.stages.range import Range
from feedline.stages.table import read_by_index

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share

_MOST_EMPTY = 32  # How many repetitions in a row may be empty by chance.


@tagged("repeat")
class Repeat(Unary):
    count: int  # Below 0, for ever.
    most_empty: int = field(default=0, compare=False, kw_only=True)
    reorders = True
    has_access = goes_by_count = divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        if isinstance(self.input, Range) and self.input.count > 0:
            # Read across repetitions by index, so that repeating a few elements does not give tiny chunks.
            yield from read_by_index(self, ctx, at, LARGEST_CHUNK)
            return
        if at.detail:
            first, start = at.detail[0], Position(*at.detail[1])
        else:
            first, within = divmod(at.done, self.input.size()) if at.done else (0, 0)
            start = Position(within)
        misses = 0
        for index in count_from(first) if self.count < 0 else range(first, self.count):
            empty = not start.done
            with ctx.open(self.input, start, draws=ctx.draws.repeated(index)) as source:
                for chunk, mark in source:
                    empty = False
                    yield chunk, numbered(index, mark)
            if not ctx.owner:
                ctx.meter(self.origin).add("_repetitions")
            misses = misses + 1 if empty else 0
            if self.count < 0 and misses > self.most_empty:
                raise self._nothing_to_repeat()
            start = START

    def _nothing_to_repeat(self) -> Exception:
        return unskippable(
            ValueError(
                f"{self.origin} is to go on for ever, but its input is empty. Check its files and filters. If it is "
                "sharded by file, there may be fewer files than shards: deal the records with distribute() instead. "
                "Before partition(), each partition's share needs an element: shuffle first, or make fewer partitions."
            )
        )

    def indexed(self, ctx: Context) -> Stage:
        table = self.input.indexed(ctx)
        if self.count < 0 and not table.size():
            raise self._nothing_to_repeat()
        return self.with_inputs((table,))

    def seeks(self, ctx: Context) -> bool:
        return isinstance(self.input, Range) if ctx.tolerance else self.input.size() > 0

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files and self.count > 0)
        if not self.count or not size:
            return 0
        return INFINITE if self.count < 0 else size if size < 0 else size * self.count

    def remaining(self, at: Position) -> int:
        if not at.detail or self.size() < 0:
            return super().remaining(at)
        later = self.count - int(at.detail[0]) - 1
        return self.input.remaining(Position(*at.detail[1])) + later * self.input.size()

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        size = self.input.size()
        if size == INFINITE:
            return self.input.gather(indices, draws)
        rounds, within = np.divmod(indices, size)
        if not self.input.all_randomness():
            return self.input.gather(within, draws)
        return gather_by_part(rounds, lambda part, chosen: self.input.gather(within[chosen], draws.repeated(part)))

    @property
    def repetitions(self) -> int:
        return self.count

    def partitioned(self, share: Share) -> Stage | None:
        if self.count < 0 and share.may_be_empty(self.input):  # Some partitions would have nothing to repeat.
            return share.by_index(self, or_by_reading=True)
        # A small share that is drawn anew for each repetition may be filtered to nothing by chance.
        varies = any(source.fresh and not source.incidental for source in self.all_randomness())
        return replace(self, input=share.of(self.input), most_empty=_MOST_EMPTY * varies)
