"""`remainder="drop"` on uneven ranks: those with batches to spare hand them to those that have run out.

In each step, a rank first keeps its own next batch. The ranks that still have more then serve the others in turn, from
the lowest number up. The epoch ends with the first step that cannot be filled, so fewer batches are dropped than there
are ranks. Who serves whom depends only on how many batches each rank has left, so a resumed epoch does the same.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import count

from feedline.frameworks.batches import Batch, rows_in
from feedline.frameworks.counts import ENDED, LEFT, Summary
from feedline.frameworks.exchange import Exchange
from feedline.frameworks.transfer import Transfer
from feedline.iterator import Iterator as Epoch

# After a resume, the ranks must also agree on the first batch, since the epoch may be over. That wait has a time limit,
# because a single rank may only be peeking at the data.
_FIRST_BATCH_SECONDS = 10.0


class Balancing:
    """Evens out one epoch. `ranks` has this rank's number and the number of ranks."""

    def __init__(self, ranks: tuple[int, int], exchange: Exchange, epoch: Epoch, resumed: bool) -> None:
        (self._rank, self._world), self._exchange = ranks, exchange
        self._epoch, self._resumed, self._transfer = epoch, resumed, Transfer(exchange)
        self._mark = epoch.start_mark()  # This lies after the last batch that was kept or handed over.
        self._used: list[int] = []  # How many batches each rank has kept or handed over. It is empty until one ends.
        self._table: Sequence[Sequence[int]] = ()
        self._rows = 0  # The rows of this rank's batches in the current step.

    def batches(self, own: Iterator[Batch]) -> Generator[Batch, None, None]:
        self._own = own
        for step in count():
            self._rows = 0
            kept = self._next_own()
            # The first batch does not wait for the other ranks, so that one rank alone can peek at it.
            is_early = kept is not None and not step and not (self._resumed and self._all_have_begun())
            if kept and is_early:
                yield kept
            batch = self._settle(step, kept)
            if batch is None:
                self._end(step, is_early)
                return
            self._exchange.note(step + 1, self._mark)
            if not is_early:
                yield replace(batch, after=self._mark)

    def _next_own(self) -> Batch | None:
        if batch := next(self._own, None):
            self._mark, self._rows = batch.after, self._rows + rows_in(batch.value)
        return batch

    def _all_have_begun(self) -> bool:
        def have_begun(now: Summary) -> bool:
            return now.least > 0 or (bool(now.table) and all(had or status == ENDED for _, had, status in now.table))

        return have_begun(self._exchange.wait_until(have_begun, 0, _FIRST_BATCH_SECONDS))

    def _settle(self, step: int, kept: Batch | None) -> Batch | None:
        """Sends and receives this step's batches. Returns this rank's, or `None` if there are too few for all ranks."""
        if not self._used:
            if self._exchange.wait_until(lambda now: now.least > step or bool(now.table), step).least > step:
                return kept
            self._used = [step] * self._world
        givers = self._ranks_with_more(step)
        waiting = sorted(set(range(self._world)) - set(givers))
        for giver in givers:
            self._used[giver] += 1
        while waiting:
            if not (givers := self._ranks_with_more(step)):
                return None
            self._epoch.leave_lockstep()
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

    def _end(self, step: int, is_early: bool) -> None:
        if is_early or (not step and not self._resumed and any(self._used)):
            raise ValueError(
                f'The {self._world} ranks have only {sum(self._used)} batches in all, so remainder="drop" would drop '
                'every one. Check the filters, make the batches smaller, or pass remainder="wrap" or "pad" to '
                "distribute()."
            )
        if self._rows:
            self._epoch.meter_of_dealing().add("dropped", self._rows)
        self._transfer.finish(step)
