"""TensorFlow's values among elements. They are known by their classes' names, so TensorFlow need not be imported.

They pass unchanged from stage to stage, since the next function may use their methods. A stage that needs arrays
converts them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from feedline.elements.ragged import Array, Ragged, VarLenArray, padding, splits_of

DENSE, RAGGED, SPARSE = FORMS = "EagerTensor", "RaggedTensor", "SparseTensor"
MOST_FILLED_IN = 1 << 26


@lru_cache(256)
def form_of_type(kind: type) -> str | None:
    names = (base.__name__ for base in kind.__mro__ if str(base.__module__).startswith("tensorflow."))
    return next((name for name in names if name in FORMS), None)


def form_of(value: Any) -> str | None:
    """Which of TensorFlow's kinds of tensor it is, if any."""
    kind: Any = type(value)
    return form_of_type(kind) if str(kind.__module__).startswith("tensorflow.") else None


def to_numpy(value: Any) -> Any:
    """A tensor as an array, a scalar or `bytes`, a ragged one as a `Ragged`, and any other value as it is.

    A sparse tensor is a row of variable length or, with two axes, a `Ragged`. Its gaps are filled with zeros.
    """
    form = form_of(value)
    if form is None:
        return value
    if form == DENSE:
        return value.numpy()
    if form == RAGGED:
        return Ragged.unchecked(to_numpy(value.values), value.row_splits.numpy().astype(np.int64, copy=False))
    return _from_sparse(*parts_of(value))


def all_to_numpy(values: Sequence[Any]) -> Sequence[Any]:
    """Applies `to_numpy` to each value. Returns the sequence itself if it holds no tensors."""
    return list(map(to_numpy, values)) if any(map(form_of_type, set(map(type, values)))) else values


def _from_sparse(indices: Array, values: Array, shape: Array) -> Any:
    if len(shape) == 2:
        lengths = np.bincount(indices[:, 0], minlength=shape[0])
        splits = splits_of(lengths)
        # A parser gives packed rows: each begins at column 0 with no gaps, and the longest fills the width.
        is_packed = (splits[indices[:, 0]] + indices[:, 1] == np.arange(len(values))).all()
        if is_packed and lengths.max(initial=0) == shape[1]:
            return Ragged.unchecked(values, splits)
    if (size := math.prod(shape.tolist())) - len(values) > MOST_FILLED_IN:
        raise ValueError(
            f"A sparse tensor of shape {tuple(shape.tolist())} is too large to fill in with zeros. "
            "Return its indices and its values, or batch it with a collate_fn."
        )
    dense = padding(tuple(shape), values, None)
    dense[tuple(indices.T)] = values
    if len(shape) == 2:
        return Ragged.unchecked(dense.reshape(size), np.arange(shape[0] + 1) * shape[1])
    return dense.view(VarLenArray) if len(shape) else dense[()]


def parts_of(value: Any) -> tuple[Any, ...]:
    """The arrays from which `from_parts` makes the same tensor again."""
    form = form_of(value)
    if form == RAGGED:
        return tuple(part.numpy() for part in (value.flat_values, *value.nested_row_splits))
    if form == SPARSE:
        return value.indices.numpy(), value.values.numpy(), value.dense_shape.numpy()
    return (value.numpy(),)


def from_parts(form: str, parts: Sequence[Any]) -> Any:
    tf = import_module("tensorflow")
    tensors = [
        tf.constant(part, tf.string if getattr(part, "dtype", None) == np.dtype(object) else None) for part in parts
    ]
    if form == RAGGED:
        return tf.RaggedTensor.from_nested_row_splits(tensors[0], tensors[1:], validate=False)
    return tf.SparseTensor(*tensors) if form == SPARSE else tensors[0]


def size_of_numbers(value: Any) -> int | None:
    """The bytes of a dense tensor, if they follow from its shape."""
    is_numbers = form_of(value) == DENSE and value.dtype.name != "string"
    return int(value.shape.num_elements() * value.dtype.size) if is_numbers else None
