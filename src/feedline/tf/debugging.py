"""`tf.debugging`. A check that fails raises `ValueError`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, array, arrays, missing, op
from feedline.tf._ops.common import floats_of, named

__all__ = [
    "Assert", "assert_equal", "assert_greater", "assert_greater_equal", "assert_less", "assert_less_equal",
    "assert_rank", "check_numerics",
]  # fmt: skip


@op
def Assert(condition: Any, data: Any, summarize: Any = None) -> None:
    if not condition:
        raise ValueError(f"An assertion failed: {' '.join(str(array(part)) for part in data)}")


def _comparison(name: str, compare: np.ufunc) -> Callable[..., Any]:
    def check(x: Any, y: Any, message: str | None = None, summarize: Any = None) -> None:
        left, right = arrays(x, y)
        if not compare(left, right).all():
            raise ValueError(f"{name} failed for {left} and {right}. {message or ''}".strip())

    return named(op(check), name, __name__)


assert_equal = _comparison("assert_equal", np.equal)
assert_greater = _comparison("assert_greater", np.greater)
assert_greater_equal = _comparison("assert_greater_equal", np.greater_equal)
assert_less = _comparison("assert_less", np.less)
assert_less_equal = _comparison("assert_less_equal", np.less_equal)


@op
def assert_rank(x: Any, rank: Any, message: str | None = None) -> None:
    if (values := array(x)).ndim != int(rank):
        raise ValueError(f"A tensor of shape {values.shape} does not have {int(rank)} axes. {message or ''}".strip())


@op
def check_numerics(tensor: Any, message: str) -> Array:
    if not np.isfinite(values := floats_of(tensor)).all():
        raise ValueError(f"{message}: the tensor holds NaN or infinity.")
    return values


__getattr__ = missing(__name__, "Python's assert")
