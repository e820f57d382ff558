"""Limits how many open files keep a descriptor between reads. Other local files are reopened for each read."""

from __future__ import annotations

import errno
import io
import os
import resource
import stat
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from feedline.failures import unskippable
from feedline.storage import buffering

MOST_KEPT = 128

_keepers: dict[int, weakref.ref[io.RawIOBase]] = {}


def _most_kept() -> int:
    if buffering.is_reduced():
        return MOST_KEPT
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 16 if limit == resource.RLIM_INFINITY else max(MOST_KEPT, limit // 8)


def may_keep(file: io.RawIOBase, times: int = 1) -> bool:
    """Whether the file may keep its descriptor or connection. If so, it counts against the limit until it is closed.

    `times` multiplies the limit, for a file that would be very slow without one.
    """
    # There is no lock, since threads that race only keep a few more.
    if len(_keepers) >= MOST_KEPT:
        for key, reference in _keepers.copy().items():
            if (keeper := reference()) is None or keeper.closed:
                _keepers.pop(key, None)
        if len(_keepers) >= times * _most_kept():
            return False
    _keepers[id(file)] = weakref.ref(file)
    return True


def open_local(path: str) -> io.RawIOBase:
    file = io.FileIO(path)
    if may_keep(file) or not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
        return file
    file.close()
    return ReopenedFile(path, status)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    """Identifies a version of a file. The inode is not enough, since a new file may reuse that of a deleted one."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class ReopenedFile(io.RawIOBase):
    """One version of a regular file, which is opened for each read, until someone asks for its `fileno`."""

    mode = "rb"

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.name, self._path, self._status = path, os.path.realpath(path), status
        self._offset = 0
        self._kept: io.FileIO | None = None

    def _reopen(self) -> io.FileIO:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        try:
            file = io.FileIO(self._path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise self._changed("was removed") from None
        if _identity(os.fstat(file.fileno())) != _identity(self._status):
            file.close()
            raise self._changed("changed or was replaced")
        file.seek(self._offset)
        return file

    def _changed(self, how: str) -> OSError:
        error = OSError(f"{self.name} {how} while it was being read. Start again once nothing writes to it.")
        return unskippable(error, "a file changed while it was being read")

    def _opened(self) -> AbstractContextManager[io.FileIO]:
        return nullcontext(self._kept) if self._kept else self._reopen()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._opened() as file:
            count = file.readinto(buffer) or 0
        self._offset += count
        return count

    def readall(self) -> bytes:
        with self._opened() as file:
            data = file.readall()
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._kept:
            return self._kept.seek(offset, whence)
        offset += (0, self._offset, self._status.st_size)[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start", self.name)
        self._offset = offset
        return offset

    def fileno(self) -> int:
        self._kept = self._kept or self._reopen()
        return self._kept.fileno()

    def close(self) -> None:
        if self._kept:
            self._kept.close()
        super().close()
