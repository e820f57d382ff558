"""Detects ranks whose `distribute` reads different streams, through the job's key-value store and no collective.

Passes that ranks begin between the same two collectives belong together. Each rank lists its passes under the sequence
number of that collective, and compares them with those of the next rank in a ring.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

from feedline.engine.store import Store, lost, prefix_of, stores

_WAIT_SECONDS = 2.0
_STORE_SECONDS = 5.0
# A GPU's queue lets a rank issue about this many collectives before its neighbour has joined the first.
_RUN_AHEAD = 1024
_WAY_OUT = (
    "Their shares would overlap and miss elements. Use the same seeds, files and stages on every rank, call "
    "iterate(epoch=) or set_epoch alike on all of them, and use peek() for a look at the data on one rank."
)

_absent: set[str] = set()  # Datasets for which a wait for the next rank has timed out.


class _Entry(NamedTuple):
    place: int
    recipe: list[str]
    draws: str
    sequence: int


def begin(dataset: str, ranks: tuple[int, int]) -> Agreement | None:
    """Starts the comparison for a pass, at its first element. Returns None if there is no rank to compare with."""
    for store in stores() if ranks[1] > 1 else ():
        if store.ranks() == ranks:
            return Agreement(dataset, ranks, id(store.group), store.sequence() or 0)
    return None


class Agreement:
    """Compares one pass of this rank with the next rank's.

    It holds no reference to the process group, so that the job can destroy the group.
    """

    _appending = threading.Lock()

    def __init__(self, dataset: str, ranks: tuple[int, int], group: int, sequence: int) -> None:
        self._dataset, self._group = dataset, group
        self._rank, self._neighbour = ranks[0], (ranks[0] + 1) % ranks[1]
        self._previous = (ranks[0] - 1) % ranks[1]
        self._prefix = f"{prefix_of(dataset)}/{sequence}"
        self._ours: _Entry | None = None
        self._checks = 0
        self._matched = self._settled = False

    def publish(self, recipe: list[str], draws: str) -> None:
        """Writes this pass to the store, once, and waits briefly to compare it with the neighbour's."""
        if self._ours or self._settled:
            return
        with self._appending:
            self._ours = self._ask(self._append, list(recipe), draws)
        deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.001
        while self._ours and not self._settled and not self._match(self._ours) and self._dataset not in _absent:
            left = deadline - time.monotonic()
            if left <= 0:
                _absent.add(self._dataset)
                return
            time.sleep(min(pause, left))
            pause = min(2 * pause, 0.05)

    def check(self, final: bool = False) -> None:
        """Raises if the neighbour's pass differs. Only calls 1, 2, 4, 8 and so on, and the final one, ask the store."""
        if not self._ours or self._settled:
            return
        self._checks += 1
        if (self._checks & (self._checks - 1) and not final) or not self._match(self._ours):
            return
        now = self._sequence()
        if now is None:
            self._settled = True  # Without a count of collectives, an extra pass looks like a faster rank.
            return
        theirs = self._ask(self._read, self._neighbour, "last")
        if theirs and theirs.place > self._ours.place and now > theirs.sequence:
            # This rank may have begun later passes too, while this one was still open.
            ours = self._ask(self._read, self._rank, "last")
            if ours and theirs.place > ours.place and theirs.draws != ours.draws:
                raise self._differ("are on different passes, since one made a pass alone", ours.draws, theirs.draws)
        self._settled |= now > self._ours.sequence + _RUN_AHEAD

    def compare_length(self, repetition: int, length: int) -> None:
        """Raises if a neighbour's stream ended after another number of elements. The later of two ranks notices."""
        if not self._ours or self._group in lost:
            return
        key = f"{self._ours.place}/length {repetition}"
        self._ask(self._write, key, _Entry(length, [], self._ours.draws, 0))
        for rank in dict.fromkeys((self._neighbour, self._previous)):
            theirs = self._ask(self._read, rank, key)
            if theirs and theirs.draws == self._ours.draws and theirs.place != length:
                raise ValueError(
                    f"distribute() had {length} elements on rank {self._rank}, and {theirs.place} on rank {rank}, so "
                    "some were lost and some repeated. A generator or a filter before it must give the same on every "
                    "rank, and an element that ignore_errors skips must fail on all. Move such stages after it."
                )

    def _write(self, store: Store, key: str, entry: _Entry) -> None:
        store.set(f"{self._prefix}/{self._rank}/{key}", json.dumps(entry))

    def _match(self, ours: _Entry) -> bool:
        """Returns whether the neighbour has listed a pass in the same place. Raises if that pass differs from ours."""
        if not self._matched and (theirs := self._ask(self._read, self._neighbour, ours.place)):
            _absent.discard(self._dataset)
            for own, other in zip_longest(ours.recipe, theirs.recipe, fillvalue="(nothing more)"):
                if own != other:
                    raise self._differ("built different pipelines before distribute()", own, other)
            if ours.draws != theirs.draws:
                raise self._differ("have different seeds or are on different passes", ours.draws, theirs.draws)
            self._matched = True
        return self._matched

    def _differ(self, problem: str, ours: str, theirs: str) -> ValueError:
        self._settled = True  # Closing the pass must not raise it again.
        return ValueError(
            f"Ranks {self._rank} and {self._neighbour} {problem}.\n"
            f"  rank {self._rank}: {ours}\n  rank {self._neighbour}: {theirs}\n{_WAY_OUT}"
        )

    def _append(self, store: Store, recipe: list[str], draws: str) -> _Entry:
        # Each entry has its own key, so that a long list costs no more to extend or to read.
        last = self._read(store, self._rank, "last")
        entry = _Entry(last.place + 1 if last else 0, recipe, draws, store.sequence() or 0)
        self._write(store, "last", entry._replace(recipe=[]))
        self._write(store, str(entry.place), entry)
        return entry

    def _read(self, store: Store, rank: int, place: int | str) -> _Entry | None:
        text = store.get(f"{self._prefix}/{rank}/{place}")
        return _Entry(*json.loads(text)) if text else None

    def _store(self) -> Store | None:
        return next((store for store in stores() if id(store.group) == self._group), None)

    def _sequence(self) -> int | None:
        store = self._store()
        return store.sequence() if store else None

    def _ask(self, request: Callable[..., _Entry | None], *arguments: Any) -> _Entry | None:
        """Makes a request to the store, and returns None if it fails or times out.

        It runs on a thread, since a store whose host has frozen blocks its callers for minutes.
        """
        answers: list[_Entry | None] = []

        def run(store: Store) -> None:
            try:
                answers.append(request(store, *arguments))
            except Exception:  # The store's host may have finished first, which is no fault of this rank.
                return

        if store := self._store():
            thread = threading.Thread(target=run, args=(store,), name="feedline-agreement", daemon=True)
            thread.start()
            thread.join(_STORE_SECONDS)
            if answers:
                return answers[0]
            lost.add(self._group)  # After a missed entry, the ranks would compare the wrong passes with each other.
        self._settled = True
        return None


def _leave_stores_to_the_parent() -> None:
    """Keeps a forked child from using the stores. It shares its parent's connection, so their messages would mix."""
    Agreement._appending = threading.Lock()
    lost.update(id(store.group) for store in stores())


os.register_at_fork(after_in_child=_leave_stores_to_the_parent)
