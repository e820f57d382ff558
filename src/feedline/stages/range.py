"""`range` and `counter`, which may outgrow their dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.exact import FLOAT64, INT64, DType, LossError, cast
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine.cursor import Context
from feedline.engine.origin import Origin
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, Output, Probe
from feedline.stages.table import Table, read_by_index

# No run counts further than this, so an endless counter needs to fit only so many steps.
_REACH = 2**48


@tagged("range")
class Range(Table):
    count: int
    start: float = 0
    step: float = 1
    dtype: np.dtype[Any] = np.dtype(np.int64)
    gives_indices = True

    def size(self, count_files: bool = False) -> int:
        return self.count

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), self.dtype)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns((indices * self.step + self.start).astype(self.dtype, copy=False), len(indices))


def counting(origin: Origin, count: int, start: float, step: float, dtype: DType) -> Range:
    """Returns the stage for a range. It is a `CheckedRange` only if some numbers might not fit the dtype."""
    farthest = step * (_REACH if count == INFINITE else max(count - 1, 0))
    ends = [start, start + farthest]
    fits = max(map(abs, [*ends, step, farthest])) < 2**63
    if dtype.kind == "f":
        fits = fits and max(map(abs, ends)) <= {2: 2**11, 4: 2**24}.get(dtype.itemsize, 2**53)
    elif fits and dtype != INT64:
        try:
            cast(ends, dtype)
        except LossError:
            fits = False
    return (Range if fits else CheckedRange)(origin, count, start, step, dtype)


@tagged("range")
class CheckedRange(Range):
    """Raises at the first number that its dtype would wrap or round."""

    gives_indices = False  # It may fail.

    def run(self, ctx: Context, at: Position) -> Output:
        done = at.done
        try:
            for chunk, detail in read_by_index(self, ctx, at, self.largest_chunk()):
                done += len(chunk)
                yield chunk, detail
            return
        except LossError:
            pass
        # Go on one at a time, to give the numbers before the one that failed.
        yield from read_by_index(self, ctx, Position(done), 1)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        small = abs(self.start) + abs(self.step) * int(indices.max(initial=1)) < 2**63
        numbers = (indices if small else indices.astype(object)) * self.step + self.start
        # As a list they count as Python floats, whose whole part must be kept.
        given = numbers.tolist() if numbers.dtype == FLOAT64 != self.dtype else numbers
        try:
            return Columns(cast(given, self.dtype), len(indices))
        except LossError as error:
            raise LossError(f"{self.origin.kind} has reached {error}. Give it a wider dtype.") from None
