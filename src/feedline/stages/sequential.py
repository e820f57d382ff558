"""The base of stages whose answer for an element depends on the elements before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

from feedline.elements.pace import Pace
from feedline.engine.cursor import Context
from feedline.engine.position import Piece
from feedline.engine.stage import Stage, Unary
from feedline.functions.user import UserFunction
from feedline.workers.task import Convert, Job, Limit, begin_functions, call_each, call_user

# A judge computes a value, such as a key or a length, for each element of a job, up to the first error or the limit.
Judge = Callable[[Job, Limit], tuple[Any, BaseException | None]]


class Readable(Protocol):
    """A cursor, or what reads like one."""

    def peek(self, want: int) -> Piece | None: ...

    def read(self, limit: int) -> Piece | None: ...


def judged(ctx: Context, stage: Stage, source: Readable, judge: Judge) -> Iterator[tuple[Piece, Any]]:
    """The input's elements with their answers, without those that failed and were ignored."""
    pace = Pace()
    begin_functions(ctx, stage)
    while ahead := source.peek(pace.size):
        chunk = ahead.chunk.slice(0, min(pace.size, len(ahead.chunk)))
        start = perf_counter()
        with ctx.watching():
            answers, error = judge(Job(chunk, ahead.mark.first, ctx.draws), Limit(8 * pace.seconds, ctx.scope))
        count = len(answers)
        pace.update(count or 1, perf_counter() - start, 0)
        if count and (piece := source.read(count)):
            yield piece, answers
        if error and (failed := source.read(1)):
            ctx.fail(stage.origin.blame(error, failed.mark.first, failed.chunk.rows()[0]))


def by_calling(function: UserFunction, convert: Convert) -> Judge:
    return lambda job, limit: call_user(function, job.chunk.rows(), job.numbers, job.draws, limit, convert)


def by_element(function: Callable[[Any], Any]) -> Judge:
    """Makes a judge of a function that gets each element whole, with no tuple unpacked."""
    return lambda job, limit: call_each(function, [(row,) for row in job.chunk.rows()], limit)


class Calling(Unary):
    function: UserFunction

    @property
    def calls_user(self) -> bool:
        return True
