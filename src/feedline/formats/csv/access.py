"""Random access to the rows of plain CSV files."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline.elements.chunk import Chunk, merge
from feedline.elements.ragged import Indices, splits_of
from feedline.formats.csv.layout import Layout, Table, read_layout
from feedline.formats.csv.options import CsvOptions, LayoutOptions
from feedline.formats.csv.records import cut
from feedline.formats.csv.rows import LOOKS_LIKE_TOTALS, Fault, Run
from feedline.formats.csv.schema import Schema
from feedline.formats.csv.table import begins_all_bad, may_be_totals, runs_of
from feedline.formats.csv.text import open_text
from feedline.formats.csv.versions import FileVersion, version_of
from feedline.formats.streamed import Records
from feedline.storage import remote
from feedline.storage.failures import reading, unreadable
from feedline.storage.files import is_remote
from feedline.storage.lines import line_at


class _Source(NamedTuple):
    """A file's current version and layout."""

    path: str
    version: FileVersion
    layout: Layout | None


def row_bounds(options: CsvOptions, path: str) -> Indices:
    """The offset of each row, followed by the end of the last row. Empty rows belong to the row before them."""
    with open_text(path, options.encoding) as text:
        layout, head = read_layout(text.read, options.for_layout, path)
    if layout is None:
        return np.zeros(1, np.int64)
    first = layout.offset
    if options.encoding != "utf-8":  # Each character is one byte in the file, so count characters.
        first = len(head[:first].decode(errors="surrogatepass"))
    starts = [run.records.offset + run.records.starts for run in runs_of(options, path, [first, None, 0])]
    bounds: Indices = np.concatenate([*starts, [version_of(path).size]])
    return bounds[:-1] if options.total_row and starts else bounds


def count_rows(options: CsvOptions, path: str) -> int:
    return sum(run.row_count for run in runs_of(options, path))


def decode_rows(options: CsvOptions, schema: Schema | None, records: Records) -> Chunk:
    """Parses records into a chunk. Records from files with the same `Table` are parsed together."""
    numbers, files = np.unique(records.files, return_inverse=True)
    paths, layout_options = [records.paths[number] for number in numbers.tolist()], options.for_layout

    def look_at(path: str) -> _Source:
        version = version_of(path)
        return _Source(path, version, _layout_of(layout_options, path, version))

    with reading():
        sources = remote.map_requests(look_at, paths, any(map(is_remote, paths)))
    tables: dict[Table | None, int] = {}
    kinds = np.array([tables.setdefault(source.layout and source.layout.table, len(tables)) for source in sources])
    places = [np.flatnonzero(kinds[files] == kind) for kind in range(len(tables))]
    decoder = _Decoder(options, schema, records, sources, files)
    chunks = list(map(decoder.decode, places))
    return chunks[0] if len(chunks) == 1 else merge(chunks, places)


@lru_cache(maxsize=1 << 15)
def _layout_of(options: LayoutOptions, path: str, version: FileVersion) -> Layout | None:
    """Reads a file's layout. `version` is part of the cache key, so a file that has changed is read again."""
    with open_text(path, options.encoding) as text:
        return read_layout(text.read, options, path)[0]


@lru_cache(maxsize=1 << 10)
def _begins_all_bad(options: CsvOptions, schema: Schema, path: str, version: FileVersion) -> bool:
    return begins_all_bad(options, schema, path)


class _Decoder:
    """Parses records that were read by index. Record i comes from `sources[files[i]]`."""

    def __init__(
        self, options: CsvOptions, schema: Schema | None, records: Records, sources: list[_Source], files: Indices
    ) -> None:
        self._options, self._schema, self._records = options, schema, records
        self._sources, self._files = sources, files
        self._texts = np.array(records.data.tree, object)
        self._lengths = np.fromiter(map(len, self._texts), np.int64, len(self._texts))
        sizes = np.array([source.version.size for source in sources])
        self._ends_file = records.starts + self._lengths == sizes[files]
        for at in np.flatnonzero(self._ends_file).tolist():  # A file's last line may lack a line break.
            self._texts[at] += b"\n"
            self._lengths[at] += 1

    def decode(self, places: Indices) -> Chunk:
        """Parses the records at these indices, which must all come from files with the same `Table`."""
        source, options = self._sources[self._files[places[0]]], self._options
        if source.layout is None or self._schema is None:
            raise self._records.misfit(places[0])
        data, bounds = b"".join(self._texts[places].tolist()), splits_of(self._lengths[places])
        found = cut(data, source.layout.dialect, source.layout.shape, 0, 0, last=True)
        if len(found.data) != len(data) or not np.array_equal(found.starts, bounds[:-1]):
            if len(places) == 1:
                raise self._records.misfit(places[0])
            # A stray quote may have paired with one in another record.
            halves = np.array_split(np.arange(len(places)), 2)
            return merge([self.decode(places[half]) for half in halves], halves)
        with reading():
            rows, faults = Run(options, source.path, source.layout, found, options.encoding).rows(self._schema)
        for row in np.flatnonzero(self._ends_file[places]).tolist():
            if may_be_totals(options, found[row]):
                faults[row] = Fault(LOOKS_LIKE_TOTALS)
        if faults:
            raise self._error(places[min(faults)], faults[min(faults)], self._schema)
        return rows

    def _error(self, at: int, fault: Fault, schema: Schema) -> Exception:
        path, version, _ = self._sources[self._files[at]]
        with reading():
            error = fault.error(path, line_at(path, int(self._records.starts[at]), lone_cr=True))
            return unreadable(error) if _begins_all_bad(self._options, schema, path, version) else error
