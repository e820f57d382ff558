"""The only concurrent part: an ordered, bounded queue of chunks in progress.

Workers take turns to pull a chunk from upstream, which fixes its place in the queue, and then work on it side by side.
Each window has threads of its own, so nested windows cannot deadlock. With no workers, the reader does the same steps.
"""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol, Self

from feedline.elements.chunk import Rows
from feedline.engine.cursor import Context
from feedline.engine.origin import Origin
from feedline.engine.position import Mark, Piece
from feedline.engine.scope import Cancelled, Scope
from feedline.engine.statistics import nesting
from feedline.functions import turns
from feedline.workers import budget
from feedline.workers.native_threads import keep_openmp_serial
from feedline.workers.recycling import recycled
from feedline.workers.task import Job, Outcome
from feedline.workers.tuner import Tuner


class Producer(Protocol):
    """A window's input and its work. It reads under `scope`, which the window cancels on closing."""

    scope: Scope

    def pull(self, size: int) -> tuple[Job | Outcome, Mark] | None:
        """The next piece of work, or a finished one, or `None` at the end. Called by one thread at a time."""

    def run(self, job: Job) -> Outcome: ...

    def close(self) -> None: ...


@dataclass(eq=False, slots=True)
class _Slot:
    mark: Mark
    job: Job | None = None  # Set while it waits for a worker.
    outcome: Outcome | None = None
    nbytes: int = 0


