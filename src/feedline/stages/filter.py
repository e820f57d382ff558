"""`filter`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe, Stage
from feedline.stages.columnwise.calls import answers_by_column
from feedline.stages.map import Call
from feedline.workers.task import Limit, Progress, call_user


def truth(value: Any) -> bool:
    """Converts a predicate's result to a bool. `None` is refused because it usually means a missing `return`."""
    if value is None or getattr(value, "ndim", 0) > 0:
        shown = "None" if value is None else f"an array of shape {tuple(value.shape)}"
        raise ValueError(f"A predicate must return one boolean, but returned {shown}.")
    return bool(value)


@tagged("filter")
class Filter(Call):
    one_to_one = False

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        answers: Any = answers_by_column(self.function.current(), chunk, "biuf")
        error = None
        if answers is None:
            answers, error = call_user(self.function, chunk.rows(), numbers, draws, limit, truth, random=self.random)
        kept = np.flatnonzero(np.array(answers, bool))
        return Progress(chunk.take(kept), len(answers), error, kept)

    def spec(self, input: Stage, probe: Probe) -> Any:
        return input.spec(probe)
