"""Several open inputs, and weaving their elements into one chunk."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from time import perf_counter, thread_time
from typing import Any, Protocol

import numpy as np

from feedline.elements.chunk import Chunk, merge
from feedline.elements.pace import BULK, CHUNK_BYTES, CHUNK_SECONDS
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context, Cursor
from feedline.engine.origin import Origin
from feedline.engine.position import Mark, Piece, Position, constant
from feedline.engine.scope import Scope
from feedline.stages.prefetch import ReadAhead
from feedline.workers.tuner import Tuner
from feedline.workers.window import Window


class Lane:
    """One open input. `here` marks its next element. An error is raised once the elements before it are taken."""

    def __init__(self, cursor: Cursor, at: Position, scope: Scope | None = None) -> None:
        self.here = Mark(at.done, constant(at.detail))
        self.nbytes = 0
        self._cursor, self._scope = cursor, scope
        self._pieces: deque[Piece] = deque()
        self._window: Window | None = None
        self._tuner: Tuner | None = None
        self._ended = False
        self._error: Exception | None = None

    @property
    def buffered(self) -> int:
        return len(self._pieces[0].chunk) if self._pieces else 0

    def ready(self) -> bool:
        return bool(self._pieces) or self._window is None or self._window.ready()

    def fill(self, want: int) -> bool:
        """Waits until an element is buffered, or returns false at the end."""
        if not self._pieces and not self._ended:
            self._fetch(want)
        if self._error and not self._pieces:
            raise self._error
        return bool(self._pieces)

    def take(self, count: int) -> Piece:
        piece = self._pieces.popleft()
        if count < len(piece.chunk):
            piece, rest = piece.split(count)
            self._pieces.appendleft(rest)
        self.here = piece.mark.shift(count)
        return piece

    def warm(self) -> tuple[float, float] | None:
        """Reads a little. Returns the wall and CPU seconds that took, or `None` if it reached the end."""
        start, cpu = perf_counter(), thread_time()
        while self._fetch(BULK):
            self.nbytes += self._pieces[-1].chunk.nbytes()
            elapsed = perf_counter() - start
            if elapsed > CHUNK_SECONDS or self.nbytes > CHUNK_BYTES // 8:
                return elapsed, thread_time() - cpu
        return None

    def read_ahead(
        self,
        ctx: Context,
        origin: Origin,
        gate: AbstractContextManager[Any] | None,
        on_ready: Callable[[], None] | None,
    ) -> None:
        assert self._scope
        self._tuner = Tuner(ctx, [origin], 1, most=4)
        self._window = Window(ctx, origin, ReadAhead(self._cursor, self._scope, gate), self._tuner, on_ready=on_ready)
        self._window.start(BULK)

    def cancel(self) -> None:
        if self._scope:
            self._scope.cancel()

    def close(self) -> None:
        self.cancel()
        self._pieces.clear()
        (self._window or self._cursor).close()
        if self._tuner:
            self._tuner.close(finished=False)

    def _fetch(self, want: int) -> bool:
        try:
            if self._window is None:
                piece = self._cursor.peek(want) and self._cursor.read(self._cursor.buffered)
            else:
                piece = self._window.get_piece()
        except Exception as error:
            piece, self._error = None, error
        if piece:
            self._pieces.append(piece)
        self._ended = piece is None
        return not self._ended


class Weavable(Protocol):
    here: Mark

    @property
    def buffered(self) -> int: ...

    def take(self, count: int) -> Piece: ...


def weave(lanes: Sequence[Weavable | None], order: Indices) -> tuple[Chunk, Callable[[int], list[Position | None]]]:
    """Takes one element for each lane number in `order`, for as long as that lane has one buffered.

    Returns them, and a function for where the lanes are after k of them.
    """
    by_lane = order.argsort(kind="stable")
    counts = np.bincount(order, minlength=len(lanes))
    buffered = np.array([lane.buffered if lane else 0 for lane in lanes])
    if (short := counts > buffered).any():
        order = order[: by_lane[(counts.cumsum() - counts + buffered)[short]].min()]
        by_lane, counts = by_lane[by_lane < len(order)], np.bincount(order, minlength=len(lanes))
    marks = [lane.here if lane else None for lane in lanes]
    parts, places = [], []
    ends = counts.cumsum().tolist()
    for index, (lane, count) in enumerate(zip(lanes, counts.tolist())):
        if lane and count:
            part, marks[index] = lane.take(count)
            parts.append(part)
            places.append(by_lane[ends[index] - count : ends[index]])

    def positions(k: int) -> list[Position | None]:
        taken = np.bincount(order[:k], minlength=len(marks)).tolist()
        return [mark and mark.position(count) for mark, count in zip(marks, taken)]

    return parts[0] if len(parts) == 1 else merge(parts, places), positions
