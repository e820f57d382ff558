"""Reading TFRecord files."""

from __future__ import annotations

import os
import struct
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from feedline._native import framing
from feedline.core.description import tagged
from feedline.core.errors import DataLossError
from feedline.core.pace import CHUNK_BYTES
from feedline.core.ragged import Indices
from feedline.core.structure import Json
from feedline.formats import index
from feedline.formats.compression import inflates, is_text
from feedline.formats.extents import DAMAGE, IndexedTable, no_random_access, too_long
from feedline.formats.protocol import Block, FileFormat, RecordTable, unreadable
from feedline.formats.stream import BLOCK_BYTES, Stream, open_stream, settle_options, wrong_compression, wrong_format

_HEADER = struct.Struct("<QI")
_ANY_LENGTH = 2**64 - 1
# From this length on, indexing seeks from header to header instead of reading the payloads.
_WORTH_SEEKING = 64 << 10


@tagged("tfrecord")
@dataclass(frozen=True)
class TFRecordFormat(FileFormat):
    """A place is `[offset, record]`, with the offset in the inflated stream."""

    kind: ClassVar[str] = "TFRecordDataset"

    compression: str | None = None
    max_record_bytes: int = 2**31
    buffer_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        settle_options(self)
        if not 0 <= self.max_record_bytes < 2**63:
            raise ValueError(f"max_record_bytes must be from 0 to 2**63 - 1, not {self.max_record_bytes}")

    def alone(self) -> TFRecordFormat:
        return self if self.buffer_size and self.buffer_size > 0 else replace(self, buffer_size=CHUNK_BYTES)

    def only_copies(self, path: str) -> bool:
        if not os.path.isfile(path):  # A pipe cannot be looked into twice.
            return False
        with open(path, "rb", buffering=0) as file:
            return _is_plain(file.read(framing.HEADER_BYTES))

    def read(self, path: str, place: Json = None) -> Generator[Block | Exception, None, None]:
        with self._open(path) as stream:
            if place is not None:
                stream.resume(place)
            needed = framing.HEADER_BYTES
            while stream.fill_block(needed):
                bounds, stop, length = framing.scan(stream.data, self.max_record_bytes, True)
                if len(bounds) > 1:
                    yield stream.take_spans(bounds, framing.HEADER_BYTES, framing.OVERHEAD - framing.HEADER_BYTES)
                needed = framing.HEADER_BYTES
                if stop is framing.Stop.BAD_HEADER:
                    yield from _pass_bad_header(stream)
                    continue
                _check_fits(stream, length)
                if stop is not framing.Stop.INCOMPLETE:
                    over_limit = stop is framing.Stop.TOO_LONG
                    yield stream.damage(too_long(length, self.max_record_bytes) if over_limit else DAMAGE[stop])
                    _pass_record(stream, length)
                elif len(stream.data) >= framing.HEADER_BYTES:
                    needed = length + framing.OVERHEAD
            _check_end(stream)

    def count(self, paths: Sequence[str]) -> int:
        """Counts from the headers alone, so a record with a damaged payload is counted."""
        return sum(index.for_each(paths, self._variant(), self._index, lambda path, found: found.records))

    def table(self, paths: Sequence[str]) -> RecordTable:
        def index_if_plain(path: str, report: index.Report) -> index.FileIndex:
            return self._index(path, report, plain_only=True)

        def bounds_of(path: str, found: index.FileIndex) -> Indices:
            if found.bounds is None:
                raise no_random_access(path)
            return found.bounds

        bounds = index.for_each(paths, self._variant(), index_if_plain, bounds_of)
        return IndexedTable(paths, bounds, self.max_record_bytes)

    def _variant(self) -> str:
        # A file that was counted with one option must still be refused with a wrong one.
        return "auto" if self.compression is None else self.compression

    @contextmanager
    def _open(self, path: str) -> Iterator[Stream]:
        # The content is looked at even if the file is said to be plain: unlike text, frames leave no doubt.
        with open_stream(path, self.compression or None, _is_plain, self.buffer_size) as stream:
            if self.compression == "" and stream.compression:
                raise wrong_format(wrong_compression("", stream.compression), path)
            yield stream

    def _index(self, path: str, report: index.Report, plain_only: bool = False) -> index.FileIndex:
        with self._open(path) as stream:
            if stream.compression and plain_only:
                raise no_random_access(path)
            parts = [np.zeros(1, np.int64)]
            length = 0
            while stream.fill(BLOCK_BYTES if length < _WORTH_SEEKING else framing.HEADER_BYTES) or _has_header(stream):
                start = stream.offset
                bounds, stop, length = framing.scan(stream.data, _ANY_LENGTH, False)
                stream.move_to(start + int(bounds[-1]))
                stream.record += len(bounds) - 1
                if stop is framing.Stop.BAD_HEADER:
                    raise _bad_header(stream)
                if _has_header(stream):
                    _pass_record(stream, length)
                    bounds = np.append(bounds, stream.offset - start)
                if not stream.compression:
                    parts.append(bounds[1:] + start)
                report(stream.offset / stream.size if stream.size else 0.0)
            _check_end(stream)
            return index.FileIndex(stream.record, None if stream.compression else np.concatenate(parts))


