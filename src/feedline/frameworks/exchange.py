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
from typing import NamedTuple

from feedline.elements.structure import Json
from feedline.engine.position import Mark
from feedline.engine.store import Store, prefix_of, stores
from feedline.errors import CheckpointError, WorkerError

_MARKS_KEPT = 1024
_LAST_STATES = 4  # Left in the store at the end, for a rank that is a few steps behind.
_QUICK_SECONDS, _IDLE_SECONDS, _IDLE_SECONDS_PER_RANK = 0.001, 0.01, 0.0002
_STATE_SECONDS, _PARTING_SECONDS = 5.0, 5.0
_WARNING_SECONDS, _PATIENCE_SECONDS = 60.0, 1800.0
_READING, _ENDED, _LEFT = range(3)

_passes: Counter[str] = Counter()  # For each dataset, the number of epochs that went past their first batch.
_absent: set[str] = set()  # The datasets whose other ranks did not answer the last request for their states.


class Summary(NamedTuple):
    """A summary of all ranks' batch counts. A later summary only adds to what an earlier one says."""

    least: int = 0
    most: int = 0
    shortest: int | None = None  # The count of the shortest rank that has ended.
    all_ended: bool = False
    left: tuple[int, int] | None = None  # The batch count and the rank of a process that stopped before its end.
    slowest: int = 0
    all_gone: bool = False
    resumed_at: int = 0  # The most batches that a rank had given before this pass was resumed.


def store_for(ranks: tuple[int, int], replicas: bool) -> Store | None:
    """The store of the job whose processes are these ranks, or hold replicas of them."""
    for store in stores() if ranks[1] > 1 else ():
        own = store.ranks()
        if own == ranks or (own and replicas and own[1] % ranks[1] == 0):
            return store
    return None