class Window:
    """Runs a producer's jobs on worker threads, and queues their outcomes for one reader.

    `capacity` bounds the elements held, in place of the tuner's depth. `on_ready` is called when there may be something
    to read.
    """

    def __init__(
        self,
        ctx: Context,
        origin: Origin,
        producer: Producer,
        tuner: Tuner,
        *,
        ordered: bool = True,
        capacity: int | None = None,
        on_ready: Callable[[], None] | None = None,
    ) -> None:
        self._producer, self._tuner, self._scope = producer, tuner, producer.scope
        self._ordered, self._capacity, self._on_ready = ordered, capacity, on_ready
        self._strict = ctx.tolerance is None
        self._meter = ctx.meter(origin)
        self._budget = budget.ram_budget(ctx.run.options)
        # Reentrant, since the garbage collector may close an iterator while this thread holds the lock.
        self._lock = threading.RLock()
        self._for_reader, self._for_workers = threading.Condition(self._lock), threading.Condition(self._lock)
        self._slots: deque[_Slot] = deque()
        self._unclaimed = self._elements = self._idle = self._serving = 0
        self._threads: set[threading.Thread] = set()
        self._awaited = self._pulling = self._ended = self._was_full = self._reader_works = self._feed_closed = False
        self._failure: BaseException | None = None
        self._input_bytes = 0
        self._context = contextvars.copy_context()  # It holds settings such as `np.seterr` and decimal's rounding.
        tuner.pace.size = 1
        self._scope.watch(self._wake_all)

    def start(self, size: int) -> None:
        """Begins before anything is asked for, with chunks of this size."""
        with self._lock:
            self._tuner.pace.size = size
            self._recruit()

    def ready(self) -> bool:
        with self._lock:
            return self._finished() is not None or (self._ended and not self._slots)

    def get(self) -> tuple[Outcome, Mark] | None:
        """The next outcome, with the mark of its first input, or `None` at the end."""
        waiting = False
        try:
            while True:
                with self._lock:
                    self._scope.check()
                    if slot := self._finished():
                        return self._hand_over(slot)
                    if self._ended and not self._slots:
                        if self._failure:
                            raise self._failure
                        return None
                    if not waiting:
                        waiting = True
                        self._tuner.begin_wait(self._was_full)
                        self._was_full = False
                    # Wait for a job that a departing worker still runs, since the producer's next pull may block until
                    # its outcome is taken.
                    is_running = bool(self._slots) and not self._unclaimed
                    if self._tuner.settings.workers or is_running or not self._has_work():
                        self._awaited = True
                        self._recruit()
                        start = perf_counter()
                        self._for_reader.wait()
                        self._awaited = False
                        nesting.seconds += perf_counter() - start
                        continue
                    claimed, self._reader_works = self._claim(), True
                self._advance(claimed, Exception)
                self._reader_works = False
        finally:
            if waiting:
                with self._lock:
                    self._reader_works = False
                    self._tuner.end_wait()

    def finished_rows(self, count: int, nbytes: int) -> list[Piece]:
        """Takes the next outcomes while they are finished `Rows` with no error and fit these totals. Never waits."""
        pieces = []
        with self._lock:
            while (slot := self._finished()) and (outcome := slot.outcome) and not outcome.error:
                count, nbytes = count - len(outcome.chunk), nbytes - slot.nbytes
                if count < 0 or nbytes < 0 or not isinstance(outcome.chunk, Rows):
                    break
                pieces.append(Piece(outcome.chunk, self._hand_over(slot)[1]))
        return pieces

    def get_piece(self) -> Piece | None:
        """Like `get`, but returns a piece and raises any error. It is for a producer whose errors are never skipped."""
        result = self.get()
        if result and result[0].error:
            raise result[0].error
        return result and Piece(result[0].chunk, result[1])

    def close(self) -> None:
        if self._scope.inherited:
            return
        self._scope.cancel()
        with self._lock:
            threads = self._threads - {threading.current_thread()}
        for thread in threads:
            thread.join(self._scope.patience())
        if any(thread.is_alive() for thread in threads):
            self._scope.give_up()
        self._clean_up_if_last()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # These run with the lock held.

    def _finished(self) -> _Slot | None:
        if self._ordered:
            return self._slots[0] if self._slots and self._slots[0].outcome else None
        # An error still waits for all that came before it.
        done = (slot for slot in self._slots if slot.outcome and (not slot.outcome.error or slot is self._slots[0]))
        return next(done, None)

    def _hand_over(self, slot: _Slot) -> tuple[Outcome, Mark]:
        outcome = slot.outcome
        assert outcome
        self._slots.remove(slot)
        self._elements -= outcome.consumed
        self._reserve(slot, 0)
        self._recruit()
        return outcome, slot.mark.shift(outcome.first - slot.mark.first)

    def _reserve(self, slot: _Slot, nbytes: int) -> None:
        budget.ledger.hold(read_ahead=nbytes - slot.nbytes)
        self._meter.hold(nbytes - slot.nbytes)
        slot.nbytes = nbytes

    def _size(self) -> int:
        size = self._tuner.pace.size
        return size if self._capacity is None else min(size, -(-self._capacity // 2), self._capacity - self._elements)

    def _expected_bytes(self, count: int) -> int:
        return count * max(self._tuner.pace.element_bytes, self._input_bytes)

    def _has_work(self) -> bool:
        """Whether a worker could begin now. What the reader needs next is always allowed, so no budget can stall it."""
        if self._unclaimed:
            return self._slots[0].job is not None or self._fits()
        if self._pulling or self._ended:
            return False
        workers, _, ahead = self._tuner.settings
        room = len(self._slots) < workers + ahead if self._capacity is None else self._elements < self._capacity
        self._was_full |= not room
        return not self._slots or (room and self._fits())

    def _fits(self) -> bool:
        return budget.ledger.may_read_ahead(self._expected_bytes(self._size()), self._budget)

    def _claim(self) -> tuple[_Slot, Job] | int:
        """Claims work: a job that was handed back, or else the turn to pull, returned as the size to ask for."""
        if not self._unclaimed:
            self._pulling = True
            return max(self._size(), 1)
        index, slot, job = next((index, slot, slot.job) for index, slot in enumerate(self._slots) if slot.job)
        size = self._tuner.pace.size
        if len(job.chunk) > size:
            self._slots.insert(index + 1, _Slot(slot.mark, job.part(size, len(job.chunk))))
            job = job.part(0, size)
        else:
            self._unclaimed -= 1
        slot.job = None
        self._reserve(slot, self._expected_bytes(len(job.chunk)))
        self._recruit()
        return slot, job

    def _recruit(self) -> None:
        """Wakes or starts one worker if there is work for it. That worker recruits the next."""
        workers = self._tuner.settings.workers
        if not workers:
            self._for_reader.notify()
        elif self._scope.cancelled or not self._has_work():
            return
        elif self._idle:
            self._for_workers.notify()
        elif self._serving < workers and self._may_add_thread():
            name = f"feedline-{self._meter.origin.label}"
            thread = threading.Thread(target=self._context.copy().run, args=(self._serve,), name=name, daemon=True)
            self._threads = {known for known in self._threads if known.is_alive()} | {thread}
            self._serving += 1
            try:
                thread.start()
            except RuntimeError:  # The host allows no more threads: make do with those there are.
                self._serving -= 1
                self._threads.remove(thread)
                if not self._serving:
                    raise

    def _may_add_thread(self) -> bool:
        most = self._tuner.most_passing
        return not most or budget.ledger.passing_threads < most or (self._awaited and not self._serving)

    def _complete(self, slot: _Slot, outcome: Outcome, nbytes: int) -> None:
        slot.outcome = outcome
        self._elements += outcome.consumed
        self._reserve(slot, nbytes)
        if outcome.error and (self._strict or outcome.fatal):
            self._ended = True
        elif outcome.leftovers:
            for index, rest in enumerate(outcome.leftovers, self._slots.index(slot) + 1):
                if isinstance(rest, Job):
                    self._slots.insert(index, _Slot(slot.mark, job=rest))
                    self._unclaimed += 1
                else:
                    self._slots.insert(index, _Slot(slot.mark, outcome=rest))
        outcome.leftovers = []
        if slot is self._slots[0] or not self._ordered:
            self._tell_reader()

    def _tell_reader(self) -> None:
        self._for_reader.notify()
        if self._on_ready:
            self._on_ready()

    # These take the lock as they need it.

    def _wake_all(self) -> None:
        with self._lock:
            self._for_workers.notify_all()
            self._tell_reader()

    def _advance(self, claimed: tuple[_Slot, Job] | int, caught: type[BaseException]) -> None:
        """Does one chunk's work. Errors of the `caught` kind are queued in their place."""
        if isinstance(claimed, int):
            pulled = self._pull(claimed, caught)
            if pulled is None:
                return
            claimed = pulled
        slot, job = claimed
        job = job._replace(patience=self._tuner.patience)
        outer, start, idle = nesting.seconds, perf_counter(), turns.thread.idle
        try:
            outcome = self._producer.run(job)
        except caught as error:
            self._scope.check()
            outcome = Outcome(Rows([]), job.first, 0, error, fatal=True)
        seconds = perf_counter() - start
        nesting.seconds = outer + seconds  # The producer records this time itself.
        seconds -= turns.thread.idle - idle
        if self._tuner.settings.executor == "ray":  # A wait in the cluster's queue says nothing about the work.
            seconds = sum(ran for _, _, ran in outcome.timings)
        nbytes = outcome.chunk.nbytes()
        count = outcome.consumed + (outcome.error is not None)
        with self._lock:
            self._complete(slot, outcome, nbytes)
            self._book(count, seconds, outcome.cpu, max(nbytes, count * self._input_bytes))

    def _book(self, count: int, seconds: float, cpu: float, nbytes: int) -> None:
        before = self._tuner.settings
        self._tuner.finished(count, seconds, cpu, nbytes)
        if self._tuner.settings.workers < before.workers:
            self._for_workers.notify_all()
        if self._tuner.settings != before or self._unclaimed:
            self._recruit()

    def _pull(self, size: int, caught: type[BaseException]) -> tuple[_Slot, Job] | None:
        start = perf_counter()
        try:
            pulled = self._producer.pull(size)
        except caught as error:
            self._scope.check()
            pulled, self._failure = None, error
        nbytes = pulled[0].chunk.nbytes() if pulled else 0
        with self._lock:
            self._pulling = False
            if pulled is None:
                self._ended = True
                self._tell_reader()
                return None
            work, slot = pulled[0], _Slot(pulled[1])
            self._slots.append(slot)
            if isinstance(work, Outcome):
                self._complete(slot, work, nbytes)
                self._book(work.consumed, perf_counter() - start, 0.0, nbytes)
                return None
            self._input_bytes = nbytes // len(work.chunk)
            self._reserve(slot, self._expected_bytes(len(work.chunk)))
            self._recruit()
            return slot, work

    def _serve(self) -> None:
        passing = int(self._tuner.most_passing > 0)
        budget.ledger.hold(threads=passing)
        try:
            turns.thread.scope = self._scope
            keep_openmp_serial()
            with recycled():
                while (claimed := self._await_work()) is not None:
                    self._advance(claimed, BaseException)
                    del claimed
        except BaseException as error:
            with self._lock:
                self._serving -= 1
                if not isinstance(error, Cancelled):  # A fault of the engine's own must not leave the reader waiting.
                    self._slots.appendleft(_Slot(Mark(0, None), None, Outcome(Rows([]), 0, 0, error, fatal=True)))
                    self._tell_reader()
        budget.ledger.hold(threads=-passing)
        self._clean_up_if_last()

    def _await_work(self) -> tuple[_Slot, Job] | int | None:
        with self._lock:
            while True:
                self._scope.check()
                if self._serving > self._tuner.settings.workers or (self._tuner.most_passing and not self._has_work()):
                    self._serving -= 1
                    self._recruit()
                    return None
                if self._has_work():
                    return self._claim()
                self._idle += 1
                self._for_workers.wait()
                self._idle -= 1

    def _clean_up_if_last(self) -> None:
        """Closes the producer if the window is cancelled and no other thread is still working.

        That way a generator is closed on the thread that ran it, and never while it runs.
        """
        with self._lock:
            if self._serving or self._reader_works or self._feed_closed or not self._scope.cancelled:
                return
            self._feed_closed = True
            while self._slots:
                self._reserve(self._slots.pop(), 0)
            self._unclaimed = 0
        self._producer.close()
