"""Shapes, and tensors that are joined, cut, padded or turned."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.tf._core import Array, RaggedTensor, SparseTensor, Tensor, TensorShape, array, arrays, as_dtype, op
from feedline.tf._core.composite import zero_of
from feedline.tf._ops.common import indices_of, ints

__all__ = [
    "broadcast_to", "concat", "ensure_shape", "expand_dims", "pad", "rank", "repeat", "reshape", "reverse", "roll",
    "shape", "size", "slice", "split", "squeeze", "stack", "tile", "transpose", "unstack",
]  # fmt: skip


@op
def shape(input: Any, out_type: Any = None) -> Array:
    lengths = input.parts()[2] if isinstance(input, SparseTensor) else array(input).shape
    return np.array(lengths, np.int32 if out_type is None else as_dtype(out_type).dtype)


@op
def size(input: Any, out_type: Any = None) -> Any:
    return array(shape(getattr(input, "flat_values", input))).prod(dtype=as_dtype(out_type or "int32").dtype)


@op
def rank(input: Any) -> Any:
    return np.int32(len(input.shape) if isinstance(input, (RaggedTensor, SparseTensor)) else array(input).ndim)


@op
def ensure_shape(x: Any, shape: Any) -> Array:
    values = array(x)
    TensorShape.of(values.shape).assert_is_compatible_with(shape)
    return values


@op
def reshape(tensor: Any, shape: Any) -> Array:
    return array(tensor).reshape(ints(shape))


@op
def expand_dims(input: Any, axis: Any) -> Array:
    return np.expand_dims(array(input), tuple(ints(axis)))


@op
def squeeze(input: Any, axis: Any = None) -> Array:
    return array(input).squeeze(None if axis is None else tuple(ints(axis)) or None)


@op
def transpose(a: Any, perm: Any = None) -> Array:
    return array(a).transpose(None if perm is None else ints(perm))


@op
def broadcast_to(input: Any, shape: Any) -> Array:
    return np.broadcast_to(array(input), ints(shape)).copy()


@op
def concat(values: Any, axis: Any) -> Any:
    parts = list(values) if isinstance(values, (list, tuple)) else [values]
    if not any(isinstance(part, RaggedTensor) for part in parts):
        return np.concatenate(arrays(*parts), int(axis))
    dtype = next(part.dtype for part in parts if isinstance(part, RaggedTensor))
    rows = [part.ragged if isinstance(part, RaggedTensor) else _as_ragged(array(part, dtype)) for part in parts]
    joined, axis = Ragged.concatenate(rows), builtins.range(len(rows[0].shape))[axis]
    if axis == 0:
        return joined
    if axis > 1 or len(set(map(len, rows))) > 1:
        raise ValueError("Ragged tensors join along axis 0, or along axis 1 if they have equally many rows.")
    in_turn = joined.take(np.arange(len(joined)).reshape(len(rows), -1).T.ravel())
    return Ragged.unchecked(in_turn.values, in_turn.row_splits[:: len(rows)].copy())


def _as_ragged(dense: Array) -> Ragged:
    rows, width, *rest = dense.shape
    return Ragged.unchecked(dense.reshape(rows * width, *rest), np.arange(rows + 1) * width)


@op
def stack(values: Any, axis: Any = 0) -> Array:
    if axis == 0:
        return array(list(values)) if isinstance(values, (list, tuple)) else array(values)
    return np.stack(arrays(*values), int(axis))


@op
def unstack(value: Any, num: int | None = None, axis: int = 0) -> list[Array]:
    values = np.moveaxis(array(value), axis, 0)
    if num is not None and num != len(values):
        raise ValueError(f"Cannot unstack {num} tensors from an axis of {len(values)}.")
    return [values[number, ...] for number in range(len(values))]


@op
def split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None) -> list[Array]:
    values, sizes, axis = array(value), indices_of(num_or_size_splits), int(axis)
    if not sizes.ndim:
        return np.split(values, int(sizes), axis)
    sizes = np.where(sizes == -1, values.shape[axis] - sizes.sum() - 1, sizes)
    if sizes.sum() != values.shape[axis] or (sizes < 0).any():
        raise ValueError(f"The sizes {ints(num_or_size_splits)} do not add up to the axis of {values.shape[axis]}.")
    return np.split(values, np.cumsum(sizes)[:-1], axis)


def window(values: Array, begin: list[int], size: list[int]) -> Array:
    """Returns the slice of `size` at `begin`. A size of -1 reaches the end of its axis."""
    ends = [length if count == -1 else start + count for start, count, length in zip(begin, size, values.shape)]
    fits = all(0 <= start <= end <= length for start, end, length in zip(begin, ends, values.shape))
    if not (fits and len(begin) == len(size) == values.ndim):
        raise ValueError(f"A slice of {size} at {begin} does not fit a tensor of shape {values.shape}.")
    key: Any = (*map(builtins.slice, begin, ends), ...)
    return np.asarray(values[key])


@op
def slice(input_: Any, begin: Any, size: Any) -> Array:
    return window(array(input_), ints(begin), ints(size))


def padded(values: Array, widths: list[list[int]], filler: Array) -> Array:
    out = np.full([sum(pair) + length for pair, length in zip(widths, values.shape)], filler, values.dtype)
    out[tuple(builtins.slice(before, before + n) for (before, _), n in zip(widths, values.shape))] = values
    return out


@op
def pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Array:
    values, pairs, mode = array(tensor), indices_of(paddings), mode.lower()
    widths = pairs.tolist()
    if pairs.shape != (values.ndim, 2) or min(map(min, widths), default=0) < 0:
        raise ValueError(f"paddings is two numbers from 0 up for each axis of {values.shape}, not {widths}.")
    if mode == "constant":
        is_default = not isinstance(constant_values, Tensor) and constant_values == 0
        return padded(values, widths, zero_of(values) if is_default else array(constant_values, values.dtype))
    if mode not in ("reflect", "symmetric"):
        raise ValueError(f"mode is 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r}.")
    if any(max(pair) > length - (mode == "reflect") for pair, length in zip(widths, values.shape)):
        raise ValueError(f"A tensor of shape {values.shape} is too small to mirror into paddings of {widths}.")
    return np.pad(values, widths, "reflect" if mode == "reflect" else "symmetric")


@op
def tile(input: Any, multiples: Any) -> Array:
    values, counts = array(input), ints(multiples)
    if len(counts) != values.ndim:
        raise ValueError(f"multiples has a number for each axis of {values.shape}, and is not {counts}.")
    return np.tile(values, counts)


@op
def repeat(input: Any, repeats: Any, axis: int | None = None) -> Array:
    return np.repeat(array(input), indices_of(repeats), axis)


@op
def reverse(tensor: Any, axis: Any) -> Array:
    return np.flip(array(tensor), tuple(ints(axis)))


@op
def roll(input: Any, shift: Any, axis: Any) -> Array:
    return np.roll(array(input), ints(shift), ints(axis))
