"""What the loaders of a job tell each other during a pass: how many batches each has, and where each stands.

A thread of its own does all the talking, through the job's store. So the training thread makes no collective call, and
waits only for news that it cannot go on without. Rank 0 sums up the others' counts, so that they each read one key.
"""

from __future__ import annotations

import json
import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from feedline.elements.structure import Json
from feedline.engine.position import Mark
from feedline.engine.store import Store, prefix_of, stores
from feedline.errors import CheckpointError, WorkerError
from feedline.frameworks.counts import ENDED, LEFT, READING, Count, Summary, summed_up

_MARKS_KEPT = 1024
_LAST_STATES = 10  # Left in the store at the end, for a rank that saves a few steps behind what was read.
_QUICK_SECONDS, _IDLE_SECONDS, _IDLE_SECONDS_PER_RANK = 0.001, 0.01, 0.0002
_STATE_SECONDS, _PARTING_SECONDS = 5.0, 5.0
_WARNING_SECONDS, _PATIENCE_SECONDS = 60.0, 1800.0

_passes: Counter[str] = Counter()  # For each dataset, the number of epochs that went past their first batch.
_absent: set[str] = set()  # The datasets whose other ranks did not answer the last request for their states.
_left_in_store: dict[str, set[str]] = {}  # For each dataset, the keys that this rank left in the last epoch.


def store_for(ranks: tuple[int, int], replicas: bool) -> Store | None:
    """The store of the job whose processes are these ranks, or hold replicas of them."""
    for store in stores() if ranks[1] > 1 else ():
        own = store.ranks()
        if own == ranks or (own and replicas and own[1] % ranks[1] == 0):
            return store
    return None


