"""A batch on its way through a loader."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from feedline.elements.ragged import Ragged
from feedline.elements.structure import leaves
from feedline.engine.position import Mark


@dataclass(frozen=True)
class Batch:
    """It is not a tuple, because the engine would copy the arrays of a tuple."""

    value: Any
    after: Mark  # This rank's position once the batch has been delivered.


def rows_in(batch: Any) -> int:
    """Returns the number of rows in a batch. An unbatched element counts as one."""
    lengths = (len(leaf) for leaf in leaves(batch) if isinstance(leaf, Ragged) or getattr(leaf, "ndim", 0) > 0)
    return next(lengths, 1)
