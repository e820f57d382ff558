"""Arithmetic, comparisons and logic on each value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, array, arrays, op
from feedline.tf._core.tensor import true_divide, widened
from feedline.tf._ops.common import elementwise, floats_of, named

__all__ = [
    "abs", "acos", "add", "add_n", "asin", "atan", "atan2", "clip_by_value", "cos", "divide", "equal", "exp", "floor",
    "greater", "greater_equal", "less", "less_equal", "logical_and", "logical_not", "logical_or", "matmul", "maximum",
    "minimum", "multiply", "negative", "not_equal", "pow", "round", "sigmoid", "sign", "sin", "sqrt", "square",
    "subtract", "tan", "tanh", "tensordot", "truediv",
]  # fmt: skip


def _unary(name: str, function: Callable[[Array], Any], read: Callable[[Any], Array] = floats_of) -> Callable[..., Any]:
    def operation(x: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(read(x))

    return named(elementwise(operation), name, __name__)


def _binary(name: str, function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    def operation(x: Any, y: Any) -> Any:
        left, right = arrays(x, y)
        return function(left, widened(right, left))

    return named(elementwise(operation), name, __name__)


def _divide_no_nan(x: Array, y: Array) -> Array:
    return np.where(y == 0, np.zeros((), x.dtype), true_divide(x, y))


abs = _unary("abs", np.abs, array)
negative = _unary("negative", np.negative, array)
sign = _unary("sign", np.sign, array)
square = _unary("square", np.square, array)
round = _unary("round", np.round, array)
logical_not = _unary("logical_not", np.logical_not, array)
ceil = _unary("ceil", np.ceil)
floor = _unary("floor", np.floor)
sqrt = _unary("sqrt", np.sqrt)
exp = _unary("exp", np.exp)
expm1 = _unary("expm1", np.expm1)
log = _unary("log", np.log)
log1p = _unary("log1p", np.log1p)
sin = _unary("sin", np.sin)
cos = _unary("cos", np.cos)
tan = _unary("tan", np.tan)
asin = _unary("asin", np.arcsin)
acos = _unary("acos", np.arccos)
atan = _unary("atan", np.arctan)
tanh = _unary("tanh", np.tanh)
is_nan = _unary("is_nan", np.isnan)
is_inf = _unary("is_inf", np.isinf)
is_finite = _unary("is_finite", np.isfinite)
reciprocal = _unary("reciprocal", np.reciprocal)
rsqrt = _unary("rsqrt", lambda x: np.reciprocal(np.sqrt(x)))
sigmoid = _unary("sigmoid", lambda x: np.reciprocal(np.exp(-x) + x.dtype.type(1)))

add = _binary("add", np.add)
subtract = _binary("subtract", np.subtract)
multiply = _binary("multiply", np.multiply)
floordiv = _binary("floordiv", np.floor_divide)
floormod = _binary("floormod", np.mod)
pow = _binary("pow", np.power)
maximum = _binary("maximum", np.maximum)
minimum = _binary("minimum", np.minimum)
atan2 = _binary("atan2", np.arctan2)
equal = _binary("equal", np.equal)
not_equal = _binary("not_equal", np.not_equal)
less = _binary("less", np.less)
less_equal = _binary("less_equal", np.less_equal)
greater = _binary("greater", np.greater)
greater_equal = _binary("greater_equal", np.greater_equal)
logical_and = _binary("logical_and", np.logical_and)
logical_or = _binary("logical_or", np.logical_or)
logical_xor = _binary("logical_xor", np.logical_xor)
divide = truediv = _binary("divide", true_divide)
divide_no_nan = _binary("divide_no_nan", _divide_no_nan)
squared_difference = _binary("squared_difference", lambda x, y: np.square(x - y))
mod = floormod


@elementwise
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any) -> Any:
    values, low, high = arrays(t, clip_value_min, clip_value_max)
    if low.ndim or high.ndim or low > high:
        return np.maximum(np.minimum(values, high), low)
    return values.clip(low, high)


@op
def add_n(inputs: Any) -> Any:
    return functools.reduce(np.add, arrays(*inputs))


@op
def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    left, right = arrays(a, b)
    return (left.swapaxes(-1, -2) if transpose_a else left) @ (right.swapaxes(-1, -2) if transpose_b else right)


@op
def tensordot(a: Any, b: Any, axes: Any) -> Array:
    left, right = arrays(a, b)
    return np.tensordot(left, right, axes)
