"""Shuffling through a buffer."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._native import exchange
from feedline.description import tagged
from feedline.elements.pace import BULK
from feedline.elements.pool import Pool
from feedline.elements.ragged import Indices
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position
from feedline.engine.randomness import Randomness
from feedline.engine.stage import Output, Stage, Unary
from feedline.workers import budget

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share

_VACANT = -1


class _Slots:
    """The shuffle buffer, as handles. Input i takes a slot that is drawn from i alone, and evicts what was there.

    So the slots can be rebuilt by replaying the input from the oldest element held, whatever came before it.
    """

    def __init__(self, key: int, size: int, arrived: int) -> None:
        self.arrived = arrived
        # The last slot stands for the new element itself, which then leaves at once.
        self._key, self._room = key, size - 1
        self._filling = [np.full(min(arrived, self._room), _VACANT)]
        self._held = self._born = np.empty(0, np.int64)

    @property
    def given(self) -> int:
        return max(self.arrived - self._room, 0)

    def oldest(self) -> int:
        return 0 if self._filling else int(self._born.min(initial=self.arrived))

    def exchange(self, handles: Indices) -> Indices:
        if self._filling:
            fit = min(len(handles), max(self._room - self.arrived, 0))
            self._filling.append(handles[:fit])
            self.arrived += fit
            handles = handles[fit:]
            if not len(handles):
                return handles
            self._held, self._born = np.concatenate(self._filling), np.arange(self._room)
            self._filling = []
        outgoing = handles.copy()
        exchange(self._held, self._born, outgoing, self._key, self.arrived)
        self.arrived += len(handles)
        return outgoing

    def drain(self) -> Indices:
        held = np.concatenate(self._filling) if self._filling else self._held
        return held.take(keys.permutation(keys.mix(self._key, 1), len(held)))


class _Anchors:
    """Input positions that reach back to the oldest element held, a few for each buffer's length."""

    def __init__(self, start: Position, spacing: int) -> None:
        self._spacing = spacing
        self._marks = deque([(Mark(start.done, lambda k: start.detail), 0)])
        self._oldest = start.done

    def note(self, mark: Mark, length: int, slots: _Slots) -> None:
        """Notes a chunk's position, and drops those no longer needed. Call it before the chunk enters the buffer."""
        last, last_length = self._marks[-1]
        if not last_length or mark.first - last.first >= self._spacing:
            self._marks.append((mark, length))
            self._oldest = max(self._oldest, slots.oldest())
            while len(self._marks) > 1 and self._marks[1][0].first <= self._oldest:
                self._marks.popleft()

    def detail(self) -> Any:
        mark, length = self._marks[0]
        offset = min(self._oldest - mark.first, length)
        return lambda k: mark.position(offset)


@tagged("shuffle")
class Shuffle(Unary):
    replays = True

    buffer_size: int
    random: Randomness
    reorders = True
    tells_reach = True

    def run(self, ctx: Context, at: Position) -> Output:
        start = at.inner()
        end = Mark(start.done, lambda k: start.detail)
        slots = _Slots(ctx.draws.key(self.random), self.buffer_size, start.done)
        anchors, pool = _Anchors(start, self.buffer_size // 4), Pool()
        meter, limit, held = ctx.meter(self.origin), budget.ram_budget(ctx.run.options), 0

        def account(nbytes: int) -> None:
            nonlocal held
            budget.ledger.hold(stored=nbytes - held)
            meter.hold(nbytes - held)
            held = nbytes

        def undelivered(handles: Indices, first: int) -> Indices:
            if first >= at.done:
                return handles
            replayed = handles[: at.done - first]
            pool.release(replayed[replayed != _VACANT])
            return handles[len(replayed) :]

        try:
            with ctx.open(self.input, start) as source:
                while piece := source.peek(max(ctx.want, BULK // ctx.crowd)) and source.read(source.buffered):
                    anchors.note(piece.mark, len(piece.chunk), slots)
                    first, end = slots.given, piece.mark.shift(len(piece.chunk))
                    handles = undelivered(slots.exchange(pool.add(piece.chunk)), first)
                    account(pool.nbytes)
                    if len(handles):
                        yield pool.pop(handles), self._detail(anchors, end.shift(-len(handles)), 1)
                    elif not first:
                        self._warn_if_too_large(pool, limit)
            handles = undelivered(slots.drain(), slots.given)
            while len(handles):
                count = min(max(ctx.want, BULK), pool.largest_chunk)
                yield pool.pop(handles[:count]), self._detail(anchors, end, 0)
                handles = handles[count:]
        finally:
            account(0)

    def _detail(self, anchors: _Anchors, arrivals: Mark, step: int) -> Detail:
        """Returns the detail: the input position to replay from.

        After a mixture it adds the position of the latest input, before which no weights may change.
        """
        anchor: Detail = anchors.detail()
        return (lambda k: [*anchor(k), arrivals.position(k * step)]) if self.input.has_weights else anchor

    def resume_cost(self, at: Position) -> float:
        return at.done + self.buffer_size + BULK - at.inner().done

    def _warn_if_too_large(self, pool: Pool, limit: int) -> None:
        if pool.element_bytes * self.buffer_size <= limit:
            return
        size = self.input.size()
        needed = pool.element_bytes * (min(size, self.buffer_size) if size >= 0 else self.buffer_size)
        # A huge buffer is a common way to shuffle all of a small dataset. So if the size is unknown, warn only once the
        # buffer has grown.
        if needed > limit and (size >= -1 or pool.nbytes > limit / 16):
            self.origin.warn(
                "memory",
                f"shuffle({self.buffer_size}) will hold about {needed / 2**20:,.0f} MB, and the RAM budget is "
                f"{limit / 2**20:,.0f} MB. Shuffle before decoding, use a smaller buffer, or call shuffle() with no "
                "size, which moves only indices.",
            )

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def partitioned(self, share: Share) -> Stage | None:
        size = len(range(share.index, self.buffer_size, share.count))
        return replace(self, input=share.of(self.input), buffer_size=max(size, 1))

    def in_blocks(self, random: Randomness) -> Stage | None:
        input = self.input.in_blocks(random)
        return input and replace(self, input=input)
