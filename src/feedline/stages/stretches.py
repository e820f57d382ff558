"""Reads scattered elements of an input again on a resume, skipping the gaps between them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context, Cursor, Rereading
from feedline.engine.position import Mark, Piece, Position, constant
from feedline.engine.stage import Stage

_LEAST_GAP = 64  # Reading so few elements costs less than opening any input.
_MOST_BYTES = 64 << 10  # A limit on the positions of all stretches together, before they are compressed.
_FEWEST = 8  # So many stretches are allowed however long a position is.


class Stretch(NamedTuple):
    start: Position
    stop: int


def covering(numbers: Indices, end: int, position: Callable[[int], Position]) -> list[Stretch]:
    """Stretches that hold the rising `numbers` and leave out the widest gaps. The last stops at `end`."""
    starts = np.append(numbers, end)
    gaps = np.diff(starts) - 1
    cuts = np.flatnonzero(gaps >= _LEAST_GAP)
    if len(cuts) > _FEWEST:
        most = max(_MOST_BYTES // len(json.dumps(position(end))), _FEWEST)
        cuts = np.sort(cuts[gaps[cuts].argsort(kind="stable")[-most:]])
    firsts, stops = starts[np.append(0, cuts + 1)].tolist(), [*(starts[cuts] + 1).tolist(), end]
    return [Stretch(position(first), stop) for first, stop in zip(firsts, stops)]


class Stretches:
    """Reads like a cursor that has only the elements of the stretches.

    It opens the input afresh for each stretch, unless reading on through the gap is cheaper. The cost of opening
    depends on the files and on the datasets that functions return, so it is estimated from the last opening.
    """

    def __init__(self, ctx: Context, input: Stage, stretches: list[Stretch]) -> None:
        self._ctx, self._input, self._coming = ctx, input, deque(stretches)
        self._outer_costs = ctx.rereading.costs if ctx.rereading else None
        start, self._stop = self._coming.popleft()
        self._open(start)

    def _open(self, start: Position) -> None:
        self._costs: list[float] = []
        self._at = Mark(start.done, constant(start.detail))
        self._rereading = Rereading(self._costs if self._coming else self._outer_costs)
        rereading = self._rereading if start.done < self._stop else self._ctx.rereading
        self._source = self._ctx.open(self._input, start, rereading=rereading)

    def _advance(self) -> None:
        start, self._stop = self._coming.popleft()
        # The factor of 2 bounds the total work where each opening costs more than the last, as a generator's does.
        if start.done - self._at.first > 2 * sum(self._costs):
            self._source.close()
            if self._outer_costs is not None:
                self._outer_costs += self._costs
            self._open(start)
        while self._at.first < start.done and self._take(min(start.done - self._at.first, BULK)):
            pass

    def _take(self, limit: int) -> Piece | None:
        piece = self._source.read(limit)
        if piece:
            self._at = piece.mark.shift(len(piece.chunk))
        return piece

    def _left(self) -> int:
        """How many elements the current stretch still has."""
        while self._at.first >= self._stop and self._coming:
            self._advance()
        return self._stop - self._at.first

    def peek(self, want: int) -> Piece | None:
        left = self._left()
        piece = self._source.peek(min(want, left)) if left else None
        return piece and piece.split(min(left, len(piece.chunk)))[0]

    def read(self, limit: int) -> Piece | None:
        left = self._left()
        return self._take(min(limit, left)) if left else None

    def rest(self) -> tuple[Cursor, Mark]:
        """Returns the input's cursor and its mark, for reading on once all the stretches have been read."""
        self._rereading.is_over = True
        return self._source, self._at

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._source.close()
