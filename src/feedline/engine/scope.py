"""Cancellation, which reaches every thread that works for a closed iterator."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic

# A thread cannot be killed. One that is stuck in a user's function this long is left to clean up when it returns.
PATIENCE_SECONDS = 2.0


class Cancelled(BaseException):
    """Unwinds work that nobody waits for any more. It is no `Exception`, so that no handler takes it for a fault."""


class Scope:
    """A unit of cancellation. Cancelling it cancels the scopes within it, and calls the callbacks given to `watch`."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.cancelled = False
        self._process = os.getpid()
        self._wakers: dict[Callable[[], None], None] = {}
        self._parent = parent
        self._outermost: Scope | None = parent and (parent._outermost or parent)
        self._deadline: float | None = None
        self._gave_up = -PATIENCE_SECONDS
        if parent:
            parent.watch(self.cancel)

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy. The child has none of the threads, which may have left locks held."""
        return self._process != os.getpid()

    def watch(self, wake: Callable[[], None]) -> None:
        # With no lock, a race may call `wake` twice, but never fails to call it.
        self._wakers[wake] = None
        if self.cancelled:
            wake()

    def unwatch(self, wake: Callable[[], None]) -> None:
        self._wakers.pop(wake, None)

    def cancel(self) -> None:
        if self.inherited:
            return
        self._deadline = self._deadline or monotonic() + PATIENCE_SECONDS
        self.cancelled = True
        wakers, self._wakers = self._wakers, {}
        for wake in list(wakers):
            wake()
        if self._parent:
            self._parent.unwatch(self.cancel)

    def patience(self) -> float:
        """Returns how many more seconds closing may wait for threads.

        All the stages of a pass share one time limit, also when an error ends them.
        """
        root, now = self._outermost or self, monotonic()
        if now < root._gave_up + PATIENCE_SECONDS / 2:
            return 0.0
        return max(0.0, min(scope._deadline or now + PATIENCE_SECONDS for scope in (self, root)) - now)

    def give_up(self) -> None:
        """Notes that a wait for threads timed out, so that the other stages do not wait again."""
        (self._outermost or self)._gave_up = monotonic()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled
