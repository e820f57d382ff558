"""Columns of plain arrays that differ in length, as a `FixedLenSequenceFeature` gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns, items_of, join_columns
from feedline.elements.ragged import Indices, Ragged, VarLenArray
from feedline.elements.structure import leaves, transpose


class Sequences(Chunk):
    """Columns in which some `Ragged` leaves stand for plain arrays, which `batch` must not make ragged.

    `plain` marks those leaves. This is not a `Columns`, so a stage that does not know the class falls back on its rows.
    Padding gives the same result for both.
    """

    __slots__ = ("columns", "plain")

    def __init__(self, columns: Columns, plain: tuple[bool, ...]) -> None:
        self.columns, self.plain = columns, plain

    def __len__(self) -> int:
        return len(self.columns)

    def rows(self) -> list[Any]:
        row_types = (np.ndarray if plain else VarLenArray for plain in self.plain)
        return list(transpose(self.columns.tree, len(self), lambda column: items_of(column, next(row_types))))

    def slice(self, start: int, stop: int) -> Sequences:
        return Sequences(self.columns.slice(start, stop), self.plain)

    def take(self, indices: Indices) -> Sequences:
        return Sequences(self.columns.take(indices), self.plain)

    def nbytes(self) -> int:
        return self.columns.nbytes()

    @classmethod
    def joined(cls, parts: Sequence[Sequences]) -> Chunk | None:
        columns = join_columns([part.columns for part in parts]) if len({part.plain for part in parts}) == 1 else None
        return None if columns is None else Sequences(columns, parts[0].plain)


def with_plain_rows(columns: Columns, plain: tuple[bool, ...]) -> Chunk:
    return Sequences(columns, plain) if any(plain) else columns


def flat_columns(chunk: Chunk) -> tuple[Columns, tuple[bool, ...]] | None:
    """Returns a chunk's columns and their `plain` flags, or `None` if it has rows or a leaf with two ragged axes."""
    if isinstance(chunk, Sequences):
        return chunk.columns, chunk.plain
    if not isinstance(chunk, Columns):
        return None
    nested = any(type(leaf) is Ragged and type(leaf.values) is Ragged for leaf in leaves(chunk.tree))
    return None if nested else (chunk, ())
