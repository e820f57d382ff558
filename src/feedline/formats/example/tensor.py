"""Arrays as bytes: raw, or as TensorFlow's TensorProto, which keeps the dtype and the shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from feedline._native import example as kernels
from feedline.elements.ragged import Array
from feedline.elements.spec import OBJECT, as_array, as_dtype, object_array
from feedline.formats.example.wire import message_field, number_field

_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8  # Fields of a TensorProto.
_AXIS, _UNKNOWN_RANK, _SIZE = 2, 3, 1  # Fields of its shape, and of an axis.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # Wire types.
_FIXED_WIDTH = {"float32": _FIXED32, "complex64": _FIXED32, "float64": _FIXED64, "complex128": _FIXED64}
_MAX_AXES = 32 if np.__version__.startswith("1.") else 64
# For each dtype, TensorFlow's number for it, and the field that lists its values where there is no content.
_TYPES = {
    "float32": (1, 5),
    "float64": (2, 6),
    "int32": (3, 7),
    "uint8": (4, 7),
    "int16": (5, 7),
    "int8": (6, 7),
    "object": (7, _STRINGS),
    "complex64": (8, 9),
    "int64": (9, 10),
    "bool": (10, 11),
    "bfloat16": (14, 13),
    "uint16": (17, 7),
    "complex128": (18, 12),
    "float16": (19, 13),
    "uint32": (22, 16),
    "uint64": (23, 17),
}
# A few bytes can ask for one value repeated over any shape, so the result is limited to a protocol buffer's 2 GiB.
_LARGEST_FILL = 2**31


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: str | None = None,
) -> Array:
    """Reads bytes as an array of numbers, such as the pixels of a raw image.

    Args:
        input_bytes: A `bytes` value, or a list or array of them, which gives a row of numbers for each. They must be
            equally long, unless you pass `fixed_length`.
        out_type: The dtype of the stored numbers, such as `"uint8"`.
        little_endian: Whether each number is stored with its lowest byte first. Pass `False` for big-endian data.
        fixed_length: A number of bytes. Each value is first cut to this length, or padded to it with zeros.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Examples:
        >>> fl.io.decode_raw(b"\\x01\\x00\\x02\\x00", "int16")
        array([1, 2], dtype=int16)
    """
    dtype = as_dtype(out_type)
    if dtype.hasobject:
        raise TypeError("decode_raw reads numbers, so out_type cannot be a string type.")
    shape, strings = _strings_of(input_bytes)
    if fixed_length is not None:
        if fixed_length <= 0:
            raise ValueError(f"fixed_length must be positive, not {fixed_length}.")
        strings = [bytes(string[:fixed_length]).ljust(fixed_length, b"\0") for string in strings]
    lengths = set(map(len, strings)) or {fixed_length or 0}
    if len(lengths) > 1:
        raise ValueError(
            f"The strings differ in length, from {min(lengths)} to {max(lengths)} bytes. "
            "Decode them before batching, or give fixed_length."
        )
    length = lengths.pop()
    if length % dtype.itemsize:
        raise ValueError(f"{length} bytes are not a whole number of {dtype} values, which take {dtype.itemsize} each.")
    values = _from_buffer(bytearray().join(strings), dtype)
    return (values if little_endian else values.byteswap(inplace=True)).reshape(*shape, length // dtype.itemsize)


def _strings_of(value: Any) -> tuple[tuple[int, ...], list[Any]]:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return (), [bytes(value)]
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        raise TypeError("An array of dtype S loses the trailing NULs of its strings. Use a list, or dtype=object.")
    array = np.asarray(value, object)
    strings = array.ravel().tolist()
    for kind in set(map(type, strings)):
        if not issubclass(kind, bytes):
            raise TypeError(f"Expected bytes, or a list or array of them, but found {kind.__name__}.")
    return array.shape, strings


def _from_buffer(buffer: bytearray, dtype: np.dtype[Any]) -> Array:
    # A bool that is neither 0 nor 1 in memory misbehaves in NumPy.
    return np.frombuffer(buffer, np.uint8).astype(bool) if dtype.kind == "b" else np.frombuffer(buffer, dtype)


def serialize_tensor(tensor: Any, name: str | None = None) -> bytes:
    """Turns an array into bytes that keep its dtype and shape, in the format of `tf.io.serialize_tensor`.

    Use it to store an array in an Example without flattening or converting it. `parse_tensor` reads it back.

    Args:
        tensor: An array, a list, a number or a string.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Examples:
        >>> fl.io.parse_tensor(fl.io.serialize_tensor(np.eye(2)), "float64").tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    array = as_array(list(tensor) if isinstance(tensor, tuple) else tensor)
    if array.dtype.name not in _TYPES:
        raise TypeError(f"A tensor cannot have dtype {array.dtype}. Cast it to one of {', '.join(_TYPES)}.")
    shape = b"".join(message_field(_AXIS, number_field(_SIZE, size)) for size in array.shape)
    header = number_field(_DTYPE, _TYPES[array.dtype.name][0]) + message_field(_SHAPE, shape)
    if array.dtype == OBJECT:
        _, strings = _strings_of([item.encode() if isinstance(item, str) else item for item in array.ravel()])
        return header + b"".join(message_field(_STRINGS, string) for string in strings)
    if not array.dtype.isnative:
        array = array.byteswap()
    return header + message_field(_CONTENT, array.tobytes()) if array.size else header