class Exchange:
    """Shares one rank's batch count and state with the other ranks, for one epoch.

    `name` is the same on every rank, and `state_at` gives this rank's state at a mark. The batches are counted only if
    `data_rank` is given, which differs from the process's number if several processes hold replicas.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        epoch: str,
        state_at: Callable[[Mark], Json],
        data_rank: int | None,
        resumed_at: int,
    ) -> None:
        self.resumed_at = resumed_at
        self._store: Store | None = store
        self._kind_of_store = type(store)
        self.process, self._world = store.ranks() or (0, 1)
        self._name, self._prefix = name, f"{prefix_of(name)}/loader/{_passes[name]}/{epoch}"
        self._state_at, self._data_rank, self._counts = state_at, data_rank, data_rank is not None
        self._marks: OrderedDict[int, Mark] = OrderedDict()  # The key is the number of batches before the mark.
        self._changed = threading.Condition()
        self._count, self._status, self._told = 0, READING, ""
        self._summary, self._summary_told = Summary(), ""
        self._wanted: int | None = None  # The step whose states this rank asks for.
        self._states: dict[int, Json] = {}
        self._served: set[int] = set()
        self._held = 0
        self.unread: set[str] = set()  # What was `put` and may never be read, as when a loop is broken off.
        self._waiting = self._closing = self._gave_up = self.is_confirmed = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._talk, name="feedline-exchange", daemon=True)
        self._thread.start()

    # For the loader.

    def note(self, step: int, mark: Mark) -> None:
        """Records this rank's position after `step` batches."""
        with self._changed:
            self._marks[step] = mark
            if len(self._marks) > _MARKS_KEPT:
                self._marks.popitem(last=False)

    def have(self, count: int, ended: bool = False) -> None:
        with self._changed:
            self._count, self._status = count, ENDED if ended else self._status
            if self._counts:
                self._changed.notify_all()

    def stop_reading(self) -> None:
        """Records that an error has ended this rank's batches, so that no rank waits for more."""
        with self._changed:
            self._status = LEFT if self._status == READING else self._status
            self._changed.notify_all()

    def give_up(self) -> None:
        """Records that an error has ended this rank's part in the epoch, so that no rank waits for a batch from it."""
        if not self._closing:
            self._gave_up = True
            self.stop_reading()

    def confirm(self) -> None:
        """Records that the epoch is really being run, and that the caller is not just peeking at the first batch."""
        _passes[self._name] += not self.is_confirmed
        self.is_confirmed = True

    def await_confirmation(self) -> None:
        while not (self.is_confirmed or self._closing):
            sleep(_IDLE_SECONDS)
        self._check_open()

    def wait_until(self, settled: Callable[[Summary], bool], step: int, seconds: float | None = None) -> Summary:
        """Waits until `settled` accepts the summary, and returns it. With `seconds`, it waits at most that long."""
        start, patience = monotonic(), _Patience()
        if self._closing:
            raise _closed()
        with self._changed:
            try:
                while not settled(summary := self._summary):
                    if seconds is not None and monotonic() - start > seconds:
                        break
                    self._check_open()
                    if summary.left and summary.left[0] <= step:
                        raise self.stopped(summary.left[1], step)
                    if self._is_awaited:
                        patience.check(_stuck(step, summary.slowest, "has not got that far"))
                    if self._is_awaited and not self._waiting:
                        self._waiting = True
                        self._changed.notify_all()
                    self._changed.wait(0.2)
            finally:
                self._waiting = False
        return summary

    def poll(self, find: Callable[[], Any], process: int, step: int) -> Any:
        """Calls `find` until it returns something, which `process` provides. Returns `None` if that has stopped."""
        patience, pause = _Patience(), _QUICK_SECONDS
        while not (found := find()):
            if Count(*json.loads(self.look_up(f"count/{process}") or "[]")).is_gone:
                return find() or None
            if self._is_awaited:
                patience.check(_stuck(step, process, "has not got that far"))
            sleep(pause)
            pause = min(2 * pause, self._idle_seconds)
        return found

    def look_up(self, key: str) -> Any:
        return self._open_store().get(f"{self._prefix}/{key}")

    def put(self, key: str, value: str) -> None:
        self._open_store().set(f"{self._prefix}/{key}", value)

    def delete(self, key: str) -> None:
        self._open_store().delete(f"{self._prefix}/{key}")

    def stopped(self, process: int, step: int) -> WorkerError:
        return _stuck(step, process, "has stopped. If it raised an error, that is the cause")

    def states(self, step: int) -> list[Json]:
        """Returns the other ranks' states after `step` batches, without those of ranks that do not answer in time."""
        deadline = monotonic() + (_STATE_SECONDS / 50 if self._name in _absent else _STATE_SECONDS)
        with self._changed:
            self._wanted, self._states = step, {}
            self._changed.notify_all()
            while len(self._states) < self._world - 1 and self._store and (left := deadline - monotonic()) > 0:
                self._changed.wait(left)
            self._wanted = None
        # A framework that reads ahead has ended the loop by the time that it saves its last steps.
        while self._closing and self._fetch_late(step) and monotonic() < deadline:
            sleep(self._idle_seconds)
        states = list(self._states.values())
        (_absent.add if len(states) < self._world - 1 else _absent.discard)(self._name)
        return states

    def close(self, held: int) -> None:
        """Ends the epoch. The consumer may not yet have trained on the last `held` batches."""
        with self._changed:
            self._closing, self._held = True, held
            self._changed.notify_all()

    def join(self) -> None:
        self._thread.join(_PARTING_SECONDS + 1)

    def _fetch_late(self, step: int) -> bool:
        """Looks for states that the other ranks left behind. Returns whether it is worth looking again."""
        with suppress(Exception):  # The job's group or its store may be gone.
            store = next(store for store in stores() if isinstance(store, self._kind_of_store))
            store.set(f"{self._prefix}/wanted", str(step))
            self._states |= self._fetch(store, step)
            return len(self._states) < self._world - 1
        return False

    def _fetch(self, store: Store, step: int) -> dict[int, Json]:
        missing = [rank for rank in range(self._world) if rank != self.process and rank not in self._states]
        answers = store.get_many([self._state_key(step, rank) for rank in missing])
        return {rank: json.loads(answer) for rank, answer in zip(missing, answers) if answer}

    def _state_key(self, step: int, rank: int) -> str:
        return f"{self._prefix}/state/{step}/{rank}"

    @property
    def _is_awaited(self) -> bool:
        """Whether the consumer needs more. One that has its first batch may only be peeking, and keep the loop open."""
        return self.is_confirmed or not self._count

    def _check_open(self) -> None:
        if failure := self._failure:
            raise WorkerError(f"The job's store failed while the ranks settled a batch ({failure}).") from failure
        if self._closing:
            raise _closed()

    def _open_store(self) -> Store:
        store = self._store
        self._check_open()
        assert store
        return store

    # On the thread.

    def _talk(self) -> None:
        try:
            while not self._closing:
                self._round()
                with self._changed:
                    urgent = self._waiting or self._wanted is not None
                    if not self._closing and self._told in ("", self._own()):
                        self._changed.wait(_QUICK_SECONDS if urgent else self._idle_seconds)
            self._part()
        except Exception as error:  # The store's host may have finished first.
            self._failure = error
        with self._changed:
            self._store = None  # The job may want to destroy its group.
            self._changed.notify_all()

    @property
    def _idle_seconds(self) -> float:
        return max(_IDLE_SECONDS, _IDLE_SECONDS_PER_RANK * self._world)

    def _own(self) -> str:
        is_gone = self._gave_up or (self._closing and self.is_confirmed)
        return json.dumps(Count(self._count, self._status, is_gone, self.resumed_at, self._data_rank or 0))

    def _round(self) -> None:
        store = self._store
        assert store
        if self._counts:
            self._settle_counts(store)
        if (wanted := self._wanted) is not None:
            if wanted not in self._served:
                store.set(f"{self._prefix}/wanted", str(wanted))
                self._serve(store, wanted)
            found = self._fetch(store, wanted)
            with self._changed:
                if self._wanted == wanted and found:
                    self._states |= found
                    self._changed.notify_all()
        elif asked := store.get(f"{self._prefix}/wanted"):
            self._serve(store, int(asked))

    def _serve(self, store: Store, step: int) -> None:
        if step not in self._served and (mark := self._marks.get(step)):
            self._served.add(step)
            with suppress(CheckpointError):  # The asking rank gets the same error from its own state.
                store.set(self._state_key(step, self.process), json.dumps(self._state_at(mark)))

    def _settle_counts(self, store: Store) -> None:
        if (own := self._own()) != self._told:
            store.set(f"{self._prefix}/count/{self.process}", own)
            self._told = own
        if self.process:
            told = store.get(f"{self._prefix}/summary")
        else:
            answers = store.get_many([f"{self._prefix}/count/{rank}" for rank in range(self._world)])
            told = json.dumps(summed_up([Count(*json.loads(answer or "[]")) for answer in answers]))
            if told != self._summary_told:
                store.set(f"{self._prefix}/summary", told)
                self._summary_told = told
        with self._changed:
            if told and (summary := Summary(*json.loads(told))) != self._summary:
                self._summary = summary
                self._changed.notify_all()

    def _part(self) -> None:
        """Publishes this rank's final count and states.

        Rank 0 stays until the others have what they need, since its process may host the store.
        """
        store, deadline = self._store, monotonic() + _PARTING_SECONDS
        assert store
        for step in list(self._marks)[-_LAST_STATES - self._held :]:
            self._serve(store, step)
        left = {self._state_key(step, self.process) for step in self._served}
        left |= {f"{self._prefix}/{key}" for key in self.unread.copy()}
        earlier = _left_in_store.get(self._name, set())
        _left_in_store[self._name] = left if self.is_confirmed else left | earlier
        if self.is_confirmed:  # A whole epoch later, no rank needs those any more.
            for key in earlier - left:
                store.delete(key)
            self.stop_reading()
        if self.is_confirmed or self._status == LEFT:
            self._round()
        waits = self.is_confirmed and self._counts and not self.process
        while waits and not self._summary.all_gone and monotonic() < deadline:
            sleep(self._idle_seconds)
            self._round()


def _closed() -> WorkerError:
    return WorkerError("The loop over this loader has ended.")


def _stuck(step: int, process: int, how: str) -> WorkerError:
    return WorkerError(
        f"The ranks must agree on whether there is a batch {step}, but rank {process} {how}. Every rank must iterate "
        'this loader. For a loop on one rank alone, build it with distribute(0, 1) or remainder="uneven".'
    )


class _Patience:
    """Times one wait for another rank."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._warned = False

    def check(self, error: WorkerError) -> None:
        self._start = self._start or monotonic()
        waited = monotonic() - self._start
        if waited > _PATIENCE_SECONDS:
            raise error
        if waited > _WARNING_SECONDS and not self._warned:
            self._warned = True
            logging.getLogger("feedline").warning("feedline: still waiting. %s", error)
