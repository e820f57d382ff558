"""Pickling a function under `functools.cache`, which would otherwise be a reference to the original."""

from __future__ import annotations

import functools
from typing import Any

from feedline.functions.kinds import singleton_of


def reduce_memo(memo: Any) -> Any:
    """Pickles a cached function by value. The copy's cache is empty, except for what `singleton_of` finds."""
    return _memoized, (memo.__wrapped__, memo.cache_parameters(), singleton_of(memo))


def _memoized(function: Any, parameters: dict[str, Any], singleton: list[Any]) -> Any:
    if not singleton:
        return functools.lru_cache(**parameters)(function)
    waiting = list(singleton)
    memo: Any = functools.lru_cache(**parameters)(lambda: waiting.pop() if waiting else function())
    memo()
    return functools.update_wrapper(memo, function)
