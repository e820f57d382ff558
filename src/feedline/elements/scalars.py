"""The fast way to batch the commonest rows: numbers, and flat dicts of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._native import example as kernels
from feedline.elements.exact import PYTHON_DTYPES, Array

_DTYPES: dict[type, np.dtype[Any]] = {
    **{dtype.type: dtype for dtype in map(np.dtype, "?bhilqBHILQefdFD")},
    **{kind: PYTHON_DTYPES[kind] for kind in (bool, int, float)},
}


def stack_scalar_dicts(rows: list[Any], rounding: bool = False) -> dict[str, Array] | None:
    """The columns of plain dicts that have the same `str` keys and one type of number under each. Otherwise None.

    A Python float whose whole part float32 would change also gives None, unless `rounding`.

    >>> stack_scalar_dicts([{"x": 1}, {"x": 2}])
    {'x': array([1, 2])}
    """
    return kernels.stack_scalar_dicts(rows, _DTYPES, rounding)


def stack_scalars(values: Sequence[Any]) -> Array | None:
    """The array of numbers that have one type, if its usual dtype holds them. Otherwise None.

    >>> stack_scalars([1, 2]), stack_scalars([1, 2.0])
    (array([1, 2]), None)
    """
    stacked: Array | None = kernels.stack_scalars(values if type(values) is list else list(values), _DTYPES)
    return stacked
