"""Elements as a function sees them, with tensors, and as a pipeline holds them, with NumPy values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.dataset.base import Recipe
from feedline.elements.ragged import Ragged, VarLenArray
from feedline.elements.structure import rebuild
from feedline.tf._core.columns import Column, SparseColumn
from feedline.tf._core.composite import RaggedTensor, SparseTensor, sparse_of
from feedline.tf._core.tensor import Tensor, array, strings

_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefdFD")


class SparseRows(NamedTuple):
    """A parsed sparse tensor in a pipeline. Stages treat a named tuple as a branch, so it is batched like the rest."""

    sparse_rows: Any


class SparseParts(NamedTuple):
    """Any other sparse tensor in a pipeline."""

    sparse_indices: Any
    values: Any
    dense_shape: Any


def tensors(element: Any) -> Any:
    """A pipeline's element with tensors as its leaves. What cannot be a tensor, such as a dataset, stays as it is."""
    kind = type(element)
    if kind is np.ndarray:
        return _of_objects(element) if element.dtype.kind in "OSU" else Tensor(element)
    if kind in _NUMBERS:
        return Tensor(np.asarray(element))
    if kind is bytes:
        return Tensor(np.array(element, object))
    if kind is dict:
        return {key: tensors(value) for key, value in element.items()}
    if kind is tuple:
        return tuple(map(tensors, element))
    if isinstance(element, tuple):
        fields = getattr(element, "_fields", None)  # A cache on disk gives back the fields, but not the class.
        if fields == SparseRows._fields:
            return sparse_of(element[0] if isinstance(element[0], Ragged) else np.asarray(element[0]))
        if fields == SparseParts._fields:
            return _joined(*element)
        return rebuild(element, map(tensors, element))
    if isinstance(element, Ragged):
        return RaggedTensor(element)
    if isinstance(element, np.ndarray):
        return tensors(np.asarray(element))
    return Tensor(array(element)) if isinstance(element, (str, bytes, int, float, list)) else element


def _of_objects(held: Any) -> Any:
    first = held.flat[0] if held.size else b""
    if type(first) is bytes:
        return Tensor(held)
    if isinstance(first, (str, bytes)):
        return Tensor(strings(held))
    return None if first is None else held


def _joined(indices: Any, values: Any, dense_shape: Any) -> SparseTensor:
    """Joins a batch of sparse tensors, or a batch of such batches, into one sparse tensor."""
    if np.ndim(dense_shape) == 0:
        raise ValueError("A sparse tensor that a function built cannot be unbatched. Use tf.sparse.to_dense first.")
    if dense_shape.ndim == 1:
        return SparseTensor(np.asarray(indices), np.asarray(values), dense_shape)
    where, held, shapes = zip(*(_joined(*row).parts() for row in zip(indices, values, dense_shape)))
    numbers = np.repeat(np.arange(len(held)), list(map(len, held)))
    shape = [len(held), *np.max(shapes, axis=0)]
    return SparseTensor(np.column_stack([numbers, np.concatenate(where)]), np.concatenate(held), shape)


def stored(value: Any) -> Any:
    """What a pipeline holds for a value of the user's. Python's numbers and lists take TensorFlow's dtypes."""
    kind = type(value)
    if kind is Tensor:
        held = value._array
        return held if held.ndim else held[()]
    if kind is dict or isinstance(value, Mapping):
        return {key: stored(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return rebuild(value, map(stored, value))
    if kind is RaggedTensor:
        return value.ragged
    if kind is SparseTensor:
        if isinstance(value.rows, Ragged):
            return SparseRows(value.rows)
        if value.rows is not None and value.rows.ndim == 1:
            return SparseRows(value.rows.view(VarLenArray))
        indices, values, shape = value.parts()
        return SparseParts(indices.view(VarLenArray), values.view(VarLenArray), shape)
    if kind is SparseColumn:
        return SparseRows(value)
    if value is None or isinstance(value, (Recipe, Ragged, Column)):
        return value
    if kind is list and value and isinstance(value[0], Recipe):
        return value
    held = array(value)
    return held if held.ndim else held[()]


def sliced(value: Any) -> Any:
    """`stored` for a leaf that is to be cut along its first axis."""
    if type(value) is not SparseTensor or isinstance(value.rows, Ragged):
        return stored(value)
    indices, values, shape = value.parts()
    order = np.argsort(indices[:, 0], kind="stable")
    splits = np.searchsorted(indices[order, 0], np.arange(shape[0] + 1))
    shapes = np.tile(shape[1:], (shape[0], 1))
    return SparseParts(Ragged(indices[order, 1:], splits), Ragged(values[order], splits), shapes)


def call(function: Any, /, *arguments: Any) -> Any:
    """Calls a user's function for a stage. A list that it returns is a tuple."""
    result = function(*map(tensors, arguments))
    return stored(tuple(result) if type(result) is list else result)
