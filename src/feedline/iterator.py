"""Running one epoch of a dataset: reading its elements, saving its state, reporting on it and closing it."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator as Iterable
from contextlib import suppress
from functools import partial
from time import perf_counter
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, Self

from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.structure import Json
from feedline.engine import passes
from feedline.engine.cursor import Context, Cursor, Run
from feedline.engine.depth import make_room
from feedline.engine.options import Options
from feedline.engine.position import START, Mark, Piece, Position, constant
from feedline.engine.randomness import Draws
from feedline.engine.scope import Cancelled, Scope
from feedline.engine.settling import job_rank, settled
from feedline.engine.skips import Skips
from feedline.engine.stage import Stage
from feedline.engine.statistics import Meter
from feedline.errors import CheckpointError
from feedline.functions import turns
from feedline.persist import checkpoint
from feedline.persist.checkpoint import Start
from feedline.plan.evenness import warn_if_uneven
from feedline.plan.lockstep import Lockstep, is_dealt
from feedline.plan.planner import plan
from feedline.plan.ranks import with_rank
from feedline.plan.redealing import refuse_second_dealing
from feedline.provenance import is_installed_file
from feedline.stages.settings import WithOptions
from feedline.workers import budget
from feedline.workers.recycling import Claim, recycled

if TYPE_CHECKING:
    from feedline.report import Report


def options_of(root: Stage) -> Options:
    options = Options()
    for stage in root.walk():
        if isinstance(stage, WithOptions):
            options = options.merge(stage.options)
    return options


def _is_loaders_own_iteration() -> bool:
    """Whether a DataLoader is streaming this dataset directly.

    It is not if the iteration is inside a `__getitem__`, or inside a user's `IterableDataset` that calls
    `get_worker_info`.
    """
    frames = [frame for frame, _ in walk_stack(sys._getframe())]
    own = [frame.f_code for frame in frames if not is_installed_file(frame.f_code.co_filename)]
    streaming = any(frame.f_code.co_qualname.startswith("_IterableDatasetFetcher") for frame in frames)
    return streaming and not any("get_worker_info" in code.co_names for code in own)


class Pass:
    """The running pipeline of one epoch.

    It holds no reference to its `Iterator`, so dropping the iterator closes it.
    """

    def __init__(self, root: Stage, draws: Draws | None = None, rewrite: bool = True) -> None:
        """Without `draws`, it runs with the next epoch's seeds, but does not advance the epoch count."""
        make_room(root)
        draws = draws or passes.upcoming(root)
        self.root = root
        self.ctx = Context(Run(options_of(root), partial(plan, rewrite=rewrite)), Scope(), draws)
        self._cursor: Cursor | None = None
        self._lock = threading.RLock()
        self._reading = False
        self.is_finished = False  # Whether the epoch reached its end without being closed early.

    def read(self, at: Position, want: int) -> Piece | None:
        """Returns the next piece, or `None` at the end.

        Only the first call uses `at`, as the position to start from. Reaching the end, or any error, closes the pass.
        """
        if self.ctx.scope.inherited:
            raise RuntimeError(
                "This iterator was started before a fork, and its threads did not come along. Make a new one."
            )
        with turns.waiting(), self._lock, recycled():
            piece, finished, scope = None, False, self.ctx.scope
            try:
                self._reading = True
                scope.check()
                if self._cursor is None:
                    self.ctx.run.resources[Claim] = Claim(self.root.origin, budget.ram_budget(self.ctx.run.options))
                    self.ctx.draws = with_rank(self.ctx.draws, self.root)
                    self._cursor = self.ctx.open_recipe(self.root, at)
                piece = self._cursor.peek(want) and self._cursor.read(self._cursor.buffered)
                finished = not scope.cancelled
            except Cancelled:
                pass
            finally:
                self._reading = False
                if piece is None or scope.cancelled:
                    piece, self.is_finished = None, self.is_finished or (finished and piece is None)
                    self.close(finished)
            return piece

    def chunks(self, want: int = BULK) -> Iterable[Chunk]:
        while piece := self.read(START, want):
            yield piece.chunk

    def close(self, finished: bool = False) -> None:
        """Stops the pipeline. If the epoch `finished`, worker processes are kept for the next epoch."""
        if self.ctx.scope.inherited:
            return
        self.ctx.scope.cancel()
        run = self.ctx.run
        first, run.statistics.ended = run.statistics.ended is None, run.statistics.ended or perf_counter()
        locked = self._lock.acquire(timeout=self.ctx.scope.patience())
        try:
            # A read that is stuck, or that a signal's handler has interrupted, closes the cursor as it ends.
            if locked and not self._reading:
                cursor, self._cursor = self._cursor, None
                if cursor:
                    cursor.close()
        finally:
            if locked:
                self._lock.release()
            with suppress(KeyError):
                while True:
                    run.resources.popitem()[1].close(finished)
            turns.take_generators_back()
        if first:
            self._log_skips()

    def _log_skips(self) -> None:
        meters = [meter for meter in list(self.ctx.run.statistics.meters.values()) if meter.counts.get("errors")]
        if meters:
            import logging

            count, last = sum(meter.counts["errors"] for meter in meters), meters[-1].notes.get("errors", "")
            message = "feedline: this pass skipped %d element%s under ignore_errors. %s"
            logging.getLogger("feedline").warning(message, count, "s" * (count != 1), last)

    def abandon(self) -> None:
        """Closes the pass from the garbage collector, which may run on one of the pass's threads or under its locks."""
        if self._cursor is None and self.ctx.run.statistics.ended:  # At exit, modules may be gone by the second call.
            return
        if self._cursor and threading.current_thread().name.startswith("feedline-"):
            threading.Thread(target=self.close, name="feedline-closing", daemon=True).start()
        else:
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Iterator:
    """One epoch of a dataset. Get one from `iter(ds)` or `ds.iterate()`, and use it to save a checkpoint.

    It closes itself when the data ends, on an error, at the end of a `with` block, or when it is garbage-collected.

    Examples:
        >>> ds = fl.Dataset.range(5)
        >>> with iter(ds) as it:
        ...     first = next(it)
        ...     state = it.state_dict()
        >>> [int(x) for x in ds.iterate(state=state)]
        [1, 2, 3, 4]
    """

    def __init__(self, root: Stage, draws: Draws | None = None, start: Start = Start(), rewrite: bool = True) -> None:  # noqa: B008
        """Without `draws`, it claims the dataset's next epoch when the first element is read."""
        self._root, self._draws, self._start = root, draws, start.position
        self._pass = Pass(root, rewrite=rewrite)
        run = self._pass.ctx.run
        run.numbers, run.saved_inner_seeds = checkpoint.replayed_failures(root), list(start.inner_seeds)
        run.skips = Skips(start.skips) if run.numbers else None
        run.changed_course, self._notice = start.changed_course, start.notice
        self._lockstep: Lockstep | None = None
        # The rest of the first chunk. It is held back, since the consumer may only be peeking at the first element.
        self._held: Piece | None = None
        self.steps_by_hand = False  # A wrapper that reads ahead calls `step` itself.
        self._begun = self._closed = False
        self._description: list[str] | None = None
        self._rows: deque[Any] = deque()
        # This is the mark and the length of the chunk that `_rows` came from.
        self._current = self.start_mark(), 0
        self._refilling = threading.RLock()
        weakref.finalize(self, self._pass.abandon)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self._rows.popleft()
        except IndexError:
            pass
        with self._refilling:
            while True:
                try:
                    return self._rows.popleft()
                except IndexError:
                    pass
                try:
                    self._refill()
                except BaseException:
                    self._held = None
                    self._pass.close()  # Ctrl-C may have lost a chunk that was read, so the epoch must not go on.
                    raise

    get_next = __next__

    def _refill(self) -> None:
        statistics, start = self._pass.ctx.run.statistics, perf_counter()
        first = not self._begun and not self._pass.ctx.scope.cancelled
        if first:
            self._begin()
            statistics.started = start
        statistics.waiting_since = start
        piece, self._held = self._held or self._pass.read(self._start, BULK), None
        if self._lockstep and not self.steps_by_hand and not self._closed:
            if first and piece and len(piece.chunk) > 1:
                piece, self._held = piece.split(1)
            elif not first or piece is None:
                self.step(final=piece is None)
        if piece is None:
            raise StopIteration
        # Both attributes are set in one statement with no call, so that Ctrl-C cannot come between them.
        rows, current = deque(piece.chunk.rows()), (piece.mark, len(piece.chunk))
        before, self._current, self._rows = self._current, current, rows
        # A signal handler or another thread closed the iterator, and may have saved a state from before these rows.
        if self._closed:
            self._current, self._rows = before, deque()
            raise StopIteration
        now, statistics.waiting_since = perf_counter(), None
        if first:
            statistics.first_wait = now - start
        else:
            statistics.waited += now - start
        statistics.note_progress(now, piece.mark.first + current[1] - self._start.done)

    def _begin(self) -> None:
        self._begun = True
        loader = sys.modules.get("torch.utils.data")
        worker = loader and loader.get_worker_info()
        if worker and worker.num_workers > 1 and not self._root.shares() and _is_loaders_own_iteration():
            raise RuntimeError(
                "Each DataLoader worker is iterating all of this dataset, so every element would be repeated. "
                "Use to_torch() in place of the DataLoader: feedline has workers of its own."
            )
        if self._notice:
            import logging

            logging.getLogger("feedline").warning(self._notice)
        if not self.steps_by_hand:
            warn_if_uneven(self._root)
        if dealt := is_dealt(self._root):
            refuse_second_dealing(self._root)
        draws = self._draws or (passes.upcoming if dealt else passes.take)(self._root)
        counted, self._draws = self._draws is not None, with_rank(draws, self._root)
        self._pass.ctx.draws = self._draws
        self._lockstep = Lockstep(self._root, self._draws, counted, self._pass.ctx.run) if dealt else None

    def step(self, final: bool = False) -> bool:
        """Notes that the consumer has gone past the first element. Returns whether the pass counts as used."""
        lockstep = self._lockstep
        if lockstep and not lockstep.is_a_look:
            lockstep.advance(final)
        return lockstep is None or lockstep.confirmed

    @property
    def draws(self) -> Draws:
        return self._draws or passes.upcoming(self._root)

    def meter_of_dealing(self) -> Meter:
        return self._pass.ctx.meter(self._root.dealings()[-1][0].origin)

    def leave_lockstep(self) -> None:
        """Notes that the ranks may read different numbers of batches, so each needs its own state."""
        self._pass.ctx.run.changed_course = True

    @property
    def has_left_lockstep(self) -> bool:
        """Whether that has happened, or the epoch was resumed with other ranks or arguments."""
        return self._pass.ctx.run.changed_course

    def remaining(self, mark: Mark) -> int:
        """Returns how many elements come after a mark, or a negative number if that is not known."""
        root = settled(self._root, job_rank(self._root))
        return root.remaining(mark.position(0)) if self.has_left_lockstep else root.size() - mark.first

    def start_mark(self) -> Mark:
        return Mark(self._start.done, constant(self._start.detail))

    def mark(self) -> Mark:
        """Returns a mark for the next element. The mark computes its position only when asked."""
        mark, length = self._current
        return mark.shift(length - len(self._rows))

    def state_dict(self) -> dict[str, Json]:
        """Returns a checkpoint of the position after the elements that you have received so far.

        It is a small dict that can be stored as JSON. To resume, pass it to `Dataset.iterate` as `state`.

        Raises:
            CheckpointError: The pipeline runs with `deterministic=False`, so it has no position to save.
        """
        return self.state_at(self.mark().position(0))

    def state_at(self, position: Position) -> dict[str, Json]:
        """The state at an earlier position, for a wrapper that reads ahead of what it delivers."""
        run = self._pass.ctx.run
        if run.lost_order or checkpoint.is_unordered(self._root, run.options):
            raise CheckpointError("With deterministic=False there is no position to save. Leave the order on.")
        self._description = self._description or checkpoint.describe(self._root)
        return checkpoint.save(self._root, self._description, self.draws, position, run)

    def report(self) -> Report:
        """Returns a report on this epoch so far: the time of each stage, its workers, and how to make it faster."""
        from feedline.report import Report

        mark, length = self._current
        delivered = mark.first + length - len(self._rows) - self._start.done
        return Report.of(self._root, self._pass.ctx, delivered)

    def close(self) -> None:
        """Stops this iterator's threads and worker processes. You can still call `state_dict` and `report`."""
        self._closed, self._held = True, None
        self._pass.close()
        (mark, length), rows = self._current, self._rows
        self._current, self._rows = (mark, length - len(rows)), deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
