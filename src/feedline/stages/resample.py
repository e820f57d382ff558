"""`rejection_resample`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.spec import ArraySpec
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Randomness
from feedline.engine.stage import UNKNOWN, Output, Probe
from feedline.stages.enumerate import paired
from feedline.stages.sequential import Calling, by_calling, judged


@tagged("resample")
class Resample(Calling):
    """Keeps each element with the chance that turns the classes' shares into `target`."""

    target: tuple[float, ...]
    initial: tuple[float, ...] | None  # If not known, estimated from the classes so far.
    random: Randomness
    replays = True
    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        key, target = ctx.draws.key(self.random), np.array(self.target)
        counts = np.full(
            len(target), 10.0
        )  # As if each class had been seen a few times, to steady the first estimates.
        with ctx.open(self.input, at.inner()) as source:
            for (chunk, mark), answers in judged(ctx, self, source, by_calling(self.function, self._class)):
                classes = np.array(answers, np.int64)
                if self.initial:
                    chances = _chances(target, np.array(self.initial))[classes]
                else:
                    chances = np.empty(len(classes))
                    for index, found in enumerate(answers):
                        counts[found] += 1
                        chances[index] = _chances(target, counts)[found]
                kept = np.flatnonzero(keys.uniform(key, np.arange(mark.first, mark.first + len(chunk))) < chances)
                yield paired(classes[kept], chunk.take(kept)), mark.after(kept) if self.initial else None

    def _class(self, value: Any) -> int:
        if not 0 <= int(value) < len(self.target):
            raise ValueError(f"class_func returned {value}, but target_dist has classes 0 to {len(self.target) - 1}.")
        return int(value)

    def size(self, count_files: bool = False) -> int:
        return UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64), self.input.spec(probe)


def _chances(target: Any, shares: Any) -> Any:
    ratios = np.divide(target, shares, out=np.zeros(len(target)), where=shares > 0)
    return ratios / ratios.max()
