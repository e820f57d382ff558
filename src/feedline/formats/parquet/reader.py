"""One open Parquet file: its footer, and its row groups as Arrow batches."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from feedline.errors import DataLossError
from feedline.failures import is_skippable
from feedline.formats.arrow import pa
from feedline.formats.parquet import ranges
from feedline.formats.parquet.types import Leaf, flat_leaves, leaves_of
from feedline.storage import buffering
from feedline.storage.failures import unreadable
from feedline.storage.files import is_remote, open_binary

_BATCH_BYTES = 1 << 20
_LEAST_BUFFER_BYTES = 4 << 10
_FIRST_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 1 << 14


class Batch(NamedTuple):
    rows: int
    columns: dict[str, Any]
    nanos: dict[str, Any]  # The INT96 leaves as nanoseconds. In `columns` they are microseconds, which never wrap.


def is_damage(error: Exception, path: str) -> bool:
    # Arrow reports a page that it cannot decode as a bare OSError. A real I/O error has an errno, or names the file.
    bare = type(error) is OSError and error.errno is None and path not in str(error)
    return (bare or isinstance(error, pa.ArrowInvalid)) and is_skippable(error)


def _open_source(path: str) -> Any:
    # A file with a Content-Encoding does not end where its stored size says.
    if is_remote(path) and (ranged := ranges.RangedFile(path)).tail.endswith(b"PAR1"):
        return ranged
    return open_binary(path)


@contextmanager
def open_parquet(path: str) -> Iterator[Reader]:
    with _open_source(path) as source:
        try:
            reader = Reader(source)
        except (pa.ArrowException, OSError) as error:
            if not is_damage(error, path):
                raise
            source.seek(0)
            damage = DataLossError(f"this is no Parquet file, or one that was cut short: {error}", path, 0, 0)
            raise (damage if source.read(4) == b"PAR1" else unreadable(damage)) from error
        yield reader


@lru_cache(64)
def _layout(serialized: bytes) -> tuple[Any, tuple[Leaf, ...]]:
    """Returns a schema and its leaves. It is cached, so that thousands of files with one schema share a single copy."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    return schema, tuple(leaf for field in schema for leaf in leaves_of(field.type, field.name))


class Reader:
    """`leaves` are in the order of the footer's columns. `sizes` has the number of rows in each row group."""

    def __init__(self, source: Any) -> None:
        import pyarrow.parquet

        self._source = source
        self.metadata: Any = None
        if isinstance(source, ranges.RangedFile):
            self.metadata = pyarrow.parquet.ParquetFile(pa.BufferReader(source.tail)).metadata
        self._file = self._open("us")
        self.metadata = self._file.metadata
        self.schema, self.leaves = _layout(self._file.schema_arrow.remove_metadata().serialize().to_pybytes())
        self.sizes: list[int] = [self.metadata.row_group(n).num_rows for n in range(self.metadata.num_row_groups)]
        self.int96 = [
            number
            for number, leaf in enumerate(self.leaves)
            if leaf.dtype == "datetime64[us]" and self._file.schema.column(number).physical_type == "INT96"
        ]
        self._fine = self._open("ns") if self.int96 else None
        self._numbers: list[int] = []
        self._groups: Sequence[int] = ()
        self._expected: Collection[int] = ()
        self._window = ranges.WINDOW_BYTES // 16

    def _open(self, int96_unit: str) -> Any:
        import pyarrow.parquet

        # Each column has a buffer of its own.
        shared = max(buffering.allowance() // 16, _LEAST_BUFFER_BYTES)
        return pyarrow.parquet.ParquetFile(
            self._source,
            metadata=self.metadata,
            buffer_size=shared if buffering.is_reduced() else _BATCH_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )

    def trust_nanoseconds(self) -> None:
        """Reads INT96 leaves only once, as nanoseconds, for a file whose dates are known to fit."""
        self._file, self._fine = self._fine or self._file, None

    def select(self, columns: Collection[str], groups: Sequence[int]) -> None:
        """Says which columns `batches` gives, and which row groups will be asked for, in order."""
        self._numbers = [number for number, leaf in enumerate(self.leaves) if leaf.column in columns]
        self._groups, self._expected = groups, ()

    def batches(self, index: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """Yields a row group's rows up to `stop`. Arrow cannot skip the rows before `start`, so those are yielded too.

        The caller drops them at once, so the buffering limit does not apply to them. Batches start small and grow,
        since the sizes in the footer are of encoded data, which can be far smaller.
        """
        group = self.metadata.row_group(index)
        row, stop = 0, group.num_rows if stop is None else stop

        def size(count: int, nbytes: int, most: int) -> int:
            """The number of rows for the next batch, given that `count` rows take `nbytes`."""
            room, end = (_BATCH_BYTES, start) if row < start else (buffering.within(_BATCH_BYTES), stop)
            return max(1, min(room * count // max(1, nbytes), most, _MAX_BATCH_ROWS, end - row))

        if not self._numbers:
            while row < stop:
                yield Batch(rows := size(1, 8, stop), {}, {})
                row += rows
            return
        if isinstance(self._source, ranges.RangedFile) and index not in self._expected:
            self._source.expect(self._next_window(index), stop < group.num_rows)
        few = _FIRST_BATCH_ROWS * buffering.within(_BATCH_BYTES) // _BATCH_BYTES
        rows = size(group.num_rows, group.total_byte_size, few)
        int96 = [number for number in self.int96 if number in self._numbers]
        names = {self.leaves[number].name for number in int96}
        # Arrow cannot read a map's keys or values alone, so the second reading is of whole columns.
        columns = {self.leaves[number].column for number in int96}
        twice = [number for number in self._numbers if self.leaves[number].column in columns]
        fine = self._fine.reader.iter_batches(rows, [index], twice, use_threads=False) if self._fine and twice else None
        for batch in self._file.reader.iter_batches(rows, [index], self._numbers, use_threads=False):
            again = _by_name(next(fine)) if fine else {}
            flat = (leaf for name, array in again.items() for leaf in flat_leaves(array, name))
            nanos = {name: values for name, values in flat if name in names}
            row += len(batch)
            rows = size(len(batch), batch.nbytes, stop)
            for file in filter(None, (self._file, self._fine)):
                file.reader.set_batch_size(rows)
            yield Batch(len(batch), _by_name(batch), nanos)
            if row >= stop:
                return

    def _next_window(self, first: int) -> list[range]:
        """The byte ranges to fetch for the next row groups. The window starts small, so the first rows come cheaply."""
        chunks: list[range] = []
        total, expected = 0, set[int]()
        for index in self._groups[self._groups.index(first) :]:
            group = self.metadata.row_group(index)
            own = [_extent(group.column(number)) for number in self._numbers]
            total += sum(map(len, own))
            if expected and total > min(self._window, ranges.window_bytes()):
                break
            chunks += own
            expected.add(index)
        self._expected, self._window = expected, min(2 * self._window, ranges.WINDOW_BYTES)
        return chunks


def _by_name(batch: Any) -> dict[str, Any]:
    return dict(zip(batch.schema.names, batch.columns))


def _extent(chunk: Any) -> range:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return range(start, start + chunk.total_compressed_size)
