"""`tf.sparse`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.tf._core import Array, SparseTensor, array, missing, op
from feedline.tf._core.composite import zero_of

__all__ = ["SparseTensor", "from_dense", "reorder", "reshape", "to_dense", "to_indicator"]
__getattr__ = missing(__name__, "tf.sparse.to_dense and then NumPy, or the tensor's .values and .indices")


def _sparse(value: Any) -> SparseTensor:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"A SparseTensor is needed, such as a VarLenFeature gives, and not a {type(value).__name__}.")
    return value


@op
def to_dense(sp_input: Any, default_value: Any = None, validate_indices: bool = True) -> Array:
    rows: Array | Ragged | None = _sparse(sp_input).rows
    if isinstance(rows, np.ndarray):
        return rows
    fill = None if default_value is None else array(default_value, sp_input.dtype)
    if rows is not None:
        return rows.to_dense(None if fill is None else fill[()])
    indices, values, shape = sp_input.parts()
    if ((indices < 0) | (indices >= shape)).any():
        raise ValueError(f"An index of the sparse tensor lies outside its shape, {shape.tolist()}.")
    if validate_indices and len(np.unique(indices, axis=0)) < len(indices):
        raise ValueError("The sparse tensor has two values at one index.")
    dense = np.full(shape, zero_of(values) if fill is None else fill, values.dtype)
    dense[tuple(indices.T)] = values
    return dense


@op
def from_dense(tensor: Any) -> SparseTensor:
    dense = array(tensor)
    filled = dense != zero_of(dense)
    return SparseTensor(np.argwhere(filled), dense[filled], dense.shape)


@op
def reorder(sp_input: Any) -> SparseTensor:
    indices, values, shape = _sparse(sp_input).parts()
    order = np.lexsort(indices.T[::-1])
    return SparseTensor(indices[order], values[order], shape)


@op
def reshape(sp_input: Any, shape: Any) -> SparseTensor:
    indices, values, old = _sparse(sp_input).parts()
    new = np.broadcast_to(False, old).reshape(array(shape)).shape
    return SparseTensor(np.transpose(np.unravel_index(np.ravel_multi_index(tuple(indices.T), old), new)), values, new)


@op
def to_indicator(sp_input: Any, vocab_size: Any) -> Array:
    indices, values, shape = _sparse(sp_input).parts()
    if ((values < 0) | (values >= int(vocab_size))).any():
        raise ValueError(f"The values must be at least 0 and below vocab_size, {vocab_size}.")
    dense = np.zeros((*shape[:-1], int(vocab_size)), bool)
    dense[(*indices.T[:-1], values)] = True
    return dense
