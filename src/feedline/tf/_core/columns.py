"""Stand-ins that carry many elements through one call of a function.

A `Column` looks like one element's tensor. It allows what treats each value alone, and raises `NeedsOne` at all else.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from feedline.elements.chunk import Spans
from feedline.elements.ragged import Ragged
from feedline.tf._core.composite import SparseTensor
from feedline.tf._core.dtypes import DType
from feedline.tf._core.shape import TensorShape
from feedline.tf._core.tensor import Array, Tensor, array


class NeedsOne(BaseException):
    """The function must see one element at a time. This passes its own `except Exception`."""


def _refuse(self: Any) -> NoReturn:
    raise NeedsOne


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        lambda self, other: self.apply(function, other),
        lambda self, other: self.apply(lambda ours, theirs: function(theirs, ours), other),
    )


class Column(Tensor):
    """`rows` has a row for each element. Records may still lie in the blocks that they were read into."""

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
        """For a function that treats each value of its first argument alone."""
        whole = self.whole
        result = function(whole, *map(self._beside, arguments), **{k: self._beside(v) for k, v in keywords.items()})
        if type(result) is not Tensor or result.shape != whole.shape:
            raise NeedsOne
        return Column(array(result))

    def _beside(self, other: Any) -> Any:
        """An argument must not broadcast along the elements' axis."""
        if isinstance(other, Column) and other.ndim == self.ndim:
            return other.whole
        has_axes = (hasattr(other, "__len__") or hasattr(other, "shape")) and not isinstance(other, type)
        if has_axes and array(other).ndim > self.ndim:
            raise NeedsOne
        return other

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__, __ne__ = _operators(operator.eq)[0], _operators(operator.ne)[0]


class SparseColumn(SparseTensor):
    """A parsed sparse feature of many records, which can only be passed on."""

    __slots__ = ("column",)
    rows = _parts = property(_refuse)

    def __init__(self, column: Ragged) -> None:
        self.column = column
