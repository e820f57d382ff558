"""What a filter has left of a run of elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices


class Sifted(Chunk):
    """A chunk of `length` elements, of which a filter kept those at `places`. It is sliced by the input's numbering."""

    __slots__ = ("kept", "length", "places")

    def __init__(self, kept: Chunk, places: Indices, length: int) -> None:
        self.kept, self.places, self.length = kept, places, length

    def __len__(self) -> int:
        return self.length

    def rows(self) -> list[Any]:
        rows = dict(zip(self.places.tolist(), self.kept.rows()))
        return list(map(rows.get, range(self.length)))

    def slice(self, start: int, stop: int) -> Sifted:
        first, last = self.places.searchsorted([start, stop]).tolist()
        return Sifted(self.kept.slice(first, last), self.places[first:last] - start, stop - start)

    def take(self, indices: Indices) -> Sifted:
        found = np.flatnonzero(np.isin(indices, self.places))
        return Sifted(self.kept.copy_at(self.places.searchsorted(indices[found])), found, len(indices))

    def nbytes(self) -> int:
        return self.kept.nbytes()
