"""Shapes and dtypes: of values, and as users declare them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.exact import (
    FLOAT32,
    FLOAT64,
    PYTHON_DTYPES,
    WHOLE_IN_FLOAT32,
    LossError,
    common_dtype,
    exact_array,
)
from feedline.elements.ragged import Array, Ragged, VarLenArray
from feedline.elements.scalars import stack_scalars
from feedline.elements.structure import StructureError, is_branch, located, map_across, map_leaves, mismatch
from feedline.elements.tensors import DENSE, SPARSE, form_of, to_numpy

OBJECT = np.dtype(object)
# Equal to `OBJECT`, but it remembers that strings were declared.
_STRINGS = np.dtype(object, metadata={"strings": True})


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Takes what `np.dtype` takes, `bytes`, `str` or a TensorFlow dtype. Every kind of string is the object dtype."""
    dtype = getattr(dtype, "as_numpy_dtype", dtype)
    if isinstance(dtype, str) and dtype == "string":
        return OBJECT
    resolved: np.dtype[Any] = np.dtype(dtype)
    return OBJECT if resolved.kind in "SU" else resolved


def _names_strings(dtype: Any) -> bool:
    name = None if isinstance(dtype, np.dtype) else getattr(dtype, "name", dtype)
    if isinstance(name, str) and name == "string":
        return True
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).kind in "SU"


def object_array(items: Sequence[Any]) -> Array:
    """Returns a 1-D object array of the items, without converting or unpacking any."""
    return np.fromiter(items, object, len(items))


def lists_dicts(value: Any) -> bool:
    """Whether it is a list such as the messages of a chat, which is one object and no array."""
    return type(value) is list and type(next((item for item in value if item is not None), None)) is dict


def is_uneven(value: Any) -> bool:
    """Whether it is a list of lists or arrays that differ in length, as in a tokenizer's batch."""
    if type(value) is not list or not all(type(row) is list or getattr(row, "ndim", 0) for row in value):
        return False
    return len(set(map(len, value))) > 1


def as_array(value: Any) -> Array:
    """A leaf as it would be batched: Python floats are float32, and strings and unknown objects are held as objects."""
    if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not isinstance(value, (bytes, str))):
        array = np.asarray(value)
    elif type(value) in PYTHON_DTYPES:
        small = abs(value) <= WHOLE_IN_FLOAT32 or value != value or (type(value) is int and abs(value) < 2**63)
        return np.array(value, PYTHON_DTYPES[type(value)] if small else common_dtype([value]))
    elif isinstance(value, (list, range)):
        return _list_as_array(value)
    elif isinstance(value, (int, float)):
        return as_array(int(value) if isinstance(value, int) else float(value))
    elif form_of(value) in (DENSE, SPARSE) and not isinstance(converted := to_numpy(value), Ragged):
        return as_array(converted)  # NumPy would drop the NULs at the end of a string.
    elif hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value)
    else:
        return object_array([value]).reshape(())
    return array.astype(object) if array.dtype.kind in "SU" else array


def rough_array(value: Any) -> Array:
    """Like `as_array`, but rounds the values that it would refuse. Use it to find a leaf's shape and usual dtype."""
    try:
        return as_array(value)
    except LossError:
        with np.errstate(over="ignore"):
            return np.array(value, OBJECT if isinstance(value, int) else FLOAT32)


def as_column(value: Any) -> Any:
    """Converts a value to an array, or to a `Ragged` if it is ragged in feedline's or TensorFlow's form."""
    value = to_numpy(value)
    if hasattr(value, "row_splits") and not isinstance(value, Ragged):
        return Ragged(as_column(value.values), value.row_splits)
    return value if isinstance(value, Ragged) else as_array(value)


def _list_as_array(items: Sequence[Any]) -> Array:
    first: Any = items
    while isinstance(first, (list, tuple, range)) and len(first):
        first = first[0]
    if type(first) not in PYTHON_DTYPES:
        if hasattr(first, "_stage"):  # NumPy would read a dataset, since it has a length and items.
            return object_array(items)
        if form_of(first):
            items = [_list_as_array(item) if isinstance(item, (list, tuple)) else as_array(item) for item in items]
            if len({item.shape for item in items}) == 1:
                return np.stack(items)
    if isinstance(first, (bytes, str)):
        array = np.array(items, object)
        if any(isinstance(item, (list, tuple)) for item in array.flat):
            raise ValueError("Nested lists of different lengths are not an array. Pad them, or use fl.Ragged.")
        return array
    if type(first) is float and (floats := _stack_floats(items)) is not None:
        return floats
    try:
        array = exact_array(items, FLOAT64 if isinstance(first, (np.ndarray, np.generic)) else FLOAT32)
    except LossError:
        raise
    except ValueError:
        raise ValueError("Nested lists of different lengths are not an array. Pad them, or use fl.Ragged.") from None
    return np.array(items, object) if array.dtype.kind in "SU" else array


