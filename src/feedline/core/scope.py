"""Cancellation, which reaches every thread that works for a closed iterator."""

from __future__ import annotations

import os
from collections.abc import Callable


class Cancelled(BaseException):
    """Unwinds work that nobody waits for any more. It is no `Exception`, so that no handler takes it for a fault."""


class Scope:
    """Cancelling a scope cancels those within it, and wakes whoever asked to be woken."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.cancelled = False
        self._process = os.getpid()
        self._wakers: dict[Callable[[], None], None] = {}
        self._parent = parent
        if parent:
            parent.watch(self.cancel)

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy. Its threads did not come along, and may have left locks held."""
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
        self.cancelled = True
        wakers, self._wakers = self._wakers, {}
        for wake in list(wakers):
            wake()
        if self._parent:
            self._parent.unwatch(self.cancel)

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled
