"""The unit that stages pass on: a run of consecutive elements, as rows or as columns.

The layout never shows in a result: stacking the rows of `Columns` gives those columns back.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline._native import framing, join_spans, spanned_bytes
from feedline._native.example import unstack_views
from feedline.description import tagged
from feedline.elements.ownership import copy_arrays
from feedline.elements.ragged import Indices, Ragged, VarLenArray, join, splits_of
from feedline.elements.sizes import sampled_size, size_of
from feedline.elements.structure import leaves, map_across, map_leaves, transpose

# Up to this many bytes, records are worth keeping as `Spans`.
SMALL_RECORD = 2 << 10
# What an object array may hold if it is to be a column.
STRING_TYPES = frozenset({bytes, str, type(None)})


class Chunk(ABC):
    """Consecutive elements. A chunk owns its arrays, so whoever reads it may change them."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def rows(self) -> list[Any]:
        """The elements one by one. Their arrays may be views of the chunk's."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> Chunk:
        """A part that shares this chunk's memory. Requires `0 <= start <= stop <= len(self)`."""

    @abstractmethod
    def take(self, indices: Indices) -> Chunk:
        """The elements at `indices`. Columns are copied and rows are not."""

    @abstractmethod
    def nbytes(self) -> int:
        """An estimate of the memory held."""

    def __repr__(self) -> str:
        return f"<{len(self)} elements>"

    def copy_at(self, indices: Indices) -> Chunk:
        """Like `take`, but the result shares no array with this chunk."""
        return self.take(indices)

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> Chunk | None:
        """Joins chunks of this type into one of the same type, or returns `None` if it has no special way to do so."""
        return None


@tagged("rows")
class Rows(Chunk):
    """Any elements, in a list."""

    __slots__ = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def rows(self) -> list[Any]:
        return self.items

    def described_arguments(self) -> dict[str, Any]:
        return {"rows": self.items}

    def slice(self, start: int, stop: int) -> Rows:
        return Rows(self.items[start:stop])

    def take(self, indices: Indices) -> Rows:
        return Rows(list(map(self.items.__getitem__, indices.tolist())))

    def copy_at(self, indices: Indices) -> Rows:
        return Rows(list(map(copy_arrays, self.take(indices).items)))

    def nbytes(self) -> int:
        return sampled_size(self.items)


@tagged("columns")
class Columns(Chunk):
    """Elements of one structure, as that structure with a leading axis on every leaf.

    A leaf is a plain array or a `Ragged`. An object array holds only what would batch as one: strings, or `None`.
    """

    __slots__ = ("length", "tree")

    def __init__(self, tree: Any, length: int) -> None:
        self.tree = tree
        self.length = length

    def __len__(self) -> int:
        return self.length

    def rows(self) -> list[Any]:
        return list(transpose(self.tree, self.length, items_of))

    def described_arguments(self) -> dict[str, Any]:
        return {"columns": self.tree}

    def slice(self, start: int, stop: int) -> Columns:
        if stop - start == self.length:
            return self
        return Columns(map_leaves(lambda leaf: leaf[start:stop], self.tree), stop - start)

    def take(self, indices: Indices) -> Columns:
        def take(leaf: Any) -> Any:
            if isinstance(leaf, Ragged) or (leaf.flags.c_contiguous and leaf.flags.aligned):
                return leaf.take(indices, axis=0)
            return np.ascontiguousarray(leaf[indices])  # `take` would first copy the whole array.

        return Columns(map_leaves(take, self.tree), len(indices))

    def nbytes(self) -> int:
        return size_of(self.tree)

    def layout(self) -> Any:
        """Returns a value that is equal for chunks whose columns can be joined."""
        return _layout_of(self.tree)


class Spans(Columns):
    """A column of byte strings that still lie in the blocks they were read into, which nobody changes.

    Each row of `table` is a block's number, a start and an end. Small records cost more to copy, or to make into
    `bytes`, than to parse, so that is put off until `tree` is asked for.
    """

    __slots__ = ("_strings", "blocks", "table")

    def __init__(self, blocks: tuple[Any, ...], table: Indices) -> None:
        self.blocks, self.table, self.length = blocks, table, len(table)
        self._strings: Any = None

    @classmethod
    def within(cls, block: Any, starts: Indices, ends: Indices) -> Spans:
        table = np.zeros((len(starts), 3), np.int64)
        table[:, 1], table[:, 2] = starts, ends
        return cls((block,), table)

    @classmethod
    def joined(cls, parts: Sequence[Spans]) -> Spans:
        return cls(*join_spans([(part.blocks, part.table) for part in parts]))

    @property
    def tree(self) -> Any:
        if self._strings is None:
            self._strings = framing.cut(self.blocks, self.table)
        return self._strings

    def lengths(self) -> Indices:
        lengths: Indices = self.table[:, 2] - self.table[:, 1]
        return lengths

    def packed(self) -> Spans:
        """A copy in one block that holds nothing else."""
        splits = splits_of(self.lengths())
        block = np.empty(splits[-1], np.uint8)
        framing.pack(self.blocks, self.table, block)
        return Spans.within(block, splits[:-1], splits[1:])

    def slice(self, start: int, stop: int) -> Spans:
        return self if stop - start == self.length else Spans(self.blocks, self.table[start:stop])

    def take(self, indices: Indices) -> Spans:
        # Copy the records, so that the few that a filter keeps do not keep whole blocks alive.
        return Spans(self.blocks, self.table.take(indices, axis=0)).packed()

    def nbytes(self) -> int:
        return spanned_bytes(self.table) + self.table.nbytes

    def layout(self) -> Any:
        return np.dtype(object), ()

    def __reduce__(self) -> tuple[Any, ...]:
        packed = self.packed()
        return Spans, (packed.blocks, packed.table)


def _layout_of(node: Any) -> Any:
    if isinstance(node, np.ndarray):
        return node.dtype, node.shape[1:]
    if isinstance(node, Ragged):
        return Ragged, _layout_of(node.values)
    keys = tuple(node) if isinstance(node, dict) else type(node)
    return keys, [_layout_of(child) for child in (node.values() if isinstance(node, dict) else node)]


def items_of(column: Any, row_type: type = VarLenArray) -> Iterable[Any]:
    if isinstance(column, np.ndarray):
        return column.tolist() if column.ndim == 1 and column.dtype == object else column
    if isinstance(column.values, Ragged):
        return column  # type: ignore[no-any-return]
    return unstack_views(column.values, column.row_splits.tolist(), row_type)


def concatenate(chunks: Sequence[Chunk]) -> Chunk:
    """All the elements of `chunks`, of which there is at least one, as columns where their layouts allow it."""
    if len(chunks) == 1:
        return chunks[0]
    if len(set(map(type, chunks))) == 1 and (joined := chunks[0].joined(chunks)) is not None:
        return joined
    columns = join_columns(chunks)
    return Rows(all_rows(chunks)) if columns is None else columns


def merge(chunks: Sequence[Chunk], places: Sequence[Indices]) -> Chunk:
    """Merges chunks into one, with the elements of each at its `places`. Together the places cover the result."""
    count = sum(map(len, chunks))
    columns = _alike(chunks)
    if not columns or isinstance(columns[0], Spans) or any(type(leaf) is Ragged for leaf in leaves(columns[0].tree)):
        order = np.empty(count, np.int64)
        order[np.concatenate(places)] = np.arange(count)
        return concatenate(chunks).take(order)

    def scatter(parts: Sequence[Any], path: str) -> Any:
        merged = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for part, chosen in zip(parts, places):
            merged[chosen] = part
        return merged

    return Columns(map_across(scatter, [chunk.tree for chunk in columns]), count)


def _alike(chunks: Sequence[Chunk]) -> list[Columns]:
    """Returns the chunks if all are columns of one layout, or else an empty list."""
    columns = [chunk for chunk in chunks if isinstance(chunk, Columns)]
    if not columns or len(columns) < len(chunks):
        return []
    layout = columns[0].layout()
    return columns if all(chunk.layout() == layout for chunk in columns[1:]) else []


def all_rows(chunks: Sequence[Chunk]) -> list[Any]:
    rows: list[Any] = []
    for chunk in chunks:
        rows += chunk.rows()
    return rows


def join_columns(chunks: Sequence[Chunk]) -> Columns | None:
    """A copy of all `chunks` as one, if they are columns of one layout."""
    columns = _alike(chunks)
    if not columns:
        return None
    return Columns(
        map_across(lambda parts, path: join(parts), [chunk.tree for chunk in columns]), sum(map(len, columns))
    )


def split_leading_axis(tree: Any, length: int) -> Chunk:
    """The chunk whose elements are the slices of `tree`, which has arrays and `Ragged` of `length` rows as leaves."""
    columns = Columns(tree, length)
    for leaf in leaves(tree):
        holds_objects = isinstance(leaf, np.ndarray) and leaf.ndim == 1 and leaf.dtype == object
        if holds_objects and not set(map(type, leaf)) <= STRING_TYPES:
            return Rows(columns.rows())
    return columns
