"""`assert_cardinality`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedline.description import tagged
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import INFINITE, Output, Stage, Transparent

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


@tagged("assert_cardinality")
class AssertCardinality(Transparent):
    expected: int

    def run(self, ctx: Context, at: Position) -> Output:
        done = at.done
        with ctx.open(self.input, at) as source:
            while done != self.expected and (piece := source.read(self._allowed(ctx.want, done))):
                done += len(piece.chunk)
                yield piece.chunk, piece.mark.detail
            if done != self.expected or source.peek(1):
                expected = "no end" if self.expected == INFINITE else f"{self.expected} elements"
                found = "more" if done == self.expected else done
                raise ValueError(f"assert_cardinality expected {expected}, but the dataset has {found}.")

    def _allowed(self, want: int, done: int) -> int:
        return want if self.expected == INFINITE else min(want, self.expected - done)

    def size(self, count_files: bool = False) -> int:
        return self.expected

    def indexed(self, ctx: Context) -> Any:
        table = self.input.indexed(ctx)
        if table.size() != self.expected:
            raise ValueError(f"{self.origin} expected {self.expected} elements, but the dataset has {table.size()}.")
        return table

    def partitioned(self, share: Share) -> Stage | None:
        return share.of(self.input)  # The count applies to all the partitions together, and not to each.
