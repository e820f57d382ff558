"""Random access to ArrayRecord files. Import this on first use: it loads `array_record`, which is an extra."""

from __future__ import annotations

import os
import resource
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices
from feedline.errors import DataLossError
from feedline.storage import remote
from feedline.storage.failures import reading, unreadable
from feedline.storage.files import is_remote, open_binary
from feedline.storage.local_copies import local_copy

try:
    from array_record.python.array_record_module import ArrayRecordReader
except ImportError as error:
    raise ImportError("Reading ArrayRecord files needs array_record: pip install 'feedline[array-record]'") from error

# Turn off the package's read-ahead and threads, since feedline's own workers do that.
_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 8 << 10
_MOST_KEPT_OPEN = 1024


class ArrayRecords:
    """The records of some files, by file and number. It is safe in threads.

    `check` gets a file's number and its count of records as it is opened. Opening reads the file's whole index, so
    readers are kept for as long as this object is.
    """

    def __init__(self, paths: Sequence[str], check: Callable[[int, int], None]) -> None:
        self._paths, self._check = [path if is_remote(path) else os.path.abspath(path) for path in paths], check
        self._any_remote = any(map(is_remote, paths))
        self._most_kept = min(_MOST_KEPT_OPEN, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._kept: dict[int, Any] = {}
        self._turns = [threading.Lock() for _ in paths]

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRecords, (self._paths, self._check)

    def gather_sorted(self, files: Indices, numbers: Indices, slots: Indices) -> Chunk:
        """Reads records that are sorted by file, and puts each at its index in `slots`."""
        runs = np.split(np.arange(len(files)), np.flatnonzero(np.diff(files)) + 1)
        at_once = self._any_remote and any(int(files[run[0]]) not in self._kept for run in runs)
        found = remote.map_requests(lambda run: self._read(int(files[run[0]]), numbers[run].tolist()), runs, at_once)
        records = np.empty(len(slots), object)
        records[slots] = np.fromiter((record for run in found for record in run), object)
        return Columns(records, len(slots))

    def _read(self, file: int, numbers: list[int]) -> list[bytes]:
        with self._turns[file]:
            reader = self._kept.get(file) or self._open(file)
            try:
                records: list[bytes] = reader.read(numbers)
            except RuntimeError as error:
                self._kept.pop(file, None)
                damage = DataLossError(str(error), self._paths[file], 0, numbers[0])
                raise (damage if "Corrupted" in str(error) else unreadable(damage)) from None
            if len(self._kept) < self._most_kept:
                self._kept[file] = reader
        return records

    def _open(self, file: int) -> Any:
        path = self._paths[file]
        with reading():
            local = local_copy(path) if is_remote(path) else path  # The package cannot read through fsspec.
            # Open the file first, since the package reports a missing or forbidden file as damage.
            open_binary(local).close()
        reader = ArrayRecordReader(local, _OPTIONS, file_reader_buffer_size=_BUFFER_BYTES)
        try:
            if not reader.ok():
                reader.close()  # Only `close` raises the reason for the failure.
        except RuntimeError as error:
            raise unreadable(DataLossError(f"not an ArrayRecord file, or cut short ({error})", path, 0, 0)) from None
        self._check(file, reader.num_records())
        return reader
