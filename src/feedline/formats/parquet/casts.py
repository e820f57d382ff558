"""Changes the type of a flat Arrow array, and tells which values did not survive."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import numpy as np

from feedline.elements.ragged import Array
from feedline.formats.arrow import pa, to_numpy
from feedline.formats.parquet.types import FLOAT_DIGITS, TEXT_TYPES, arrow_type, dtype_of

NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST = 2**63 - 1


def family(dtype: str) -> str:
    """The family of a dtype, such as "number". Only types of the same family can have a common type."""
    return "number" if dtype.startswith(("int", "uint", "float")) else dtype.partition("[")[0]


def tick(dtype: str) -> int:
    """The unit of a time, in nanoseconds."""
    return NANOSECONDS[dtype.partition("[")[2][:-1]]


def can_cast(source: str, target: str, declared: bool) -> bool:
    families = {family(source), family(target)}
    if source == "null" or len(families) == 1:
        return True
    from_text = source == "str" and family(target) != "timedelta64"
    to_text = target == "str" and family(source) != "timedelta64"
    return declared and (from_text or to_text or families == {"number", "bool"})


def readable(array: Any) -> Any:
    """Casts decimals and times of day to types that NumPy has."""
    kind = array.type
    if pa.types.is_decimal(kind):  # Go through text, since Arrow's direct cast can miss the nearest float64.
        array = array.cast(pa.string())
        return array.cast(pa.float64()) if kind.precision <= FLOAT_DIGITS else array
    if pa.types.is_time(kind):
        array = array.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.int64())
        return array.cast(pa.duration(kind.unit))
    return array


def cast(array: Any, dtype: str, may_round: bool = False) -> tuple[Any, Array]:
    """The array as `dtype`, and a mask of the values that it cannot hold. `may_round` is for floats alone."""
    lost = np.zeros(len(array), bool)
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), arrow_type(dtype)), lost
    if dtype in TEXT_TYPES:
        return _to_text(array, dtype, lost)
    array = readable(array)
    if dtype_of(array.type) == "str":
        return _parse(array, dtype)
    absent = to_numpy(array.is_null())
    if array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)):
        array = array.fill_null(pa.scalar(0).cast(array.type))
    values, target = to_numpy(array), np.dtype(dtype)
    if values.dtype.kind == "f" and target.kind != "f":  # NaN is how pandas saves a gap among whole numbers.
        absent |= np.isnan(values)
    with np.errstate(all="ignore"):
        result, kept = _times(values, dtype) if target.kind in "mM" else _numbers(values, target, may_round)
    return pa.array(result, mask=absent | ~kept), ~(kept | absent)


def _numbers(values: Array, target: np.dtype[Any], may_round: bool) -> tuple[Array, Array]:
    result = values.astype(target)
    if values.dtype.kind == "b" or target.kind == "b":
        return result, result == values
    if values.dtype.kind == "f" and target.kind == "f":
        return result, (np.isfinite(result) if may_round else result == values) | ~np.isfinite(values)
    if values.dtype.kind == "f":
        return result, _within(values, target) & (np.floor(values) == values)
    if target.kind == "f":
        return result, _within(result, values.dtype) & (result.astype(values.dtype) == values)
    return result, (result.astype(values.dtype) == values) & ((result < 0) == (values < 0))


def _within(floats: Array, integers: np.dtype[Any]) -> Array:
    # Both bounds are powers of two, which a float64 holds exactly.
    wide, limits = floats.astype(np.float64), np.iinfo(integers)
    inside: Array = (wide >= float(limits.min)) & (wide < float(limits.max + 1))
    return inside


def _times(values: Array, dtype: str) -> tuple[Array, Array]:
    ticks, old, new = values.view(np.int64), tick(str(values.dtype)), tick(dtype)
    if old < new:
        return (ticks // (new // old)).view(dtype), ticks % (new // old) == 0
    most = _MOST // (old // new)
    return (ticks * (old // new)).view(dtype), (ticks >= -most) & (ticks <= most)


def _to_text(array: Any, dtype: str, lost: Array) -> tuple[Any, Array]:
    try:
        return array.cast(TEXT_TYPES[dtype]), lost
    except pa.ArrowInvalid:  # Some bytes are not UTF-8.
        items = array.to_pylist()
        lost = np.array([item is not None and item.decode(errors="replace").encode() != item for item in items])
        return pa.array(items, TEXT_TYPES["bytes"], mask=lost).cast(TEXT_TYPES[dtype]), lost


def _parse(array: Any, dtype: str) -> tuple[Any, Array]:
    encoded, target = array.dictionary_encode(), np.dtype(dtype)
    texts = encoded.dictionary.to_pylist()
    values, failed = np.zeros(len(texts), target), np.zeros(len(texts), bool)
    with np.errstate(all="ignore"):
        for number, text in enumerate(texts):
            try:
                values[number] = _parsed(text, target)
            except (ValueError, ArithmeticError, KeyError):
                failed[number] = True
    return pa.array(values, mask=failed).take(encoded.indices), to_numpy(
        pa.array(failed).take(encoded.indices).fill_null(False)
    )


def _parsed(text: str, target: np.dtype[Any]) -> Any:
    value: Any
    if target.kind == "b":
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if target.kind == "M":
        exact = np.datetime64(text)
        value = exact.astype(target)
        is_kept = value.astype(exact.dtype) == exact
    elif target.kind == "f":
        number = Decimal(text)
        value = target.type(float(number))
        is_whole = number == number.to_integral_value()
        is_kept = Decimal(float(value)) == number if is_whole else not math.isinf(value)
    else:
        number, limits = Decimal(text), np.iinfo(target)
        is_kept = limits.min <= number <= limits.max and number == (value := int(number))
    if not is_kept:
        raise ValueError(text)
    return value


def join_int96(micros: Any, nanos: Any, dtype: str) -> tuple[Any, Array]:
    """Converts INT96 timestamps to `dtype`, and returns a mask of the values that it cannot hold.

    It needs both readings: `micros` loses digits, and `nanos` overflows for distant dates.
    """
    result, lost = cast(micros, dtype)
    if dtype == "datetime64[ns]":
        return nanos, lost
    coarse, fine = (to_numpy(each.cast(pa.int64()).fill_null(0)) for each in (micros, nanos))
    return result, lost | (coarse * 1000 != fine)
