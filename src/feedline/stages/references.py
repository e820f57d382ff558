"""Reading only a rank's own elements of files.

The stages up to `distribute` handle references, in the same order as they would the elements, and only the references
that remain are read. Each file is indexed when its turn comes, so the first element waits for only one file.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Stage
from feedline.errors import DataLossError, NoRandomAccessError
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.protocol import WHOLE, ChunkedFormat
from feedline.storage import index
from feedline.storage.file import File
from feedline.storage.files import is_remote
from feedline.workers.task import Limit, Progress, Step, apply_at_once

_NUMBER_BITS = 40
# Fetching one element costs as much as streaming past so many bytes.
_LOCAL_READ_BYTES, _REMOTE_READ_BYTES = 8 << 10, 256 << 10
# A larger file is indexed automatically only if its elements are so large that indexing reads little but headers.
_MOST_SCANNED_BYTES, _LARGE_ELEMENT = 256 << 20, 16 << 10
_ERRORS_OF_INDEXING = (DataLossError, NoRandomAccessError, ValueError)


class References:
    """A reference is one int64: a file's number in the high bits, and an element's in the low."""

    def __init__(self, format: ChunkedFormat, paths: Sequence[str], element_bytes: float) -> None:
        self.records = RecordTable(format, paths)
        self.numbers = {path: number for number, path in enumerate(paths)}
        self._element_bytes = element_bytes

    def __getstate__(self) -> dict[str, Any]:
        return {"records": self.records}

    @classmethod
    def if_cheaper(cls, format: ChunkedFormat, paths: Sequence[str], stride: int) -> References | None:
        """Returns a table if reading one element in `stride` by index is cheaper than streaming.

        It judges by the first file. It never raises, since reading will report any fault in order.
        """
        if not paths or format.index_name() is None or (file := File(paths[0])).is_pipe:
            return None
        with suppress(Exception):
            size = _element_bytes(format, file)
            remote = is_remote(file.path)
            passed = size * (stride - 1) * (1 if remote else format.read_cost)
            table = cls(format, paths, size)
            if passed >= (_REMOTE_READ_BYTES if remote else _LOCAL_READ_BYTES) and table.count(file.path) is not None:
                return table
        return None

    def count(self, path: str) -> int | None:
        """Returns a file's count of elements if it has an index or one is worth building.

        `None` means that the file must be streamed, as a damaged one must.
        """
        format, file = self.records.format, File(path)
        if path not in self.numbers or file.is_pipe:
            return None
        found = index.find(path, format.index_name())
        if found:
            return None if found.bounds is None else found.records
        quick = file.size <= _MOST_SCANNED_BYTES or (
            format.indexes_by_headers and self._element_bytes >= _LARGE_ELEMENT
        )
        if format.is_evenly_spaced or (quick and not is_remote(path)):
            with suppress(*_ERRORS_OF_INDEXING):
                return len(indexing.bounds_of(format, file)) - 1
        return None

    def gather(self, references: Indices) -> Chunk:
        slots = np.argsort(references)
        files, numbers = np.divmod(references[slots], 1 << _NUMBER_BITS)
        return self.records.gather_sorted(files, numbers, slots)


def _element_bytes(format: ChunkedFormat, file: File) -> float:
    """Returns the mean size of a file's elements, from its index or its first chunk, or 0 if it will not be indexed."""
    if found := index.find(file.path, format.index_name()):
        return file.size / found.records
    if format.is_evenly_spaced:
        return file.size / (len(indexing.bounds_of(format, file)) - 1)
    if is_remote(file.path) or not format.is_built_in or file.is_compressed:
        return 0
    with closing(format.read(file, WHOLE)) as parts:
        chunks = [part.chunk for part in islice(parts, 1) if not isinstance(part, Exception)]
    return sum(chunk.nbytes() for chunk in chunks) / max(sum(map(len, chunks)), 1)


class _Streamed:
    """Wraps an element of a file that has no index, so that it can travel among references."""

    __slots__ = ("element",)

    def __init__(self, element: Any) -> None:
        self.element = element


class Refer(Stage):
    """Gives references to the elements of one file. If it has no index, gives the elements of `stream` instead."""

    table: References
    path: str
    stream: Stage
    numbers: range | None = None  # The numbers of the elements that `stream` gives, if it does not give all.

    def run(self, ctx: Context, at: Position) -> Output:
        count = self.table.count(self.path)
        if count is None:
            with ctx.open(self.stream, at) as source:
                for chunk, mark in source:
                    yield Rows(list(map(_Streamed, chunk.rows()))), mark.detail
            return
        if ctx.witness:
            ctx.witness.opened(self.path)
        first = self.table.numbers[self.path] << _NUMBER_BITS
        numbers = self.numbers or range(count)
        for start in numbers[at.done :: LARGEST_CHUNK]:
            references = np.arange(first + start, first + min(start + LARGEST_CHUNK, numbers.stop))
            yield Columns(references, len(references)), None

    def seeks(self, ctx: Context) -> bool:
        return True


class Dereference(Step):
    table: References

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        return apply_at_once(self._read, chunk)

    def _read(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, Columns):
            return self.table.gather(chunk.tree)
        rows = chunk.rows()
        references = np.array([row for row in rows if type(row) is not _Streamed], np.int64)
        read = iter(self.table.gather(references).rows() if len(references) else ())
        return Rows([row.element if type(row) is _Streamed else next(read) for row in rows])

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def heavy(self) -> bool:
        return True

    @property
    def may_wait(self) -> bool:
        return True
