"""Random access to the elements of files, through their indexes."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._native import framing
from feedline.elements.chunk import SMALL_RECORD, Chunk, Columns, Spans, concatenate
from feedline.elements.ragged import Indices, splits_of
from feedline.formats import indexing
from feedline.formats.protocol import Block, ChunkedFormat
from feedline.formats.streamed import Records, StreamedFormat
from feedline.storage import remote
from feedline.storage.failures import reading, unreadable
from feedline.storage.file import File
from feedline.storage.files import is_remote, read_range
from feedline.storage.index import Summary

# Mapping pays where a system call costs more than copying a record. It takes page tables, and a process's mappings are
# limited in number.
_WORTH_MAPPING = 8 << 10
_MAX_MAPPED_FILES = 4096
_MAX_MAPPED_BYTES = 16 << 30
_PAYLOAD = slice(framing.HEADER_BYTES, framing.HEADER_BYTES - framing.OVERHEAD)
# When files are read one after another, the loaded offsets are dropped once there are more than this.
_MOST_OFFSETS_HELD = 4 << 20
_ABSENT = -1

DAMAGE = {
    framing.Stop.INCOMPLETE: "truncated: the file ends within this record",
    framing.Stop.BAD_HEADER: "the record's header is damaged (checksum mismatch)",
    framing.Stop.BAD_PAYLOAD: "the record's data is damaged (checksum mismatch)",
}


class _Offsets:
    """The bounds of some files' elements in one array, so that a lookup takes no loop over files.

    A file's bounds begin at its `base`. Evenly spaced ones are not held: they begin at `base` and go by `step`.
    """

    def __init__(self, files: int, capacity: int) -> None:
        self.base, self._step = np.full(files, _ABSENT), np.zeros(files, np.int64)
        self._capacity, self._bounds, self.used = capacity, np.empty(0, np.int64), 0

    def add(self, file: int, bounds: Indices | range, evenly: bool) -> None:
        if isinstance(bounds, range) and evenly:
            self._step[file], self.base[file] = bounds.step, bounds.start
            return
        end = self.used + len(bounds)
        if end > len(self._bounds):
            grown = np.empty(max(end, 2 * self.used, self._capacity), np.int64)
            grown[: self.used] = self._bounds[: self.used]
            self._bounds = grown
        self._bounds[self.used : end] = bounds
        self.base[file], self.used = self.used, end

    def extents(self, files: Indices, numbers: Indices) -> tuple[Indices, Indices]:
        if not self.used:
            steps = self._step.take(files)
            starts = self.base.take(files) + numbers * steps
            return starts, starts + steps
        places = self.base.take(files) + numbers
        return self._bounds.take(places), self._bounds.take(places + 1)


class RecordTable:
    """The elements of some files, by file and number. It is safe in threads, and holds no descriptor between calls.

    A file's index is loaded when it is first needed, and is never pickled: a worker loads it for itself. `summaries`
    are given if all the files will be read at random.
    """

    def __init__(self, format: ChunkedFormat, paths: Sequence[str], summaries: Sequence[Summary] = ()) -> None:
        self.format, self.paths, self._summaries = format, list(paths), summaries
        self._addresses = tuple(os.fsencode(path if is_remote(path) else os.path.abspath(path)) for path in paths)
        self._any_remote = any(map(is_remote, paths))
        self.firsts = splits_of([found.records for found in summaries])
        total = sum(found.stat.size for found in summaries)
        small = 0 < total <= min(_MAX_MAPPED_BYTES, _WORTH_MAPPING * len(self))
        self._worth_mapping = small and len(paths) <= _MAX_MAPPED_FILES
        self._begin()

    @classmethod
    def of_all(cls, format: ChunkedFormat, paths: Sequence[str]) -> RecordTable:
        """Returns a table of all the files. Raises `NoRandomAccessError` unless every one has an index."""
        return cls(format, paths, indexing.summaries(format, paths, for_access=True))

    def _begin(self) -> None:
        self._offsets = _Offsets(len(self.paths), len(self) + len(self._summaries))
        self._loading = threading.Lock()
        self._mappings: framing.MappedFiles | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_offsets", "_loading", "_mappings")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def bounds(self, file: int) -> Indices | range:
        expected = self._summaries[file].stat if self._summaries else None
        return indexing.bounds_of(self.format, File(os.fsdecode(self._addresses[file])), expected)

    def _extents(self, files: Indices, numbers: Indices) -> tuple[Indices, Indices]:
        offsets = self._offsets
        if offsets.base.take(files).min(initial=0) == _ABSENT:
            with self._loading:
                if not self._summaries and self._offsets.used > _MOST_OFFSETS_HELD:
                    self._offsets = _Offsets(len(self.paths), 0)
                offsets = self._offsets
                missing = np.unique(files[offsets.base.take(files) == _ABSENT]).tolist()
                at_once = self._any_remote and self.format.is_thread_safe
                for file, bounds in zip(missing, remote.map_requests(self.bounds, missing, at_once)):
                    offsets.add(file, bounds, evenly=isinstance(self.format, StreamedFormat))
        return offsets.extents(files, numbers)

    def gather(self, indices: Indices) -> Chunk:
        """The elements at `indices` of all the files together, in that order. Raises if any of them is bad."""
        slots = np.argsort(indices)
        indices = indices[slots]
        files = np.searchsorted(self.firsts, indices, "right") - 1
        return self.gather_sorted(files, indices - self.firsts[files], slots)

    def gather_sorted(self, files: Indices, numbers: Indices, slots: Indices) -> Chunk:
        """Reads elements that are sorted by file and number, and puts each at its index in `slots`.

        In that order, each file is opened once and consecutive elements share a read.
        """
        starts, ends = self._extents(files, numbers)
        format, places = self.format, np.empty_like(slots)
        places[slots] = np.arange(len(slots))
        if not isinstance(format, StreamedFormat):
            return self._read_blocks(files, numbers, starts, ends).copy_at(places)
        wanted = Records(Columns(None, 0), self.paths, files, numbers, starts)
        format.check_lengths(wanted, ends - starts)
        if self._any_remote:
            records = np.empty(len(slots), object)
            with reading():
                records[slots] = self._fetch(wanted, ends, format.framed)
            data = Columns(records, len(slots))
        else:
            data = self._copy(wanted, ends, slots, places, format.framed)
        return format.decode(Records(data, self.paths, files[places], numbers[places], starts[places]))

    def _copy(self, wanted: Records, ends: Indices, slots: Indices, places: Indices, framed: bool) -> Columns:
        files, starts = wanted.files, wanted.starts
        if framed and self._worth_mapping and self._mappings is None:
            self._mappings = framing.MappedFiles(self._addresses)
        splits = splits_of(ends - starts - framing.OVERHEAD * framed)
        block = np.empty(splits[-1], np.uint8) if splits[-1] <= SMALL_RECORD * len(slots) else None
        read, failure = framing.gather(self._addresses, files, starts, ends, slots, framed, self._mappings, block)
        if failure:
            at, stop, error_number = failure
            if error_number:
                raise unreadable(OSError(error_number, os.strerror(error_number), self.paths[files[at]]))
            raise wanted.damage(at, DAMAGE[stop])
        if block is None:
            return Columns(read, len(slots))
        return Spans.within(block, splits.take(places), splits.take(places + 1))

    def _fetch(self, wanted: Records, ends: Indices, framed: bool) -> NDArray[np.object_]:
        files, starts = wanted.files, wanted.starts

        def fetch_run(run: Indices) -> list[bytes]:
            first = int(starts[run[0]])
            data = read_range(os.fsdecode(self._addresses[files[run[0]]]), first, int(ends[run[-1]]))
            records = []
            for at in run:
                record = data[starts[at] - first : ends[at] - first]
                stop = framing.Stop.INCOMPLETE if len(record) < ends[at] - starts[at] else None
                if stop := stop or (framing.check_frame(record) if framed else None):
                    raise wanted.damage(at, DAMAGE[stop])
                records.append(record[_PAYLOAD] if framed else record)
            return records

        fetched = remote.map_requests(fetch_run, _runs(files, wanted.numbers))
        return np.fromiter((record for run in fetched for record in run), object)

    def _read_blocks(self, files: Indices, numbers: Indices, starts: Indices, ends: Indices) -> Chunk:
        def read_run(run: Indices) -> Chunk:
            file, block = File(self.paths[files[run[0]]]), Block(int(starts[run[0]]), int(ends[run[-1]]))
            with reading():
                parts = self.format.read_all(file, block)
            chunks = [part.chunk for part in parts if not isinstance(part, Exception)]
            if len(chunks) < len(parts):
                raise next(part for part in parts if isinstance(part, Exception))
            if (found := sum(map(len, chunks))) != len(run):
                reason = f"{file.path}: the index has {len(run)} elements in {block}, but read() gave {found}."
                raise unreadable(ValueError(f"{reason} It must give those that begin from start up to stop."))
            return concatenate(chunks)

        at_once = self._any_remote and self.format.is_thread_safe
        return concatenate(remote.map_requests(read_run, _runs(files, numbers), at_once))


def _runs(files: Indices, numbers: Indices) -> list[Indices]:
    """Splits the indices into runs of consecutive elements of one file."""
    gaps = np.flatnonzero((files[1:] != files[:-1]) | (numbers[1:] != numbers[:-1] + 1)) + 1
    return np.split(np.arange(len(files)), gaps) if len(files) else []
