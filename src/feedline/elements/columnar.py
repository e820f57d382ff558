"""Turning rows into columns, where nothing about the elements is lost by it."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from feedline.elements.chunk import STRING_TYPES, Chunk, Columns, Rows, all_rows, join_columns
from feedline.elements.ownership import copy_arrays
from feedline.elements.ragged import Ragged, VarLenArray, join, splits_of
from feedline.elements.spec import object_array
from feedline.elements.structure import rebuild


class _NotColumnarError(Exception):
    pass


def compact(chunks: Sequence[Chunk]) -> Chunk:
    """The same elements as one chunk that shares no array with `chunks`: columns if they give back the same types.

    >>> compact([Rows([(np.zeros(2), np.int32(1))]), Rows([(np.ones(2), np.int32(2))])]).tree[1]
    array([1, 2], dtype=int32)
    >>> compact([Rows([1, 2])]).items
    [1, 2]
    """
    columns = join_columns(chunks)
    if columns is not None:
        return columns
    rows = all_rows(chunks)
    try:
        return Columns(_stack(rows), len(rows))
    except _NotColumnarError:
        return Rows(copy_arrays(rows))


def row_layout(value: Any) -> Any:
    """Returns a value that is equal for arrays or `Ragged` that differ only in length, or `None` for other values."""
    if isinstance(value, Ragged):
        inner = row_layout(value.values)
        return inner and (Ragged, inner)
    return (value.dtype, value.shape[1:]) if isinstance(value, np.ndarray) and value.ndim else None


def _stack(values: Sequence[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds and kinds <= STRING_TYPES:
        return object_array(values)
    kind, first = _only(kinds), values[0]
    if kind is dict:
        keys = _only(set(map(tuple, values)))
        if not all(type(key) is str for key in keys):  # The keys 1, 1.0 and True are equal, yet not the same.
            _only({tuple(map(type, value)) for value in values})
        return {key: _stack(list(map(itemgetter(key), values))) for key in keys}
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        size = _only(set(map(len, values)))
        return rebuild(first, [_stack(list(map(itemgetter(place), values))) for place in range(size)])
    if kind is np.ndarray and first.ndim:
        _only(set(map(attrgetter("dtype"), values)))
        shape = _only(set(map(attrgetter("shape"), values)))
        return _checked(join(values)).reshape(len(values), *shape)
    if kind in (VarLenArray, Ragged) and _only(set(map(row_layout, values))):
        return Ragged.unchecked(_checked(join(values)), splits_of(list(map(len, values))))
    # NumPy's strings are left out because an array would drop their trailing NULs.
    if issubclass(kind, np.generic) and not issubclass(kind, np.character) and first.dtype.type is kind:
        return _checked(np.array(values, _only(set(map(attrgetter("dtype"), values)))))
    raise _NotColumnarError


def _only(found: set[Any]) -> Any:
    if len(found) != 1:
        raise _NotColumnarError
    return found.pop()


def _checked(column: Any) -> Any:
    if isinstance(column, Ragged):
        _checked(column.values)
    elif column.dtype.hasobject and not set(map(type, column.flat)) <= STRING_TYPES:
        raise _NotColumnarError
    return column
