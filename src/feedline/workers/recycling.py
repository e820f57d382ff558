"""While any pass runs, the memory of its freed arrays is kept for the next ones. Page faults cost more than copies."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from feedline._native import recycler
from feedline.engine.origin import Origin, State

_MOST_BYTES = 96 << 20
_SHARE_OF_BUDGET = 16
_claims: dict[int, int] = {}


@dataclass
class _Waiting(State):
    claim: Claim | None = None

    def release(self) -> None:
        self.claim = None


class Claim:
    """Keeps the memory recycler on for a pass. After a finished pass it stays on for the next, while `owner` lives."""

    def __init__(self, owner: Origin, ram_budget: int) -> None:
        self._waiting: _Waiting | None = owner.state(_Waiting)
        self._withdraw = weakref.finalize(self, _set, id(self), 0)
        _set(id(self), min(ram_budget // _SHARE_OF_BUDGET, _MOST_BYTES))
        self._waiting.release()

    def close(self, finished: bool) -> None:
        waiting, self._waiting = self._waiting, None
        if finished and waiting:
            waiting.claim = self
        else:
            self._withdraw()


def _set(claim: int, limit: int) -> None:
    _claims[claim] = limit
    if not limit:
        del _claims[claim]
    # A finalizer may run under any lock, so none is taken here. The loop repeats until the limit matches the claims.
    applied = None
    while applied != (wanted := max(list(_claims.values()), default=0)):
        recycler.set_limit(applied := wanted)


@contextmanager
def recycled() -> Iterator[None]:
    """Makes the arrays that this thread creates in the block use recycled memory."""
    entered = recycler.enter()
    try:
        yield
    finally:
        if entered:
            recycler.leave()
