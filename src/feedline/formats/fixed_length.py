"""Reading files of equally long records."""

from __future__ import annotations

import operator
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.formats.indexing import no_random_access
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import Stream, open_stream, settle_options
from feedline.formats.streamed import StreamedFormat, place_among
from feedline.storage.failures import unreadable
from feedline.storage.file import File


@tagged("fixed_length")
@dataclass(frozen=True)
class FixedLengthFormat(StreamedFormat):
    """Records as `bytes`, between a header and a footer that are skipped. A place is `[offset, record]`."""

    kind: ClassVar[str] = "FixedLengthRecordDataset"
    gives_bytes = splits_by_index = is_evenly_spaced = True

    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    compression: str | None = None
    buffer_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        settle_options(self)
        for name, least in ("record_bytes", 1), ("header_bytes", 0), ("footer_bytes", 0):
            value = operator.index(getattr(self, name))
            if value < least:
                raise ValueError(f"{name} must be at least {least}, not {value}")
            object.__setattr__(self, name, value)

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        with self._open(path) as stream:
            # A wrong record size would misread every record, so check it first if the file's size is known.
            self._count_by_size(stream)
            stream.end_at(None if end is None else end + self.footer_bytes)
            if place is not None:
                stream.resume(place)
            elif not stream.move_to(self.header_bytes):
                error = stream.ended_early(f"the file ends within its header of {self.header_bytes:,} bytes")
                raise error if stream.is_broken else unreadable(error)
            while stream.fill_block(self.record_bytes + self.footer_bytes):
                bounds = np.arange(0, len(stream.data) - self.footer_bytes + 1, self.record_bytes)
                yield stream.take_spans(bounds)
            stream.check_end()
            if len(stream.data) != self.footer_bytes:
                raise self._misfit(stream.path, stream.offset + len(stream.data))

    def is_enterable(self, file: File) -> bool:
        return self.index(file) is not None

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        if (bounds := self.index(file)) is None:
            raise no_random_access(self, file)
        return place_among(bounds, offset)

    def index(self, file: File) -> range | None:
        with self._open(file.path) as stream:
            count = self._count_by_size(stream)
        first = self.header_bytes
        return None if count is None else range(first, first + (count + 1) * self.record_bytes, self.record_bytes)

    def _open(self, path: str) -> AbstractContextManager[Stream]:
        return open_stream(path, self.compression, None, self.buffer_size, any_bytes=True)

    def _count_by_size(self, stream: Stream) -> int | None:
        if stream.size is None:
            return None
        count, rest = divmod(stream.size - self.header_bytes - self.footer_bytes, self.record_bytes)
        if count < 0 or rest:
            raise self._misfit(stream.path, stream.size)
        return count

    def _misfit(self, path: str, size: int) -> DataLossError:
        whole = max(0, size - self.header_bytes - self.footer_bytes) // self.record_bytes
        reason = (
            f"truncated, or the sizes given are wrong: {size:,} bytes are not header_bytes ({self.header_bytes:,}) "
            f"plus footer_bytes ({self.footer_bytes:,}) plus a multiple of record_bytes ({self.record_bytes:,})"
        )
        # A truncated file cannot be told from wrong sizes. Those would fail in every file, so this is never skipped.
        return unreadable(DataLossError(reason, path, self.header_bytes + whole * self.record_bytes, whole))
