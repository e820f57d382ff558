"""A running stage, and the context through which it opens its inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from feedline.elements.chunk import concatenate
from feedline.elements.pace import LARGEST_CHUNK
from feedline.engine.options import Options
from feedline.engine.origin import Origin
from feedline.engine.position import START, Mark, Piece, Position
from feedline.engine.randomness import Draws
from feedline.engine.scope import Scope
from feedline.engine.skips import Skips
from feedline.engine.stage import Stage
from feedline.engine.statistics import Meter, Span, Statistics, nesting
from feedline.engine.tolerance import Tolerance

if TYPE_CHECKING:
    from feedline.stages.caching.witness import Witness


_FEW = 8


@dataclass
class Run:
    """What all the cursors of one iterator share."""

    options: Options
    plan: Callable[[Stage, Context], Stage]
    statistics: Statistics = field(default_factory=Statistics)
    # What outlives a cursor, because `repeat` opens it again. Each has `close(finished: bool)`.
    resources: dict[object, Any] = field(default_factory=dict)
    skips: Skips | None = None  # Set if a checkpoint needs them.
    numbers: dict[Origin, int] = field(default_factory=dict)  # Of the stages whose skips it needs.
    inner_seeds: list[int] = field(default_factory=list)  # Of fixed, unseeded orders in datasets that functions gave.
    saved_inner_seeds: list[int] = field(default_factory=list)
    dealt: dict[str, tuple[int, int]] = field(default_factory=dict)  # A `distribute`'s latest salt and input length.
    # Set in the run of one partition: the failures that it skips, each with the token of its `ignore_errors`.
    skipped: list[tuple[int, Exception]] | None = None
    changed_course: bool = False  # It goes on from a state of other arguments or ranks, so counts alone tell nothing.
    lost_order: bool = False  # Some stage gave elements as they finished, so positions mean nothing.


@dataclass
class Rereading:
    """A later stage is fetching a few elements again, and may close its input after any of them."""

    costs: list[float] | None  # If wanted, each cursor that opens midway adds what that costs.
    is_over: bool = False


@dataclass
class Context:
    """Each cursor has its own. A stage passes changes on to its input as keywords of `open`."""

    run: Run
    scope: Scope
    draws: Draws
    tolerance: Tolerance | None = None
    holes: bool = False  # A `zip` lies between here and `ignore_errors`.
    ordered: bool = False  # Order must hold whatever was asked, as it must before a cache.
    roaming: bool = False  # Successive reads may come from different threads.
    witness: Witness | None = None  # Of the cache that this stage is filling.
    owner: Meter | None = None  # In a dataset that a function made, the stage that called it.
    crowd: int = 1  # How many inputs of mixtures and partitions are open beside this one, to share memory and threads.
    inline: bool = False  # It has no workers of its own, since the partitions beside it use the cores.
    rereading: Rereading | None = None
    want: int = 1  # How many elements were last asked for.

    @property
    def is_nested(self) -> bool:
        """Whether its stages are opened many times in one pass, for each of a function's datasets or each partition."""
        return self.owner is not None or self.run.skipped is not None

    @property
    def is_crowded(self) -> bool:
        return self.crowd > _FEW

    def but(self, **changes: Any) -> Context:
        changed = object.__new__(Context)
        changed.__dict__.update(self.__dict__, **changes)
        return changed

    def open(self, stage: Stage, at: Position = START, **changes: Any) -> Cursor:
        ctx = self.but(**changes)
        if ctx.holes and not stage.passes_holes:
            ctx.tolerance, ctx.holes = None, False
        return Cursor(stage, ctx, at, self)

    def open_recipe(self, stage: Stage, at: Position = START, **changes: Any) -> Cursor:
        """Opens a stage that has not been planned yet."""
        return self.open(self.run.plan(stage, self.but(**changes)), at, **changes)

    def meter(self, origin: Origin) -> Meter:
        return self.owner or self.run.statistics.meter(origin)

    def record(self, origin: Origin, start: float, seconds: float, elements: int) -> None:
        """Books a stage's own work."""
        meter = self.meter(origin)
        meter.seconds += seconds
        if seconds > 1e-4:
            self.run.statistics.spans.append(Span(meter.origin, threading.get_ident(), start, seconds, elements))

    def keeps_order(self, deterministic: bool | None) -> bool:
        ordered = self.ordered or (self.run.options.deterministic if deterministic is None else deterministic)
        self.run.lost_order |= not ordered
        return ordered

    def fail(self, error: BaseException) -> None:
        """Raises the error of one element, unless `ignore_errors` lets the stage go on without that element."""
        if self.tolerance is None or not isinstance(error, Exception):
            raise error
        self.tolerance.absorb(error)
        if self.run.skipped is not None:
            self.run.skipped.append((self.tolerance.origin.token, error))
        if self.witness:
            self.witness.skipped(self.tolerance.origin, error, self.draws.salt)

    def watching(self) -> AbstractContextManager[None]:
        """For calls of a user's function."""
        return self.witness.watching() if self.witness else nullcontext()


