"""New tensors, and tensors in another dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.tf._core import Array, RaggedTensor, SparseTensor, Tensor, array, arrays, as_dtype, op, wrap
from feedline.tf._core.composite import zero_of
from feedline.tf._ops.common import elementwise, indices_of, ints

__all__ = [
    "bitcast", "cast", "constant", "eye", "fill", "identity", "linspace", "meshgrid", "one_hot", "ones", "ones_like",
    "range", "saturate_cast", "sequence_mask", "stop_gradient", "zeros", "zeros_like",
]  # fmt: skip


@op
def constant(value: Any, dtype: Any = None, shape: Any = None) -> Array:
    is_numbers = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf" and dtype is not None
    found = np.array(value, as_dtype(dtype).dtype) if is_numbers else array(value, dtype).copy()
    if shape is None:
        return found
    return np.full(ints(shape), found.reshape(()), found.dtype) if found.size == 1 else found.reshape(ints(shape))


@op
def identity(input: Any) -> Any:
    if isinstance(input, dict):
        return {key: identity(value) for key, value in input.items()}
    return input if isinstance(input, (Tensor, RaggedTensor, SparseTensor)) else array(input).copy()


stop_gradient = identity


@elementwise
def cast(x: Any, dtype: Any) -> Array:
    values, target = array(x), as_dtype(dtype).dtype
    if values.dtype.hasobject != target.hasobject:
        raise TypeError("tf.cast does not convert strings. Use tf.strings.to_number or tf.strings.as_string.")
    if values.dtype.kind == "c" and target.kind != "c":
        values = values.real
    return recast(values, target) if values.dtype != target or type(x) is Tensor else values.copy()


def recast(values: Array, target: np.dtype[Any]) -> Array:
    """Casts an array. Floats are truncated, and clipped for 8- and 16-bit integers as in TensorFlow's vector code."""
    # These casts never warn, and `errstate` costs more than a cast.
    if values.dtype.kind in "biu" and target.char != "e":
        return values.astype(target, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        if values.dtype.kind == "f" and target.kind in "iu" and target.itemsize <= 2:
            return saturated(values, target)
        if values.dtype.kind == "f" and target == np.uint32:  # Else NumPy's result would depend on the length.
            values = values.astype(np.int64)
        return values.astype(target, copy=False)


def saturated(values: Array, target: np.dtype[Any]) -> Array:
    """Casts `values` to `target`, clipping them to its range."""
    theirs, ours = as_dtype(target), as_dtype(values.dtype)
    kind = float if ours.is_floating or theirs.is_floating else int
    low, high = max(kind(theirs.min), kind(ours.min)), min(kind(theirs.max), kind(ours.max))
    top = values.dtype.type(high)
    if top.item() > (theirs.max if theirs.is_integer else high):  # The nearest float lies beyond the greatest integer.
        top = np.nextafter(top, values.dtype.type(0))
    return np.asarray(np.clip(values, values.dtype.type(low), top)).astype(target)


@elementwise
def saturate_cast(value: Any, dtype: Any) -> Array:
    return saturated(array(value), as_dtype(dtype).dtype)


@op
def bitcast(input: Any, type: Any) -> Array:
    values, target = array(input), as_dtype(type).dtype
    flat = np.ascontiguousarray(values).reshape(-1).view(target)
    if target.itemsize > values.itemsize:
        return flat.reshape(values.shape[:-1])
    return flat.reshape(
        values.shape + ((values.itemsize // target.itemsize,) if target.itemsize < values.itemsize else ())
    )


@op
def zeros(shape: Any, dtype: Any = "float32") -> Array:
    target = as_dtype(dtype).dtype
    return np.full(ints(shape), b"", object) if target.hasobject else np.zeros(ints(shape), target)


@op
def ones(shape: Any, dtype: Any = "float32") -> Array:
    return np.ones(ints(shape), as_dtype(dtype).dtype)


@elementwise
def zeros_like(input: Any, dtype: Any = None) -> Any:
    values = array(input)
    return zeros(values.shape, dtype or values.dtype)


@elementwise
def ones_like(input: Any, dtype: Any = None) -> Any:
    values = array(input)
    return ones(values.shape, dtype or values.dtype)


@op
def fill(dims: Any, value: Any) -> Array:
    filler = array(value).reshape(())
    return np.full(ints(dims), filler, filler.dtype)


@op
def eye(num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = "float32") -> Array:
    one = np.eye(int(num_rows), int(num_rows if num_columns is None else num_columns), dtype=as_dtype(dtype).dtype)
    return one if batch_shape is None else np.tile(one, [*ints(batch_shape), 1, 1])


@op
def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Array:
    parts = (0, start, delta) if limit is None else (start, limit, delta)
    widest = max((array(part).dtype for part in parts), key=lambda each: (each.kind == "f", each.itemsize))
    target = widest if dtype is None else as_dtype(dtype).dtype
    first, last, step = (np.asarray(part).astype(target) for part in parts)
    if not step or (first > last if step > 0 else first < last):
        raise ValueError(f"A range cannot go from {first} to {last} in steps of {step}.")
    if target.kind != "f":
        return np.arange(int(first), int(last), int(step), dtype=target)
    found: Array = first + np.arange(np.ceil((last - first) / step), dtype=target) * step
    return found


@op
def linspace(start: Any, stop: Any, num: Any, axis: int = 0) -> Array:
    first, last = arrays(start, stop)
    spaced: Array = np.linspace(
        first, last, int(num), axis=axis, dtype=first.dtype if first.dtype.kind == "f" else None
    )
    return spaced


def meshgrid(*args: Any, indexing: Any = "xy", name: Any = None) -> Any:
    return wrap(list(np.meshgrid(*arrays(*args), indexing=indexing)))


@elementwise
def one_hot(
    indices: Any, depth: Any, on_value: Any = None, off_value: Any = None, axis: Any = None, dtype: Any = None
) -> Array:
    """Returns a one-hot vector of length `depth` for each index. An index outside `range(depth)` gives all off."""
    given = [array(value, dtype) for value in (on_value, off_value) if value is not None]
    target = as_dtype(dtype or (given[0].dtype if given else "float32")).dtype
    hot = indices_of(indices)[..., None] == np.arange(int(depth))
    if axis is not None:
        hot = np.moveaxis(hot, -1, int(axis))
    if not given:
        return np.asarray(hot.astype(target))
    on = np.ones((), target) if on_value is None else array(on_value, target)
    return np.where(hot, on, zero_of(on) if off_value is None else array(off_value, target))


@op
def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = "bool") -> Array:
    counts = array(lengths)
    mask: Array = np.arange(int(counts.max(initial=0) if maxlen is None else maxlen)) < counts[..., None]
    return mask.astype(as_dtype(dtype).dtype, copy=False)
