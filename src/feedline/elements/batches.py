"""Converts elements into the argument of a batched function, and its result back into elements.

A row's dtype, shape and raggedness follow from that row alone, and never from the rows beside it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.elements.chunk import STRING_TYPES, Chunk, Columns, Rows, split_leading_axis
from feedline.elements.declared import as_declared
from feedline.elements.exact import FLOAT64, INT64, NUMERIC, PYTHON_DTYPES, WHOLE_IN_FLOAT32, DType, leaf_types
from feedline.elements.ownership import copy_arrays
from feedline.elements.ragged import Indices, Ragged, VarLenArray, splits_of
from feedline.elements.scalars import stack_scalars
from feedline.elements.spec import OBJECT, ArraySpec, as_array, object_array
from feedline.elements.structure import is_branch, leaves, located, map_across, map_leaves, rebuild, transpose
from feedline.elements.tensors import to_numpy


class RowCountError(ValueError):
    """A batched function did not return one row for each element."""


def _dtype_of(value: Any) -> DType | None:
    """Returns the dtype of a number or a plain array of numbers, or else `None`.

    A Python float is float32, unless that could round its whole part.
    """
    kind = type(value)
    if kind is float:
        return FLOAT64 if WHOLE_IN_FLOAT32 < abs(value) < math.inf else PYTHON_DTYPES[float]
    if kind is int:
        return INT64 if -(2**63) <= value < 2**63 else None
    if isinstance(value, (np.ndarray, np.generic)) and kind is not VarLenArray:
        return None if value.dtype.kind in "SU" else value.dtype
    return PYTHON_DTYPES.get(kind)


def _form(node: Any) -> Any:
    if type(node) in STRING_TYPES:
        return None
    if not is_branch(node):
        dtype = _dtype_of(node)
        return None if dtype is None else (dtype,)
    if isinstance(node, tuple):
        return type(node), *map(_form, node)
    return tuple(node), *map(_form, node.values())


def alike(chunk: Chunk) -> list[Indices]:
    """Groups the elements' indices by keys and dtypes, so that no element is converted to suit another."""
    if isinstance(chunk, Columns):
        return [np.arange(len(chunk))]
    places: dict[Any, list[int]] = {}
    for place, form in enumerate(map(_form, chunk.rows())):
        places.setdefault(form, []).append(place)
    return list(map(np.array, places.values()))


def as_batch(chunk: Chunk) -> Any:
    """A copy of elements that are `alike`, with arrays for numbers of one shape and lists for all else."""
    if isinstance(chunk, Columns):
        return map_leaves(_from_column, chunk.tree)
    return map_across(_from_values, chunk.rows())


def _from_column(column: Any) -> Any:
    if isinstance(column, Ragged):
        return Columns(column.copy(), len(column)).rows()
    return column.tolist() if column.ndim == 1 and column.dtype.kind in "OSU" else column.copy()


def _from_values(values: Sequence[Any], path: str) -> Any:
    first = values[0]
    if hasattr(first, "new_empty") and all(type(value) is type(first) for value in values):
        return _from_tensors(values)
    dtype = _dtype_of(first)
    if dtype is None or len({getattr(value, "shape", ()) for value in values}) > 1:
        return copy_arrays(list(values))
    return np.array(values, dtype)


