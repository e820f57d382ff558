"""While any pass runs, the memory of its freed arrays is kept for the next ones. Page faults cost more than copies."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from feedline._native import recycler
from feedline.engine.origin import Origin

_MOST_BYTES = 96 << 20
_SHARE_OF_BUDGET = 16
_claims: dict[int, int] = {}


class Claim:
    """Keeps the recycler open. After a finished pass it does so for the next, as long as `owner` lives."""

    def __init__(self, owner: Origin, ram_budget: int) -> None:
        self._kept = owner.kept
        self._withdraw = weakref.finalize(self, _set, id(self), 0)
        _set(id(self), min(ram_budget // _SHARE_OF_BUDGET, _MOST_BYTES))
        owner.kept.pop(Claim, None)

    def close(self, finished: bool) -> None:
        kept, self._kept = self._kept, {}
        if finished:
            kept[Claim] = self
        else:
            self._withdraw()


def _set(claim: int, limit: int) -> None:
    _claims[claim] = limit
    if not limit:
        del _claims[claim]
    # A finalizer may run under any lock, so there is none: whoever sets the limit last has seen the last change.
    applied = None
    while applied != (wanted := max(list(_claims.values()), default=0)):
        recycler.set_limit(applied := wanted)


@contextmanager
def recycled() -> Iterator[None]:
    """For the arrays that this thread makes."""
    entered = recycler.enter()
    try:
        yield
    finally:
        if entered:
            recycler.leave()
