"""Reading by index from several parts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._native import PartedColumns
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices
from feedline.elements.shelf import places_by_part
from feedline.elements.structure import is_branch, leaves, map_leaves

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


class Gatherer:
    """Reads by index from the parts of a full cache. Plain columns take one call, however many parts and columns."""

    def __init__(self, parts: Sequence[Part], are_open: bool) -> None:
        """Unless `are_open`, a part is opened only when an element of it is asked for, since that reads all of it."""
        self._parts, self._firsts = parts, np.array([part.first for part in parts], np.int64)
        self._unopened = set() if are_open else set(range(len(parts)))

    @cached_property
    def _columns(self) -> tuple[PartedColumns, Any] | None:
        first, *others = trees = [part.in_place() for part in self._parts]
        if all(_same_branches(tree, first) for tree in others):
            with suppress(ValueError):
                return PartedColumns(tuple(tuple(leaves(tree)) for tree in trees)), first
        return None

    def __call__(self, indices: Indices) -> Chunk:
        parts = self._firsts.searchsorted(indices, "right") - 1
        rows = indices - self._firsts[parts]
        if self._unopened:
            self._unopened.difference_update(parts.tolist())
        elif self._columns:
            kernel, outline = self._columns
            columns = iter(kernel.gather(parts, rows))
            return Columns(map_leaves(lambda _: next(columns), outline), len(rows))
        if len(self._parts) == 1:
            return self._parts[0].gather(rows)
        return gather_by_part(parts, lambda part, places: self._parts[part].gather(rows[places]))


def _same_branches(one: Any, other: Any) -> bool:
    if not is_branch(one) or type(one) is not type(other):
        return type(one) is type(other)
    if isinstance(one, dict):
        return list(one) == list(other) and all(map(_same_branches, one.values(), other.values()))
    return len(one) == len(other) and all(map(_same_branches, one, other))
