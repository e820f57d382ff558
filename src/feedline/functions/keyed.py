"""Draws that are computed from the element's seed. They share no state, so threads take no turns for them."""

from __future__ import annotations

import itertools
import os
import threading
import types
from collections import defaultdict
from collections.abc import Callable, Container
from typing import Any, TypeVar

from feedline.engine.keys import mix

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Thread(threading.local):
    # The current element's seed, and the number of keys drawn for it without an explicit seed.
    element: list[int] | None = None
    given = 0


class _Program:
    """The seed that the user set, and the sequences for draws that belong to no element."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed
        self.entropy = int.from_bytes(os.urandom(8))
        self.counts: dict[int | None, itertools.count[int]] = defaultdict(itertools.count)


thread, _program = _Thread(), _Program()
os.register_at_fork(after_in_child=lambda: set_seed(_program.seed) if _program.seed is None else None)


def drawing(function: _Function) -> _Function:
    """Marks a function that calls `next_key`, so that a pipeline knows to seed its callers."""
    vars(function)["__feedline_draws__"] = True
    return function


def is_offered(value: Any, names: Container[str] | None = None) -> bool:
    """Whether the value is a function marked with `drawing`, or a `feedline.tf` module that contains one.

    In a module, only the members in `names` are searched, or all of them if `names` is `None`.
    """
    if type(value) is types.FunctionType:
        return "__feedline_draws__" in vars(value)
    if not (issubclass(type(value), types.ModuleType) and vars(value).get("__name__", "").startswith("feedline")):
        return False
    inside = f"{value.__name__}.", "feedline.tf."  # `tf.compat.v1` offers the namespaces of `tf`.
    return any(
        is_offered(member, names)
        for name, member in list(vars(value).items())
        if (names is None or name in names)
        and (not issubclass(type(member), types.ModuleType) or member.__name__.startswith(inside))
    )


def next_key(seed: int | None = None) -> int:
    """Returns 64 random bits.

    Within one element, calls with the same `seed` agree, so an image and its mask can get the same augmentation.
    """
    thread.given += 1
    program, element = _program, thread.element
    if element is None:
        base = program.entropy if program.seed is None and seed is None else program.seed or 0
        return mix(base, seed is None, seed or 0, next(program.counts[seed]))
    if seed is not None:
        return mix(element[0], program.seed or 0, seed, 0)
    element[1] += 1
    return mix(element[0], program.seed or 0, element[1])


def get_seed() -> int | None:
    return _program.seed


def set_seed(seed: int | None) -> None:
    global _program
    _program = _Program(seed)
