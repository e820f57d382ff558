"""Chooses a dtype for numbers, and checks that a dtype holds them. NumPy would round or wrap them silently."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("int64", "uint64", "float32", "float64"))
PYTHON_DTYPES: dict[type, DType] = {
    bool: np.dtype(bool),
    int: INT64,
    float: FLOAT32,
    complex: np.dtype(np.complex128),
}
NUMERIC = "biufc"
# Up to these sizes float32 and float64 hold every whole number.
WHOLE_IN_FLOAT32, WHOLE_IN_FLOAT64 = 2**24, 2**53


class LossError(ValueError):
    """A conversion to an array would change some of the values."""


def is_python(value: Any) -> bool:
    """Whether this is a number with no dtype of its own, or a list."""
    return isinstance(value, (int, float, complex, list, range)) and not isinstance(value, np.generic)


def common_dtype(values: Iterable[Any], floats: DType = FLOAT32) -> DType:
    """The dtype that keeps all these numbers, arrays and nested lists.

    Python numbers take the dtype of NumPy floats beside them. Without those, Python floats take `floats`.

    >>> [str(common_dtype(values)) for values in ([1, 0.5], [2**24 + 1, 0.5], [2**63, 1])]
    ['float32', 'float64', 'uint64']
    """
    python: dict[type, list[Any]] = defaultdict(list)
    typed: dict[DType, list[Array]] = defaultdict(list)
    _sort_out(list(values), python, typed)
    weak = [floats if kind is float else PYTHON_DTYPES[kind] for kind in python]
    if not (typed or weak):
        return floats
    dtype: DType = np.result_type(*typed, *weak)
    if dtype.kind not in NUMERIC or dtype.kind == "b":
        return dtype
    integers = [np.concatenate(arrays, axis=None) for found, arrays in typed.items() if found.kind in "iu"]
    ends = [int(end) for array in integers for end in (array.min(), array.max())] + python.get(int, [])
    low, high = min(ends, default=0), max(ends, default=0)
    kinds = {found.kind for found in (*typed, *weak)}
    if kinds <= set("biu"):
        return _integer_dtype(dtype, low, high)
    if any(found.kind in "fc" for found in typed):
        if floats == FLOAT32 and all(found.kind in NUMERIC for found in typed):
            dtype = np.result_type(*typed, *[np.complex64] * (complex in python))
    elif kinds <= set("biuf"):
        dtype = floats

    if max(-low, high) > _whole_limit(dtype):
        dtype = np.result_type(dtype, FLOAT64)
        for array in (*integers, np.array(python.get(int, []), object)):
            if (lost := _first_lost(array, dtype)) is not None:
                raise LossError(
                    f"The integer {lost} stands beside floats, and even float64 would round it. "
                    "Make all the values integers, with such as -1 for a missing one, or make them strings."
                )
    if float in python and np.finfo(dtype).bits < 64:
        reals = np.array(python[float], FLOAT64)
        if (np.abs(reals[np.isfinite(reals)]) > _whole_limit(dtype)).any():
            dtype = np.result_type(dtype, FLOAT32)
        if (lost := _first_lost(reals, dtype)) is not None:
            raise LossError(
                f"Python floats become float32, which cannot hold the whole part of {lost!r}. "
                "Use np.float64(value) to keep it, or np.float32(value) to round it."
            )
    return dtype


def _sort_out(items: Sequence[Any], python: dict[type, list[Any]], typed: dict[DType, list[Array]]) -> None:
    kinds = set(map(type, items))
    for kind in kinds:
        alike: Any = items if len(kinds) == 1 else [item for item in items if type(item) is kind]
        if issubclass(kind, (list, tuple, range)):
            _sort_out([inner for item in alike for inner in item], python, typed)
        elif is_python(alike[0]):
            base = next(base for base in PYTHON_DTYPES if issubclass(kind, base))
            python[base] += alike if kind is base else map(base, alike)
        else:
            for array in map(np.asarray, [alike] if issubclass(kind, np.generic) else alike):
                if array.size:
                    typed[array.dtype].append(array)


def _integer_dtype(usual: DType, low: int, high: int) -> DType:
    for dtype in (usual, UINT64, INT64):
        if dtype.kind in "iu" and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    if low < -(2**63) or high >= 2**64:
        raise LossError(
            f"The integer {max(low, high, key=abs)} is too large for 64 bits. Make such values strings or bytes."
        )
    raise LossError(
        f"No dtype holds both {low} and {high}: int64 is too small and uint64 has no sign. "
        "Replace the negative values, or make all of them strings."
    )


@cache
def _whole_limit(dtype: DType) -> int:
    return 2 << int(np.finfo(dtype).nmant)


def _first_lost(given: Array, dtype: DType) -> Any:
    """The first value that `dtype` would change, or `None`. A float may lose its fraction to a narrower float."""
    if not given.size:
        return None
    if given.dtype == object:
        lost = (item for item in given.flat if not _holds(dtype, item.item() if isinstance(item, np.generic) else item))
        return next(lost, None)
    if given.dtype.kind == "c" and dtype.kind != "c":
        return given[given.imag != 0][0].item() if given.imag.any() else _first_lost(given.real, dtype)
    with np.errstate(all="ignore"):
        if dtype.kind in "biu":
            low, high = _bounds(dtype)
            # Python compares an integer with a float exactly, and NumPy does not.
            for end in (given.min().item(), given.max().item()):
                if not low <= end <= high:
                    return end
            suspects = given[given != np.trunc(given)] if given.dtype.kind == "f" else given[:0]
        elif given.dtype.kind in "iu" and max(-int(given.min()), int(given.max())) <= _whole_limit(dtype):
            return None
        else:
            sizes = np.abs(given if given.dtype.kind in "fc" else given.astype(FLOAT64))
            suspects = given[sizes >= _whole_limit(dtype)]
            if not suspects.size:
                return None
            narrow = suspects.astype(dtype).real
            if given.dtype.kind in "biu":
                suspects = suspects[narrow.astype(object) != suspects.astype(object)]
            else:
                wide, sizes = suspects.real, np.abs(suspects)
                # Beyond 2**53 a float has no exact whole part to lose. Such values are sentinels, like -1e30.
                rounded = (narrow != np.trunc(wide)) & (sizes > WHOLE_IN_FLOAT32) & (sizes <= WHOLE_IN_FLOAT64)
                suspects = suspects[rounded | (np.isinf(narrow) != np.isinf(wide))]
    return suspects[0].item() if len(suspects) else None


def _bounds(dtype: DType) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (
        (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, 1 if dtype.kind == "b" else 2**bits - 1)
    )


def _holds(dtype: DType, number: Any) -> bool:
    if dtype.kind in "biu" and not isinstance(number, complex):
        low, high = _bounds(dtype)
        return bool(low <= number <= high and number == int(number))
    if isinstance(number, (int, float)) and abs(number) <= (WHOLE_IN_FLOAT32 if dtype.itemsize > 2 else 2**11):
        return True
    if isinstance(number, int):
        with np.errstate(over="ignore"):
            return abs(number) < 2**1023 and bool(dtype.type(float(number)).item() == number)
    return not isinstance(number, (float, complex)) or _first_lost(np.array([number]), dtype) is None


def leaf_types(items: Sequence[Any]) -> set[type]:
    """The types in a list, or in nested lists as far down as their lengths agree."""
    while (kinds := set(map(type, items))) == {list} and len(set(map(len, items))) == 1:
        items = list(chain.from_iterable(items))
    return kinds


def exact_array(items: Any, floats: DType = FLOAT64) -> Array:
    """`np.asarray`, except that a list's integers are not rounded, and that its Python floats may take `floats`."""
    array = np.asarray(items)
    if array.dtype.kind not in "fc" or not isinstance(items, (list, tuple, range)):
        return array
    # The commonest lists need no closer look.
    kinds = leaf_types(items)
    if not kinds:
        return array.astype(floats)
    if kinds <= {int, float} and float in kinds and not np.count_nonzero(np.abs(array) > WHOLE_IN_FLOAT32):
        return array.astype(floats, copy=False)
    if kinds == {array.dtype.type} or all(getattr(item, "dtype", INT64) == array.dtype for item in items):
        return array
    dtype = common_dtype(items, floats)
    if dtype.kind in "iu":
        return np.array(items, dtype)
    return array.astype(dtype, copy=False)


