"""Choosing, placing and ordering values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from feedline.tf._core import Array, RaggedTensor, array, arrays, as_dtype, op
from feedline.tf._ops.common import indices_of, ints

__all__ = [
    "argsort", "boolean_mask", "gather", "gather_nd", "scatter_nd", "searchsorted", "sort", "tensor_scatter_nd_add",
    "tensor_scatter_nd_update", "unique", "unique_with_counts", "where",
]  # fmt: skip


class Unique(NamedTuple):
    y: Any
    idx: Any


class UniqueWithCounts(NamedTuple):
    y: Any
    idx: Any
    count: Any


class TopKV2(NamedTuple):
    values: Any
    indices: Any


def _within(indices: Array, lengths: Any) -> Array:
    """Returns the indices, or raises if any is out of range. NumPy would count a negative index from the end."""
    if (outside := (indices < 0) | (indices >= lengths)).any():
        raise ValueError(f"The index {indices[outside].flat[0]} is outside the tensor, whose length is {lengths}.")
    return indices


@op
def gather(params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0) -> Any:
    if isinstance(indices, RaggedTensor) and not batch_dims:
        return indices.with_values(gather(params, indices.values, axis=axis))
    places = indices_of(indices)
    if isinstance(params, RaggedTensor) and not (axis or batch_dims or places.ndim > 1):
        return params.ragged[_within(places, len(params.ragged))[()]]
    values, batch_dims = array(params), batch_dims + places.ndim * (batch_dims < 0)
    axis = range(values.ndim)[batch_dims if axis is None else axis]
    _within(places, values.shape[axis])
    if not batch_dims:
        return values.take(places, axis)
    batch = places.shape[:batch_dims]
    if values.shape[:batch_dims] != batch or axis < batch_dims:
        raise ValueError(f"Shapes {values.shape} and {places.shape} do not share {batch_dims} axes before axis {axis}.")
    out = np.empty(values.shape[:axis] + places.shape[batch_dims:] + values.shape[axis + 1 :], values.dtype)
    for at in np.ndindex(batch):
        out[at] = values[at].take(places[at], axis - batch_dims)
    return out


def _coordinates(indices: Any, lengths: tuple[int, ...]) -> tuple[Array, ...]:
    places = indices_of(indices)
    return tuple(np.moveaxis(_within(places, lengths[: places.shape[-1]]), -1, 0))


@op
def gather_nd(params: Any, indices: Any, batch_dims: int = 0) -> Any:
    values = array(params)
    places = _coordinates(indices, values.shape[batch_dims:])
    batch = np.indices(places[0].shape, sparse=True)[:batch_dims]
    return values[(*batch, *places)]


@op
def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any) -> Array:
    values, new = arrays(tensor, updates)
    out = values.copy()
    out[_coordinates(indices, out.shape)] = new
    return out


@op
def tensor_scatter_nd_add(tensor: Any, indices: Any, updates: Any) -> Array:
    values, new = arrays(tensor, updates)
    out = values.copy()
    np.add.at(out, _coordinates(indices, out.shape), new)
    return out


@op
def scatter_nd(indices: Any, updates: Any, shape: Any) -> Any:
    return tensor_scatter_nd_add(np.zeros(ints(shape), array(updates).dtype), indices, updates)


@op
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.argwhere(array(condition))
    if x is None or y is None:
        raise ValueError("tf.where takes both x and y, or neither.")
    if isinstance(condition, RaggedTensor):
        return condition.with_values(where(condition.values, getattr(x, "values", x), getattr(y, "values", y)))
    return np.where(array(condition, "bool"), *arrays(x, y))


@op
def boolean_mask(tensor: Any, mask: Any, axis: int | None = None) -> Any:
    kept = array(mask)
    if not kept.ndim:
        raise ValueError("A mask has at least one axis.")
    key: Any = (*[slice(None)] * (axis or 0), kept.astype(bool, copy=False))
    return array(tensor)[key]


def _order(values: Array, axis: int, direction: str) -> Array:
    """Returns the indices that sort the values. Equal values keep their order in both directions."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction is 'ASCENDING' or 'DESCENDING', not {direction!r}.")
    if direction == "DESCENDING":
        values = -values if values.dtype.kind == "f" else ~values
    return np.argsort(values, axis, kind="stable").astype(np.int32)


@op
def argsort(values: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False) -> Array:
    return _order(array(values), axis, direction)


@op
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING") -> Array:
    found = array(values)
    return np.take_along_axis(found, _order(found, axis, direction), axis)


@op
def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = "int32") -> TopKV2:
    values = array(input)
    if not 0 <= int(k) <= values.shape[-1]:
        raise ValueError(f"Cannot take the top {int(k)} of {values.shape[-1]} values.")
    order = _order(values, -1, "DESCENDING")[..., : int(k)]
    return TopKV2(np.take_along_axis(values, order, -1), order.astype(as_dtype(index_type).dtype))


@op
def unique_with_counts(x: Any, out_idx: Any = "int32") -> UniqueWithCounts:
    """Returns a vector's distinct values, the index of each item among them, and their counts.

    The values are in the order in which they first appear.
    """
    values, dtype = array(x), as_dtype(out_idx).dtype
    if values.ndim != 1:
        raise ValueError(f"tf.unique takes a vector, not a tensor of shape {values.shape}. Reshape it to [-1].")
    _, firsts, inverse, counts = np.unique(values, True, True, True, equal_nan=False)
    order = np.argsort(firsts)
    return UniqueWithCounts(
        values[firsts[order]], np.argsort(order)[inverse].astype(dtype), counts[order].astype(dtype)
    )


@op
def unique(x: Any, out_idx: Any = "int32") -> Unique:
    return Unique(*unique_with_counts(x, out_idx)[:2])


@op
def searchsorted(sorted_sequence: Any, values: Any, side: Any = "left", out_type: Any = "int32") -> Array:
    edges, wanted = arrays(sorted_sequence, values)
    rows = math.prod(edges.shape[:-1])
    pairs = zip(edges.reshape(rows, -1), wanted.reshape(rows, -1))
    return np.array([np.searchsorted(*pair, side) for pair in pairs], as_dtype(out_type).dtype).reshape(wanted.shape)
