"""`pack(bins=n)`: several rows are open, and each example goes to the fullest that has room."""

from __future__ import annotations

import base64
import zlib
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from itertools import chain
from operator import le, sub
from typing import Any, NamedTuple

import numpy as np

from feedline.description import tagged
from feedline.elements.pool import Pool
from feedline.elements.ragged import Indices, splits_of
from feedline.elements.structure import Json
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position, constant
from feedline.engine.stage import Output
from feedline.stages.packing.rows import Pack, sequences_of
from feedline.stages.sequential import judged

# A row is closed once this many rows for each bin have been opened after it. So no example waits for ever, and what a
# resume reads again is bounded.
_PATIENCE = 8


@dataclass(slots=True)
class _Row:
    serial: int  # Rows are numbered as they are opened.
    start: Mark  # Of its first example.
    room: list[int]  # Under each key.
    numbers: list[int] = field(default_factory=list)  # Of its examples in the input. The list only grows.
    handles: list[int] = field(default_factory=list)


class _Closed(NamedTuple):
    row: _Row
    here: Mark  # Of the first example that was in no row yet.
    opened: int


class _Bins:
    def __init__(self, count: int) -> None:
        self._count, self._opened = count, 0
        self.rows: dict[int, _Row] = {}  # By serial, the oldest first.
        self._by_room: list[tuple[int, int]] = []  # The room under all keys and the serial, the fullest first.

    def place(self, size: list[int], widths: list[int], mark: Mark, at: int, closed: list[_Closed]) -> _Row:
        """Finds room for the example at `at` in the marked chunk, and closes a row if it must."""
        by_room = self._by_room
        for index in range(bisect_left(by_room, (sum(size),)), len(by_room)):
            if all(map(le, size, (row := self.rows[by_room[index][1]]).room)):
                return self._use(row, size)
        while len(self.rows) >= self._count:
            oldest = next(iter(self.rows))
            is_due = self._opened - oldest >= _PATIENCE * self._count
            closed.append(self._close(oldest if is_due else by_room[0][1], mark.shift(at)))
        return self._use(self._open(None, widths, mark.shift(at)), size)

    def put_back(self, age: int, size: list[int], widths: list[int], here: Mark) -> _Row:
        """For an example that waited in the row opened `age` rows before the state was saved."""
        row = self.rows.get(-age) or self._open(-age, widths, here)
        # A function that has been mended may give a longer example than it did.
        return self._use(row if all(map(le, size, row.room)) else self._open(None, widths, here), size)

    def drain(self, end: Mark) -> list[_Closed]:
        return [self._close(serial, end) for _, serial in self._by_room.copy()]

    def _open(self, serial: int | None, widths: list[int], start: Mark) -> _Row:
        if serial is None:
            serial, self._opened = self._opened, self._opened + 1
        self.rows[serial] = row = _Row(serial, start, widths)
        insort(self._by_room, (sum(widths), serial))
        return row

    def _use(self, row: _Row, size: list[int]) -> _Row:
        self._unlist(row)
        row.room = list(map(sub, row.room, size))
        insort(self._by_room, (sum(row.room), row.serial))
        return row

    def _close(self, serial: int, here: Mark) -> _Closed:
        self._unlist(row := self.rows.pop(serial))
        return _Closed(row, here, self._opened)

    def _unlist(self, row: _Row) -> None:
        del self._by_room[bisect_left(self._by_room, (sum(row.room), row.serial))]


@tagged("pack_best_fit")
class BestFit(Pack):
    """The detail is the position of the oldest example that waits, and the age of the row of each example since.

    An age of 0 stands for an example that has been given out.
    """

    bins: int = 1
    replays = True

    def answers(self, sizes: Indices) -> Any:
        return sizes

    def run(self, ctx: Context, at: Position) -> Output:
        start, ages = at.inner(), _decoded(at.detail)
        end, bins, pool = Mark(start.done, constant(start.detail)), _Bins(self.bins), Pool()
        with ctx.open(self.input, start) as source:
            for (chunk, mark), sizes in judged(ctx, self, source, self.judge()):
                end, widths, closed = mark.shift(len(chunk)), sizes[0, :, 1].tolist(), list[_Closed]()
                known = ages[mark.first - start.done :][: len(chunk)]
                wanted = sizes[:, :, 0].any(axis=1)
                wanted[: len(known)] &= known > 0
                if not len(places := np.flatnonzero(wanted)):
                    continue
                handles = pool.add(sequences_of(chunk if len(places) == len(chunk) else chunk.take(places)))
                for place, size, handle in zip(places.tolist(), sizes[places, :, 0].tolist(), handles.tolist()):
                    if place < len(known):
                        row = bins.put_back(int(known[place]), size, widths, mark.shift(place))
                    else:
                        row = bins.place(size, widths, mark, place, closed)
                    row.numbers.append(mark.first + place)
                    row.handles.append(handle)
                if closed:
                    yield self._rows_of(closed, pool), self._detail(closed, list(bins.rows.values()))
        closed = bins.drain(end)
        dropped = [closed.pop().row] if self.drop_remainder and closed and all(closed[-1].row.room) else []
        if closed:
            yield self._rows_of(closed, pool), self._detail(closed, dropped)

    def _rows_of(self, closed: list[_Closed], pool: Pool) -> Any:
        handles = [each.row.handles for each in closed]
        examples = pool.pop(np.fromiter(chain.from_iterable(handles), np.int64))
        return self.rows(sequences_of(examples).tree, splits_of(list(map(len, handles))))

    def _detail(self, closed: list[_Closed], still_open: list[_Row]) -> Detail:
        mixed = self.input.has_weights

        def detail(k: int) -> Json:
            _, here, opened = closed[max(k - 1, 0)]
            rows = [row for row in (*(each.row for each in closed[k:]), *still_open) if row.serial < opened]
            start = min((row.start for row in rows), key=lambda mark: mark.first, default=here)
            ages = np.zeros(here.first - start.first, "<u4")
            for row in rows:
                numbers = row.numbers[: bisect_left(row.numbers, here.first)]
                ages[np.array(numbers) - start.first] = opened - row.serial
            encoded = base64.b64encode(zlib.compress(ages.tobytes())).decode()
            # Above a mixture, no weights may change before the latest example that was placed.
            return [*start.position(0), encoded, *([here.position(0)] if mixed else [])]

        return detail

    def resume_cost(self, at: Position) -> float:
        return len(_decoded(at.detail))


def _decoded(detail: Json) -> Indices:
    return np.frombuffer(zlib.decompress(base64.b64decode(detail[2])) if detail else b"", "<u4").astype(np.int64)
