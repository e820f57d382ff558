"""The number of the line at an offset in a file, for error messages."""

from __future__ import annotations

import os
import threading
from functools import lru_cache

import numpy as np

from feedline.storage.files import FileStat, is_remote, read_range, stat

_STEP_BYTES = 64 << 10
_STEPS_A_READ = 64


def line_at(path: str, offset: int) -> int:
    """The line, from 1, that holds the byte at `offset` of a plain file. Lines end at LF.

    The file is read once, as far as it is asked about. After that, a call reads at most 64 KB.
    """
    address = path if is_remote(path) else os.path.abspath(path)
    return _line_ends(address, stat(address)).before(offset) + 1


class _LineEnds:
    def __init__(self, path: str) -> None:
        self._path = path
        self._totals = [0]  # The line ends before each multiple of `_STEP_BYTES`.
        self._lock = threading.Lock()

    def before(self, offset: int) -> int:
        step = offset // _STEP_BYTES
        with self._lock:
            while (known := len(self._totals) - 1) < step:
                steps = min(step - known, _STEPS_A_READ)
                data = read_range(self._path, known * _STEP_BYTES, (known + steps) * _STEP_BYTES)
                for start in range(0, steps * _STEP_BYTES, _STEP_BYTES):
                    self._totals.append(self._totals[-1] + _count(data[start : start + _STEP_BYTES]))
        start = step * _STEP_BYTES
        return self._totals[step] + (_count(read_range(self._path, start, offset)) if offset > start else 0)


def _count(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


@lru_cache(maxsize=1024)
def _line_ends(path: str, state: FileStat) -> _LineEnds:
    """`state` is part of the key, so that a file that has changed is counted again."""
    return _LineEnds(path)