def _from_tensors(tensors: Sequence[Any]) -> Any:
    import torch

    if len({(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors}) > 1:
        return copy_arrays(list(tensors))
    return torch.stack(list(tensors))


def as_columns(result: Any, count: int, signature: Any = None, path: str = "") -> Any:
    """A result's structure, with an array, a `Ragged` or else a list of `count` rows as each leaf."""
    if is_branch(result):
        if not len(result) and not path:
            raise RowCountError(_miscount("no columns", count, path))
        keys = range(len(result)) if isinstance(result, tuple) else result.keys()
        parts = (as_columns(result[key], count, _part(signature, key), f"{path}[{key!r}]") for key in keys)
        return rebuild(result, parts)
    result = to_numpy(result)
    if isinstance(result, (str, bytes)) or not hasattr(result, "__len__") or getattr(result, "ndim", 1) == 0:
        raise RowCountError(_miscount(f"one {type(result).__name__}", count, path))
    if len(result) != count:
        raise RowCountError(_miscount(f"{len(result)} rows", count, path))
    return as_rows(result, signature if isinstance(signature, ArraySpec) else None, path)


def _part(signature: Any, key: Any) -> Any:
    if isinstance(signature, Mapping):
        return signature.get(key)
    return signature[key] if isinstance(signature, tuple) and key in range(len(signature)) else None


def _miscount(found: str, count: int, path: str) -> str:
    return (
        f"A batched function must return one row for each element, but it got {count} and returned {found}"
        f"{located(path)}. To drop or add rows, use filter, or batch(n).map(fn).unbatch()."
    )


def as_rows(values: Any, spec: ArraySpec | None = None, path: str = "") -> Any:
    """Returns one leaf of a batch as a column, or as a list of rows if a column would change them."""
    if isinstance(values, Ragged):
        return values
    if not isinstance(values, (list, range)) and not hasattr(values, "new_empty"):
        array = as_array(values)
        if array.ndim > 1 or (array.ndim and array.dtype != OBJECT):
            return array
        values = array if array.ndim else values
    values = list(values)
    kinds = set(map(type, values))
    if kinds <= STRING_TYPES:
        return object_array(values)
    spec = spec if spec and spec.dtype.kind in NUMERIC else None
    if kinds == {list} and (column := _from_flat_lists(values, spec, path)) is not None:
        return column
    rows = [_as_row(value, spec, path) for value in values]
    kind = type(rows[0])
    if all(type(row) is kind for row in rows):
        if issubclass(kind, (np.number, np.bool_)) and (column := stack_scalars(rows)) is not None:
            return column
        if kind is VarLenArray and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
            return Ragged.unchecked(np.concatenate(rows).view(np.ndarray), splits_of(list(map(len, rows))))
    return rows


def _is_fixed(spec: ArraySpec | None) -> bool:
    return bool(spec and spec.shape and None not in spec.shape and not spec.ragged)


def _from_flat_lists(lists: list[list[Any]], spec: ArraySpec | None, path: str) -> Any:
    """Makes a column of lists of Python integers, as a tokenizer gives them, without an array for each row.

    Returns `None` for any other lists.
    """
    flat: list[Any] = []
    for row in lists:
        flat += row
    values = stack_scalars(flat) if flat and type(flat[0]) is int else None
    if values is None:
        return None
    if spec:
        values = as_declared(values, spec.dtype, "The function returned", path)
    lengths = list(map(len, lists))
    if _is_fixed(spec):
        return values.reshape(len(lists), -1) if len(set(lengths)) == 1 else None
    return Ragged.unchecked(values, splits_of(lengths))


def _as_row(value: Any, spec: ArraySpec | None, path: str) -> Any:
    """A Python number as NumPy's, and a list of numbers or strings as a row of variable length."""
    if type(value) in PYTHON_DTYPES:
        if spec:
            return as_declared(value, spec.dtype, "The function returned", path)[()]
        dtype = _dtype_of(value)
        return value if dtype is None else dtype.type(value)
    if type(value) is not list:
        return value
    if spec and leaf_types(value) <= {*PYTHON_DTYPES, tuple}:
        array = as_declared(value, spec.dtype, "The function returned", path)
        return array if _is_fixed(spec) else array.view(VarLenArray)
    try:
        array = as_array(value) if value else np.empty(0, INT64)
    except ValueError:  # The list cannot be made into an array.
        return value
    is_array = array.dtype != OBJECT or set(map(type, array.flat)) <= {str, bytes}
    return array.view(VarLenArray) if is_array else value


def as_chunk(columns: Any, count: int) -> Chunk:
    """The elements of what `as_columns` gave."""
    if not any(type(leaf) is list for leaf in leaves(columns)):
        return split_leading_axis(columns, count)
    return Rows(
        list(transpose(columns, count, lambda leaf: leaf if type(leaf) is list else Columns(leaf, count).rows()))
    )
