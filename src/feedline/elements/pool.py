"""Storage for the elements of a shuffle, a bucket or a cache.

They are copied in and out at most once, and held as columns if possible.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline._native import SpanStore
from feedline.elements.chunk import Chunk, Columns, Rows, Spans
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Array, Indices, Ragged, copy_runs, splits_of
from feedline.elements.sequences import flat_columns, with_plain_rows
from feedline.elements.spec import object_array
from feedline.elements.structure import leaves, map_leaves

# Arrays grow in place, which for large ones moves pages and not bytes, so that a small factor costs little.
_GROWTH = 1.25
_ROOM_FOR_GAPS = 1.75
_MOST_SPANNED = 32 << 20  # Beyond this, the gaps in blocks would cost too much memory.


def _grow(array: Array, length: int) -> None:
    array.resize((length, *array.shape[1:]), refcheck=False)


class _Column:
    def __init__(self, like: Array) -> None:
        self._rows = np.empty((0, *like.shape[1:]), like.dtype)

    def grow(self, capacity: int) -> None:
        _grow(self._rows, capacity)

    def put(self, handles: Indices, rows: Array) -> None:
        self._rows[handles] = rows

    def get(self, handles: Indices) -> Any:
        return self._rows.take(handles, axis=0)

    def release(self, handles: Indices) -> None:
        """Does nothing. The handles freed last are reused first, so the rows are soon overwritten."""


class _RaggedColumn:
    """Rows of varying length in one array, which is compacted when it is full.

    A new row takes its handle's old place if it fits there, and otherwise goes to the end.
    """

    def __init__(self, like: Ragged) -> None:
        self._values = np.empty((0, *like.values.shape[1:]), like.dtype)
        self._starts, self._lengths, self._room = (np.empty(0, np.int64) for _ in range(3))
        self._used = 0

    def grow(self, capacity: int) -> None:
        for array in (self._starts, self._lengths, self._room):
            _grow(array, capacity)

    def put(self, handles: Indices, rows: Ragged) -> None:
        lengths = rows.row_lengths()
        moving = lengths > self._room.take(handles)
        if self._used + lengths[moving].sum() > len(self._values):
            self._make_room(len(rows.values))
            moving = lengths > self._room.take(handles)
        moved, room = handles[moving], lengths[moving]
        splits = splits_of(room) + self._used
        self._starts[moved], self._room[moved], self._used = splits[:-1], room, int(splits[-1])
        self._lengths[handles] = lengths
        copy_runs(rows.values, rows.row_splits[:-1], self._values, self._starts.take(handles), lengths)

    def _make_room(self, count: int) -> None:
        live = int(self._lengths.sum())
        if live < self._used:
            order = self._starts.argsort()  # Rows move towards the start, so none overwrites one that has yet to move.
            lengths = self._lengths.take(order)
            starts = splits_of(lengths)[:-1]
            copy_runs(self._values, self._starts.take(order), self._values, starts, lengths)
            self._starts[order], self._room[:] = starts, self._lengths
        needed = int((live + count) * (_GROWTH if live == self._used else _ROOM_FOR_GAPS))
        self._used = live
        if needed > len(self._values):
            _grow(self._values, needed)

    def get(self, handles: Indices) -> Any:
        return Ragged.from_runs(self._values, self._starts.take(handles), self._lengths.take(handles))

    def release(self, handles: Indices) -> None:
        self._lengths[handles] = 0


class _SpansColumn:
    def __init__(self) -> None:
        self.store = store = SpanStore()
        self.grow, self.release = store.grow, store.release

    def put(self, handles: Indices, rows: Spans) -> None:
        rows = rows.packed() if len(rows.blocks) > 1 else rows
        self.store.put(handles, rows.blocks[0], rows.table)

    def get(self, handles: Indices) -> Spans:
        return Spans(*self.store.get(handles))


def _column_for(leaf: Any) -> _Column | _RaggedColumn | _SpansColumn:
    if isinstance(leaf, Spans):
        return _SpansColumn()
    return _RaggedColumn(leaf) if isinstance(leaf, Ragged) else _Column(leaf)


def _dissect(chunk: Chunk) -> tuple[Any, Any]:
    """Returns a chunk's layout and its tree of columns, or `(None, None)` if its elements must be held as objects."""
    if isinstance(chunk, Spans):
        return Spans, chunk
    if flat := flat_columns(chunk):
        return (flat[0].layout(), flat[1]), flat[0].tree
    return None, None


