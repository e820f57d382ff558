"""Partitions as a step. A request names a position, so any worker can serve it, and one that is there goes on."""

from __future__ import annotations

import math
import pickle
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

from feedline.elements.chunk import Chunk, Rows
from feedline.elements.columnar import compact
from feedline.elements.pace import CHUNK_BYTES, LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.engine.cursor import Context, Run, join
from feedline.engine.options import Options
from feedline.engine.position import START, Detail, Piece, Position
from feedline.engine.randomness import Draws
from feedline.engine.scope import Scope
from feedline.engine.skips import Skips
from feedline.engine.stage import Stage
from feedline.engine.tolerance import Tolerance
from feedline.functions import turns
from feedline.functions.user import UserFunction
from feedline.persist.checkpoint import replayed_failures
from feedline.stages.partitioning.share import Share
from feedline.workers.pickling import portable
from feedline.workers.task import Limit, Progress, Step

# Positions may take this share of a job's time. Between two that were sent, a resume reads on from the earlier.
_TIME_FOR_POSITIONS = 0.05
# Larger elements cross one by one, so that the batch is their only copy.
_LARGEST_IN_COLUMNS = 64 << 10


class Request(NamedTuple):
    """Up to `count` elements of a partition. The position's detail is `[its input's position, its skips]`."""

    partition: int
    at: Position
    count: int  # type: ignore[assignment]


class Order(NamedTuple):
    """One job. A `session` is one opening of the stage."""

    session: int
    requests: Sequence[Request]
    inner_seeds: Sequence[int]


class Figures(NamedTuple):
    """What one call of the pipeline has cost since the last result."""

    token: int
    seconds: float
    elements: int
    counts: dict[str, float]
    notes: dict[str, str]


class _SentPositions:
    """They are unpickled only if a checkpoint asks."""

    def __init__(self, offsets: list[int], details: bytes) -> None:
        self._offsets, self._details = offsets, details

    def __call__(self, k: int) -> Json:
        at, details = bisect_right(self._offsets, k) - 1, pickle.loads(self._details)
        # The next one tells how far the elements in between have read.
        return details[at] if self._offsets[at] == k else [*details[at], details[at + 1][0]]


@dataclass
class Result:
    """An error comes after the elements. `exact` asks for a position after every one of them."""

    partition: int
    chunk: Chunk
    detail: Detail | None
    end: Position
    ended: bool
    error: BaseException | None
    skipped: list[tuple[int, Exception]]
    figures: list[Figures]
    inner_seeds: list[int]
    seconds: float
    exact: bool

    def __feedline_fingerprint__(self) -> Any:
        """How many come before the time is up differs from run to run."""
        return self.chunk.slice(0, min(1, len(self.chunk))).rows()

    def __getstate__(self) -> dict[str, Any]:
        chunk = self.chunk
        if isinstance(chunk, Rows) and len(chunk) > 1 and chunk.nbytes() < _LARGEST_IN_COLUMNS * len(chunk):
            chunk = compact([chunk])
        errors = {"error": self.error and portable(self.error), "skipped": [(k, portable(e)) for k, e in self.skipped]}
        return vars(self) | errors | {"chunk": chunk, "detail": self.detail and self._sent(self.detail, len(chunk))}

    def _sent(self, detail: Detail, count: int) -> _SentPositions:
        start = perf_counter()
        first = detail(0)
        affordable = _TIME_FOR_POSITIONS * self.seconds / max(perf_counter() - start, 1e-7)
        offsets = [*range(0, count, 1 if self.exact else math.ceil(count / max(affordable, 1))), count]
        return _SentPositions(offsets, pickle.dumps([first, *map(detail, offsets[1:])]))


