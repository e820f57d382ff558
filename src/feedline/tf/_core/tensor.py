"""`Tensor`, a NumPy array that behaves like a TensorFlow tensor, and the rules by which values become one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.tf._core.dtypes import BY_NUMPY, DType, as_dtype
from feedline.tf._core.shape import TensorShape

Array = NDArray[Any]
_OBJECT, _INT32, _INT64, _FLOAT32 = map(np.dtype, (object, np.int32, np.int64, np.float32))
# A value may become a dtype of its own kind or of a later one.
_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def array(value: Any, dtype: Any = None) -> Array:
    """A value's array, which must not be changed. Python numbers are int32 and float32, and strings are `bytes`.

    With `dtype`, Python and NumPy values are converted, but never floats to integers. A tensor must have it already.
    """
    if type(value) is Tensor:
        if dtype is None or value._array.dtype == as_dtype(dtype).dtype:
            return value._array
        raise TypeError(f"A tensor of {as_dtype(dtype)!r} is needed, but this is {value.dtype!r}. Use tf.cast.")
    if type(value) is str and (dtype is None or dtype == "string"):
        return np.array(value.encode(), _OBJECT)
    return _convert(value, None if dtype is None else as_dtype(dtype).dtype)


def arrays(*values: Any) -> list[Array]:
    """Converts operands to arrays of one dtype: that of the first tensor among them, or else of the first value."""
    dtype = next((value._array.dtype for value in values if type(value) is Tensor), None)
    dtype = array(values[0]).dtype if dtype is None else dtype
    return [_operand(value, dtype) for value in values]


def _operand(value: Any, dtype: np.dtype[Any]) -> Array:
    if type(value) is not Tensor:
        return _convert(value, dtype)
    if value._array.dtype != dtype:
        raise TypeError(f"Tensors of {as_dtype(dtype)!r} and {value.dtype!r} cannot be combined. Use tf.cast on one.")
    return value._array


def _convert(value: Any, dtype: np.dtype[Any] | None) -> Array:
    kind = type(value)
    if kind is float and (dtype is None or dtype.kind == "f"):
        return np.array(value, dtype or _FLOAT32)
    if kind is int and -(2**31) <= value < 2**31 and (dtype is None or dtype.char in "ilqfd"):
        return np.array(value, _INT32 if dtype is None else dtype)
    if kind is str and dtype is _OBJECT:
        return np.array(value.encode(), _OBJECT)
    if isinstance(value, (bytes, str)):
        found = np.array(value.encode() if isinstance(value, str) else bytes(value), _OBJECT)
    elif isinstance(value, (list, tuple, range, TensorShape)):
        found = _from_list(value, dtype)
    else:
        found = np.asarray(value)
        if found.dtype.kind in "OSU":
            found = strings(found)
        elif isinstance(value, (int, float, complex)) and not isinstance(value, np.generic) and dtype is None:
            found = _narrowed(found)
    if dtype is None or found.dtype == dtype:
        return found
    order = _ORDER.get(found.dtype.kind, 9), _ORDER.get(dtype.kind, -1)
    if found.size and (order[0] > order[1] or (order[0] == 0 and not isinstance(value, (np.ndarray, np.generic)))):
        raise TypeError(f"{value!r:.60} cannot become a tensor of {as_dtype(dtype)!r}. Use tf.cast.")
    return found.astype(dtype)


def _narrowed(found: Array) -> Array:
    if found.dtype == np.float64:
        with np.errstate(over="ignore"):
            return found.astype(_FLOAT32)
    if found.dtype == _INT64 and found.min(initial=0) >= -(2**31) and found.max(initial=0) < 2**31:
        return found.astype(_INT32)
    return found


def _from_list(items: Any, dtype: np.dtype[Any] | None) -> Array:
    flat = items
    while (kinds := set(map(type, flat))) & {list, tuple, range}:
        flat = [part for item in flat for part in (item if type(item) in (list, tuple, range) else (item,))]
    if Tensor in kinds:
        dtype = dtype or next(item._array.dtype for item in flat if type(item) is Tensor)
        return np.array([_operand(item, dtype) for item in items], dtype) if dtype != _OBJECT else _stacked(items)
    if any(issubclass(kind, (bytes, str)) for kind in kinds):
        return strings(np.array(items, _OBJECT))
    try:
        found = np.array(items)
    except ValueError:
        raise ValueError("Lists of different lengths are not a tensor. Pad them, or use tf.ragged.constant.") from None
    if found.dtype.kind in "OSU":
        return strings(found)
    return _narrowed(found) if dtype is None and kinds <= {bool, int, float} else found


def _stacked(items: Any) -> Array:
    return np.stack([_operand(item, _OBJECT) for item in items])


def strings(found: Array) -> Array:
    """Converts an array of any kind of strings to an object array of `bytes`."""
    items = found.ravel().tolist()
    kinds = set(map(type, items))
    if kinds <= {bytes}:
        return found.astype(_OBJECT, copy=False)
    for kind in kinds:
        if not issubclass(kind, (bytes, str)):
            raise ValueError(f"A tensor holds numbers or strings, in lists of one length, and not a {kind.__name__}.")
    encoded = (item.encode() if isinstance(item, str) else bytes(item) for item in items)
    return np.fromiter(encoded, _OBJECT, len(items)).reshape(found.shape)


def true_divide(x: Array, y: Array) -> Any:
    """Divides as TensorFlow does: integers of up to 16 bits give float32, and wider ones float64."""
    small = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(x, y, dtype=_FLOAT32 if small else None)


def widened(values: Array, image: Array) -> Array:
    """Tiles per-channel values to the image's width, so that NumPy's inner loop runs along a whole row."""
    if (
        image.ndim > 2
        and image.size > 4096
        and values.ndim
        and 1 < values.size == values.shape[-1] == image.shape[-1] <= 4
    ):
        return np.tile(values, (image.shape[-2], 1))
    return values


def _operators(function: Callable[[Array, Array], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: Tensor, other: Any) -> Any:
        if hasattr(other, "flat_values"):  # A ragged tensor, whose own operator takes over.
            return NotImplemented
        theirs = _operand(other, self._array.dtype)
        return tensor_of(function(self._array, theirs if function is np.matmul else widened(theirs, self._array)))

    def backward(self: Tensor, other: Any) -> Any:
        return tensor_of(function(_operand(other, self._array.dtype), self._array))

    return forward, backward


def _equality(function: Callable[[Array, Array], Any], unlike: bool) -> Callable[..., Any]:
    def compare(self: Tensor, other: Any) -> Any:
        if other is None:
            return unlike
        theirs = _operand(other, self._array.dtype)
        try:
            return tensor_of(function(self._array, theirs))
        except ValueError:  # The shapes do not broadcast.
            return tensor_of(np.bool_(unlike))

    return compare


class Tensor:
    """An array that never changes. NumPy's functions take it, and `numpy()` gives the array."""

    __slots__ = ("_array",)
    __array_priority__ = 100  # `array + tensor` is then a tensor.

    def __init__(self, value: Array) -> None:
        self._array = value

    @property
    def dtype(self) -> DType:
        return BY_NUMPY.get(self._array.dtype) or as_dtype(self._array.dtype)

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Checks the shape, which is always known."""
        self.shape.assert_is_compatible_with(shape)

    def numpy(self) -> Any:
        """A copy of the array, or the one number or `bytes` of a scalar."""
        return self._array.copy() if self._array.ndim else self._array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._array.astype(self._array.dtype if dtype is None else dtype, copy=bool(copy))

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is tuple or (type(key) is list and key and not isinstance(key[0], bool)):
            key = tuple([part._array if type(part) is Tensor else part for part in key])
        return tensor_of(self._array[key._array if type(key) is Tensor else key])

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return map(tensor_of, self._array)

    def __bool__(self) -> bool:
        return bool(self._array)

    def __int__(self) -> int:
        return int(self._array.item())

    def __float__(self) -> float:
        return float(self._array.item())

    def __index__(self) -> int:
        return self._array.__index__()

    def __neg__(self) -> Tensor:
        return tensor_of(np.negative(self._array))

    def __abs__(self) -> Tensor:
        return tensor_of(np.abs(self._array))

    def __invert__(self) -> Tensor:
        return tensor_of(np.invert(self._array))

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(true_divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.mod)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__, __ne__ = _equality(np.equal, False), _equality(np.not_equal, True)
    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        return Tensor, (self._array,)

    def __feedline_fingerprint__(self) -> Array:
        return self._array

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec)

    def __str__(self) -> str:
        return f"tf.Tensor({self.numpy()!s}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={self.numpy()!r}>"


def tensor_of(result: Any) -> Tensor:
    """The tensor for what NumPy returned: an array, a number or `bytes`."""
    return Tensor(
        result if type(result) is np.ndarray else np.asarray(result, _OBJECT if type(result) is bytes else None)
    )
