"""Checks of the arguments that many methods share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from feedline.engine.options import AUTOTUNE


def whole(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def workers(value: Any, name: str = "num_parallel_calls") -> int | None:
    if value is not None and whole(name, value) < 1 and value != AUTOTUNE:
        raise ValueError(f"{name} must be at least 1, or fl.AUTOTUNE, not {value}.")
    return None if value is None else int(value)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(
            f"{name} must be a function, not a {type(value).__name__}. Pass the function without calling it."
        )
    return value  # type: ignore[no-any-return]


def seed(value: Any) -> int | None:
    return None if value is None else whole("seed", value)