class Pool:
    """Stores elements, and identifies each by an integer handle. Until one is released, the handles are 0, 1, 2..."""

    def __init__(self) -> None:
        self.count = 0
        self.element_bytes = 0.0
        self._free = np.empty(0, np.int64)  # From `count` on, the handles not in use.
        self._layout: Any = None  # `None` once elements are held as objects.
        self._tree: Any = None
        self._columns: list[Any] = []

    @property
    def nbytes(self) -> int:
        return max(int(self.count * self.element_bytes), self._tree.store.weight if self._layout is Spans else 0)

    @property
    def largest_chunk(self) -> int:
        return max(1, int(CHUNK_BYTES / max(self.element_bytes, 1)))

    def add(self, chunk: Chunk) -> Indices:
        count = len(chunk)
        layout, tree = _dissect(chunk)
        if self._tree is None:
            self._shape_like(layout, tree)
        elif self._layout is not None and (layout != self._layout or (layout is Spans and self.nbytes > _MOST_SPANNED)):
            self._turn_to_objects()
        if self.count + count > len(self._free):
            before, capacity = len(self._free), int((self.count + count) * _GROWTH)
            self._free = np.concatenate([self._free, np.arange(before, capacity)])
            for column in self._columns:
                column.grow(capacity)
        handles = self._free[self.count : self.count + count].copy()
        parts = [object_array(chunk.rows())] if self._layout is None else leaves(tree)
        for column, part in zip(self._columns, parts):
            column.put(handles, part)
        self.count += count
        self.element_bytes += (chunk.nbytes() / count - self.element_bytes) * count / self.count
        return handles

    def copy(self, handles: Indices) -> Chunk:
        """Returns copies of the elements. The originals stay in the pool."""
        chunk = self._get(handles)
        return chunk if self._layout is not None else chunk.copy_at(np.arange(len(chunk)))

    def in_place(self) -> Any:
        """Returns the pool's own columns, indexed by handle, with `None` for any that is not a plain array.

        They are valid until the pool next grows.
        """
        return map_leaves(lambda column: column._rows if type(column) is _Column else None, self._tree)

    def pop(self, handles: Indices) -> Chunk:
        chunk = self._get(handles)
        self.release(handles)
        return chunk

    def release(self, handles: Indices) -> None:
        for column in self._columns:
            column.release(handles)
        if self._layout is None and self._columns:
            self._columns[0].put(handles, None)
        self._free[self.count - len(handles) : self.count] = handles
        self.count -= len(handles)

    def _get(self, handles: Indices) -> Chunk:
        if self._layout is None:
            return Rows(self._tree.get(handles).tolist())
        tree = map_leaves(lambda column: column.get(handles), self._tree)
        return tree if self._layout is Spans else with_plain_rows(Columns(tree, len(handles)), self._layout[1])

    def _shape_like(self, layout: Any, tree: Any) -> None:
        self._layout = layout
        self._tree = map_leaves(_column_for, np.empty(0, object) if layout is None else tree)
        self._columns = leaves(self._tree)

    def _turn_to_objects(self) -> None:
        live = np.setdiff1d(np.arange(len(self._free)), self._free[self.count :], assume_unique=True)
        rows = self._get(live).rows()
        self._shape_like(None, None)
        self._tree.grow(len(self._free))
        self._tree.put(live, object_array(rows))
