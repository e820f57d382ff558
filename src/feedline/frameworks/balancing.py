"""`remainder="drop"` on uneven ranks: those with batches to spare hand them to those that have run out.

In each step, a rank first keeps its own next batch. The ranks that still have more then serve the others in turn, from
the lowest number up. The epoch ends with the first step that cannot be filled, so fewer batches are dropped than there
are ranks. Who serves whom depends only on how many batches each rank has left, so a resumed epoch does the same.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter

from feedline.errors import WorkerError
from feedline.frameworks.batches import Batch, rows_in
from feedline.frameworks.counts import ENDED, LEFT, Summary
from feedline.frameworks.exchange import Exchange
from feedline.frameworks.transfer import Transfer
from feedline.iterator import Iterator as Epoch

# After a resume, the ranks must also agree on the first batch, since some may have ended. A rank waits only so long for
# the others to begin, because it may be alone and only peeking. It waits longer if the state is from near an end.
_SECONDS_TO_BEGIN, _SECONDS_NEAR_END = 10.0, 120.0


class Balancing:
    """Evens out one epoch. `ranks` has this rank's number and the number of ranks."""

    def __init__(self, ranks: tuple[int, int], exchange: Exchange, epoch: Epoch, resumed: bool) -> None:
        (self._rank, self._world), self._exchange = ranks, exchange
        self._epoch, self._resumed, self._transfer = epoch, resumed, Transfer(exchange)
        self._mark = epoch.start_mark()  # This lies after the last batch that was kept or handed over.
        self._used: list[int] = []  # How many batches each rank has kept or handed over. It is empty until one ends.
        self._table: Sequence[Sequence[int]] = ()
        self._is_early = False  # The current step's batch was delivered before the ranks agreed on it.
        self._rows = 0  # The rows of this rank's batches in the current step.

    def batches(self, own: Iterator[Batch]) -> Generator[Batch, None, None]:
        self._own = own
        try:
            yield from self._steps()
        except Exception:
            self._exchange.give_up()
            raise
        finally:
            del self._own  # Its pipeline refers to this object, and an iterator in such a circle is never freed.

    def _steps(self) -> Generator[Batch, None, None]:
        for step in count():
            self._rows = 0
            kept = self._next_own()
            # The first batch does not wait for the other ranks, so that one rank alone can peek at it.
            self._is_early = kept is not None and not step and not (self._resumed and self._all_have_begun())
            if kept and self._is_early:
                self._exchange.note(1, self._mark)
                yield kept
            batch = self._settle(step, kept)
            if batch is None:
                break
            if not self._is_early:
                self._exchange.note(step + 1, self._mark)
                yield replace(batch, after=self._mark)
        if self._rows:
            self._epoch.meter_of_dealing().add("dropped", self._rows)
        self._transfer.finish(step)

    def _next_own(self) -> Batch | None:
        if batch := next(self._own, None):
            self._mark, self._rows = batch.after, self._rows + rows_in(batch.value)
        return batch

    def _all_have_begun(self) -> bool:
        seconds = _SECONDS_NEAR_END if self._epoch.has_left_lockstep else _SECONDS_TO_BEGIN
        return self._exchange.wait_until(attrgetter("all_begun"), 0, seconds).all_begun

    def _settle(self, step: int, kept: Batch | None) -> Batch | None:
        """Sends and receives this step's batches. Returns this rank's, or `None` if there are too few for all ranks."""
        if not self._used:
            if self._exchange.wait_until(lambda now: now.least > step or bool(now.table), step).least > step:
                return kept
            self._used = [step] * self._world
            self._epoch.leave_lockstep()
        givers = self._ranks_with_more(step)
        waiting = sorted(set(range(self._world)) - set(givers))
        if givers and waiting and not step and (self._is_early or not self._resumed):
            raise self._empty_rank(waiting[0])
        for giver in givers:
            self._used[giver] += 1
        while waiting:
            if not (givers := self._ranks_with_more(step)):
                return None
            for giver, taker in zip(givers, waiting):
                self._used[giver] += 1
                if giver == self._rank:
                    self._hand_over(step, taker)
                elif taker == self._rank:
                    kept = Batch(self._transfer.receive(step, self._processes_of(giver)[0]), self._mark)
            del waiting[: len(givers)]
        return kept

    def _ranks_with_more(self, step: int) -> list[int]:
        """Waits until every rank is known to have another batch or to have ended, and returns those that have one."""

        def unknown(now: Summary) -> list[tuple[int, int]]:
            rows = enumerate(now.table)
            return [(at, status) for at, (rank, had, status) in rows if status != ENDED and had <= self._used[rank]]

        def is_settled(now: Summary) -> bool:
            statuses = [status for _, status in unknown(now)]
            return bool(now.table) and (not statuses or LEFT in statuses)

        summary = self._exchange.wait_until(is_settled, step)
        for process, status in unknown(summary):
            if status == LEFT:
                if process == self._exchange.process:
                    self._next_own()  # This raises the error that stopped it.
                raise self._exchange.stopped(process, step)
        self._table = summary.table
        return sorted({rank for rank, had, _ in summary.table if had > self._used[rank]})

    def _processes_of(self, rank: int) -> list[int]:
        """A rank has several processes if they hold replicas of one slice of a JAX array."""
        return [process for process, (own, _, _) in enumerate(self._table) if own == rank]

    def _hand_over(self, step: int, taker: int) -> None:
        if (batch := self._next_own()) is None:
            raise self._exchange.stopped(self._exchange.process, step)
        self._epoch.meter_of_dealing().add("batches_handed_over")
        if self._exchange.process == self._processes_of(self._rank)[0]:
            self._transfer.send(batch.value, step, self._processes_of(taker))

    def _empty_rank(self, rank: int) -> Exception:
        """The other ranks are already in their first step, so they can neither leave it out nor hand anything over."""
        if self._resumed:
            return WorkerError(
                f"Rank {rank} had no batch left in the checkpoint, and not all ranks began the resumed epoch in time "
                "to agree on its first step. Put a barrier before the loop."
            )
        return ValueError(
            f'Rank {rank} has no batch at all, and remainder="drop" needs at least one on every rank. Check the '
            'filters, or pass remainder="wrap" or "pad" to distribute().'
        )
