"""What every adapter is: a re-iterable over a dataset's passes, whose state counts the batches that it delivered."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import FrameType
from typing import TYPE_CHECKING, Any

from feedline.elements.structure import Json
from feedline.engine import passes
from feedline.engine.origin import Origin
from feedline.engine.position import Position
from feedline.engine.settling import job_rank
from feedline.errors import CheckpointError
from feedline.iterator import Iterator

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.report import Report


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class Route:
    """How one pass's batches reach the consumer."""

    send: Callable[[Any], Any] = _unchanged  # On a thread of its own if `ahead`.
    receive: Callable[[Any], Any] = _unchanged  # On the consumer's thread.
    ahead: int = 0  # The batches that are sent before they are asked for.
    held: int = 0  # The batches that the framework takes before its step needs them.


@dataclass(frozen=True)
class _Sent:
    """Opaque to the engine, which would copy the arrays of a tuple."""

    batch: Any
    after: Position


@dataclass
class _Progress:
    epoch: int
    iterator: Iterator
    positions: deque[Position]  # After each of the latest batches. The first is the one that the step has reached.
    counted: bool = False
    ended: bool = False  # The consumer has seen the end, so there is no rest to resume.


def calling_frame(qualified_name: str) -> FrameType | None:
    """The nearest running call of this function. Keras and Lightning tell their input nothing of what they do."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname != qualified_name:
        frame = frame.f_back
    return frame


class Loader:
    """Each iteration is the next pass. Which one that is gets settled at its first batch."""

    def __init__(self, dataset: Dataset, origin: Origin) -> None:
        self._dataset, self._origin = dataset, origin
        self._epoch = 0  # Of the next pass.
        self._pinned = False  # Otherwise the dataset counts the passes, together with its other iterators.
        self._resume: Json = None  # The iterator's state for the next pass.
        self._progress: _Progress | None = None

    def _route(self) -> Route:
        return Route()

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
        """Makes the next pass number `epoch`, and counts on from there. A state loaded for that epoch is kept."""
        self._dataset.iterate(epoch=epoch)  # Checks the argument.
        if epoch != self._epoch:
            self._resume = None
        if self._progress and (self._progress.ended or self._progress.epoch != epoch):
            self._progress = None
        self._epoch, self._pinned = int(epoch), True

    def state_dict(self) -> dict[str, Json]:
        """A small JSON value for the place after the batches delivered so far, however many were copied ahead."""
        progress = self._progress
        if progress is None:
            return {"epoch": self._epoch, "ended": False, "iterator": self._open().state_dict()}
        state = progress.iterator.state_at(progress.positions[-1 if progress.ended else 0])
        return {"epoch": progress.epoch, "ended": progress.ended, "iterator": state}

    def load_state_dict(self, state: dict[str, Json]) -> None:
        """Makes the next iteration the rest of the saved pass or, if its loop had ended, the pass after it."""
        if not isinstance(state, dict) or not {"epoch", "ended", "iterator"} <= state.keys():
            raise CheckpointError(
                "This is not an adapter's state. Pass what its state_dict() returned. "
                "An iterator's state goes to Dataset.iterate(state=...)."
            )
        self._dataset.iterate(state=state["iterator"])  # Checks it, and restores the dataset's seeds and passes.
        self._epoch = state["epoch"] + state["ended"]
        self._resume = None if state["ended"] else state["iterator"]
        self._pinned, self._progress = False, None

    def report(self) -> Report:
        """The report of the latest pass."""
        return (self._progress.iterator if self._progress else self._open()).report()

    def _bookmark(self) -> Callable[[], None]:
        """A function that gives back the passes that are begun from now on."""
        mine = self._epoch, self._resume, self._progress
        give_back = passes.bookmark(self._dataset._stage)

        def rewind() -> None:
            self._epoch, self._resume, self._progress = mine
            give_back()

        return rewind

    def _open(self) -> Iterator:
        if self._resume is not None:
            return self._dataset.iterate(state=self._resume)
        return self._dataset.iterate(epoch=self._epoch if self._pinned else None)

    def _deliver(self) -> Generator[Any, None, None]:
        self._refuse_repeats()
        route, iterator = self._route(), self._open()
        self._progress = progress = _Progress(self._epoch, iterator, deque([iterator.position()], route.held + 1))
        iterator.steps_by_hand, length = True, self._dataset.cardinality()
        if not self._dataset._stage.dealings():
            self._count(progress)
        # The thread that reads ahead makes the generator itself, so that it also closes it.
        sending = partial(self._send, iterator, route)
        early = iter(self._dataset.from_generator(sending).prefetch(route.ahead)) if route.ahead else None
        try:
            for sent in early or sending():
                batch = route.receive(sent.batch)
                progress.positions.append(sent.after)
                if sent.after.done == length:  # A framework that knows the length never asks for more.
                    self._step(progress, final=True)
                yield batch
                self._step(progress)
            self._step(progress, final=True)
            progress.ended = True
        finally:
            # The garbage collector may be what runs this, on any thread. The inner pass goes first, to wake its reader.
            iterator._pass.abandon()
            if early:
                early._pass.abandon()

    def _step(self, progress: _Progress, final: bool = False) -> None:
        if progress.iterator.step(final):
            self._count(progress)

    def _count(self, progress: _Progress) -> None:
        """Under `distribute` this waits for the second batch, since one rank may only be looking at the first."""
        if not progress.counted and self._epoch == progress.epoch:
            self._epoch, self._resume = progress.epoch + 1, None
        progress.counted = True

    def _refuse_repeats(self) -> None:
        _, world_size = job_rank(self._dataset._stage) or (0, 1)
        if world_size > 1 and not self._dataset._stage.shares():
            raise ValueError(
                f"This job has {world_size} ranks, and each would read all of the dataset given to {self._origin}. Add "
                "distribute() before batch(), so that each gets its own part. If a rank is meant to read it all, or "
                "has files of its own, say so with distribute(0, 1)."
            )

    def _send(self, iterator: Iterator, route: Route) -> Generator[_Sent, None, None]:
        length = self._dataset.cardinality()
        batches = ((batch, iterator.position()) for batch in iterator)
        for latest in batches:
            # A framework that knows the length never asks for the end. Only a pass that reaches it completes its
            # caches, checks its cardinality and keeps its workers for the next.
            for batch, after in [latest, *islice(batches, latest[1].done == length)]:
                try:
                    sent = route.send(batch)
                except Exception as error:
                    self._origin.blame(error, after.done - 1, batch)
                    raise
                yield _Sent(sent, after)
