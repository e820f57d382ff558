"""Which failures of reading a file `ignore_errors` may skip."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from feedline.errors import DataLossError
from feedline.failures import unskippable
from feedline.redaction import scrubbed

_Error = TypeVar("_Error", bound=BaseException)


def unreadable(error: _Error) -> _Error:
    """Marks the error of a file that is missing, unreadable or of another format, which must not be skipped."""
    return unskippable(error, "a file is missing, unreadable or of the wrong format")


@contextmanager
def reading() -> Iterator[None]:
    """Marks every error from opening or reading a file as unskippable, except `DataLossError`."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, DataLossError):
            unreadable(scrubbed(error))
        raise
