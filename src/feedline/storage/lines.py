"""The number of the line at an offset in a file, for error messages."""

from __future__ import annotations

import os
import threading
from functools import lru_cache

import numpy as np

from feedline.storage.files import FileStat, is_remote, read_range, stat

_STEP_BYTES = 64 << 10
_STEPS_A_READ = 64


def line_at(path: str, offset: int, lone_cr: bool = False) -> int:
    """Returns the line, from 1, of the byte at `offset` in a plain file. With `lone_cr`, a bare CR also ends a line.

    The file is read once, as far as it is asked about. After that, a call reads at most 64 KB.
    """
    address = path if is_remote(path) else os.path.abspath(path)
    return _line_ends(address, stat(address), lone_cr).before(offset) + 1


class _LineEnds:
    def __init__(self, path: str, lone_cr: bool) -> None:
        self._path, self._lone_cr = path, lone_cr
        self._totals = [0]  # The line ends before each multiple of `_STEP_BYTES`.
        self._lock = threading.Lock()

    def before(self, offset: int) -> int:
        step = offset // _STEP_BYTES
        with self._lock:
            while (known := len(self._totals) - 1) < step:
                steps = min(step - known, _STEPS_A_READ)
                data = read_range(self._path, known * _STEP_BYTES, (known + steps) * _STEP_BYTES + 1)
                for start in range(0, steps * _STEP_BYTES, _STEP_BYTES):
                    self._totals.append(self._totals[-1] + self._count(data, start, start + _STEP_BYTES))
        start = step * _STEP_BYTES
        data = read_range(self._path, start, offset + 1) if offset > start else b""
        return self._totals[step] + self._count(data, 0, offset - start)

    def _count(self, data: bytes, start: int, stop: int) -> int:
        """Counts the line ends from `start` to `stop`.

        The byte at `stop` tells whether a CR just before it is alone.
        """
        ends = int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:stop] == ord("\n")))
        if self._lone_cr and (returns := data.count(b"\r", start, stop)):
            ends += returns - data.count(b"\r\n", start, stop + 1)
        return ends


@lru_cache(maxsize=1024)
def _line_ends(path: str, state: FileStat, lone_cr: bool) -> _LineEnds:
    """Returns a file's cached line counter. `state` is part of the key, so that a changed file is counted again."""
    return _LineEnds(path, lone_cr)
