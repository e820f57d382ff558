"""`rejection_resample`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position
from feedline.engine.randomness import Randomness
from feedline.engine.stage import UNKNOWN, Output, Probe
from feedline.stages.enumerate import paired
from feedline.stages.sequential import Calling, by_calling, judged

_PRIOR = 10.0  # As if each class had been seen so many times, to steady the first estimates.


@tagged("resample")
class Resample(Calling):
    """Keeps each element with the chance that turns the classes' shares into `target`.

    The detail is the input's position and, if the shares are estimated, how many of each class came before it.
    """

    target: tuple[float, ...]
    initial: tuple[float, ...] | None  # If not known, estimated from the classes so far.
    random: Randomness
    replays = True
    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        key, target = ctx.draws.key(self.random), np.array(self.target)
        if self.initial or at.detail is None:
            start, seen = at.inner(), np.zeros(len(target), np.int64)
        else:
            start, seen = Position(*at.detail[0]), np.array(at.detail[1], np.int64)
        with ctx.open(self.input, start) as source:
            for (chunk, mark), answers in judged(ctx, self, source, by_calling(self.function, self._class)):
                classes = np.array(answers, np.int64)
                if self.initial:
                    chances = _chances(target, np.array(self.initial))[classes]
                else:
                    chances, counts = np.empty(len(classes)), seen + _PRIOR
                    for index, found in enumerate(answers):
                        counts[found] += 1
                        chances[index] = _chances(target, counts)[found]
                kept = np.flatnonzero(keys.uniform(key, np.arange(mark.first, mark.first + len(chunk))) < chances)
                detail = mark.after(kept) if self.initial else _with_counts(mark, kept, classes, seen)
                seen = seen + np.bincount(classes, minlength=len(target))
                yield paired(classes[kept], chunk.take(kept)), detail

    def _class(self, value: Any) -> int:
        if not 0 <= int(value) < len(self.target):
            raise ValueError(f"class_func returned {value}, but target_dist has classes 0 to {len(self.target) - 1}.")
        return int(value)

    def size(self, count_files: bool = False) -> int:
        return UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64), self.input.spec(probe)


def _with_counts(mark: Mark, kept: Indices, classes: Indices, seen: Indices) -> Detail:
    def detail(k: int) -> Any:
        read = int(kept[k - 1]) + 1 if k else 0
        return [mark.position(read), (seen + np.bincount(classes[:read], minlength=len(seen))).tolist()]

    return detail


def _chances(target: Any, shares: Any) -> Any:
    ratios = np.divide(target, shares, out=np.zeros(len(target)), where=shares > 0)
    return ratios / ratios.max()
