"""Reading the arguments that many operations share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, RaggedTensor, SparseTensor, Tensor, array, op
from feedline.tf._core.columns import Column


def ints(values: Any) -> list[int]:
    """A shape or a list of axes, given as a tensor, or as a list that may hold tensors."""
    if type(values) in (list, tuple):
        return list(map(operator.index, values))
    return list(map(operator.index, array(values).ravel().tolist()))


def indices_of(values: Any) -> Array:
    found = array(values)
    if found.dtype.kind not in "iu" and found.size:
        raise TypeError(f"Indices are integers, not {found.dtype}. Use tf.cast.")
    return found.astype(np.intp, copy=False)


def floats_of(values: Any) -> Array:
    found = array(values)
    if found.dtype.kind not in "fc":
        raise TypeError(f"This operation takes floats, not {found.dtype}. Use tf.cast(x, tf.float32).")
    return found


def strings_of(values: Any) -> Array:
    return array(values, "string")


def each(function: Callable[[Any], Any], values: Array, dtype: Any = object) -> Array:
    """Applies `function` to each value, and keeps the array's shape."""
    if not values.ndim:
        return np.array(function(values.item()), dtype)
    return np.fromiter(map(function, values.ravel().tolist()), dtype, values.size).reshape(values.shape)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `op`, for a function that is elementwise in its first argument, which may therefore be ragged or sparse."""
    dense = op(function)

    @functools.wraps(function)
    def operation(*arguments: Any, **keywords: Any) -> Any:
        first = arguments[0] if arguments else None
        if type(first) is Column:
            return first.apply(dense, *arguments[1:], **keywords)
        if type(first) is not Tensor and isinstance(first, (RaggedTensor, SparseTensor)):
            rest = (other.values if isinstance(other, RaggedTensor) else other for other in arguments[1:])
            return first.with_values(operation(first.values, *rest, **keywords))
        return dense(*arguments, **keywords)

    return operation


def named(function: Callable[..., Any], name: str, module: str) -> Callable[..., Any]:
    """Lets pickle find a function that a factory made."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = module
    return function
