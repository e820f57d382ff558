"""What a function gets in place of one leaf of an element: that leaf of a whole chunk."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from feedline.elements.chunk import Spans
from feedline.elements.ragged import Array, Ragged

# Before NumPy 2, the dtype of a scalar's arithmetic depended on its value.
_SCALARS_ACT_AS_ARRAYS = int(np.__version__.partition(".")[0]) >= 2
_PYTHON_NUMBERS = (bool, int, float)
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# Powers and functions such as `exp` are left out: their vector code may round differently from their scalar code.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor")
_LONGEST_STEP = 2**20  # With no larger operands, a length's arithmetic stays within 64 bits.


class NeedsRows(Exception):
    """The function does something that only calls on single elements can answer."""


def refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise NeedsRows


def is_numeric(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf" and value.dtype.isnative


class Opaque:
    """It refuses all that Python would otherwise do by default, such as to be true or to compare by identity."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave an operation to this side.
    __bool__ = __hash__ = __repr__ = __format__ = __iter__ = __array__ = __getattr__ = __eq__ = __ne__ = refuse


class Constant(Opaque):
    """An array of the user's, such as a mean, which the function may compute with but not change."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array


class Generators(Opaque):
    """The `rng` of each element of a chunk. Only feedline's own functions can draw from them."""

    __slots__ = ("_coming", "_made")

    def __init__(self, coming: Iterator[np.random.Generator]) -> None:
        self._coming, self._made = coming, list[np.random.Generator]()


def generators_of(rng: Any) -> list[np.random.Generator]:
    if type(rng) is not Generators:
        raise NeedsRows
    rng._made.extend(rng._coming)
    return rng._made


class Column(Opaque):
    """`plain` is as in `Sequences`. A column of `lengths` stands for Python's integers, and not for NumPy's."""

    __slots__ = ("_data", "_lengths", "_plain")

    def __init__(self, data: Any, plain: bool = False, lengths: bool = False) -> None:
        self._data, self._plain, self._lengths = data, plain, lengths

    @property
    def shape(self) -> tuple[Any, ...]:
        data = self._data
        if isinstance(data, Ragged):
            return Column(data.row_lengths(), lengths=True), *data.values.shape[1:]
        return _numbers(self).shape[1:]

    @property
    def size(self) -> Any:
        size: Any = 1
        for axis in self.shape:
            size = size * axis
        return size

    @property
    def dtype(self) -> Any:
        return _numbers(self).dtype

    def astype(self, dtype: Any) -> Column:
        values = _numbers(self)
        # A float that no integer holds is converted differently by vector code.
        if np.dtype(dtype).kind not in ("f" if values.dtype.kind == "f" else "biuf") or not self._plain_rows():
            raise NeedsRows
        if not np.dtype(dtype).isnative:  # A scalar is always native.
            raise NeedsRows
        return self._with(values.astype(dtype))

    def reshape(self, *shape: Any) -> Column:
        values = _dense(self)
        target = values[0].reshape(*shape).shape
        return Column(values.reshape(len(values), *target).copy()) if target else refuse()

    def __getitem__(self, key: Any) -> Column:
        parts = key if type(key) is tuple else (key,)
        values = _dense(self)
        if values.ndim < 2 or not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            raise NeedsRows
        taken = values[:, *parts]
        # With an ellipsis, a row would give an array of no axes in place of a scalar.
        return refuse() if taken.ndim == 1 and ... in parts else Column(taken.copy())

    def __neg__(self) -> Column:
        return self._with(-_numbers(self))

    def _plain_rows(self) -> bool:
        return self._plain or not isinstance(self._data, Ragged)

    def _with(self, values: Array) -> Column:
        data = self._data
        if isinstance(data, Ragged):
            return Column(Ragged.unchecked(values, data.row_splits.copy()), plain=True)
        return Column(values)

    def _combine(self, name: str, other: Any, swapped: bool) -> Column:
        function: Callable[[Any, Any], Any] = getattr(operator, f"__{name}__")
        if self._lengths:
            return _combine_lengths(self._data, name, function, other, swapped)
        own, theirs = _numbers(self), other
        if isinstance(other, Column):
            own, theirs = _dense(self), _dense(other)
            # Rows broadcast from their last axis, so the missing axes go after the chunk's.
            axes = max(own.ndim, theirs.ndim)
            own, theirs = (np.expand_dims(each, tuple(range(1, axes - each.ndim + 1))) for each in (own, theirs))
        elif type(other) not in _PYTHON_NUMBERS:
            theirs = other._array if isinstance(other, Constant) else other
            if not is_numeric(theirs) or theirs.ndim >= own.ndim:
                raise NeedsRows
        if not _SCALARS_ACT_AS_ARRAYS:
            raise NeedsRows
        return self._with(function(theirs, own) if swapped else function(own, theirs))


def _numbers(column: Column) -> Array:
    values = column._data.values if isinstance(column._data, Ragged) else column._data
    return values if is_numeric(values) and not column._lengths else refuse()  # type: ignore[no-any-return]


def encoded_rows(column: Any) -> list[bytes]:
    data = column._data if type(column) is Column else refuse()
    rows = data.rows() if isinstance(data, Spans) else data.tolist() if getattr(data, "ndim", 0) == 1 else refuse()
    return rows if set(map(type, rows)) == {bytes} else refuse()


def _dense(column: Column) -> Array:
    return refuse() if isinstance(column._data, Ragged) else _numbers(column)


def _combine_lengths(own: Array, name: str, function: Callable[[Any, Any], Any], other: Any, swapped: bool) -> Column:
    theirs = other._data if isinstance(other, Column) and other._lengths else other if type(other) is int else refuse()
    if name in _COMPARISONS:
        return Column(function(own, theirs).astype(np.int64), lengths=True)
    if name not in ("add", "sub", "mul") or max(np.abs(own).max(), np.abs(theirs).max()) > _LONGEST_STEP:
        raise NeedsRows
    return Column(function(theirs, own) if swapped else function(own, theirs), lengths=True)


def _operator(name: str, swapped: bool = False) -> Callable[[Column, Any], Column]:
    return lambda column, other: column._combine(name, other, swapped)


for _name in (*_COMPARISONS, *_ARITHMETIC):
    setattr(Column, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(Column, f"__r{_name}__", _operator(_name, swapped=True))
    # It would change a row or the user's array in place, where Python's fallback only binds a name.
    setattr(Opaque, f"__i{_name}__", refuse)


def length(value: Any) -> Any:
    """`len`."""
    if not isinstance(value, Column):
        return len(value)
    return value.shape[0] if value.shape else refuse()


def integer(value: Any) -> Any:
    """`int`."""
    if not isinstance(value, Column):
        return int(value)
    data = value._data
    exact = isinstance(data, np.ndarray) and data.ndim == 1 and np.can_cast(data.dtype, np.int64)
    return Column(data.astype(np.int64), lengths=True) if exact else refuse()


def extreme(pick: Callable[..., Any], of_columns: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`min` or `max` of two lengths."""

    def call(one: Any, other: Any) -> Any:
        if type(one) is type(other) is int:
            return pick(one, other)
        parts = [
            each._data if isinstance(each, Column) and each._lengths else each if type(each) is int else refuse()
            for each in (one, other)
        ]
        return Column(of_columns(*parts), lengths=True)

    return call
