"""Limits the buffer size of each open file. The limit is lower when many files are read at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

AMPLE_BYTES = 4 << 20
LEAST_BYTES = 16 << 10

_allowance: ContextVar[int] = ContextVar("feedline allowance", default=AMPLE_BYTES)


def allowance() -> int:
    """Returns the limit, in bytes, on each buffer of the file that this thread is reading."""
    return _allowance.get()


def is_reduced() -> bool:
    return _allowance.get() < AMPLE_BYTES


def within(nbytes: int) -> int:
    """A buffer's usual size, or the allowance if that is less."""
    return min(nbytes, _allowance.get())


@contextmanager
def allowing(nbytes: int) -> Iterator[None]:
    token = _allowance.set(nbytes)
    try:
        yield
    finally:
        _allowance.reset(token)
