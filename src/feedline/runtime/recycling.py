"""While any pass runs, the memory of its freed arrays is kept for the next ones. Page faults cost more than copies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from feedline._native import recycler

_MOST_BYTES = 48 << 20
_SHARE_OF_BUDGET = 16
_claims: dict[int, int] = {}


class Claim:
    """Keeps the recycler open until `close`."""

    def __init__(self, ram_budget: int) -> None:
        _claims[id(self)] = min(ram_budget // _SHARE_OF_BUDGET, _MOST_BYTES)
        _set_limit()

    def close(self, finished: bool) -> None:
        del _claims[id(self)]
        _set_limit()


def _set_limit() -> None:
    recycler.set_limit(min(list(_claims.values()), default=0))


@contextmanager
def recycled() -> Iterator[None]:
    """For the arrays that this thread makes."""
    entered = recycler.enter()
    try:
        yield
    finally:
        if entered:
            recycler.leave()
