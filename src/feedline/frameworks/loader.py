"""The base class of the framework adapters. Each loop runs one epoch, and the state counts the delivered batches."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.elements.structure import Json
from feedline.engine import passes
from feedline.engine.origin import Origin
from feedline.engine.position import Mark
from feedline.engine.settling import job_rank, settled
from feedline.engine.stage import Stage
from feedline.engine.store import Store
from feedline.errors import CheckpointError
from feedline.frameworks.balancing import Balancing
from feedline.frameworks.batches import Batch, rows_in
from feedline.frameworks.exchange import Exchange, store_for
from feedline.frameworks.filling import Filling
from feedline.iterator import Iterator
from feedline.persist import checkpoint
from feedline.plan.evenness import uneven, warn_if_uneven
from feedline.plan.masks import require_mask

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.report import Report


# This many batches are read ahead, so that the ranks agree on a batch before the training step asks for it.
_AHEAD_OF_AGREEMENT = 4
_MOST_RANKS_THAT_ALL_GATHER = 64  # In a larger job, only rank 0's state includes the other ranks' states.


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class Route:
    """How one pass's batches reach the consumer."""

    send: Callable[[Any], Any] = _unchanged  # This runs on a background thread with `ahead` or uneven ranks.
    receive: Callable[[Any], Any] = _unchanged  # This runs on the consumer's thread.
    ahead: int = 0  # How many batches are sent before they are asked for.
    held: int = 0  # How many batches the framework takes before its step needs them.
    same_shapes: bool = False  # The ranks' batches are parts of one array.


class _Evening(NamedTuple):
    """How the ranks even out their numbers of batches."""

    filling: Filling
    drops: bool
    batches: Callable[[Any], Iterable[Batch]]  # Turns this rank's own batches into those that it delivers.


@dataclass
class _Progress:
    epoch: int
    iterator: Iterator
    exchange: Exchange | None
    marks: deque[tuple[int, Mark]]  # The step number and the mark after each recent batch.
    held: int
    counted: bool = False
    ended: bool = False  # The consumer has seen the end, so there is no rest to resume.


class _Job(NamedTuple):
    """The process group that a loader divides its data among. `differs` is true if each rank needs its own state."""

    root: Stage
    ranks: tuple[int, int]
    store: Store
    name: str
    differs: bool


