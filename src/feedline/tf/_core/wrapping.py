"""Turning NumPy functions into operations on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.elements.structure import rebuild
from feedline.tf._core.composite import RaggedTensor
from feedline.tf._core.tensor import Tensor, array, tensor_of


def wrap(result: Any) -> Any:
    """Tensors for the arrays, NumPy numbers, `bytes` and `fl.Ragged` in a result. All else stays as it is."""
    if type(result) is np.ndarray:
        return Tensor(result)
    if isinstance(result, (np.generic, bytes, np.ndarray)):
        return tensor_of(result)
    if isinstance(result, Ragged):
        return RaggedTensor(result)
    if isinstance(result, list):
        return list(map(wrap, result))
    if isinstance(result, dict):
        return {key: wrap(value) for key, value in result.items()}
    return rebuild(result, map(wrap, result)) if isinstance(result, tuple) else result


def op(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an operation of a function that returns NumPy values. It also takes `name=`, which has no effect."""

    @functools.wraps(function)
    def operation(*arguments: Any, name: str | None = None, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        return Tensor(result) if type(result) is np.ndarray else wrap(result)

    return operation


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor:
    """A value as a tensor of `dtype`, or of `dtype_hint` if it can be one. An array is copied."""
    if dtype is None and dtype_hint is not None:
        try:
            return convert_to_tensor(value, dtype_hint)
        except TypeError:
            pass
    found = array(value, dtype)
    return value if type(value) is Tensor else Tensor(found.copy() if isinstance(value, np.ndarray) else found)
