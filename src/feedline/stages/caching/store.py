"""A cache's elements by number: in memory, in segments, or some of each."""

from __future__ import annotations

import bisect
import logging
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk
from feedline.elements.columnar import compact
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.pool import Pool
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.engine.origin import Origin
from feedline.engine.position import Mark, Piece
from feedline.persist.segments.file import Segment, UnstorableError, encode_segment
from feedline.stages.caching.witness import History
from feedline.workers import budget

SEGMENT_BYTES = 32 << 20
log = logging.getLogger("feedline")


class CannotStore(Exception):
    """The pass goes on uncached. The user has been told why."""


class Held:
    """A part in memory, which may still be growing."""

    def __init__(self, first: int) -> None:
        self.first = self.stop = first
        self.end: Mark | None = None
        self.pool = Pool()
        self._lock = threading.Lock()  # Growing moves the pool's arrays.
        self._charged = [0]
        weakref.finalize(self, lambda charged: budget.ledger.hold(stored=-charged[0]), self._charged)

    @property
    def nbytes(self) -> int:
        return self.pool.nbytes

    def add(self, piece: Piece) -> None:
        chunk = compact([piece.chunk])
        with self._lock:
            self.pool.add(chunk)
        self.end = piece.mark.shift(len(chunk))
        self.stop += len(chunk)
        budget.ledger.hold(stored=self.nbytes - self._charged[0])
        self._charged[0] = self.nbytes

    def gather(self, places: Indices) -> Chunk:
        """Only for a part that has stopped growing, which threads may read side by side."""
        return self.pool.copy(places)

    def in_place(self) -> Any:
        return self.pool.in_place()

    def read(self, start: int, stop: int) -> Chunk:
        with self._lock:
            return self.pool.copy(np.arange(start, stop))

    def following(self) -> Json:
        return self.end and self.end.detail(0)


class Filed:
    """A part in a segment, which is opened and verified on first use."""

    def __init__(self, first: int, length: int, open: Callable[[], Segment]) -> None:
        self.first, self.stop = first, first + length
        self._open = open
        self._segment: Segment | None = None

    @property
    def segment(self) -> Segment:
        self._segment = self._segment or self._open()
        return self._segment

    @property
    def nbytes(self) -> int:
        return self.segment.size

    def gather(self, places: Indices) -> Chunk:
        return self.segment.gather(places)

    def in_place(self) -> Any:
        return self.segment.mapped()

    def read(self, start: int, stop: int) -> Chunk:
        return self.segment.read(start, stop)

    def following(self) -> Json:
        return self.segment.meta["following"]


Part = Held | Filed


