"""TensorFlow's dtypes, each standing for one of NumPy's. Strings are `bytes` in an object array."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np


class DType:
    """There is one object for each dtype. NumPy takes it wherever it takes its own, which is `dtype`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(object if name == "string" else name)
        self.as_numpy_dtype = self.dtype.type
        self.size = self.dtype.itemsize
        kind = self.dtype.kind
        self.is_bool, self.is_floating, self.is_complex = kind == "b", kind == "f", kind == "c"
        self.is_integer, self.is_unsigned, self.is_numeric = kind in "iu", kind == "u", kind in "iufc"

    @property
    def base_dtype(self) -> DType:
        return self

    @cached_property
    def min(self) -> Any:
        return self._limits().min

    @cached_property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        if not (self.is_integer or self.is_floating):
            raise TypeError(f"{self!r} has no least or greatest value.")
        return np.iinfo(self.dtype) if self.is_integer else np.finfo(self.dtype)

    def is_compatible_with(self, other: Any) -> bool:
        return self is as_dtype(other)

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        try:
            return other is not None and self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __reduce__(self) -> Any:
        return as_dtype, (self.name,)

    def __feedline_fingerprint__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tf.{self.name}"


_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128 string"
BY_NAME = {name: DType(name) for name in _NAMES.split()}
BY_NUMPY = {each.dtype: each for each in BY_NAME.values()}


def as_dtype(type_value: Any) -> DType:
    """The dtype for one of NumPy's or TensorFlow's, a name or a Python type."""
    if type(type_value) is DType:
        return type_value
    if type(type_value) is str and type_value in BY_NAME:
        return BY_NAME[type_value]
    if type_value is float or (type(type_value) is str and type_value == "float"):
        return BY_NAME["float32"]
    if type_value is not None:
        found = np.dtype(getattr(type_value, "as_numpy_dtype", type_value))
        if known := BY_NUMPY.get(np.dtype(object) if found.kind in "SU" else found.newbyteorder("=")):
            return known
    raise TypeError(f"{type_value!r} is not a dtype that tensors can have.")
