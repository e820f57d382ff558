"""Turns Python and NumPy values into the three kinds of list that a Feature can hold."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from feedline.elements.ragged import Array
from feedline.formats.example.wire import NO_KIND

# Flat int64, flat float32, strings, or None for an empty list, which has no kind.
Values: TypeAlias = "Array | list[bytes] | None"

_STRINGS = (bytes, str, bytearray, memoryview)
_INTEGERS = (int, np.integer, np.bool_)
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def stored_values(value: Any, name: str) -> Values:
    """`value` flattened, as the feature `name` would store it. Raises if it cannot be stored."""
    if isinstance(value, _STRINGS):
        return [_encoded(value)]
    if isinstance(value, (list, tuple, range)):
        return _from_items(value, name)
    if isinstance(value, int):
        return _integers([value], name)
    if isinstance(value, float) and abs(value) <= _LARGEST_FLOAT:
        return np.array([value], np.float32)
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"Feature {name!r} is a masked array, and its mask would be lost. Store its .filled() values.")
    if isinstance(value, float) or hasattr(value, "__array__"):
        return _from_array(np.asarray(value), name)
    raise _unstorable(value, name)


def _encoded(string: Any) -> bytes:
    return string.encode() if isinstance(string, str) else bytes(string)


def _from_array(array: Array, name: str) -> Values:
    if array.dtype == NO_KIND and not array.size:
        return None
    kind = array.dtype.kind
    if kind in "OSUT":
        return _from_items(array.ravel().tolist(), name) if array.size else []
    if kind == "u" and array.itemsize == 8 and array.size and int(array.max()) >= 2**63:
        raise _beyond_int64(name)
    if kind in "biu":
        return _flat(array, np.int64)
    if np.can_cast(array.dtype, np.float32):
        return _flat(array, np.float32)
    if kind != "f":
        raise TypeError(
            f"Feature {name!r} has dtype {array.dtype}, but an Example holds only integers, floats and strings. "
            "Convert it to one of those."
        )
    try:
        with np.errstate(over="raise", under="ignore"):
            return _flat(array, np.float32)
    except FloatingPointError:
        raise ValueError(
            f"Feature {name!r} has a value beyond the range of float32, the only float that an Example holds. "
            "Store fl.io.serialize_tensor(value) instead."
        ) from None


def _flat(array: Array, dtype: type[np.generic]) -> Array:
    # The view removes an explicit byte order from the dtype, which the kernel would reject.
    return array.astype(dtype, order="C", copy=not array.flags.aligned).ravel().view(dtype)


def _from_items(items: Any, name: str) -> Values:
    if not len(items):
        return None
    types = set(map(type, items))
    if all(issubclass(kind, _STRINGS) for kind in types):
        return list(items if types == {bytes} else map(_encoded, items))
    if all(issubclass(kind, _INTEGERS) for kind in types):
        return _integers(items if types == {int} else list(map(int, items)), name)
    if all(issubclass(kind, (*_INTEGERS, float, np.floating)) for kind in types):
        return _from_array(np.array(items, np.float64), name)
    parts = [stored_values(item, name) for item in items]
    if len({0 if part is None else len(part) for part in parts}) > 1:
        raise ValueError(
            f"Feature {name!r} has rows of different lengths, which flattening would lose. "
            "Pad them, or use fl.io.encode_sequence_example."
        )
    return joined(parts, name)


def joined(parts: list[Values], name: str) -> Values:
    """The parts end to end. Integers among floats become floats."""
    strings = [part for part in parts if isinstance(part, list)]
    numbers = [part for part in parts if isinstance(part, np.ndarray)]
    if strings and numbers:
        raise TypeError(f"Feature {name!r} mixes strings and numbers. Store them as separate features.")
    if strings:
        return [string for part in strings for string in part]
    if not numbers:
        return None
    return np.concatenate(numbers, dtype=np.float32 if any(part.dtype.kind == "f" for part in numbers) else np.int64)


def _integers(items: Any, name: str) -> Array:
    try:
        return np.array(items, np.int64)
    except OverflowError:
        raise _beyond_int64(name) from None


def _beyond_int64(name: str) -> ValueError:
    return ValueError(
        f"Feature {name!r} has an integer beyond the range of int64, the only integer that an Example holds. "
        "Store it as bytes, or keep the bits of a uint64 array with .view(np.int64)."
    )


def _unstorable(value: Any, name: str) -> TypeError:
    if value is None:
        advice = "Leave the key out, or give an empty list, for a missing value."
    elif isinstance(value, dict):
        advice = f"An Example is flat: use keys such as {f'{name}/inner'!r}."
    else:
        advice = "An Example holds integers, floats and strings, alone or in lists and arrays."
    return TypeError(f"Feature {name!r} holds {'None' if value is None else f'a {type(value).__name__}'}. {advice}")
