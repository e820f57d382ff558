"""One part of a split."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.engine import keys, passes
from feedline.engine.cursor import Context
from feedline.engine.origin import State
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import UNKNOWN, Output, Stage, Unary
from feedline.errors import NoRandomAccessError
from feedline.failures import unskippable
from feedline.stages.range import Range


@dataclass
class _Length(State):
    first: int | None = None


@tagged("portion")
class Portion(Unary):
    """One part of a `split` that does not go by an index: the elements whose number hashes to between two fractions."""

    random: Randomness
    low: float
    high: float
    has_access = needs_index = True

    def run(self, ctx: Context, at: Position) -> Output:
        key, length = ctx.draws.key(self.random), None
        with ctx.open(self.input, at.inner(), ordered=True) as source:
            for chunk, mark in source.chunks(BULK):
                kept = self._among(key, mark.first, len(chunk))
                yield chunk.take(kept), mark.after(kept)
                length = mark.first + len(chunk)
        if length and (ctx.tolerance or any(stage.absorbs_errors for stage in self.walk())):
            self._check_length(length)

    def _check_length(self, length: int) -> None:
        """Raises if the input's length differs between passes.

        An element that fails only sometimes moves all later ones to other parts.
        """
        state = self.input.origin.state(_Length)
        first = state.first = state.first or length
        if length != first:
            raise unskippable(
                ValueError(
                    f"{self.origin} had {first} elements and now {length}, since others were skipped, so its parts "
                    "have leaked into each other. Split before the stage that fails, or pass key=."
                )
            )

    def size(self, count_files: bool = False) -> int:
        total = self.input.size(count_files) if count_files else UNKNOWN
        return total if total < 0 else len(self.members(total))

    def check_access(self, for_split: bool = False) -> None:
        if for_split:
            raise NoRandomAccessError(f"{self.origin} draws its part as the elements stream by")
        self.input.check_access()

    def indexed(self, ctx: Context) -> Stage:
        return _IndexedPortion(self.origin, self.input.indexed(ctx), self.with_inputs((Range(self.origin, 0),)))

    def members(self, total: int) -> Indices:
        """Returns the numbers of this part's elements, in an input of `total` elements."""
        key, step = passes.upcoming(self.with_inputs((Range(self.origin, 0),))).key(self.random), 1 << 20
        parts = (first + self._among(key, first, min(step, total - first)) for first in range(0, total, step))
        return np.concatenate([np.empty(0, np.int64), *parts])

    def _among(self, key: int, first: int, count: int) -> Indices:
        draws = keys.uniform(key, np.arange(first, first + count))
        return np.flatnonzero((self.low <= draws) & (draws < self.high))


class _IndexedPortion(Unary):
    portion: Portion
    has_access = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_members"}

    @cached_property
    def _members(self) -> Indices:
        return self.portion.members(self.input.size())

    def size(self, count_files: bool = False) -> int:
        return len(self._members)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(self._members[indices], draws)
