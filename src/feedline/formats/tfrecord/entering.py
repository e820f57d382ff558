"""Finds where a record begins in the middle of a plain TFRecord file, with no index.

A payload may itself hold TFRecord frames, but a chain of those breaks where the payload ends. So a header is accepted
if the chain of records from it is longer than this file's payloads seem to be. That does not depend on the offset where
the search began, so neighbouring blocks agree. If the answer is wrong, reading the block before it notices: see
`overrun`.
"""

from __future__ import annotations

import numpy as np

from feedline._native import framing
from feedline.errors import DataLossError
from feedline.failures import unskippable
from feedline.formats.access import DAMAGE
from feedline.formats.stream import Stream
from feedline.storage.files import read_range, stat

ANY_LENGTH = 2**64 - 1
_HEAD_BYTES = 8 << 10
# A chain is accepted with many records and few bytes, or few records and many bytes, as each may cost a request.
_MANY_RECORDS, _FEW_BYTES = 64, 16 << 10
_FEW_RECORDS, _MANY_BYTES = 2, 128 << 10
_LEAST_READ, _MOST_READ = 32 << 10, 1 << 20


def next_record_start(stream: Stream, offset: int) -> int:
    """The first offset from `offset` on where a record begins, or else the file's size. `stream` is new."""
    assert stream.size is not None
    stream.fill(_HEAD_BYTES)
    bounds, _, length = framing.scan(stream.data[:_HEAD_BYTES], ANY_LENGTH, False)
    longest = max(length + framing.OVERHEAD, int(np.diff(bounds).max(initial=0)))
    return _Search(stream.path, stream.size, longest).first_from(offset)


class _Search:
    """Searches one file for a header. `longest` is the size of the largest of the file's first records."""

    def __init__(self, path: str, size: int, longest: int) -> None:
        self._path, self._size, self._longest = path, size, longest
        # One read is to hold a whole chain of small records, or one header of large ones.
        usual = min(_MANY_RECORDS * longest, _MANY_BYTES) + 2 * longest if longest < _LEAST_READ else longest
        self._step = min(max(usual, _LEAST_READ), _MOST_READ)
        self._refused: set[int] = set()

    def _read(self, start: int, count: int) -> memoryview:
        end = min(start + count, self._size)
        if len(data := read_range(self._path, start, end)) < end - start:
            error = OSError(f"{self._path} changed while it was being read. Start again once nothing writes to it.")
            raise unskippable(error, "a file changed while it was being read")
        return memoryview(data)

    def first_from(self, offset: int) -> int:
        step = self._step
        while offset + framing.HEADER_BYTES <= self._size:
            data = self._read(offset, step)
            while (found := framing.find_header(data)) is not None:
                offset, data = offset + found, data[found:]
                if offset not in self._refused and self._leads_far(offset, data):
                    return offset
                self._refused.discard(offset)
                offset, data = offset + 1, data[1:]
            offset, step = offset + len(data) - framing.HEADER_BYTES + 1, min(2 * step, _MOST_READ)
        return self._size

    def _leads_far(self, start: int, data: memoryview) -> bool:
        """Whether the chain of records from the header at `start` is long enough. `data` begins with that header."""
        chain, at = list[int](), start
        while True:
            bounds, stop, length = framing.scan(data, ANY_LENGTH, False)
            chain += (bounds[:-1] + at).tolist()
            at, rest = at + int(bounds[-1]), len(data) - int(bounds[-1])
            if stop is framing.Stop.INCOMPLETE and rest >= framing.HEADER_BYTES:
                chain.append(at)
                at += length + framing.OVERHEAD
            if at == self._size or self._is_enough(len(chain) - 1, chain[-1] - start):
                return True
            if stop is framing.Stop.BAD_HEADER or at + framing.HEADER_BYTES > self._size:
                self._refused.update(chain)  # The chains from these later headers are shorter still.
                return False
            data = self._read(at, framing.HEADER_BYTES if length >= _LEAST_READ else self._step)

    def _is_enough(self, records: int, span: int) -> bool:
        if span < 2 * self._longest:
            return False
        return (records >= _MANY_RECORDS and span >= _FEW_BYTES) or (records >= _FEW_RECORDS and span >= _MANY_BYTES)


def overrun(stream: Stream, length: int) -> DataLossError:
    """Returns the error for a record of this length that begins at the stream's offset and runs past its block."""
    end, size = stream.offset + length + framing.OVERHEAD, stat(stream.path).size
    after = read_range(stream.path, end, end + framing.HEADER_BYTES) if end < size else b""
    if end != size and framing.announced_length(after) is None:
        return stream.damage(DAMAGE[framing.Stop.BAD_PAYLOAD])
    reason = (
        f"this record holds TFRecord data of its own, which the block from offset {stream.size} took for records of "
        "the file. Compress the file, so that it is read whole, or encode such payloads."
    )
    return unskippable(stream.damage(reason), "a file cannot be read in blocks")
