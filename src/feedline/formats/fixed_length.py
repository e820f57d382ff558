"""Reading files of equally long records."""

from __future__ import annotations

import operator
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from feedline.core.description import tagged
from feedline.core.errors import DataLossError
from feedline.core.ragged import Indices
from feedline.core.structure import Json
from feedline.formats.compression import inflates
from feedline.formats.extents import ExtentTable, no_random_access
from feedline.formats.files import is_remote
from feedline.formats.protocol import Block, FileFormat, RecordTable, unreadable
from feedline.formats.remote import map_requests
from feedline.formats.stream import Stream, open_stream, settle_options


@tagged("fixed_length")
@dataclass(frozen=True)
class FixedLengthFormat(FileFormat):
    """Records as `bytes`, between a header and a footer that are skipped. A place is `[offset, record]`."""

    kind: ClassVar[str] = "FixedLengthRecordDataset"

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

    def read(self, path: str, place: Json = None) -> Generator[Block | Exception, None, None]:
        with self._open(path) as stream:
            # A wrong size misreads every record, so it is refused before the first where that can be done.
            self._count_by_size(stream)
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

    def count(self, paths: Sequence[str]) -> int:
        counts = self._counts_by_size(paths)
        unknown = [path for path, count in zip(paths, counts) if count is None]
        return sum(filter(None, counts)) + super().count(unknown)

    def table(self, paths: Sequence[str]) -> RecordTable:
        counts = self._counts_by_size(paths)
        if None in counts:
            raise no_random_access(paths[counts.index(None)])
        return _FixedLengthTable(paths, [count or 0 for count in counts], self)

    def _open(self, path: str) -> AbstractContextManager[Stream]:
        return open_stream(path, self.compression, self._is_plain, self.buffer_size)

    def _is_plain(self, head: bytes) -> bool:
        # Raw records can start with any bytes, so a magic number alone counts only if compression was asked for.
        return self.compression is None and not inflates(head)

    def _counts_by_size(self, paths: Sequence[str]) -> list[int | None]:
        def count_one(path: str) -> int | None:
            with self._open(path) as stream:
                return self._count_by_size(stream)

        return map_requests(count_one, paths, any(map(is_remote, paths)))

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
        # Nothing tells a cut from wrong sizes, which would cost every file.
        return unreadable(DataLossError(reason, path, self.header_bytes + whole * self.record_bytes, whole))


class _FixedLengthTable(ExtentTable):
    def __init__(self, paths: Sequence[str], counts: Sequence[int], layout: FixedLengthFormat) -> None:
        super().__init__(paths, counts, framed=False)
        self._layout = layout

    def _extents(self, files: Indices, indices: Indices) -> tuple[Indices, Indices]:
        starts = self._layout.header_bytes + (indices - self._firsts[files]) * self._layout.record_bytes
        return starts, starts + self._layout.record_bytes
