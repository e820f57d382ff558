"""Locks for what several threads can reach: users' objects, and the global random generators.

The training loop (the trainer) uses the global generators too, and takes no locks. So they are borrowed only while it
waits for an element, and their state is restored before it continues.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from feedline.engine.scope import Cancelled, Scope
from feedline.engine.statistics import nesting

if TYPE_CHECKING:
    from feedline.functions.generators import Generator

_POLL_SECONDS = 0.05


class _Thread(threading.local):
    scope: Scope | None = None  # Set on a window's threads. Any other thread is the trainer's.
    turn: Turn | None = None
    waiting = False
    idle = 0.0  # The seconds spent waiting for turns.
    seed: int | None = None  # The seed of the element that a function is being called on.
    nested_passes = 0  # Counts the passes begun on this thread, since a pipeline inside a function uses that seed too.


class _Process:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.held: set[Hashable] = set()
        self.borrower: Turn | None = None
        self.trainers_waiting = self.queued = 0


thread, _process = _Thread(), _Process()
os.register_at_fork(after_in_child=_process.__init__)  # type: ignore[misc]


class Turn:
    """Locks `resources` and borrows `generators`. It takes everything at once, so two turns cannot deadlock."""

    def __init__(self, resources: frozenset[Hashable], generators: Sequence[Generator] = ()) -> None:
        self._resources, self._generators = resources, generators
        self._scope = thread.scope
        self._theirs: list[Any] | None = None
        self._ours: list[Any] | None = None
        self._outer: Turn | None = None
        self._holding = False

    def __enter__(self) -> Self:
        self._outer = thread.turn
        if self._outer:
            self._outer.pause()
        self.resume()
        return self

    def __exit__(self, *error: object) -> None:
        self._release()
        if self._outer:
            self._outer.resume()

    def check(self) -> None:
        """Raises if the trainer has taken the generators back from a pass that it closed."""
        if self._generators and _process.borrower is not self:
            raise Cancelled

    def pause(self) -> None:
        """Releases the turn while its function reads another dataset, whose threads may need the same resources."""
        self._ours = [generator.get() for generator in self._generators]
        self._release()

    def resume(self) -> None:
        with _process.changed:
            if not self._is_free():
                self._wait()
            _process.held |= self._resources
            self._holding, thread.turn = True, self
            if self._generators:
                self._theirs, _process.borrower = [generator.get() for generator in self._generators], self
                for generator, state in zip(self._generators, self._ours or ()):
                    generator.set(state)

    def _is_free(self) -> bool:
        if self._generators and (_process.borrower or (self._scope and not _process.trainers_waiting)):
            return False
        return _process.held.isdisjoint(self._resources)

    def _wait(self) -> None:
        start = perf_counter()
        _process.queued += 1
        try:
            if self._scope:
                self._scope.watch(_wake)
            while not self._is_free():
                if self._scope:
                    self._scope.check()
                _process.changed.wait()
        finally:
            _process.queued -= 1
            thread.idle += perf_counter() - start
            nesting.seconds += perf_counter() - start

    def _give_back(self) -> None:
        if _process.borrower is self:
            for generator, state in zip(self._generators, self._theirs or ()):
                generator.set(state)
            _process.borrower = None

    def _release(self) -> None:
        with _process.changed:
            if self._holding:
                self._give_back()
                _process.held -= self._resources
                self._holding, thread.turn = False, None
                _process.changed.notify_all()


def _wake() -> None:
    with _process.changed:
        _process.changed.notify_all()


def take_generators_back() -> None:
    """Restores the borrowed generators if the borrower's pass was closed, since its call may be stuck."""
    with _process.changed:
        borrower = _process.borrower
        if borrower and (borrower._scope.cancelled if borrower._scope else borrower is thread.turn):
            borrower._give_back()
            _process.changed.notify_all()


@contextmanager
def waiting() -> Iterator[None]:
    """Marks this thread as waiting for a dataset's elements, so that others may use its resources and generators."""
    turn, trainer = thread.turn, thread.scope is None and not thread.waiting
    if turn:
        turn.pause()
    if trainer:
        with _process.changed:
            thread.waiting = True
            _process.trainers_waiting += 1
            if _process.queued:
                _process.changed.notify_all()
    try:
        yield
    finally:
        if trainer:
            with _process.changed:
                thread.waiting = False
                _process.trainers_waiting -= 1
                while _process.borrower and not _process.trainers_waiting:
                    if not _process.changed.wait(_POLL_SECONDS):
                        take_generators_back()
        if turn:
            turn.resume()
