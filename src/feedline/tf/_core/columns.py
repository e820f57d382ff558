"""Stand-ins that carry many elements through one call of a function.

A `Column` looks like one element's tensor. It allows elementwise operations, and raises `NeedsOne` for all others.
The engine's stand-ins cannot serve here. They follow NumPy's rules for dtypes, and allow a function no branch, not even
on a dtype.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NoReturn

from feedline.elements.chunk import Spans
from feedline.elements.ragged import Ragged
from feedline.tf._core.composite import SparseTensor
from feedline.tf._core.dtypes import DType
from feedline.tf._core.operators import Operators
from feedline.tf._core.shape import TensorShape
from feedline.tf._core.tensor import Array, Tensor, array


class _Refusals(threading.local):
    count = 0


refusals = _Refusals()


class NeedsOne(BaseException):
    """Signals that the function must be called on single elements. It is counted, as a bare `except` can swallow it."""

    def __init__(self) -> None:
        refusals.count += 1


def _refuse(self: Any) -> NoReturn:
    raise NeedsOne


class Column(Operators, Tensor):
    """A stand-in tensor whose `rows` has a row for each element. Records may still be spans of their read buffers."""

    __slots__ = ("rows",)
    _array = property(_refuse)

    def __init__(self, rows: Array | Spans) -> None:
        self.rows = rows

    @property
    def whole(self) -> Tensor:
        return Tensor(self.rows.tree if isinstance(self.rows, Spans) else self.rows)

    @property
    def dtype(self) -> DType:
        return self.whole.dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(() if isinstance(self.rows, Spans) else self.rows.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def apply(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Column:
        """Applies an elementwise function to all the rows at once."""
        whole = self.whole
        result = function(whole, *map(self._beside, arguments), **{k: self._beside(v) for k, v in keywords.items()})
        if type(result) is not Tensor or result.shape != whole.shape:
            raise NeedsOne
        return Column(array(result))

    def _beside(self, other: Any) -> Any:
        """Prepares another argument for `apply`. Raises `NeedsOne` if it would broadcast along the axis of elements."""
        if isinstance(other, Column) and other.ndim == self.ndim:
            return other.whole
        has_axes = (hasattr(other, "__len__") or hasattr(other, "shape")) and not isinstance(other, type)
        if has_axes and array(other).ndim > self.ndim:
            raise NeedsOne
        return other

    _combine = apply


class SparseColumn(SparseTensor):
    """A parsed sparse feature of many records, which can only be passed on."""

    __slots__ = ("column",)
    rows = _parts = property(_refuse)

    def __init__(self, column: Ragged) -> None:
        self.column = column
