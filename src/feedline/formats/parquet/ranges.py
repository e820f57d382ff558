"""A remote Parquet file, of which only the footer and the wanted column chunks are fetched, each once."""

from __future__ import annotations

import io
import os
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from feedline.failures import unskippable
from feedline.storage import buffering, reads, remote
from feedline.storage.files import FileStat, read_range, stat
from feedline.storage.ranges import LEAST_REQUEST

# About this many bytes are fetched at a time, however large a row group is.
WINDOW_BYTES = 16 << 20
_LEAST_PIECE_BYTES = 1 << 20  # Arrow asks for this much of a column chunk at a time.
_GAP_BYTES = 4096  # Fetching a gap of this size costs less than making another request.
_TAIL_BYTES = 16 << 10
_REMEMBERED_BYTES = 128 << 20


def window_bytes() -> int:
    return min(WINDOW_BYTES, max(buffering.allowance(), LEAST_REQUEST)) if buffering.is_reduced() else WINDOW_BYTES


class _Tails:
    """Caches the ends of recently opened files, so that one download serves the schema, the length and the rows."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._held: OrderedDict[tuple[str, FileStat], bytes] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, path: str, version: FileStat) -> bytes | None:
        return self._held.get((path, version))

    def put(self, path: str, version: FileStat, tail: bytes) -> None:
        with self._lock:
            if version.modified is not None and (path, version) not in self._held:
                self._held[path, version] = tail
                self._bytes += len(tail)
            while self._bytes > _REMEMBERED_BYTES:
                self._bytes -= len(self._held.popitem(last=False)[1])


_tails = _Tails()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at a fork.
    os.register_at_fork(after_in_child=_tails.clear)


@dataclass
class _Run:
    """Bytes that are read in order, and fetched `step` at a time. `data` are those from `offset` on."""

    start: int
    end: int
    step: int
    offset: int = 0
    data: bytes = b""


class RangedFile(io.RawIOBase):
    """One version of a file. `expect` says what will be read next."""

    def __init__(self, path: str) -> None:
        if reads.thread.reads:
            reads.thread.reads.note_path(path)
        self._path, self._version = path, stat(path)
        if self._version.size < 0:
            raise io.UnsupportedOperation(f"The server does not tell the size of {path}. Download the file first.")
        self._offset = 0
        self._runs: list[_Run] = []
        self.tail = _tails.get(path, self._version) or self._fetch_tail()

    def _fetch_tail(self) -> bytes:
        """Fetches the footer, and perhaps some bytes before it. The last 8 bytes are its length and a magic number."""
        size = self._version.size
        tail = read_range(self._path, max(0, size - _TAIL_BYTES), size) if size else b""
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail.endswith(b"PAR1") and len(tail) < length <= size:
            tail = read_range(self._path, size - length, size - len(tail)) + tail
        self._check_version()
        _tails.put(self._path, self._version, tail)
        return tail

    def _check_version(self) -> None:
        if stat(self._path) != self._version:
            error = OSError(f"{self._path} changed while it was being read. Start again once nothing writes to it.")
            raise unskippable(error, "a file changed while it was being read")

    def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        tail_start = self._version.size - len(self.tail)

        def fetch(bounds: tuple[int, int]) -> bytes:
            start, end = bounds
            head = read_range(self._path, start, min(end, tail_start)) if start < min(end, tail_start) else b""
            if len(head) < min(end, tail_start) - start:  # Arrow would take this for damage, which may be skipped.
                raise ConnectionError(f"The server sent only {len(head)} of {end - start} bytes. Try again.")
            return head + self.tail[max(0, start - tail_start) : max(0, end - tail_start)]

        try:
            return remote.map_requests(fetch, ranges)
        finally:  # Check after a failure too, since a changed file may be the cause.
            if any(start < tail_start for start, _ in ranges):
                self._check_version()

    def expect(self, chunks: Sequence[range], stops_early: bool = False) -> None:
        """Starts fetching these column chunks, and drops the earlier ones. With `stops_early`, requests are small."""
        least = max(buffering.within(_LEAST_PIECE_BYTES), LEAST_REQUEST)
        window = least if stops_early else window_bytes()
        total = sum(map(len, chunks))
        runs = self._runs = []
        for chunk in sorted(chunks, key=lambda chunk: chunk.start):
            # The columns of a large row group are read side by side, so each gets its share of the window.
            step = min(len(chunk), max(least, window * len(chunk) // max(1, total)))
            last = runs[-1] if runs else None
            if (
                last
                and last.start + last.step == last.end
                and step == len(chunk)
                and chunk.start - last.end <= _GAP_BYTES
            ):
                last.end = max(last.end, chunk.stop)
                last.step = last.end - last.start
            else:
                runs.append(_Run(chunk.start, chunk.stop, step, chunk.start))
        for run, data in zip(runs, self._fetch([(run.start, run.start + run.step) for run in runs])):
            run.data = data

    def read(self, size: int = -1, /) -> bytes:
        start = self._offset
        end = self._version.size if size < 0 else min(start + size, self._version.size)
        number = bisect_right(self._runs, start, key=lambda run: run.start) - 1
        run = self._runs[number] if number >= 0 else None
        if run is None or start < run.offset or end > run.end:
            (data,) = self._fetch([(start, end)])
        else:
            if (held := run.offset + len(run.data)) < end:
                # A little is kept behind, since INT96 columns have a second reader that follows the first.
                kept = min(held, max(run.offset, start - 2 * buffering.within(_LEAST_PIECE_BYTES)))
                (more,) = self._fetch([(held, min(run.end, max(end, held + run.step)))])
                run.offset, run.data = kept, run.data[kept - run.offset :] + more
            data = run.data[start - run.offset : end - run.offset]
        self._offset += len(data)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._offset = offset + (0, self._offset, self._version.size)[whence]
        return self._offset
