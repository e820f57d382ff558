"""Finds generators of random numbers that no attribute leads to: in a cached result, an iterator or a thread-local."""

from __future__ import annotations

import gc
import threading
from collections import deque
from typing import Any

from feedline.functions.generators import is_global
from feedline.functions.kinds import ATOMS, Kind, kind_of

_MOST_OBJECTS, _MOST_ITEMS = 1024, 512
_ENTERED = (Kind.CONTAINER, Kind.STREAM, Kind.WRAPPER, Kind.OBJECT, Kind.LIBRARY)


def generators_behind(holder: Any) -> list[Any]:
    """Returns the random generators that `holder` refers to, nearest first.

    In a thread-local, only this thread's values are searched. Large containers are assumed to be data, and are skipped.
    """
    if kind_of(holder) is Kind.MEMO and holder.cache_info().currsize > _MOST_ITEMS:
        return []
    start = vars(holder) if isinstance(holder, threading.local) else holder
    pending, seen, found = deque([start]), {id(start)}, []
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.popleft()
        if type(value) in (list, tuple, dict, set, deque) and len(value) > _MOST_ITEMS:
            continue
        for part in gc.get_referents(value):
            if type(part) in ATOMS or id(part) in seen:
                continue
            seen.add(id(part))
            if kind_of(part) is Kind.GENERATOR:
                found += [] if is_global(part) else [part]
            elif kind_of(part) in _ENTERED and not (type(part) is dict and "__builtins__" in part):
                pending.append(part)
    return found
