"""Where a stage is in its output, and how that travels with a chunk."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json

# For k from 0 to a chunk's length, the detail of the position after k of its elements. It is called late, rarely and
# from any thread, so it must hold neither data nor anything that changes.
Detail = Callable[[int], Json]


# The first item of the details that a resume looks for: those of partitions, and of a mixture's draws.
PARTITIONS, WEIGHTS = "partitions", "weights"


class Position(NamedTuple):
    """`done` elements were given out. `detail` is the stage's own short cut to that place.

    Any stage can be opened without a detail, by replay if need be, so a position outlives a change of plan.
    """

    done: int
    detail: Json = None

    def inner(self) -> Position:
        """The input's position, for a stage that begins its detail with that."""
        return START if self.detail is None else Position(*self.detail[:2])


START = Position(0)


class Mark(NamedTuple):
    """The positions within one chunk, whose first element is number `first`."""

    first: int
    source: Detail | None
    offset: int = 0

    def detail(self, k: int) -> Json:
        return None if self.source is None else self.source(self.offset + k)

    def position(self, k: int) -> Position:
        return Position(self.first + k, self.detail(k))

    def shift(self, k: int) -> Mark:
        return Mark(self.first + k, self.source, self.offset + k)

    def after(self, sources: Indices | None) -> Detail:
        """The detail for a stage whose outputs end with the elements at `sources`, or are these, one for one."""
        return self.position if sources is None else lambda k: self.position(int(sources[k - 1]) + 1 if k else 0)


class Piece(NamedTuple):
    chunk: Chunk
    mark: Mark

    def split(self, k: int) -> tuple[Piece, Piece]:
        chunk = self.chunk
        return Piece(chunk.slice(0, k), self.mark), Piece(chunk.slice(k, len(chunk)), self.mark.shift(k))


def constant(detail: Json) -> Detail:
    return lambda k: detail
