"""`Dataset.random`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine import keys
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, Probe, Stage
from feedline.stages.table import Table

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


@tagged("random_integers")
class RandomIntegers(Table):
    random: Randomness

    def size(self, count_files: bool = False) -> int:
        return INFINITE

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(keys.below(draws.key(self.random), indices, 2**32), len(indices))

    def partitioned(self, share: Share) -> Stage | None:
        return self  # Each partition draws its own.
