"""Holds elements in the chunks that they came in, so that they are copied only once, when their batch is made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns, Spans, merge
from feedline.elements.ragged import Indices, Ragged
from feedline.elements.runs import Runs
from feedline.elements.sequences import flat_columns, with_plain_rows
from feedline.elements.structure import map_across

_LEAST_DENSITY = 0.25  # Once less than this fraction of a chunk is still held, that part is copied out.


def places_by_part(parts: Indices) -> Iterator[tuple[int, Indices]]:
    """Yields each distinct value of `parts`, with the indices at which it occurs."""
    order = np.argsort(parts, kind="stable")
    ordered = parts[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(parts)]
    return ((int(ordered[start]), order[start:stop]) for start, stop in pairwise(edges))


class Picks(Chunk):
    """Element i is number `numbers[i]` of `chunks[parts[i]]`. No other chunk picks the same element."""

    __slots__ = ("chunks", "numbers", "parts")

    def __init__(self, chunks: Sequence[Chunk], parts: Indices, numbers: Indices) -> None:
        self.chunks, self.parts, self.numbers = chunks, parts, numbers

    def __len__(self) -> int:
        return len(self.parts)

    def rows(self) -> list[Any]:
        return self.gathered().rows() if len(self) else []

    def slice(self, start: int, stop: int) -> Picks:
        return Picks(self.chunks, self.parts[start:stop], self.numbers[start:stop])

    def take(self, indices: Indices) -> Chunk:
        return Picks(self.chunks, self.parts[indices], self.numbers[indices]).gathered()

    def nbytes(self) -> int:
        counts = np.bincount(self.parts, minlength=len(self.chunks)).tolist()
        return sum(chunk.nbytes() * count // len(chunk) for chunk, count in zip(self.chunks, counts) if count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Picks, ([self.gathered()], np.zeros(len(self), np.int64), np.arange(len(self)))

    def gathered(self, to_pad: bool = False) -> Chunk:
        """Copies the elements into a chunk of their own. With `to_pad`, a ragged column may be left as `Runs`."""
        by_part = dict(places_by_part(self.parts))
        chunks, places = [self.chunks[part] for part in by_part], list(by_part.values())
        numbers = [self.numbers[chosen] for chosen in places]
        if len(chunks) == 1 and not to_pad:
            return chunks[0].take(self.numbers)
        found = [flat for chunk in chunks if not isinstance(chunk, Spans) and (flat := flat_columns(chunk))]
        kinds = [(columns.layout(), plain) for columns, plain in found]
        if len(found) < len(chunks) or any(kind != kinds[0] for kind in kinds):
            return merge([chunk.take(own) for chunk, own in zip(chunks, numbers)], places)
        tree = map_across(
            lambda each, path: self._column(each, numbers, places, to_pad), [columns.tree for columns, _ in found]
        )
        return with_plain_rows(Columns(tree, len(self)), found[0][1])

    def _column(
        self, sources: Sequence[Any], numbers: Sequence[Indices], places: Sequence[Indices], to_pad: bool
    ) -> Any:
        if not isinstance(sources[0], Ragged):
            column = np.empty((len(self), *sources[0].shape[1:]), sources[0].dtype)
            for source, own, chosen in zip(sources, numbers, places):
                column[chosen] = source[own]
            return column
        parts, starts, ends = np.empty((3, len(self)), np.int64)
        for part, (source, own, chosen) in enumerate(zip(sources, numbers, places)):
            parts[chosen], starts[chosen], ends[chosen] = part, source.row_splits[own], source.row_splits[own + 1]
        runs = Runs([source.values for source in sources], parts, starts, ends - starts)
        return runs if to_pad else runs.to_ragged()


@dataclass
class _Part:
    chunk: Chunk
    handles: Indices
    waits: Any  # For each element, whether it is still held.


class Shelf:
    """Elements by handle, like a `Pool`. It suits few elements that leave soon."""

    def __init__(self) -> None:
        self._parts: list[_Part] = []
        self._added = 0

    def add(self, chunk: Chunk) -> Indices:
        handles = np.arange(self._added, self._added + len(chunk))
        self._added += len(chunk)
        self._parts.append(_Part(chunk, handles, np.ones(len(chunk), bool)))
        return handles

    def pop(self, handles: Indices) -> Chunk:
        parts = np.searchsorted([part.handles[0] for part in self._parts], handles, "right") - 1
        picks = Picks([part.chunk for part in self._parts], parts, np.empty(len(handles), np.int64))
        for index, places in places_by_part(parts):
            part = self._parts[index]
            picks.numbers[places] = numbers = part.handles.searchsorted(handles[places])
            part.waits[numbers] = False
            left = np.flatnonzero(part.waits)
            if len(left) < _LEAST_DENSITY * len(part.waits):
                self._parts[index] = _Part(part.chunk.take(left), part.handles[left], part.waits[left])
        self._parts = [part for part in self._parts if len(part.handles)]
        return picks