class Exchange:
    """Shares one rank's batch count and state with the other ranks, for one epoch.

    `name` is the same on every rank, and `state_at` gives this rank's state at a mark.
    """

    def __init__(
        self, store: Store, name: str, epoch: str, state_at: Callable[[Mark], Json], counts: bool, resumed_at: int
    ) -> None:
        self.resumed_at = resumed_at
        self._store: Store | None = store
        self._rank, self._world = store.ranks() or (0, 1)
        self._name, self._prefix = name, f"{prefix_of(name)}/loader/{_passes[name]}/{epoch}"
        self._state_at, self._counts = state_at, counts
        self._marks: OrderedDict[int, Mark] = OrderedDict()  # The key is the number of batches before the mark.
        self._changed = threading.Condition()
        self._count, self._status, self._told = 0, _READING, ""
        self._summary, self._summary_told = Summary(), ""
        self._wanted: int | None = None  # The step whose states this rank asks for.
        self._states: dict[int, Json] = {}
        self._served: set[int] = set()
        self._waiting = self._closing = self._confirmed = False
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
            self._count, self._status = count, _ENDED if ended else self._status
            if self._counts:
                self._changed.notify_all()

    def confirm(self) -> None:
        """Records that the epoch is really being run, and that the caller is not just peeking at the first batch."""
        _passes[self._name] += not self._confirmed
        self._confirmed = True

    def wait_until(self, settled: Callable[[Summary], bool], step: int, seconds: float | None = None) -> Summary:
        """Waits until `settled` accepts the summary, and returns it. With `seconds`, it waits at most that long."""
        start, warned = monotonic(), False
        with self._changed:
            try:
                while not settled(summary := self._summary):
                    waited = monotonic() - start
                    if seconds is not None and waited > seconds:
                        break
                    if self._failure or (summary.left and summary.left[0] <= step) or waited > _PATIENCE_SECONDS:
                        raise self._stuck(step) from self._failure
                    if waited > _WARNING_SECONDS and not warned:
                        warned = True
                        logging.getLogger("feedline").warning("feedline: still waiting. %s", self._stuck(step))
                    if not self._waiting:
                        self._waiting = True
                        self._changed.notify_all()
                    self._changed.wait(0.2)
            finally:
                self._waiting = False
        return summary

    def states(self, step: int) -> list[Json]:
        """Returns the other ranks' states after `step` batches, without those of ranks that do not answer in time."""
        deadline = monotonic() + (_STATE_SECONDS / 50 if self._name in _absent else _STATE_SECONDS)
        with self._changed:
            self._wanted, self._states = step, {}
            self._changed.notify_all()
            while len(self._states) < self._world - 1 and self._store and (left := deadline - monotonic()) > 0:
                self._changed.wait(left)
            self._wanted, states = None, list(self._states.values())
        (_absent.add if len(states) < self._world - 1 else _absent.discard)(self._name)
        return states

    def close(self, wait: bool) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if wait and self._thread is not threading.current_thread():
            self._thread.join(_PARTING_SECONDS + 1)

    def _stuck(self, step: int) -> WorkerError:
        summary = self._summary
        if self._failure:
            return WorkerError(f"The job's store failed while the ranks settled batch {step} ({self._failure}).")
        rank, how = (summary.left[1], "has stopped") if summary.left else (summary.slowest, "has not got that far")
        return WorkerError(
            f"The ranks must agree on whether there is a batch {step}, but rank {rank} {how}. Every rank must iterate "
            'this loader. For a loop on one rank alone, build it with distribute(0, 1) or remainder="uneven".'
        )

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
        return json.dumps([self._count, self._status, self._closing and self._confirmed, self.resumed_at])

    def _round(self) -> None:
        store = self._store
        assert store
        if self._counts:
            self._settle_counts(store)
        if (wanted := self._wanted) is not None:
            if wanted not in self._served:
                store.set(f"{self._prefix}/wanted", str(wanted))
                self._serve(store, wanted)
            missing = [rank for rank in range(self._world) if rank != self._rank and rank not in self._states]
            answers = store.get_many([f"{self._prefix}/state/{wanted}/{rank}" for rank in missing])
            with self._changed:
                if self._wanted == wanted and any(answers):
                    self._states |= {rank: json.loads(answer) for rank, answer in zip(missing, answers) if answer}
                    self._changed.notify_all()
        elif asked := store.get(f"{self._prefix}/wanted"):
            self._serve(store, int(asked))

    def _serve(self, store: Store, step: int) -> None:
        if step not in self._served and (mark := self._marks.get(step)):
            self._served.add(step)
            with suppress(CheckpointError):  # The asking rank gets the same error from its own state.
                store.set(f"{self._prefix}/state/{step}/{self._rank}", json.dumps(self._state_at(mark)))

    def _settle_counts(self, store: Store) -> None:
        if (own := self._own()) != self._told:
            store.set(f"{self._prefix}/count/{self._rank}", own)
            self._told = own
        if self._rank:
            told = store.get(f"{self._prefix}/summary")
        else:
            answers = store.get_many([f"{self._prefix}/count/{rank}" for rank in range(self._world)])
            told = json.dumps(_summed_up([json.loads(answer or "[0, 0, false, 0]") for answer in answers]))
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
        if not self._confirmed:
            return
        self._status = _LEFT if self._status == _READING else self._status
        self._round()
        for step in list(self._marks)[-_LAST_STATES:] if self._status == _LEFT else ():
            self._serve(store, step)
        while self._counts and not self._rank and not self._summary.all_gone and monotonic() < deadline:
            sleep(self._idle_seconds)
            self._round()


def _summed_up(ranks: list[list[int]]) -> Summary:
    counts = [count for count, *_ in ranks]
    ended = [count for count, status, *_ in ranks if status == _ENDED]
    left = min(((count, rank) for rank, (count, status, *_) in enumerate(ranks) if status == _LEFT), default=None)
    return Summary(
        min(counts),
        max(counts),
        min(ended, default=None),
        len(ended) == len(ranks),
        left,
        counts.index(min(counts)),
        all(gone for _, _, gone, _ in ranks),
        max(resumed_at for *_, resumed_at in ranks),
    )
