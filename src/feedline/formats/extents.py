"""Random access to records whose places in their files are known."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedline._native import framing
from feedline.core.chunk import SMALL_RECORD, Columns, Spans
from feedline.core.errors import DataLossError, NoRandomAccessError
from feedline.core.ragged import Indices, splits_of
from feedline.formats import remote
from feedline.formats.files import is_remote, open_binary
from feedline.formats.protocol import reading, unreadable

# Mapping pays where a system call costs more than copying a record. It takes page tables, and a process's mappings are
# limited in number.
_WORTH_MAPPING = 8 << 10
_MAX_MAPPED_FILES = 4096
_MAX_MAPPED_BYTES = 16 << 30
_PAYLOAD = slice(framing.HEADER_BYTES, framing.HEADER_BYTES - framing.OVERHEAD)

DAMAGE = {
    framing.Stop.INCOMPLETE: "truncated: the file ends within this record",
    framing.Stop.BAD_HEADER: "the record's header is damaged (checksum mismatch)",
    framing.Stop.BAD_PAYLOAD: "the record's data is damaged (checksum mismatch)",
}


def too_long(length: int, limit: int) -> str:
    return f"a record of {length:,} bytes is over the limit of {limit:,}. If it is real, raise max_record_bytes."


def no_random_access(path: str) -> NoRandomAccessError:
    return NoRandomAccessError(
        f"{path} is compressed, so it can only be read in order. Use shuffle(n) with a buffer size, or "
        "cache(path).shuffle(), or rewrite the files without compression (for TFRecord, with `feedline convert`)."
    )


class ExtentTable(ABC):
    """A `RecordTable` of byte strings. A subclass says where each one lies."""

    def __init__(self, paths: Sequence[str], counts: Sequence[int], framed: bool) -> None:
        self._paths = list(paths)
        self._addresses = tuple(os.fsencode(path if is_remote(path) else os.path.abspath(path)) for path in paths)
        self._any_remote = any(map(is_remote, paths))
        self._firsts = splits_of(counts)
        self._framed = framed

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @abstractmethod
    def _extents(self, files: Indices, indices: Indices) -> tuple[Indices, Indices]:
        """The start and end offsets of these records, which lie in these files."""

    def _mapped(self) -> framing.MappedFiles | None:
        return None

    def gather(self, indices: Indices) -> Columns:
        # In file order, each file is opened once and neighbours share a read.
        slots = np.argsort(indices)
        indices = indices[slots]
        files = np.searchsorted(self._firsts, indices, "right") - 1
        starts, ends = self._extents(files, indices)
        if self._any_remote:
            records = np.empty(len(slots), object)
            with reading():
                records[slots] = self._fetch(files, indices, starts, ends)
            return Columns(records, len(slots))
        splits = splits_of(ends - starts - framing.OVERHEAD * self._framed)
        block = np.empty(splits[-1], np.uint8) if splits[-1] <= SMALL_RECORD * len(slots) else None
        read, failure = framing.gather(self._addresses, files, starts, ends, slots, self._framed, self._mapped(), block)
        if failure:
            at, stop, error_number = failure
            if error_number:
                raise unreadable(OSError(error_number, os.strerror(error_number), self._paths[files[at]]))
            raise self._damage(DAMAGE[stop], files[at], indices[at], starts[at])
        if block is None:
            return Columns(read, len(slots))
        places = np.empty_like(slots)
        places[slots] = np.arange(len(slots))
        return Spans.within(block, splits.take(places), splits.take(places + 1))

    def _fetch(self, files: Indices, indices: Indices, starts: Indices, ends: Indices) -> NDArray[np.object_]:
        def fetch_run(run: Indices) -> list[bytes]:
            first = int(starts[run[0]])
            data = _read_range(os.fsdecode(self._addresses[files[run[0]]]), first, int(ends[run[-1]]))
            records = []
            for at in run:
                record = data[starts[at] - first : ends[at] - first]
                stop = framing.Stop.INCOMPLETE if len(record) < ends[at] - starts[at] else None
                if stop := stop or (framing.check_frame(record) if self._framed else None):
                    raise self._damage(DAMAGE[stop], files[at], indices[at], starts[at])
                records.append(record[_PAYLOAD] if self._framed else record)
            return records

        gaps = np.flatnonzero((files[1:] != files[:-1]) | (starts[1:] != ends[:-1])) + 1
        runs = np.split(np.arange(len(files)), gaps) if len(files) else []
        return np.fromiter((record for run in remote.map_requests(fetch_run, runs) for record in run), object)

    def _damage(self, reason: str, file: int, index: int, offset: int) -> DataLossError:
        return DataLossError(reason, self._paths[file], int(offset), int(index - self._firsts[file]))


def _read_range(path: str, start: int, end: int) -> bytes:
    if is_remote(path):
        return remote.read_range(path, start, end)
    with open_binary(path) as file:
        file.seek(start)
        return file.read(end - start)


class IndexedTable(ExtentTable):
    """TFRecord frames, from each file's n + 1 bounds."""

    def __init__(self, paths: Sequence[str], bounds: Sequence[Indices], max_record_bytes: int) -> None:
        super().__init__(paths, [len(part) - 1 for part in bounds], framed=True)
        self._bounds = np.concatenate([np.empty(0, np.int64), *bounds])
        self._limit = max_record_bytes
        total = sum(int(part[-1]) for part in bounds)
        self._worth_mapping = len(paths) <= _MAX_MAPPED_FILES and total <= min(
            _MAX_MAPPED_BYTES, _WORTH_MAPPING * len(self)
        )
        self._mappings: framing.MappedFiles | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_mappings": None}

    def _mapped(self) -> framing.MappedFiles | None:
        if self._worth_mapping and self._mappings is None:
            self._mappings = framing.MappedFiles(self._addresses)
        return self._mappings

    def _extents(self, files: Indices, indices: Indices) -> tuple[Indices, Indices]:
        positions = indices + files
        starts, ends = self._bounds.take(positions), self._bounds.take(positions + 1)
        lengths = ends - starts - framing.OVERHEAD
        if lengths.max(initial=0) > self._limit:
            at = lengths.argmax()
            raise self._damage(too_long(int(lengths[at]), self._limit), files[at], indices[at], starts[at])
        return starts, ends
