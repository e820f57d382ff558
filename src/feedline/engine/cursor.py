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
    # Objects that must outlive a cursor, which `repeat` opens many times. Each has `close(finished: bool)`.
    resources: dict[object, Any] = field(default_factory=dict)
    skips: Skips | None = None  # Set if a checkpoint needs them.
    numbers: dict[Origin, int] = field(default_factory=dict)  # The number of each stage whose skips a checkpoint needs.
    # The seeds of unseeded stages with a fixed order, in datasets that a user's function returned.
    inner_seeds: list[int] = field(default_factory=list)
    saved_inner_seeds: list[int] = field(default_factory=list)
    # For each `distribute`, by name: its latest salt and the length of its input.
    dealt: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Set in the run of one partition: the failures that it skips, each with the token of its `ignore_errors`.
    skipped: list[tuple[int, Exception]] | None = None
    # The run resumed from a state with other arguments or ranks, so a count alone does not give a position.
    changed_course: bool = False
    lost_order: bool = False  # Some stage gave elements as they finished, so positions mean nothing.


@dataclass
class Rereading:
    """Says that a later stage is reading a few elements again, and may close its input after any of them."""

    costs: list[float] | None  # If this is a list, each cursor that opens midway appends the cost of doing so.
    is_over: bool = False


@dataclass
class Context:
    """The settings that one cursor runs with. A stage changes them for its input through the keywords of `open`."""

    run: Run
    scope: Scope
    draws: Draws
    tolerance: Tolerance | None = None
    holes: bool = False  # A `zip` lies between here and `ignore_errors`, so a failed element must leave a `HOLE`.
    ordered: bool = False  # Order must be kept even with `deterministic=False`, as it must before a cache.
    roaming: bool = False  # Successive reads may come from different threads.
    witness: Witness | None = None  # The witness of the cache that this stage is filling.
    # In a dataset that a function returned, the meter of the stage that called the function.
    owner: Meter | None = None
    crowd: int = 1  # How many inputs of mixtures and partitions are open at once. They share memory and threads.
    inline: bool = False  # The stage gets no workers, since the other partitions use the cores.
    rereading: Rereading | None = None
    want: int = 1  # How many elements were last asked for.

    @property
    def is_nested(self) -> bool:
        """Whether its stages are opened many times a pass: once for each inner dataset, or for each partition."""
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
        """Records the time that a stage spent on its own work."""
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
        """Returns a context for calling a user's function, in which a cache that is filling sees the files it opens."""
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
        """Returns the next elements without consuming them, or `None` at the end. There may be more than `want`."""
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
        """Reads `count` elements. It returns fewer only if the end or an error comes next."""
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
        """Yields pieces no larger than the request that the reading stage last received."""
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
    """Joins consecutive pieces into one."""
    if len(pieces) == 1:
        return pieces[0]
    marks = [piece.mark for piece in pieces]
    first = marks[0].first

    def detail(k: int) -> Any:
        mark = next(mark for mark in reversed(marks) if mark.first <= first + k)
        return mark.detail(first + k - mark.first)

    return Piece(concatenate([piece.chunk for piece in pieces]), Mark(first, detail))