class _Cursor:
    """One partition, open at `done`, with a run of its own."""

    def __init__(self, step: Advance, order: Order, request: Request, draws: Draws, scope: Scope | None) -> None:
        self.session, self.done, self._partition = order.session, request.at.done, request.partition
        recipe = step.share.number(request.partition).of(step.recipe)
        start, skips, *_ = request.at.detail or (START, None)
        run = Run(step.options, step.plan, skipped=[], saved_inner_seeds=list(order.inner_seeds))
        run.numbers = replayed_failures(recipe, step.lenient)
        run.skips = Skips(skips) if run.numbers else None
        self._ctx = ctx = Context(run, Scope(scope), draws._replace(partition=request.partition + 1), ordered=True)
        ctx.roaming, ctx.crowd, ctx.inline = True, step.crowd, step.inline or step.is_remote
        if step.lenient:
            ctx.tolerance = Tolerance(ctx.meter(step.origin), step.origin, False, None)
        self._exact = step.lenient or any(stage.absorbs_errors for stage in recipe.walk())
        self._passing, self._reported = self.done - start[0], dict[int, int]()
        self._cursor = ctx.open_recipe(recipe, Position(*start))

    def read(self, request: Request, limit: Limit | None) -> Result:
        pieces: list[Piece] = []
        left, nbytes, ended, error, start = request.count, 0, False, None, perf_counter()
        try:
            while self._passing and (piece := self._cursor.read(min(self._passing, LARGEST_CHUNK))):
                self._passing -= len(piece.chunk)
            while left and not (pieces and (nbytes > 4 * CHUNK_BYTES or (limit and limit.is_overdue))):
                if (piece := self._cursor.read(left)) is None:
                    ended = True
                    break
                pieces.append(piece)
                left, nbytes = left - len(piece.chunk), nbytes + piece.chunk.nbytes()
        except Exception as caught:
            error = caught
        run, chunk, detail, end = self._ctx.run, Rows([]), None, request.at
        if pieces:
            (chunk, mark), skips = join(pieces), run.skips and run.skips.state()  # type: ignore[assignment]
            detail = lambda k: [mark.position(k), skips]  # noqa: E731
            self.done += len(chunk)
            end = Position(self.done, detail(len(chunk)))
        skipped, run.skipped = run.skipped or [], []
        figures, seconds = self._figures(), perf_counter() - start
        return Result(
            self._partition, chunk, detail, end, ended, error, skipped, figures, run.inner_seeds, seconds, self._exact
        )

    def _figures(self) -> list[Figures]:
        figures = []
        for origin, meter in list(self._ctx.run.statistics.meters.items()):
            elements, before = meter.elements, self._reported.get(origin.token, 0)
            # Skipped elements are counted where the results arrive.
            counts = {name: count for name, count in meter.counts.items() if name != "errors"}
            figures.append(Figures(origin.token, meter.seconds, elements - before, counts, dict(meter.notes)))
            meter.seconds, meter.counts, self._reported[origin.token] = 0.0, {}, elements
        self._ctx.run.statistics.spans.clear()
        return figures

    def close(self, finished: bool = False) -> None:
        self._ctx.scope.cancel()
        self._cursor.close()
        while self._ctx.run.resources:
            self._ctx.run.resources.popitem()[1].close(finished)


def _close_all(cursors: dict[int, _Cursor]) -> None:
    while cursors:
        cursors.popitem()[1].close()


class Advance(Step):
    """Its one input element is an `Order`, and its output the list of `Result`s."""

    recipe: Stage
    share: Share
    options: Options
    plan: Callable[[Stage, Context], Stage]
    lenient: bool  # An `ignore_errors` follows.
    crowd: int
    inline: bool
    is_remote: bool = field(default=False, kw_only=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cursors"} | {"is_remote": True}

    @cached_property
    def _cursors(self) -> dict[int, _Cursor]:
        cursors: dict[int, _Cursor] = {}
        weakref.finalize(self, _close_all, cursors).atexit = False  # For a worker that is given another task.
        return cursors

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        (order,) = chunk.rows()
        for function in self.functions:
            function.caller  # noqa: B018  Once it has one, the partitions' own stages leave it as it is.
        # A worker has no trainer that the global generators would have to be borrowed from.
        with turns.waiting() if self.is_remote else nullcontext():
            return Progress(Rows([[self._serve(order, request, draws, limit) for request in order.requests]]), 1)

    def _serve(self, order: Order, request: Request, draws: Draws, limit: Limit | None) -> Result:
        cursor = self._cursors.get(request.partition)
        if cursor is None or (cursor.session, cursor.done) != (order.session, request.at.done):
            self.close([request.partition])
            scope = limit.scope if limit else None
            cursor = self._cursors[request.partition] = _Cursor(self, order, request, draws, scope)
        result = cursor.read(request, limit)
        if result.ended or result.error:
            self._cursors.pop(request.partition).close(finished=result.ended)
        return result

    def close(self, partitions: Sequence[int]) -> None:
        for partition in partitions:
            if cursor := self._cursors.pop(partition, None):
                cursor.close()

    @cached_property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(dict.fromkeys(function for stage in self.recipe.walk() for function in stage.functions))

    @property
    def calls_user(self) -> bool:
        return bool(self.functions)
