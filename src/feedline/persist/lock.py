"""The lock for writing to one entry of a cache. Taking it never blocks, and a killed run never keeps it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import time

LOCK = "feedline.lock"
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LATELY_SECONDS = 120  # Several times the longest pause between segments.


class Busy(OSError):
    """Another run has the entry."""


class Lock:
    """An exclusive lock on a cache entry. Raises `Busy` if another run holds it.

    On a file system without `flock`, a live writer cannot be told from a dead one, so the newest writer takes over and
    the other stops. With `polite`, a writer that has written recently is assumed to be alive, and keeps the lock.
    """

    def __init__(self, folder: str, polite: bool = False) -> None:
        self._path, self._token = os.path.join(folder, LOCK), b""
        self._file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            lately = os.fstat(self._file.fileno()).st_size and time.time() - os.stat(folder).st_mtime < _LATELY_SECONDS
            if error.errno not in _UNSUPPORTED or (polite and lately):
                self._file.close()
                raise (Busy() if error.errno in (errno.EAGAIN, *_UNSUPPORTED) else error) from None
            self._token = os.urandom(8).hex().encode()
            self._file.truncate(0)
            self._file.write(self._token)
            os.fsync(self._file.fileno())
        self._process = os.getpid()

    def check(self) -> None:
        if self._token:
            with open(self._path, "rb") as file:  # Opening again makes a network file system fetch it.
                if not file.read().endswith(self._token):
                    raise Busy

    def release(self) -> None:
        with self._file, contextlib.suppress(OSError):
            if self._process != os.getpid():
                return
            if self._token:
                self.check()
                self._file.truncate(0)
            else:
                fcntl.flock(self._file, fcntl.LOCK_UN)  # A forked child may still have the descriptor.