def _stack_floats(items: Sequence[Any]) -> Array | None:
    """Stacks nested lists of floats, or returns `None`. The kernel checks as it converts, which saves NumPy passes."""
    shape = [len(items)]
    while type(items[0]) is list:
        if set(map(type, items)) != {list} or len(set(map(len, items))) > 1:
            return None
        shape.append(len(items[0]))
        items = list(chain.from_iterable(items))
    floats = stack_scalars(items)
    return floats if floats is None or len(shape) == 1 else floats.reshape(shape)


@tagged("array_spec")
@dataclass(frozen=True, init=False)
class ArraySpec:
    """The shape and dtype of one array in an element, as in `Dataset.element_spec` and `output_signature`.

    Args:
        shape: The size of each axis, with `None` for one that varies, such as `[None, 3]`. Use `[]` for a single value,
            and `None` if even the number of axes is unknown.
        dtype: Anything that `np.dtype` takes, `bytes`, `str`, or a TensorFlow dtype. Strings have the `object` dtype.
        ragged: Whether the length varies from row to row, so that a batch is an `fl.Ragged`.

    Examples:
        >>> fl.Dataset.range(10).batch(4).element_spec
        ArraySpec(shape=(None,), dtype=int64)
    """

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]
    ragged: bool

    def __init__(self, shape: Iterable[int | None] | None, dtype: Any = np.float32, ragged: bool = False) -> None:
        if getattr(shape, "rank", 0) is None:
            shape = None
        axes = None if shape is None else tuple(None if n is None or n < 0 else int(n) for n in shape)
        object.__setattr__(self, "shape", axes)
        object.__setattr__(self, "dtype", _STRINGS if _names_strings(dtype) else as_dtype(dtype))
        object.__setattr__(self, "ragged", ragged)

    @property
    def holds_strings(self) -> bool:
        return self.dtype.metadata == _STRINGS.metadata

    def admits(self, shape: tuple[int | None, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(n is None or n == m for n, m in zip(self.shape, shape))

    def __repr__(self) -> str:
        return f"ArraySpec(shape={self.shape}, dtype={self.dtype}{', ragged=True' if self.ragged else ''})"


def as_signature(signature: Any) -> Any:
    """A declared signature with TensorFlow's specs turned into `ArraySpec`, and its lists into tuples."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, list):
            return as_signature(tuple(leaf))
        if isinstance(leaf, ArraySpec):
            return leaf
        if type(leaf).__name__ in ("DatasetSpec", "NoneTensorSpec"):
            return ArraySpec((), OBJECT)
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise TypeError(f"A signature holds fl.ArraySpec(shape, dtype) values, not {leaf!r}.")
        if type(leaf).__name__ == "SparseTensorSpec":
            return ArraySpec(leaf.shape, leaf.dtype, ragged=True)
        return ArraySpec(leaf.shape, leaf.dtype, ragged=hasattr(leaf, "ragged_rank"))

    return map_leaves(convert, signature)


def common_spec(specs: Sequence[Any]) -> Any:
    """The narrowest signature that admits the elements of all these."""

    def merge(parts: Sequence[ArraySpec], path: str) -> ArraySpec:
        if any(is_branch(part) for part in parts):
            raise mismatch(parts, path)
        if len({part.dtype for part in parts}) > 1:
            raise StructureError(f"Datasets differ in dtype{located(path)}: {', '.join(str(p.dtype) for p in parts)}.")
        shapes = [part.shape for part in parts if part.shape is not None]
        same_rank = len(shapes) == len(parts) and len(set(map(len, shapes))) == 1
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)] if same_rank else None
        return ArraySpec(shape, parts[0].dtype, any(part.ragged for part in parts))

    return map_across(merge, specs)


def unbatched_spec(spec: Any) -> Any:
    return map_leaves(lambda leaf: ArraySpec(leaf.shape and leaf.shape[1:], leaf.dtype, leaf.ragged), spec)


def spec_of(element: Any) -> Any:
    """The signature of one element."""

    def describe(leaf: Any) -> ArraySpec:
        leaf = to_numpy(leaf)
        if isinstance(leaf, Ragged):
            return ArraySpec(leaf.shape, leaf.dtype, ragged=True)
        if isinstance(leaf, VarLenArray):
            return ArraySpec((None, *leaf.shape[1:]), leaf.dtype, ragged=True)
        if lists_dicts(leaf):
            return ArraySpec((), OBJECT)
        if is_uneven(leaf):
            row = describe(max(leaf, key=len))
            return ArraySpec((len(leaf), None, *(row.shape or ())[1:]), row.dtype, ragged=True)
        array = rough_array(leaf)
        return ArraySpec(array.shape, array.dtype)

    return map_leaves(describe, element)
