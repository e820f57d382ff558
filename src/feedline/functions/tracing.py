"""Calling a `tf.function` as tf.data would. Left alone, it is traced for each new Python value and each new shape."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.elements.spec import as_array
from feedline.elements.structure import map_leaves
from feedline.elements.tensors import DENSE, RAGGED, from_parts
from feedline.errors import PipelineWarning

_MOST_TRACES = 8
# The ways to call a function: with tensors whose axes may vary, with tensors of exact shapes, or with the raw element.
_OPEN, _EXACT, _AS_GIVEN = range(3)


def is_traced(value: Any) -> bool:
    """Whether it is a `tf.function`."""
    return str(type(value).__module__).startswith("tensorflow.") and hasattr(type(value), "python_function")


def _traced_anew(function: Any, signature: Any, jit_compile: bool | None) -> Any:
    return import_module("tensorflow").function(function, signature, jit_compile=jit_compile)


def reduce_traced(function: Any) -> tuple[Any, ...]:
    """Pickles a `tf.function` without its graphs, which make pickling fail once it has been called."""
    owner = getattr(getattr(function, "__wrapped__", None), "__self__", None)
    if type(owner).__name__ == "TfMethodTarget":  # It is a method, and holds its object weakly.
        return getattr, (owner.target, function.__name__)  # type: ignore[union-attr]
    return _traced_anew, (function.python_function, function.input_signature, getattr(function, "_jit_compile", None))


def _traced_part(target: Any) -> Any:
    """The `tf.function` that runs when `target` is called, if there is one."""
    if isinstance(target, partial):
        return _traced_part(target.func)
    return next(filter(is_traced, (target, type(target).__call__)), None)


def traced_once(target: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a `tf.function` so that it is not traced again for each element. Other functions are returned unchanged."""
    return _Traced(target) if "tensorflow" in sys.modules and _traced_part(target) is not None else target


def _as_ragged_tensor(value: Any) -> Any:
    splits = []
    while isinstance(value, Ragged):
        splits.append(value.row_splits)
        value = value.values
    return from_parts(RAGGED, (value, *splits)) if splits else value


def _as_tensor(value: Any) -> Any:
    """Converts a value to a tensor of the dtype that it would have in a batch. If that fails, returns the value."""
    if not isinstance(value, (np.ndarray, np.generic, bytes, str, int, float, list)):
        return _as_ragged_tensor(value)
    try:
        return from_parts(DENSE, (as_array(value),))
    except (TypeError, ValueError):
        return value


class _Traced:
    """Calls a `tf.function` with tensors. Threads share one instance, since a copy would be traced again."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._target, self._way = target, _OPEN
        self._has_signature = _traced_part(target).input_signature is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Traced, (self._target,)

    @cached_property
    def _open(self) -> Any:
        """A wrapper of the function that, once an axis has had two sizes, is traced with that axis left unknown."""
        target, tf = self._target, sys.modules["tensorflow"]
        return tf.function(lambda *tensors: target(*tensors), autograph=False, reduce_retracing=True)

    def __call__(self, *arguments: Any) -> Any:
        # TensorFlow converts all but ragged values itself, to the dtypes in the signature.
        if self._has_signature:
            return self._target(*map_leaves(_as_ragged_tensor, arguments))
        for way in range(self._way, _AS_GIVEN):
            try:
                result = (self._open if way == _OPEN else self._target)(*map_leaves(_as_tensor, arguments))
            except (TypeError, ValueError, LookupError, AttributeError):
                continue  # Tracing failed, so nothing has run. The function may need sizes, or Python's values.
            self._way = way
            return result
        result = self._target(*arguments)
        self._way = _AS_GIVEN
        return result


class Retracing:
    """Warns if a `tf.function` is traced too often when the user's code, and not feedline, passes its arguments."""

    def __init__(self, values: Iterable[Any]) -> None:
        traced = filter(is_traced, values) if "tensorflow" in sys.modules else ()
        self._watched = [(function, function.experimental_get_tracing_count()) for function in traced]

    def __reduce__(self) -> tuple[Any, ...]:
        return Retracing, ((),)

    def check(self) -> None:
        for function, before in self._watched:
            if function.experimental_get_tracing_count() > before + _MOST_TRACES:
                self._watched = []
                message = (
                    f"The tf.function {getattr(function, '__name__', '')} is traced again for each new value or shape, "
                    "which is very slow. Give it an input_signature, or pass it to the stage itself."
                )
                return warnings.warn(message, PipelineWarning, stacklevel=1)
