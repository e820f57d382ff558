"""Where a stage is in its output, and how that travels with a chunk."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json

# Given k, from 0 to a chunk's length, returns the detail of the position after k of its elements. It is called late,
# rarely and from any thread, so it must hold neither data nor anything that changes.
Detail = Callable[[int], Json]


# Tags that begin the details of partitions and of a mixture's draws, so that a resume can find those details.
PARTITIONS, WEIGHTS = "partitions", "weights"


class Position(NamedTuple):
    """A place in a stage's output: `done` elements were given out, and `detail` lets the stage seek there.

    Any stage can be opened without a detail, by replay if need be, so a position outlives a change of plan.
    """

    done: int
    detail: Json = None

    def inner(self) -> Position:
        """Returns the input's position, for a stage whose detail begins with it."""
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
        """Returns the detail of a stage that reads this chunk: the input's position after each output.

        Output i ends with the input element at `sources[i]`. With `None`, there is one output for each input.
        """
        return self.position if sources is None else lambda k: self.position(int(sources[k - 1]) + 1 if k else 0)


class Piece(NamedTuple):
    chunk: Chunk
    mark: Mark

    def split(self, k: int) -> tuple[Piece, Piece]:
        chunk = self.chunk
        return Piece(chunk.slice(0, k), self.mark), Piece(chunk.slice(k, len(chunk)), self.mark.shift(k))


def constant(detail: Json) -> Detail:
    return lambda k: detail