class Cursor:
    """Reads a stage from a position. One thread at a time may use it. Nothing runs until the first read."""

    def __init__(self, stage: Stage, ctx: Context, at: Position, reader: Context) -> None:
        self._replay = 0
        if at.done and at.detail is None and not stage.seeks(ctx):
            self._replay, at = at.done, START
        if ctx.rereading and ctx.rereading.costs is not None and (self._replay or at.done):
            ctx.rereading.costs.append(self._replay or stage.resume_cost(at))
        self._origin = stage.origin
        self._ctx, self._reader = ctx, reader
        self._produced = at.done
        self._output = stage.run(ctx, at)
        self._held: Piece | None = None
        self._error: Exception | None = None
        self._tally = None if ctx.owner else ctx.meter(stage.origin).tally(stage)

    @property
    def buffered(self) -> int:
        """How many elements can be read with no work."""
        return len(self._held.chunk) if self._held else 0

    def peek(self, want: int) -> Piece | None:
        """The next elements, which stay to be read, or `None` at the end. There may be more than `want`."""
        while self._held is None:
            if self._error:
                raise self._error
            piece = self._produce(min(self._replay, LARGEST_CHUNK) or want)
            if piece is None:
                return None
            if self._replay:
                dropped = min(self._replay, len(piece.chunk))
                self._replay -= dropped
                piece = piece.split(dropped)[1]
            if len(piece.chunk):
                self._held = piece
        return self._held

    def read(self, limit: int) -> Piece | None:
        """From one to `limit` elements, or `None` at the end."""
        piece = self.peek(limit)
        self._held = None
        if piece and len(piece.chunk) > limit:
            piece, self._held = piece.split(limit)
        return piece

    def read_fully(self, count: int) -> Piece | None:
        """`count` elements, or fewer only before the end or an error."""
        pieces: list[Piece] = []
        try:
            while count and (piece := self.read(count)):
                pieces.append(piece)
                count -= len(piece.chunk)
        except Exception as error:
            if not pieces:
                raise
            self._error = error
        return join(pieces) if pieces else None

    def __iter__(self) -> Iterator[Piece]:
        """Reads as much at a time as the reading stage was asked for."""
        return iter(lambda: self.read(self._reader.want), None)

    def chunks(self, size: int) -> Iterator[Piece]:
        return iter(lambda: self.read(size), None)

    def _produce(self, want: int) -> Piece | None:
        ctx = self._ctx
        ctx.scope.check()
        ctx.want = want
        outer, nesting.seconds = nesting.seconds, 0.0
        start = perf_counter()
        count = 0
        try:
            output = next(self._output, None)
            if output is None:
                return None
            count = len(output[0])
        except Exception as error:
            self._origin.blame(error, self._produced)
            raise
        finally:
            elapsed = perf_counter() - start
            ctx.record(
                self._origin, start + nesting.seconds, elapsed - nesting.seconds, 0 if nesting.seconds else count
            )
            nesting.seconds = outer + elapsed
        if self._tally:
            self._tally.elements += count
        self._produced += count
        return Piece(output[0], Mark(self._produced - count, output[1]))

    def close(self) -> None:
        self._held = self._error = None
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def join(pieces: list[Piece]) -> Piece:
    """Consecutive pieces as one."""
    if len(pieces) == 1:
        return pieces[0]
    marks = [piece.mark for piece in pieces]
    first = marks[0].first

    def detail(k: int) -> Any:
        mark = next(mark for mark in reversed(marks) if mark.first <= first + k)
        return mark.detail(first + k - mark.first)

    return Piece(concatenate([piece.chunk for piece in pieces]), Mark(first, detail))
