"""`tf.function`, `tf.py_function` and `tf.numpy_function`. Nothing is traced, so each only converts values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core.composite import RaggedTensor, SparseTensor
from feedline.tf._core.elements import stored, tensors
from feedline.tf._core.specs import TensorSpec
from feedline.tf._core.tensor import Tensor, array
from feedline.tf._core.wrapping import convert_to_tensor
from feedline.tf.nest import map_structure


def executing_eagerly() -> bool:
    return True


def is_tensor(x: Any) -> bool:
    return isinstance(x, (Tensor, RaggedTensor, SparseTensor))


def _argument(value: Any) -> Any:
    return convert_to_tensor(value) if isinstance(value, (np.ndarray, np.generic)) else value


def _result(value: Any) -> Any:
    return value if is_tensor(value) else tensors(stored(value))


def function(func: Any = None, input_signature: Any = None, *options: Any, **more: Any) -> Any:
    """Gives `func` tensors for arrays, and makes tensors of its results. Only `input_signature` has an effect."""
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    dtypes = [spec.dtype if isinstance(spec, TensorSpec) else None for spec in input_signature or ()]

    @functools.wraps(func)
    def converting(*arguments: Any, **keywords: Any) -> Any:
        # The signature leaves out a method's `self`.
        first = int(bool(dtypes and arguments) and hasattr(type(arguments[0]), getattr(func, "__name__", "")))
        given = [value if type(value) is Tensor else map_structure(_argument, value) for value in arguments]
        for place, dtype in zip(range(first, len(given)), dtypes):
            given[place] = given[place] if dtype is None else convert_to_tensor(arguments[place], dtype)
        return map_structure(
            _result, func(*given, **{key: map_structure(_argument, value) for key, value in keywords.items()})
        )

    return converting


def _decorator(caller: Callable[..., Any], func: Any, Tout: Any) -> Any:
    if func is None:
        return functools.partial(_decorator, caller, Tout=Tout)
    return functools.wraps(func)(lambda *arguments: caller(func, arguments, Tout))


def _declared(results: Any, Tout: Any) -> Any:
    many = isinstance(Tout, (list, tuple))
    wanted = list(Tout) if many else [Tout]
    if not isinstance(results, (list, tuple)) or not (many or len(results) == 1):
        results = [] if results is None else [results]
    if len(results) != len(wanted):
        raise ValueError(f"The function returned {len(results)} values, but Tout declares {len(wanted)}.")
    converted = [
        value if isinstance(value, (RaggedTensor, SparseTensor)) else Tensor(array(value, getattr(spec, "dtype", spec)))
        for value, spec in zip(results, wanted)
    ]
    return converted if many else converted[0]


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Calls `func` on the tensors `inp`, and gives its results the dtypes `Tout`. With no `inp` it is a decorator."""
    if inp is None:
        return _decorator(py_function, func, Tout)
    return _declared(func(*map(_result, inp)), Tout)


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """`py_function` for a function of NumPy values."""
    if inp is None:
        return _decorator(numpy_function, func, Tout)
    return _declared(func(*(convert_to_tensor(value).numpy() for value in inp)), Tout)