def calling_frame(qualified_name: str) -> FrameType | None:
    """Returns the frame of the nearest running call of the named function, or `None`.

    Keras and Lightning do not tell their input what they are doing, so the adapters look at the stack.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname != qualified_name:
        frame = frame.f_back
    return frame


def _telling_failure(batches: Callable[[], Iterable[Batch]], exchange: Exchange) -> Generator[Batch, None, None]:
    try:
        yield from batches()
    except Exception:
        exchange.stop_reading()
        raise


def _count_at_end(iterator: Iterator) -> int | None:
    """The iterator's count after its last batch. That is the dataset's length, unless a resume has changed course."""
    start = iterator.start_mark()
    left = iterator.remaining(start)
    return None if left < 0 else start.first + left


class Loader:
    """What `to_torch`, `to_jax` and `to_keras` return. Each loop over it runs the next epoch.

    `len(loader)` is the number of batches, where the dataset's length is known.
    """

    _saves_next_epoch = False  # Whether a state from after the last batch is that of the next epoch's start.

    def __init__(self, dataset: Dataset, origin: Origin) -> None:
        self._dataset, self._origin = dataset, origin
        self._epoch = 0  # The number of the next epoch to run.
        # Until `set_epoch` pins the epoch, the dataset counts the epochs across all its iterators.
        self._pinned = False
        self._resume: Json = None  # The iterator's state for the next pass.
        self._loaded: Json = None  # The loaded state is kept until an epoch is counted or `set_epoch` is called.
        self._progress: _Progress | None = None
        self._loads = 0

    def _route(self) -> Route:
        return Route()

    def _unfinished(self) -> int:
        """Returns how many batches the framework has taken and not trained on, beyond the route's `held`."""
        return 0

    def __len__(self) -> int:
        return len(self._dataset)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Any, None, None]:
        self._progress = None
        return self._deliver()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_progress": None}

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next loop runs. Later loops count on from there.

        You need not call it to get a new shuffle in each epoch. If you have loaded a checkpoint from the middle of this
        same epoch, the loop still resumes from it.

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        self._dataset.iterate(epoch=epoch)  # Checks the argument.
        if epoch != self._epoch:
            self._resume = None
        if self._progress and (self._progress.ended or self._progress.epoch != epoch):
            self._progress = None
        self._epoch, self._pinned, self._loaded = int(epoch), True, None

    def state_dict(self) -> dict[str, Json]:
        """Returns a checkpoint of the position after the batches that you have received so far.

        It is a small dict that can be stored as JSON, and batches that were only prepared ahead do not count. Where
        `torch.distributed` or JAX is initialised, it also covers the other ranks, and may wait a few seconds for them.
        In a job of more than 64 ranks, only rank 0's checkpoint does that.
        """
        progress = self._progress
        if progress is None:
            if self._loaded and self._loaded["ended"]:
                return dict(self._loaded)
            return self._next_state()
        behind = self._unfinished() + (0 if progress.ended else progress.held)
        step, mark = progress.marks[max(len(progress.marks) - 1 - behind, 0)]
        ended = progress.ended and not behind
        if self._saves_next_epoch and (ended or (step and not progress.iterator.remaining(mark))):
            return self._next_state()
        state = self._with_others(progress.iterator.state_at(mark.position(0)), None if ended else step)
        return {"epoch": progress.epoch, "ended": ended, "iterator": state}

    def _next_state(self) -> dict[str, Json]:
        """The state at the start of the next loop."""
        return {"epoch": self._epoch, "ended": False, "iterator": self._with_others(self._open().state_dict())}

    def _with_others(self, own: dict[str, Json], step: int | None = None) -> dict[str, Json]:
        """Adds the other ranks' states to `own` in a process group, so that every rank can resume from the result."""
        job = self._job()
        if job is None and any(dealing.of_partitions for _, dealing in self._dataset._stage.dealings()):
            return checkpoint.joined_states([own])  # This keeps the keys the same for a job of any size.
        if job is None or not job.differs or (job.ranks[0] and job.ranks[1] > _MOST_RANKS_THAT_ALL_GATHER):
            return own
        exchange = self._progress.exchange if self._progress else None
        if self._resume is not None and "by_rank" in self._resume and not step:
            return dict(self._resume)  # Nothing has been delivered since it was loaded.
        others = exchange.states(step) if exchange and step else []
        return checkpoint.joined_states([own, *others])

    def _job(self) -> _Job | None:
        root = self._dataset._stage
        rank = job_rank(root) if root.dealings() else None
        if rank is None:
            return None
        root = settled(root, rank)
        dealings = [dealing for _, dealing in root.dealings() if dealing.ranks.resolve() == rank]
        store = store_for(rank, any(stage.stand_in_rank for stage in root.walk())) if dealings else None
        sharded = any(stage.keeps_one_in > 1 and not stage.dealing for stage in root.walk())
        differs = checkpoint.own_key(root, rank) is not None and not sharded
        return _Job(root, rank, store, dealings[0].name, differs) if store else None

    def load_state_dict(self, state: dict[str, Json]) -> None:
        """Makes the next loop resume from a checkpoint.

        The loop gives the rest of the saved epoch. If that epoch's loop had ended, it gives the next epoch.

        Args:
            state: What a loader's `state_dict` returned. For the state of an iterator, use `Dataset.iterate` instead.

        Raises:
            CheckpointError: The state is not a loader's, or does not match this pipeline or its data.
        """
        if not isinstance(state, dict) or not {"epoch", "ended", "iterator"} <= state.keys():
            raise CheckpointError(
                "This is not an adapter's state. Pass what its state_dict() returned. "
                "An iterator's state goes to Dataset.iterate(state=...)."
            )
        saved = checkpoint.at_start(state["iterator"]) if state["ended"] else state["iterator"]
        self._dataset.iterate(state=saved)  # Checks it, and restores the dataset's seeds and passes.
        self._epoch = state["epoch"] + state["ended"]
        self._resume = None if state["ended"] else state["iterator"]
        self._pinned, self._progress, self._loaded, self._loads = False, None, state, self._loads + 1

    def report(self) -> Report:
        """Returns a report on the latest epoch: the time of each stage, its workers, and how to make it faster."""
        return (self._progress.iterator if self._progress else self._open()).report()

    def _bookmark(self) -> Callable[[], None]:
        """Returns a function that rewinds the loader and the dataset's epoch count to where they are now."""
        mine = self._epoch, self._resume, self._loaded, self._progress
        give_back = passes.bookmark(self._dataset._stage)

        def rewind() -> None:
            self._epoch, self._resume, self._loaded, self._progress = mine
            give_back()

        return rewind

    def _open(self) -> Iterator:
        if self._resume is not None:
            return self._dataset.iterate(state=self._resume)
        return self._dataset.iterate(epoch=self._epoch if self._pinned else None)

    def _deliver(self) -> Generator[Any, None, None]:
        self._refuse_repeats()
        route, iterator = self._route(), self._open()
        exchange, evening = self._begin_exchange(iterator, route)
        self._progress = progress = _Progress(self._epoch, iterator, exchange, deque(maxlen=route.held + 2), route.held)
        iterator.steps_by_hand, length = True, _count_at_end(iterator)
        if not self._dataset._stage.dealings():
            self._count(progress)
        progress.marks.append((0, iterator.mark()))
        read = partial(self._read, iterator, exchange, evening)
        read = partial(_telling_failure, read, exchange) if exchange else read
        counted = self._read_ahead(read, _AHEAD_OF_AGREEMENT) if evening else None
        # The thread that reads ahead makes the generator itself, so that it also closes it.
        sending = partial(self._send, partial(evening.batches, counted) if evening else read, route)
        # The ranks agree on a thread, since a rank may have to hand over batches while its consumer is in a step.
        sent = self._read_ahead(sending, max(route.ahead, 1)) if route.ahead or evening else None
        try:
            for step, batch in enumerate(sent or sending(), 1):
                value = route.receive(batch.value)
                progress.marks.append((step, batch.after))
                if batch.after.first == length:  # A framework that knows the length never asks for more.
                    self._step(progress, final=True)
                yield value
                self._step(progress)
            self._step(progress, final=True)
            progress.ended = True
        finally:
            # The garbage collector may run this on any thread. Each thread is woken before it is joined, by closing
            # what it waits for.
            if exchange:
                exchange.close(route.held)
            for each in filter(None, (iterator, counted, sent)):
                each._pass.abandon()
            if exchange and not threading.current_thread().name.startswith("feedline-"):
                exchange.join()

    def _read_ahead(self, batches: Callable[[], Iterable[Batch]], count: int) -> Iterator:
        return iter(self._dataset.from_generator(batches).prefetch(count))

    def _begin_exchange(self, iterator: Iterator, route: Route) -> tuple[Exchange | None, _Evening | None]:
        job = self._job()
        found = job and uneven(job.root)
        if job is None:
            warn_if_uneven(self._dataset._stage)
        if not (job and (found or job.differs)):
            return None, None
        epoch = f"{self._epoch}.{self._loads}"
        exchange = Exchange(
            job.store,
            job.name,
            epoch,
            lambda mark: iterator.state_at(mark.position(0)),
            data_rank=job.ranks[0] if found else None,
            resumed_at=iterator.mark().first,
        )
        if not found:
            return exchange, None
        sizes = [stage.inputs_per_output for stage in job.root.walk() if stage.inputs_per_output > 1]
        filling = Filling(job.root, found[0], iterator, sizes[-1] if sizes and route.same_shapes else None)
        if found[0].remainder != "drop":
            return exchange, _Evening(filling, False, partial(filling.batches, exchange=exchange))
        balancing = Balancing(job.ranks, exchange, iterator, resumed=self._resume is not None)
        return exchange, _Evening(filling, True, balancing.batches)

    def _step(self, progress: _Progress, final: bool = False) -> None:
        if progress.iterator.step(final):
            self._count(progress)

    def _count(self, progress: _Progress) -> None:
        """Counts the epoch as used.

        With `distribute` this happens only once the consumer goes past the first batch, since a single rank may just be
        peeking at that batch.
        """
        if not progress.counted and self._epoch == progress.epoch:
            self._epoch, self._resume, self._loaded = progress.epoch + 1, None, None
        progress.counted = True
        if progress.exchange:
            progress.exchange.confirm()

    def _refuse_repeats(self) -> None:
        _, world_size = job_rank(self._dataset._stage) or (0, 1)
        if world_size > 1 and not self._dataset._stage.shares():
            raise ValueError(
                f"This job has {world_size} ranks, and each would read all of the dataset given to {self._origin}. Add "
                "distribute() before batch(), so that each gets its own part. If a rank is meant to read it all, or "
                "has files of its own, say so with distribute(0, 1)."
            )

    def _read(
        self, iterator: Iterator, exchange: Exchange | None, evening: _Evening | None
    ) -> Generator[Batch, None, None]:
        """Yields this rank's own batches, and tells the other ranks how many there are."""
        length, count = _count_at_end(iterator), 0
        batches = ((batch, iterator.mark()) for batch in iterator)
        for latest in batches:
            # A framework that knows the length never asks for the end. Only a pass that reaches it completes its
            # caches, checks its cardinality and keeps its workers for the next.
            for batch, after in [latest, *islice(batches, latest[1].first == length)]:
                if not count:
                    require_mask(self._dataset._stage, batch)
                if evening and evening.drops and evening.filling.is_short(batch):
                    iterator.meter_of_dealing().add("dropped", rows_in(batch))
                    continue
                whole, count = evening.filling.made_whole(batch) if evening else batch, count + 1
                if exchange:
                    if not (evening and evening.drops):  # There, a step may take several of this rank's batches.
                        exchange.note(count, after)
                    exchange.have(count)
                yield Batch(whole, after)
        if exchange and iterator._pass.is_finished:  # The other ranks must not take a closed pass for a short one.
            exchange.have(count, ended=True)

    def _send(self, batches: Callable[[], Iterable[Batch]], route: Route) -> Generator[Batch, None, None]:
        number = 0
        try:
            for batch in batches():
                number = batch.after.first
                yield Batch(self._converted(batch, route), batch.after)
        except Exception as error:  # Otherwise the stage that reads ahead would be named, which is not the user's.
            self._origin.blame(error, number)
            raise

    def _converted(self, batch: Batch, route: Route) -> Any:
        try:
            return route.send(batch.value)
        except Exception as error:
            self._origin.blame(error, batch.after.first - 1, batch.value)
            raise