class Store:
    """Any thread may read. The one that holds `filling` may change it, always by putting a new list in `parts`."""

    def __init__(self, origin: Origin) -> None:
        self._origin = weakref.ref(origin)  # It keeps this store, which must go with it and not wait for the collector.
        self.parts: list[Part] = []
        self.total: int | None = None
        self.seeds: list[int] | None = None  # Of the random stages before the cache, when it was begun.
        self.filling = threading.Lock()
        self.filler: Any = None
        self.history = History()
        self.is_for_one_pass = False  # It may lack elements that another pass would have.
        self.computed = False  # The input has run since this was last reset.
        self._tail: Held | None = None  # The part that is growing, and is to become a segment.

    @property
    def origin(self) -> Origin:
        origin = self._origin()
        assert origin
        return origin

    def part_at(self, number: int) -> Part | None:
        parts = self.parts
        index = bisect.bisect_right(parts, number, key=lambda part: part.first) - 1
        return parts[index] if index >= 0 and number < parts[index].stop else None

    def next_stored(self, number: int) -> int | None:
        return next((part.first for part in self.parts if part.first > number), None)

    def read(self, number: int, want: int) -> Chunk | None:
        part = self.part_at(number)
        if part is None or not self.verify(part):
            return None
        count = min(want, part.stop - number, max(1, CHUNK_BYTES * (part.stop - part.first) // max(part.nbytes, 1)))
        return part.read(number - part.first, number - part.first + count)

    def following(self, number: int) -> Json:
        """The detail of the input's position at `number`, if a part ends there."""
        part = self.part_at(number - 1)
        return part.following() if part and part.stop == number and self.verify(part) else None

    def covers(self, total: int | None) -> bool:
        parts = self.parts
        return [part.first for part in parts] + [total] == [0] + [part.stop for part in parts]

    def complete(self) -> bool:
        return self.covers(self.total) and all(map(self.verify, self.parts))

    def verify(self, part: Part) -> bool:
        return True

    def figures(self) -> dict[str, float]:
        """For the report."""
        raise NotImplementedError

    def claim(self, number: int, seeds: list[int]) -> bool:
        """Whether this process may add elements from `number` on. If so, it must `release` later."""
        raise NotImplementedError

    def append(self, piece: Piece, ram_budget: int) -> None:
        raise NotImplementedError

    def note(self, news: History) -> None:
        """Comes before the elements that it is about."""
        self.history.add(news)

    def release(self) -> None:
        """Keeps what was appended."""

    def finish(self, total: int) -> None:
        if self.covers(total):
            self.total = total

    def forget(self) -> None:
        self.parts, self.total, self.seeds, self._tail = [], None, None, None
        self.history = History()

    def _grow_tail(self, piece: Piece) -> Held:
        tail = self._tail or Held(piece.mark.first)
        tail.add(piece)
        if tail is not self._tail:
            self._tail, self.parts = tail, sorted([*self.parts, tail], key=lambda part: part.first)
        return tail

    def _drop_tail(self) -> None:
        tail, self._tail = self._tail, None
        self.parts = [part for part in self.parts if part is not tail]

    def _file_tail(self, write: Callable[[Held], Filed]) -> None:
        """Replaces the tail with a segment, or drops it if that fails."""
        tail, self._tail, filed = self._tail, None, None
        if tail:
            try:
                filed = write(tail)
            finally:
                self.parts = [part for part in (filed if part is tail else part for part in self.parts) if part]


class MemoryStore(Store):
    """Past the RAM budget, segments go to temporary files that are mapped and at once unlinked, so none can be left."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.spilling = False
        self._ram_budget = 0

    def claim(self, number: int, seeds: list[int]) -> bool:
        if self.seeds is None:
            self.seeds = seeds
        return self.covers(number)

    def append(self, piece: Piece, ram_budget: int) -> None:
        self._ram_budget = ram_budget
        if not self.spilling and not budget.ledger.may_store(piece.chunk.nbytes(), ram_budget):
            self.spilling, self._tail = True, None
            log.warning(
                "feedline: %s has reached the RAM budget of %s MB, and keeps the rest under %s.",
                self.origin, f"{ram_budget / 2**20:,.0f}", tempfile.gettempdir(),
            )  # fmt: skip
        tail = self._grow_tail(piece)
        if self.spilling and tail.nbytes >= min(SEGMENT_BYTES, ram_budget // 16):
            try:
                self._file_tail(_spill)
            except (OSError, UnstorableError) as error:
                self.origin.warn(
                    "spill", f"cache() cannot spill to disk, and leaves the rest uncached: {error}", RuntimeWarning
                )
                raise CannotStore from error

    def release(self) -> None:
        """Many small caches can pass the budget together, though none fills a segment."""
        if self.spilling and (tail := self._tail) and not budget.ledger.may_store(0, self._ram_budget):
            with suppress(OSError, UnstorableError):  # Then it stays in memory.
                filed = _spill(tail)
                self._file_tail(lambda _: filed)

    def figures(self) -> dict[str, float]:
        spilled = sum(part.nbytes for part in self.parts if isinstance(part, Filed))
        return {"stored_bytes": sum(part.nbytes for part in self.parts), "spilled_bytes": spilled}


def _spill(tail: Held) -> Filed:
    with tempfile.NamedTemporaryFile(prefix="feedline-cache-") as file:
        file.writelines(encode_segment([tail.read(0, tail.stop - tail.first)], {"following": tail.following()}))
        file.flush()
        segment = Segment.open(file.name)
    return Filed(tail.first, len(segment), lambda: segment)
