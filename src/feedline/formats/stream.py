"""A sliding view of a file's content, inflated if need be, for the formats that are one run of bytes."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from feedline._native import spans_between
from feedline.elements.chunk import SMALL_RECORD, Columns, Spans
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.formats.protocol import PlacedChunk
from feedline.storage import buffering, progress
from feedline.storage.compression import READABLE, InflateError, compression_name, inflate
from feedline.storage.content_encoding import is_decoded
from feedline.storage.detection import open_detecting
from feedline.storage.failures import unreadable
from feedline.storage.files import is_remote

BLOCK_BYTES = 1 << 20
_FIRST_BLOCK_BYTES = 64 << 10


def settle_options(options: Any) -> None:
    """Checks the `compression` and `buffer_size` of a frozen format, and normalises the name of the compression."""
    if options.compression is not None:
        object.__setattr__(options, "compression", compression_name(options.compression))
    if options.buffer_size is not None and options.buffer_size < -1:
        raise ValueError(f"buffer_size must not be negative, and is {options.buffer_size}")


class Stream:
    """`data` is the content from `offset` on, as far as it has been read, and `record` counts the elements before it.

    `size` is None unless it is known without reading. `data` is overwritten by the next `fill`.
    """

    def __init__(self, path: str, file: io.BufferedReader, compression: str, buffer_size: int | None) -> None:
        self.path = path
        self.compression = compression
        self.size = None if compression else _size_of(file)
        self.offset = 0
        self.record = 0
        self._is_counted = True  # If not, `record` counts only from where the file was entered.
        self.data = self._memory = self._inflated = memoryview(b"")
        self._file = file
        self._pieces = inflate(file, compression, path) if compression else None
        self._fault: str | None = None
        self._lent = self._saw_end = False
        self.is_part = False  # The file goes on after `size`.
        self._filled = 0  # Where `data` ends in `_memory`.
        self._block_bytes = min(buffer_size, CHUNK_BYTES) if buffer_size and buffer_size > 0 else BLOCK_BYTES

    def fill_block(self, at_least: int) -> bool:
        """Reads about a block, or less at the file's start. Tells whether `data` holds `at_least` bytes."""
        block = min(buffering.within(self._block_bytes), max(8 * len(self._memory), _FIRST_BLOCK_BYTES))
        if len(self.data) < (at_least if self._saw_end else max(at_least, block // 2)):
            self._saw_end = not self.fill(max(at_least, block))
        return len(self.data) >= at_least

    def fill(self, count: int) -> bool:
        """Reads until `data` holds `count` bytes, and tells whether it does. Memory grows only as bytes arrive."""
        while (held := len(self.data)) < count:
            goal = min(count, max(2 * held, CHUNK_BYTES, (self.size or 0) - self.offset))
            if self._lent or not goal <= len(self._memory) <= 4 * max(goal, buffering.within(BLOCK_BYTES)):
                self._memory, self._lent = np.empty(goal, np.uint8).data, False
            self._memory[:held] = self.data
            self._filled = held + self._read_into(self._memory[held:goal])
            self.data = self._memory[: self._filled]
            if len(self.data) < goal:
                return False
        return True

    def _read_into(self, out: memoryview) -> int:
        if self._pieces is None:
            if self.size:
                at = self.offset + len(self.data)
                progress.report(at / self.size)
                out = out[: max(self.size - at, 0)] if self.is_part else out
            return self._file.readinto(out)
        progress.report(0.0)
        done = 0
        while done < len(out):
            try:
                self._inflated = self._inflated or memoryview(next(self._pieces))
            except InflateError as error:
                self._fault = str(error)
                break
            except StopIteration:
                break
            part, self._inflated = self._inflated[: len(out) - done], self._inflated[len(out) - done :]
            out[done : done + len(part)] = part
            done += len(part)
        return done

    def move_to(self, offset: int) -> bool:
        """Moves the view, and tells whether the content reaches that far. Going back needs a known `size`."""
        if self.size is not None and not 0 <= offset - self.offset <= len(self.data):
            if offset > self.size:
                return False
            self.data, self.offset = self.data[:0], self._file.seek(offset)
        while offset - self.offset > len(self.data):
            self.data, self.offset = self.data[:0], self.offset + len(self.data)
            if not self.fill(min(offset - self.offset, BLOCK_BYTES)):
                return False
        self.data, self.offset = self.data[offset - self.offset :], offset
        return True

    def stop_reading_ahead(self) -> None:
        """Stops buffering a local file, so that only what `fill` asks for is read. It suits seeking between headers."""
        if self.seeks_cheaply:
            self._file.raw.seek(self.offset + len(self.data), os.SEEK_SET)
            self._file = io.BufferedReader(self._file.raw, 1)

    def read_at(self, offset: int, count: int) -> bytes:
        """Up to so many bytes of a file that `seeks_cheaply`, in one system call. The view does not move."""
        return os.pread(self._file.fileno(), count, offset)

    def end_at(self, end: int | None) -> None:
        """Makes an uncompressed file appear to end at this offset."""
        if end is not None and self.size is not None and end < self.size:
            self.size, self.is_part = end, True
            cut = max(self.offset + len(self.data) - end, 0)
            self.data, self._filled = self.data[: len(self.data) - cut], self._filled - cut

    def resume(self, place: Json) -> None:
        offset, record = place
        self.record, self._is_counted = record or 0, record is not None
        if not self.move_to(offset):
            raise unreadable(self.ended_early("the file ends before the saved position", offset))

    def take_spans(self, bounds: Indices, lead: int = 0, trail: int = 0) -> PlacedChunk:
        """Moves past the records between the `bounds` of `data`, and returns them without `lead` and `trail` bytes."""
        first = self._filled - len(self.data)
        records = Spans((self._memory.obj,), spans_between(bounds, first + lead, first - trail))
        if bounds[-1] > SMALL_RECORD * len(records):
            return self.take_block(Columns(records.tree, len(records)), bounds)
        if 4 * bounds[-1] < len(self._memory):  # Copy them, so that a few records do not keep the whole buffer alive.
            return self.take_block(records.packed(), bounds)
        self._lent = True  # The records keep this buffer, so the next `fill` must allocate another.
        return self.take_block(records, bounds)

    def take_block(self, records: Columns, bounds: Indices) -> PlacedChunk:
        """Moves past `records`, which lie between the `bounds` of `data`, and returns them as a block."""
        block = PlacedChunk(
            records, partial(_place_after, self.offset, self.record if self._is_counted else None, bounds)
        )
        self.move_to(self.offset + int(bounds[-1]))
        self.record += len(records)
        return block

    def damage(self, reason: str, offset: int | None = None) -> DataLossError:
        record = self.record if self._is_counted else -1
        return DataLossError(reason, self.path, self.offset if offset is None else offset, record)

    def ended_early(self, detail: str, offset: int | None = None) -> DataLossError:
        return self.damage(self._fault or f"truncated: {detail}", offset)

    @property
    def seeks_cheaply(self) -> bool:
        return self.size is not None and not is_remote(self.path)

    @property
    def is_broken(self) -> bool:
        """Whether the compressed stream has turned out to be cut or damaged."""
        return self._fault is not None

    def check_end(self) -> None:
        """Raises if the content, which has run out, did so because the compressed stream is cut or damaged."""
        if self._fault:
            raise self.damage(self._fault)


def _place_after(offset: int, record: int | None, bounds: Indices, count: int) -> Json:
    return [offset + int(bounds[count]), None if record is None else record + count]


def _size_of(file: io.BufferedReader) -> int | None:
    try:
        # Asking the raw file keeps what has been buffered.
        position = file.raw.tell()
        size = file.raw.seek(0, os.SEEK_END)
    except OSError:  # A pipe, or a server that does not tell.
        return None
    file.raw.seek(position, os.SEEK_SET)
    return size if size >= position else None


@contextmanager
def open_stream(
    path: str,
    compression: str | None,
    is_plain: Callable[[bytes], bool] | None = None,
    buffer_size: int | None = None,
    *,
    any_bytes: bool = False,
) -> Iterator[Stream]:
    """Opens a file as a `Stream`, and detects its compression if that is None.

    Text needs neither `is_plain` nor `any_bytes`: see `open_detecting`.
    """
    file, found = open_detecting(path, compression, is_plain, any_bytes)
    with file:
        if found and found not in READABLE:
            raise wrong_format(f"this is a {found} file. Unpack it: only {', '.join(READABLE)} can be read.", path)
        if compression and found != compression and not is_decoded(file) and file.peek():
            raise wrong_format(wrong_compression(compression, found), path)
        yield Stream(path, file, found, buffer_size)


def wrong_format(reason: str, path: str) -> DataLossError:
    return unreadable(DataLossError(reason, path, 0, 0))


def wrong_compression(given: str, found: str) -> str:
    actual = f"{found}-compressed" if found else "not compressed"
    return f'the file is {actual}, but compression_type is "{given}". Leave it out, and it is found from the content.'
