"""Reading ahead on one thread, and the other stages that leave their elements alone."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import field
from typing import Any

from feedline.description import tagged
from feedline.engine.cursor import Context, Cursor
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.position import Mark, Position
from feedline.engine.scope import Scope
from feedline.engine.stage import INFINITE, Output, Probe, Transparent, Unary
from feedline.engine.tolerance import Tolerance
from feedline.workers.task import Job, Outcome
from feedline.workers.tuner import Tuner, tuning
from feedline.workers.window import Window


class ReadAhead:
    """A window's feed whose only work is the pull. `gate` limits how many such feeds read at once."""

    def __init__(self, source: Cursor, scope: Scope, gate: AbstractContextManager[Any] | None = None) -> None:
        self.scope = scope
        self._source, self._gate = source, gate or nullcontext()

    def pull(self, size: int) -> tuple[Outcome, Mark] | None:
        with self._gate:
            piece = self._source.read(size)
        return piece and (Outcome(piece.chunk, piece.mark.first, len(piece.chunk)), piece.mark)

    def run(self, job: Job) -> Outcome:
        raise AssertionError("A pull gives finished outcomes.")

    def close(self) -> None:
        self._source.close()


@tagged("prefetch")
class Prefetch(Transparent):
    depth: int = field(compare=False)

    def run(self, ctx: Context, at: Position) -> Output:
        scope = Scope(ctx.scope)
        feed = ReadAhead(ctx.open(self.input, at, scope=scope, roaming=False), scope)
        capacity = None if self.depth == AUTOTUNE else self.depth
        with (
            tuning(ctx, self, lambda: Tuner(ctx, [self.origin], 1)) as tuner,
            Window(ctx, self.origin, feed, tuner, capacity=capacity) as window,
        ):
            while piece := window.get_piece():
                yield piece.chunk, piece.mark.detail
                del piece  # Not held while the next is awaited.


@tagged("with_options")
class WithOptions(Transparent):
    options: Options = field(compare=False)


@tagged("as_rank")
class AsRank(Transparent):
    """Stands in for the launcher's rank, where several processes must have the same data."""

    rank: tuple[int, int]


@tagged("assert_cardinality")
class AssertCardinality(Transparent):
    expected: int

    def run(self, ctx: Context, at: Position) -> Output:
        done = at.done
        with ctx.open(self.input, at) as source:
            while done != self.expected and (piece := source.read(self._allowed(ctx.want, done))):
                done += len(piece.chunk)
                yield piece.chunk, piece.mark.detail
            if done != self.expected or source.peek(1):
                expected = "no end" if self.expected == INFINITE else f"{self.expected} elements"
                found = "more" if done == self.expected else done
                raise ValueError(f"assert_cardinality expected {expected}, but the dataset has {found}.")

    def _allowed(self, want: int, done: int) -> int:
        return want if self.expected == INFINITE else min(want, self.expected - done)

    def size(self, count_files: bool = False) -> int:
        return self.expected

    def indexed(self, ctx: Context) -> Any:
        table = self.input.indexed(ctx)
        if table.size() != self.expected:
            raise ValueError(f"{self.origin} expected {self.expected} elements, but the dataset has {table.size()}.")
        return table


@tagged("ignore_errors")
class IgnoreErrors(Unary):
    """The stages before it drop their failed elements themselves, so that a batch or a file loses only those."""

    log: bool = field(compare=False)
    limit: int | None = field(compare=False)
    planning: Tolerance | None = field(default=None, compare=False)  # It had the errors of caches filled in advance.

    def tolerance(self, ctx: Context) -> Tolerance:
        dropped = self.planning.dropped if self.planning else 0
        return Tolerance(ctx.meter(self.origin), self.origin, self.log, self.limit, dropped)

    def run(self, ctx: Context, at: Position) -> Output:
        tolerance = self.tolerance(ctx)
        with ctx.open(self.input, at, tolerance=tolerance, holes=False) as source:
            for chunk, mark in source:
                yield chunk, mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def spec(self, probe: Probe) -> Any:
        return self.input.spec(lambda stage: probe(self.with_inputs((stage,))))
