"""Calling a `tf.function` as tf.data would. It is traced again for each new Python value and for each new shape."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from feedline.elements.ragged import Ragged
from feedline.elements.structure import map_leaves
from feedline.elements.tensors import from_numpy


def is_traced(value: Any) -> bool:
    """Whether it is a `tf.function`."""
    return str(type(value).__module__).startswith("tensorflow.") and hasattr(type(value), "python_function")


def _traced_part(target: Any) -> Any:
    """The `tf.function` that calling it calls, if any."""
    if isinstance(target, partial):
        return _traced_part(target.func)
    return next(filter(is_traced, (target, type(target).__call__)), None)


def traced_once(target: Callable[..., Any]) -> Callable[..., Any]:
    """Any other function comes back as it is."""
    return _Traced(target) if "tensorflow" in sys.modules and _traced_part(target) is not None else target


class _Traced:
    """Gives the function tensors. Threads share it, since a copy would be traced again."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._target = target
        self._has_signature = _traced_part(target).input_signature is not None
        self._needs_exact = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Traced, (self._target,)

    @cached_property
    def _relaxed(self) -> Any:
        """Once an axis has had two sizes, this traces the function with that axis open."""
        target = self._target
        return sys.modules["tensorflow"].function(
            lambda *tensors: target(*tensors), autograph=False, reduce_retracing=True
        )

    def __call__(self, *arguments: Any) -> Any:
        if self._has_signature:  # It converts the rest itself, to the dtypes that it declares.
            return self._target(
                *map_leaves(lambda leaf: from_numpy(leaf) if isinstance(leaf, Ragged) else leaf, arguments)
            )
        if not self._needs_exact:
            try:
                return self._relaxed(*map_leaves(from_numpy, arguments))
            except (TypeError, ValueError, LookupError, AttributeError):
                pass  # Tracing failed, so nothing has run. The function may need the sizes or the Python values.
        result = self._target(*arguments)
        self._needs_exact = True
        return result