def _starts_with_header(data: bytes | memoryview) -> bool:
    return framing.announced_length(data) is not None


def _is_plain(head: bytes) -> bool:
    return _starts_with_header(head) or is_text(head)


def _has_header(stream: Stream) -> bool:
    return len(stream.data) >= framing.HEADER_BYTES


def _cut_short(stream: Stream, length: int, offset: int) -> DataLossError:
    return stream.ended_early(f"the file ends within a record of {length:,} bytes", offset)


def _check_fits(stream: Stream, length: int) -> None:
    if length and stream.size is not None and stream.offset + length + framing.OVERHEAD > stream.size:
        raise _cut_short(stream, length, stream.offset)


def _pass_record(stream: Stream, length: int) -> None:
    start = stream.offset
    if not stream.move_to(start + length + framing.OVERHEAD):
        raise _cut_short(stream, length, start)
    stream.record += 1


def _check_end(stream: Stream) -> None:
    if (length := framing.announced_length(stream.data)) is not None:
        raise _cut_short(stream, length, stream.offset)
    if stream.data:
        doubt = "" if stream.offset else ", or it is not a TFRecord file"
        error = stream.ended_early(f"the file ends within a record's header{doubt}")
        raise unreadable(error) if doubt and not stream.is_broken and is_text(bytes(stream.data)) else error
    stream.check_end()


def _bad_header(stream: Stream) -> DataLossError:
    reason = None if stream.offset else _other_format(stream)
    return wrong_format(reason, stream.path) if reason else stream.damage(DAMAGE[framing.Stop.BAD_HEADER])


def _other_format(stream: Stream) -> str | None:
    """What is wrong with a file that starts with no header, unless it shows itself to be a TFRecord file."""
    stream.fill(BLOCK_BYTES)
    head = bytes(stream.data[:4096])
    if is_text(head):
        return "not a TFRecord file: it holds text. Read it with TextLineDataset or CsvDataset."
    if inflates(head):
        return "the file is compressed twice. Unpack it once."
    if head[257:262] == b"ustar":  # The files inside it may hold valid headers.
        return "not a TFRecord file: it is a tar archive. Unpack it, or read it with TarDataset."
    found = framing.find_header(stream.data) is not None
    if not found and stream.size is not None:
        found = _pass_by_half_header(stream)
        stream.move_to(0)
        stream.fill(framing.HEADER_BYTES)
    return None if found else "not a TFRecord file, or its first header is damaged"


def _pass_by_half_header(stream: Stream) -> bool:
    """Either half of a damaged header may still tell where the record ends."""
    start = stream.offset
    stated, checksum = _HEADER.unpack_from(stream.data)
    return any(_pass_if_sound(stream, start, length) for length in (framing.length_for_checksum(checksum), stated))


def _pass_bad_header(stream: Stream) -> Generator[Exception, None, None]:
    """Reports the damage, and moves to the next record. The stretch between counts as one record."""
    error = _bad_header(stream)
    if stream.size is None:
        raise error
    yield error
    start = stream.offset
    stream.record += 1
    # A search comes last, since it would take TFRecord data within the payload for records of this file.
    if _pass_by_half_header(stream):
        return
    stream.move_to(start + 1)
    while stream.fill_block(framing.HEADER_BYTES):
        if (found := framing.find_header(stream.data)) is not None:
            stream.move_to(stream.offset + found)
            return
        stream.move_to(stream.offset + len(stream.data) - framing.HEADER_BYTES + 1)
    stream.move_to(stream.offset + len(stream.data))


def _pass_if_sound(stream: Stream, start: int, length: int) -> bool:
    """Moves past the record at `start` if its payload has this length, going by what follows and by its checksum."""
    end = start + length + framing.OVERHEAD
    if not stream.move_to(end) or (stream.fill(framing.HEADER_BYTES) and not _starts_with_header(stream.data)):
        return False
    stream.move_to(start + framing.HEADER_BYTES)
    checksum = 0
    while length and stream.fill(count := min(length, BLOCK_BYTES)):
        checksum = framing.crc32c(stream.data[:count], checksum)
        stream.move_to(stream.offset + count)
        length -= count
    footer = framing.mask(checksum).to_bytes(4, "little")
    return stream.fill(len(footer)) and stream.data[: len(footer)] == footer and stream.move_to(end)
