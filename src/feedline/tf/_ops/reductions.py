"""Operations along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, RaggedTensor, array, as_dtype, op
from feedline.tf._core.composite import zero_of
from feedline.tf._ops.common import floats_of, indices_of, ints, named

__all__ = [
    "argmax", "argmin", "cumsum", "norm", "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_sum",
]  # fmt: skip


def _axes(axis: Any) -> tuple[int, ...] | None:
    return None if axis is None else tuple(ints(axis))


def _reduction(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def operation(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
        if not isinstance(input_tensor, RaggedTensor):
            return function(array(input_tensor), axis=_axes(axis), keepdims=bool(keepdims))
        values = array(input_tensor.flat_values)
        if function is _mean and values.dtype.kind != "f":  # Only a dense mean keeps its integers.
            return operation(input_tensor.with_flat_values(values.astype(np.float64)), axis, keepdims)
        if axis is None and not keepdims:
            return function(values, axis=None, keepdims=False)
        if values.ndim > 1 or input_tensor.ragged_rank > 1 or _axes(axis) not in ((1,), (-1,)):
            raise ValueError("A ragged tensor is reduced whole, or along its rows. Use to_tensor() first.")
        rows = np.array([function(row, axis=None, keepdims=False) for row in input_tensor.ragged], values.dtype)
        return rows[:, None] if keepdims else rows

    return named(op(operation), name, __name__)


def _wide(values: Array) -> Any:
    """Returns the dtype to accumulate in, which is float64 for floats.

    NumPy adds along an outer axis one value at a time, which loses digits that TensorFlow's tree of sums keeps.
    """
    return np.float64 if values.dtype.kind == "f" else None


def _sum(values: Array, **how: Any) -> Any:
    return values.sum(dtype=_wide(values), **how).astype(values.dtype)


def _mean(values: Array, **how: Any) -> Any:
    total = values.sum(dtype=_wide(values), **how)
    with np.errstate(invalid="ignore"):
        count = values.size // max(total.size, 1)
        return (total / count if values.dtype.kind in "fc" else np.sign(total) * (abs(total) // max(count, 1))).astype(
            values.dtype
        )


def _variance(values: Array, **how: Any) -> Any:
    return floats_of(values).var(dtype=np.float64, **how).astype(values.dtype)


def _extreme(values: Array, sign: int) -> Any:
    if values.dtype.kind == "f":
        return sign * np.inf
    return np.iinfo(values.dtype).max if sign > 0 else np.iinfo(values.dtype).min


reduce_sum = _reduction("reduce_sum", _sum)
reduce_mean = _reduction("reduce_mean", _mean)
reduce_prod = _reduction("reduce_prod", lambda values, **how: values.prod(dtype=values.dtype, **how))
reduce_max = _reduction("reduce_max", lambda values, **how: values.max(initial=_extreme(values, -1), **how))
reduce_min = _reduction("reduce_min", lambda values, **how: values.min(initial=_extreme(values, 1), **how))
reduce_all = _reduction("reduce_all", np.all)
reduce_any = _reduction("reduce_any", np.any)
reduce_variance = _reduction("reduce_variance", _variance)
reduce_std = _reduction("reduce_std", lambda values, **how: np.sqrt(_variance(values, **how)))


@op
def argmax(input: Any, axis: Any = None, output_type: Any = "int64") -> Any:
    """Returns the index of the largest value along `axis`, which by default is the first axis."""
    return array(input).argmax(0 if axis is None else int(axis)).astype(as_dtype(output_type).dtype)


@op
def argmin(input: Any, axis: Any = None, output_type: Any = "int64") -> Any:
    return array(input).argmin(0 if axis is None else int(axis)).astype(as_dtype(output_type).dtype)


def _running(function: np.ufunc, values: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    step = -1 if reverse else 1
    totals = function.accumulate(np.moveaxis(values, axis, 0)[::step], 0, values.dtype)
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
    return np.moveaxis(totals[::step], 0, axis)


@op
def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.add, array(x), int(axis), exclusive, reverse)


@op
def cumprod(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.multiply, array(x), int(axis), exclusive, reverse)


@op
def count_nonzero(input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = "int64") -> Any:
    values = array(input)
    return np.sum(values != zero_of(values), _axes(axis), as_dtype(dtype).dtype, keepdims=bool(keepdims))


@op
def bincount(
    arr: Any, weights: Any = None, minlength: Any = None, maxlength: Any = None, dtype: Any = "int32"
) -> Array:
    values = indices_of(arr).ravel()
    weighed = np.ones(len(values), as_dtype(dtype).dtype) if weights is None else array(weights).ravel()
    length = max(values.max(initial=-1) + 1, 0 if minlength is None else int(minlength))
    length = length if maxlength is None else min(length, int(maxlength))
    return np.bincount(values[values < length], weighed[values < length], length).astype(weighed.dtype)


@op
def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Any:
    values, power = floats_of(tensor), None if ord == "euclidean" else ord
    if axis is None:
        return np.linalg.norm(values.ravel(), power).reshape([1] * values.ndim if keepdims else [])
    return np.linalg.norm(values, power, tuple(ints(axis)), bool(keepdims))


@op
def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Any:
    values = floats_of(x)
    return values / np.sqrt(np.maximum(_sum(values * values, axis=_axes(axis), keepdims=True), epsilon))


@op
def softmax(logits: Any, axis: int | None = None) -> Any:
    values, axis = floats_of(logits), -1 if axis is None else axis
    powers = np.exp(values - values.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
