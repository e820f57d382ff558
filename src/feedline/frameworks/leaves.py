"""Which parts of a batch a framework can hold. Bytes, text and other objects stay on the host, as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from feedline.elements.ragged import Array, Ragged
from feedline.elements.spec import as_array
from feedline.elements.structure import is_branch, map_leaves
from feedline.elements.tensors import to_numpy


def map_parts(function: Callable[[Any], Any], batch: Any) -> Any:
    """Like `map_leaves`, but it also goes into a `Ragged` of numbers, and into a list of arrays or of elements."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf := to_numpy(leaf), Ragged):
            return leaf if leaf.dtype == object else Ragged.unchecked(visit(leaf.values), function(leaf.row_splits))
        if isinstance(leaf, list) and leaf and (is_branch(leaf[0]) or getattr(leaf[0], "ndim", 0) > 0):
            return [map_leaves(visit, item) for item in leaf]
        return function(leaf)

    return map_leaves(visit, batch)


def as_numbers(part: Any) -> Array | None:
    """The part as an array in native byte order, copied only if need be, or `None` if it is not numbers."""
    array = as_array(part)
    if array.dtype.kind not in "biufc" and array.dtype.type.__module__ != "ml_dtypes":
        return None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
