"""Reading TFRecord files."""

from __future__ import annotations

import os
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from feedline._native import framing
from feedline.description import tagged
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.failures import is_skippable
from feedline.formats import indexing
from feedline.formats.access import DAMAGE
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import BLOCK_BYTES, Stream, open_stream, settle_options, wrong_compression, wrong_format
from feedline.formats.streamed import Records, StreamedFormat
from feedline.formats.tfrecord.entering import ANY_LENGTH, next_record_start, overrun
from feedline.storage.detection import inflates, is_text
from feedline.storage.failures import unreadable
from feedline.storage.file import File

_HEADER = struct.Struct("<QI")
# From this length on, indexing seeks from header to header instead of reading the payloads.
_WORTH_SEEKING = 16 << 10
_FIRST_BYTES = 4 << 10


@tagged("tfrecord")
@dataclass(frozen=True)
class TFRecordFormat(StreamedFormat):
    """A place is `[offset, record]`, with the offset in the inflated stream.

    Where a file was entered at an offset, the record is `None`.
    """

    kind: ClassVar[str] = "TFRecordDataset"
    gives_bytes = splits_by_index = indexes_by_headers = framed = True

    compression: str | None = None
    max_record_bytes: int = 2**31
    buffer_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        settle_options(self)
        if not 0 <= self.max_record_bytes < 2**63:
            raise ValueError(f"max_record_bytes must be from 0 to 2**63 - 1, not {self.max_record_bytes}")

    def alone(self) -> TFRecordFormat:
        return self if self.buffer_size and self.buffer_size > 0 else replace(self, buffer_size=CHUNK_BYTES)

    def only_copies(self, file: File) -> bool:
        if not os.path.isfile(file.path):  # Looking into a pipe would consume its bytes.
            return False
        with open(file.path, "rb", buffering=0) as raw:
            return _starts_with_header(raw.read(framing.HEADER_BYTES))

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        with self._open(path) as stream:
            stream.end_at(end)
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

    def is_enterable(self, file: File) -> bool:
        with self._open(file.path) as stream:
            return stream.size is not None

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        """Returns the offset and place of the first record at or after `offset`.

        It passes over the last few records before any damage, so those belong to the previous block.
        """
        if offset <= 0:
            return 0, [0, 0]
        with self._open(file.path) as stream:
            if stream.size is None:
                raise indexing.no_random_access(self, file)
            # A file of another format must not be searched to its end for each block.
            is_odd = stream.fill(framing.HEADER_BYTES) and not _starts_with_header(stream.data)
            if is_odd and not is_skippable(error := _bad_header(stream)):
                raise error
            start = next_record_start(stream, offset)
        return start, [start, None]

    def place_of(self, file: File, number: int) -> Json:
        bounds = indexing.bounds_of(self, file)
        number = min(number, len(bounds) - 1)
        return [int(bounds[number]), number]

    def index(self, file: File) -> Indices | None:
        with self._open(file.path) as stream:
            return None if stream.size is None else np.concatenate([np.zeros(1, np.int64), *_record_ends(stream)])

    def count(self, file: File) -> int:
        """Counts from the headers alone, so a record with a damaged payload is counted."""
        with self._open(file.path) as stream:
            return sum(map(len, _record_ends(stream)))

    def check_lengths(self, records: Records, lengths: Indices) -> None:
        if (longest := int(lengths.max(initial=0)) - framing.OVERHEAD) > self.max_record_bytes:
            raise records.damage(int(lengths.argmax()), too_long(longest, self.max_record_bytes))

    def index_name(self) -> str:
        # The name depends on the option, so that a stored count never hides a wrong `compression_type`.
        return "auto" if self.compression is None else self.compression

    @contextmanager
    def _open(self, path: str) -> Iterator[Stream]:
        # Detect compression even if the file is said to be plain. Unlike text, a TFRecord header leaves no doubt.
        with open_stream(path, self.compression or None, _starts_with_header, self.buffer_size) as stream:
            if self.compression == "" and stream.compression:
                raise wrong_format(wrong_compression("", stream.compression), path)
            yield stream


def too_long(length: int, limit: int) -> str:
    return f"a record of {length:,} bytes is over the limit of {limit:,}. If it is real, raise max_record_bytes."


def _record_ends(stream: Stream) -> Iterator[Indices]:
    stream.stop_reading_ahead()
    wanted = _FIRST_BYTES
    while stream.fill(wanted) or _has_header(stream):
        start = stream.offset
        bounds, stop, length = framing.scan(stream.data, ANY_LENGTH, False)
        stream.move_to(start + int(bounds[-1]))
        stream.record += len(bounds) - 1
        if stop is framing.Stop.BAD_HEADER:
            raise _bad_header(stream)
        if _has_header(stream):
            _pass_record(stream, length)
            bounds = np.append(bounds, stream.offset - start)
        large = bounds[-1] >= _WORTH_SEEKING * (len(bounds) - 1) and stream.seeks_cheaply
        wanted = framing.HEADER_BYTES if large else min(2 * max(wanted, _FIRST_BYTES), BLOCK_BYTES)
        yield bounds[1:] + start
    _check_end(stream)


def _starts_with_header(data: bytes | memoryview) -> bool:
    return framing.announced_length(data) is not None


def _has_header(stream: Stream) -> bool:
    return len(stream.data) >= framing.HEADER_BYTES


def _cut_short(stream: Stream, length: int, offset: int) -> DataLossError:
    return stream.ended_early(f"the file ends within a record of {length:,} bytes", offset)


def _check_fits(stream: Stream, length: int) -> None:
    if length and stream.size is not None and stream.offset + length + framing.OVERHEAD > stream.size:
        raise overrun(stream, length) if stream.is_part else _cut_short(stream, length, stream.offset)


def _pass_record(stream: Stream, length: int) -> None:
    start = stream.offset
    if not stream.move_to(start + length + framing.OVERHEAD):
        raise _cut_short(stream, length, start)
    stream.record += 1


def _check_end(stream: Stream) -> None:
    if (length := framing.announced_length(stream.data)) is not None:
        raise overrun(stream, length) if stream.is_part else _cut_short(stream, length, stream.offset)
    if stream.data and stream.is_part:
        raise stream.damage(DAMAGE[framing.Stop.BAD_HEADER])
    if stream.data:
        doubt = "" if stream.offset else ", or it is not a TFRecord file"
        error = stream.ended_early(f"the file ends within a record's header{doubt}")
        raise unreadable(error) if doubt and not stream.is_broken and is_text(bytes(stream.data)) else error
    stream.check_end()


def _bad_header(stream: Stream) -> DataLossError:
    reason = None if stream.offset else _other_format(stream)
    return wrong_format(reason, stream.path) if reason else stream.damage(DAMAGE[framing.Stop.BAD_HEADER])


def _other_format(stream: Stream) -> str | None:
    """For a file that starts with no valid header, says what it is instead. `None` means a damaged TFRecord file."""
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
    """Tries to move past a record with a damaged header, and returns whether it could.

    Either the header's length or its checksum may be intact, and each tells where the record ends.
    """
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
