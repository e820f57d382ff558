"""Reading by index from several parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.shelf import places_by_part

if TYPE_CHECKING:
    from feedline.stages.caching.store import Part

from collections.abc import Callable

from feedline.elements.chunk import concatenate, merge
from feedline.engine.position import Detail, Mark


def numbered(index: int, mark: Mark) -> Detail:
    return lambda k: [index, mark.position(k)]


def gather_by_part(parts: Indices, gather: Callable[[int, Indices], Chunk]) -> Chunk:
    """Calls `gather(part, places)` for each part that is asked for, and puts the elements back in order."""
    found = dict(places_by_part(parts))
    chunks = [gather(part, places) for part, places in found.items()]
    return concatenate(chunks) if (parts[1:] >= parts[:-1]).all() else merge(chunks, list(found.values()))


def gather_parts(parts: Sequence[Part], indices: Indices) -> Chunk:
    if len(parts) == 1:
        return parts[0].gather(indices)
    firsts = np.array([part.first for part in parts])
    return gather_by_part(
        firsts.searchsorted(indices, "right") - 1,
        lambda part, places: parts[part].gather(indices[places] - firsts[part]),
    )