def parse_tensor(serialized: bytes, out_type: Any, name: str | None = None) -> Any:
    """Reads an array from the bytes that `serialize_tensor` made, in feedline or in TensorFlow.

    An array with no axes comes back as a single value.

    Args:
        serialized: The bytes of one array. So call this before `batch`.
        out_type: The dtype that the array was stored with. Any other is an error.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Examples:
        >>> fl.io.parse_tensor(fl.io.serialize_tensor([1, 2]), "int64")
        array([1, 2])
    """
    dtype = as_dtype(out_type)
    batch, strings = _strings_of(serialized)
    if batch:
        raise ValueError("parse_tensor reads one tensor. Call it before batching.")
    message = bytes(strings[0])
    try:
        code = _last_number(message, _DTYPE)
        shape = _shape_of(message)
        content = (kernels.read_field(message, _CONTENT, _DELIMITED) or [b""])[-1]
    except ValueError:
        code = 0
    if not code:
        raise ValueError(
            f"These bytes are not a serialized tensor: they begin {message[:24]!r}. For raw values, use decode_raw."
        )
    stored = next((known for known, (number, _) in _TYPES.items() if number == code), f"TensorFlow's type {code}")
    if stored != dtype.name:
        raise ValueError(f"The tensor holds {stored}, but out_type is {dtype}. Parse it as what it holds, then cast.")
    # NumPy sizes even an empty array by its other axes.
    if len(shape) > _MAX_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"No array can have the tensor's shape, whose {len(shape)} axes begin {shape[:8]}.")
    count = math.prod(shape)
    if not content:
        try:
            listed = _listed_values(message, _TYPES[stored][1], dtype)
        except ValueError:
            raise ValueError(f"The tensor is damaged: what it lists is not a run of {dtype} values.") from None
        values = _filled(listed, count)
    elif dtype != OBJECT and len(content) == count * dtype.itemsize:
        values = _from_buffer(bytearray(content), dtype)
    else:
        raise ValueError(f"The tensor is damaged: {len(content)} bytes do not make {dtype} values of shape {shape}.")
    return values.reshape(shape) if shape else values[0]


def _last_number(message: bytes, field: int) -> int:
    varints = kernels.read_field(message, field, _VARINT)
    return int(kernels.read_varints(varints[-1])[0]) if varints else 0


def _shape_of(message: bytes) -> list[int]:
    shape = b"".join(kernels.read_field(message, _SHAPE, _DELIMITED))
    if _last_number(shape, _UNKNOWN_RANK):
        raise ValueError("A shape of unknown rank holds no values.")
    return [_last_number(axis, _SIZE) for axis in kernels.read_field(shape, _AXIS, _DELIMITED)]


def _listed_values(message: bytes, field: int, dtype: np.dtype[Any]) -> Array:
    if dtype == OBJECT:
        return object_array(kernels.read_field(message, field, _DELIMITED))
    wire_type = _FIXED_WIDTH.get(dtype.name, _VARINT)
    packed = bytearray().join(kernels.read_field(message, field, wire_type, packable=True))
    if wire_type != _VARINT:
        return _from_buffer(packed, dtype)
    numbers = kernels.read_varints(bytes(packed))
    return numbers.astype(np.uint16).view(dtype) if dtype.name in ("float16", "bfloat16") else numbers.astype(dtype)


def _filled(values: Array, count: int) -> Array:
    """Pads `values` to `count` with its last value, or with zeros if it is empty, since a TensorProto may omit them."""
    if len(values) == count:
        return values
    if len(values) > count:
        raise ValueError(f"The tensor is damaged: it lists {len(values)} values for a shape that holds {count}.")
    if count * values.itemsize > _LARGEST_FILL:
        raise ValueError(f"The tensor lists {len(values)} values to fill {count}, which is past the limit of 2 GiB.")
    filled = np.empty(count, values.dtype)
    filled.fill(values[-1] if len(values) else b"" if values.dtype == OBJECT else 0)
    filled[: len(values)] = values
    return filled