def cast(value: Any, dtype: DType) -> Array:
    """A copy in a declared dtype, if that holds the values. NumPy's own floats may be rounded to any float dtype.

    >>> cast([2**63 + 5, 1], UINT64).tolist()
    [9223372036854775813, 1]
    """
    if dtype.kind in NUMERIC and type(value) in (int, float) and _holds(dtype, value):
        return np.array(value, dtype)
    given = np.asarray(value)
    if dtype.kind not in NUMERIC or given.dtype.kind not in NUMERIC + "O":
        array = given.astype(dtype)
        if dtype.kind in "biu" and np.any(array != given):
            raise LossError(f"{given.dtype} values that {dtype} cannot hold")
        return array
    python = is_python(value) or isinstance(value, tuple)
    if python and given.dtype.kind in "fc":
        limit = _whole_limit(dtype) if dtype.kind in "fc" else WHOLE_IN_FLOAT64
        sizes = np.abs(given)
        if np.count_nonzero(sizes >= min(limit, WHOLE_IN_FLOAT64)):
            if dtype.kind not in "fc" or leaf_types([value]) != {float}:
                # There may be integers among the values, which NumPy has turned into floats.
                given = np.array(value, object)
        elif dtype.kind == given.dtype.kind:
            return given.astype(dtype)
    if given.dtype != dtype and not _needs_no_check(given.dtype, dtype, python):
        if (lost := _first_lost(given, dtype)) is not None:
            raise LossError(f"a value that {dtype} cannot hold, {lost!r}")
        if given.dtype.kind == "c" and dtype.kind != "c":
            given = given.real
    return given.astype(dtype)


def _needs_no_check(given: DType, dtype: DType, python: bool) -> bool:
    if given.kind in "iu" and dtype.kind in "fc":
        # `np.can_cast` will not do, since it calls int64 to float64 safe.
        return 1 << 8 * given.itemsize <= _whole_limit(dtype)
    return (not python and given.kind == dtype.kind in "fc") or bool(np.can_cast(given, dtype))
