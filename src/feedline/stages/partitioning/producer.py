"""Keeps every partition of a rank read ahead, through one window."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from feedline.elements.chunk import Rows
from feedline.engine.cursor import Context
from feedline.engine.position import Mark, Piece, Position, constant
from feedline.engine.scope import Scope
from feedline.stages.partitioning.cursors import Advance, Order, Request, Result
from feedline.workers import budget
from feedline.workers.task import Job, Outcome
from feedline.workers.tuner import Tuner

ENDED = "ended"
_SHARE_OF_BUDGET = 16  # For the elements of one request to each partition. Up to two wait.


class Queue:
    """The elements that have come from one partition. Jobs add to it, and the stage takes from it."""

    def __init__(self, partition: int, at: Position) -> None:
        self.partition, self.here, self.end = partition, Mark(at.done, constant(at.detail)), at
        self.ended = at.detail == ENDED  # Set after the last elements were added.
        self.error: BaseException | None = None
        self._pieces: deque[Piece] = deque()

    @property
    def buffered(self) -> int:
        return len(self._pieces[0].chunk) if self._pieces else 0

    @property
    def ahead(self) -> int:
        return self.end.done - self.here.first

    def add(self, result: Result) -> None:
        if len(result.chunk):
            self._pieces.append(Piece(result.chunk, Mark(self.end.done, result.detail)))
        self.end, self.error = result.end, result.error
        self.ended = result.ended or result.error is not None

    def take(self, count: int) -> Piece:
        piece = self._pieces.popleft()
        if count < len(piece.chunk):
            piece, rest = piece.split(count)
            self._pieces.appendleft(rest)
        self.here = piece.mark.shift(count)
        return piece


class Producer:
    """A job serves one group of neighbouring partitions. A group has one job at a time, always on the same worker."""

    def __init__(self, ctx: Context, step: Advance, tuner: Tuner, queues: Sequence[Queue], groups: int) -> None:
        self.scope = Scope(ctx.scope)
        self.results: deque[Result] = deque()  # Without their elements, for the stage to account for.
        self._ctx, self._step, self._tuner, self._queues = ctx, step, tuner, queues
        self._groups = [queues[len(queues) * k // groups : len(queues) * (k + 1) // groups] for k in range(groups)]
        self._session = int.from_bytes(os.urandom(6))
        self._busy: dict[int, int | None] = {}  # The slot of each group that has a job.
        self._changed = threading.Condition()
        self._bytes_each = budget.ram_budget(ctx.run.options) // (_SHARE_OF_BUDGET * ctx.crowd * len(queues))
        self._element_bytes = self._held = self._awaited = 0
        self.scope.watch(self.wake)

    def wake(self, awaited: Queue | None = None) -> None:
        with self._changed:
            self._awaited = awaited.partition if awaited else self._awaited
            self._changed.notify()

    def pull(self, size: int) -> tuple[Job, Mark] | None:
        with self._changed:
            while True:
                self.scope.check()
                count = self._count(size)
                if (number := self._next_group(count)) is not None:
                    break
                if all(queue.ended for queue in self._queues):
                    return None
                self._changed.wait()
            slot = self._busy[number] = self._slot(number)
            wanting = [queue for queue in self._groups[number] if not queue.ended and queue.ahead < count]
        run = self._ctx.run
        requests = [Request(queue.partition, queue.end, count) for queue in wanting]
        order = Order(self._session, requests, run.inner_seeds or run.saved_inner_seeds)
        return Job(Rows([order]), number, self._ctx.draws, slot=slot), Mark(number, None)

    def _count(self, size: int) -> int:
        most = min(self._bytes_each, 4 * self._tuner.pace.most_bytes) // max(self._element_bytes, 1)
        return max(1, min(size // len(self._groups[-1]), most))

    def _slot(self, number: int) -> int | None:
        workers, executor, _ = self._tuner.settings
        return None if executor == "thread" else number % workers

    def _next_group(self, count: int) -> int | None:
        """Of those that are free and short of elements, the one that will be needed first."""
        taken, best = set(self._busy.values()) - {None}, None
        for number, group in enumerate(self._groups):
            if number not in self._busy and self._slot(number) not in taken:
                needs = [(queue.ahead, queue.partition < self._awaited, number) for queue in group if not queue.ended]
                if needs and min(needs)[0] < count:
                    best = min(*needs, best or needs[0])
        return best[2] if best else None

    def run(self, job: Job) -> Outcome:
        executors, group = self._tuner.executors, self._groups[job.first]
        assert executors
        if job.slot is not None:
            self._step.close([queue.partition for queue in group])  # They have moved from threads to a worker.
        with self._ctx.watching() if self._step.calls_user else nullcontext():
            outcome = executors.run(job, self.scope)
        if outcome.error:
            raise outcome.error
        if self._ctx.witness:
            self._ctx.witness.learn(outcome.reads)
        if outcome.moved:
            self._ctx.meter(self._step.origin).add("bytes_moved", outcome.moved)
        results: list[Result] = outcome.chunk.rows()[0]
        count, nbytes = sum(len(each.chunk) for each in results), sum(each.chunk.nbytes() for each in results)
        queues = {queue.partition: queue for queue in group}
        with self._changed:
            for result in results:
                self.results.append(replace(result, chunk=Rows([])))
                queues[result.partition].add(result)
            self._element_bytes = nbytes // count if count else self._element_bytes
            self._hold(self._element_bytes * sum(queue.ahead for queue in self._queues))
            del self._busy[job.first]
            self._changed.notify()
        return Outcome(Rows([]), job.first, count, timings=outcome.timings, cpu=outcome.cpu)

    def _hold(self, nbytes: int) -> None:
        budget.ledger.hold(read_ahead=nbytes - self._held)
        self._ctx.meter(self._step.origin).hold(nbytes - self._held)
        self._held = nbytes

    def close(self) -> None:
        self._hold(0)
        self._step.close([queue.partition for queue in self._queues])
