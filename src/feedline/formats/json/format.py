"""Reading JSON files as a dict a row."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.formats.json import reader, survey
from feedline.formats.json.layout import Layout, Start, find_start
from feedline.formats.json.parsing import BadRow, Row, parse, parse_all
from feedline.formats.json.values import SEPARATORS, ValueEnds, split_values
from feedline.formats.lines import next_line_start
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import open_stream
from feedline.formats.streamed import Records, StreamedFormat
from feedline.formats.table_options import as_names
from feedline.storage import buffering
from feedline.storage.file import File
from feedline.storage.files import FileStat, is_remote, read_range, stat
from feedline.storage.lines import line_at


@tagged("json")
@dataclass(frozen=True)
class JsonFormat(StreamedFormat):
    """The objects of JSON Lines, or of one array. With `columns`, a row has those keys, `None` for any it lacks."""

    kind: ClassVar[str] = "JsonDataset"
    has_schema = True
    read_cost = 15

    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        vars(self).update(columns=as_names(self.columns, "columns"))

    def resolved(self, files: Sequence[File]) -> JsonFormat:
        """This format, once the files are seen to fit it. Rows keep their own types, so there is nothing to settle."""
        if files:
            paths, scan = [file.path for file in files], partial(JsonFormat().scan, place=None, end=None)
            if self.columns:
                survey.check_columns(scan, paths, self.columns)
            else:
                survey.check_not_wrapped(scan, paths)
        return self

    def index_name(self) -> str:
        return f"json {self.version}"

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        # The columns of a pipe could not be checked beforehand, so check them while reading.
        seen = survey.KeysSeen(self.columns if self.columns and place is None and File(path).is_pipe else ())

        def select(rows: list[Row]) -> list[Row]:
            if seen.missing:
                seen.add(rows)
            return self._select(rows)

        # Detecting the layout reads a sample. Use the cached result if memory is tight, or if this is one of the file's
        # blocks.
        looks_first = end is not None or (buffering.is_reduced() and not File(path).is_pipe)
        start = _start_of(path) if looks_first else None
        with open_stream(path, None) as stream:
            yield from reader.Reader(stream, place, end, start).rows(select)
        seen.check(path)

    def is_enterable(self, file: File) -> bool:
        if file.is_pipe:
            return False
        with open_stream(file.path, None) as stream:
            return stream.size is not None

    def only_copies(self, file: File) -> bool:
        # The parser holds the GIL, so a thread of its own would only move the rows away from the core that needs them.
        return not is_remote(file.path) and self.is_enterable(file)

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        if _layout_of(file.path) is not Layout.LINES:
            return super().place_at(file, offset)
        start = next_line_start(file, offset, reader.MAX_ROW_BYTES)
        return start, [start, 0, None]

    def index(self, file: File) -> Indices | None:
        with open_stream(file.path, None) as stream:
            if stream.size is None:
                return None
            rows, starts = reader.Reader(stream), []
            end = stream.offset
            for run in rows.runs():
                starts.append(stream.offset + run.starts)
                end = stream.offset + int(run.ends[-1])
        return np.concatenate([*starts, [end]])

    def count(self, file: File) -> int:
        with open_stream(file.path, None) as stream:
            return sum(len(run.starts) for run in reader.Reader(stream).runs())

    def decode(self, records: Records) -> Rows:
        texts: list[bytes] = records.data.tree.tolist()
        rows = parse_all(texts)
        if rows is None:  # The rows of an array end in a comma, which would be a fault in a line.
            layouts = {file: _layout_of(records.paths[file]) for file in np.unique(records.files).tolist()}
            layout_of = list(map(layouts.__getitem__, records.files.tolist()))
            bare = [text if how is Layout.LINES else text.strip(SEPARATORS) for text, how in zip(texts, layout_of)]
            rows = parse_all(bare) or [_row(text, records, at, layout_of[at]) for at, text in enumerate(bare)]
        return Rows(self._select(rows))

    def _select(self, rows: list[Row]) -> list[Row]:
        columns = self.columns
        return rows if columns is None else [{name: row.get(name) for name in columns} for row in rows]


def _layout_of(path: str) -> Layout:
    return _start_of(path).layout


def _start_of(path: str) -> Start:
    return _kept_start(path, stat(path))


@lru_cache(maxsize=4096)
def _kept_start(path: str, state: FileStat) -> Start:
    with open_stream(path, None) as stream:
        return find_start(stream)


def _row(text: bytes, records: Records, at: int, layout: Layout) -> Row:
    """Parses one indexed row. A bad row raises as it does in `scan`, unless the index is at fault."""
    path, start, extent = records.paths[records.files[at]], int(records.starts[at]), records.data.tree[at]
    if layout is Layout.LINES:
        line, line_end, rest = text.partition(b"\n")
        text, is_alone = line + line_end, all(map(reader.is_blank, rest.split(b"\n")))
    else:
        is_alone = sum(map(bool, split_values(text, ValueEnds(in_array=False)(text + b",")))) == 1
    row = parse(text)
    if not is_alone or (isinstance(row, BadRow) and layout is Layout.LINES and not _is_a_line(path, start, text)):
        raise records.misfit(at)
    if isinstance(row, BadRow):
        raise reader.row_error(row, path, line_at(path, start), text if layout is Layout.LINES else extent, layout)
    return row


def _is_a_line(path: str, start: int, text: bytes) -> bool:
    begins = not start or read_range(path, start - 1, start) == b"\n"
    return begins and not reader.is_blank(text) and (text.endswith(b"\n") or start + len(text) == File(path).size)
