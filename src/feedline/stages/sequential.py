"""Stages whose answer for an element depends on the elements before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.ownership import copy_arrays
from feedline.elements.pace import Pace
from feedline.elements.ragged import Ragged
from feedline.elements.spec import ArraySpec, spec_of
from feedline.engine import keys
from feedline.engine.cursor import Context, Cursor
from feedline.engine.position import Piece, Position
from feedline.engine.randomness import Randomness
from feedline.engine.stage import UNKNOWN, Output, Probe, Stage, Unary
from feedline.functions.user import UserFunction
from feedline.stages.slicing import paired
from feedline.stages.steps import truth
from feedline.workers.task import Convert, Job, Limit, begin_functions, call_each, call_user

# Gives an answer for each element up to its first error, or up to the limit.
Judge = Callable[[Job, Limit], tuple[Any, BaseException | None]]


def judged(ctx: Context, stage: Stage, source: Cursor, judge: Judge) -> Iterator[tuple[Piece, Any]]:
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
    """The function gets each element whole."""
    return lambda job, limit: call_each(function, [(row,) for row in job.chunk.rows()], limit)


class Calling(Unary):
    function: UserFunction

    @property
    def calls_user(self) -> bool:
        return True


@tagged("scan")
class Scan(Calling):
    initial: Any
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        state = copy_arrays(self.initial)

        def advance(function: Callable[..., Any], element: Any) -> Any:
            nonlocal state
            result = function(state, element)
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError("scan_func must return a pair: the new state, and the element to give out.")
            state = result[0]
            return copy_arrays(result[1])  # It may be the state itself, which the next call may change in place.

        def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            rows = [(row,) for row in job.chunk.rows()]
            return call_user(self.function, rows, job.numbers, job.draws, limit, adapt=lambda f: partial(advance, f))

        with ctx.open(self.input) as source:
            for _, outputs in judged(ctx, self, source, judge):
                yield Rows(outputs), None

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))


@tagged("take_while")
class TakeWhile(Calling):
    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at.inner()) as source:
            for (chunk, mark), answers in judged(ctx, self, source, by_calling(self.function, truth)):
                if not all(answers):
                    yield chunk.slice(0, answers.index(False)), mark.position
                    return
                yield chunk, mark.position


@tagged("unique")
class Unique(Unary):
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        seen: set[Any] = set()

        def is_new(element: Any) -> bool:
            before = len(seen)
            seen.add(_hashable(element))
            return len(seen) > before

        with ctx.open(self.input) as source:
            for piece, answers in judged(ctx, self, source, by_element(is_new)):
                yield piece.chunk.take(np.flatnonzero(answers)), None


_PLAIN = frozenset({int, bool, str, bytes, type(None)})
_NAN = object()


def _hashable(node: Any) -> Any:
    """Equal for equal values in the same structure, whatever their dtypes or the order of their keys."""
    if type(node) in _PLAIN:
        return node
    if isinstance(node, (float, complex, np.number)):
        return node if node == node else _NAN  # A set would tell one NaN from another by its address.
    if isinstance(node, tuple):
        return tuple, *map(_hashable, node)
    if isinstance(node, (list, Ragged)):
        return list, *map(_hashable, node)
    if isinstance(node, (dict, Mapping)):
        return frozenset(zip(node, map(_hashable, node.values()))), dict
    if isinstance(node, np.generic) and not isinstance(node, np.void):
        return node if node == node else _NAN
    if not (hasattr(node, "__array__") and hasattr(node, "shape")):
        return node
    array = np.asarray(node)
    if array.ndim > 1:
        return (list, *map(_hashable, array)) if len(array) else (array.shape, list)
    if array.ndim and (array.dtype.kind in "biu" or (array.dtype.kind == "f" and not np.isnan(array).any())):
        return list, *array.tolist()
    return _hashable(array.tolist())


@tagged("resample")
class Resample(Calling):
    """Keeps each element with the chance that turns the classes' shares into `target`."""

    target: tuple[float, ...]
    initial: tuple[float, ...] | None  # If not known, estimated from the classes so far.
    random: Randomness
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        key, target = ctx.draws.key(self.random), np.array(self.target)
        counts = np.full(
            len(target), 10.0
        )  # As if each class had been seen a few times, to steady the first estimates.
        with ctx.open(self.input, at.inner()) as source:
            for (chunk, mark), answers in judged(ctx, self, source, by_calling(self.function, self._class)):
                classes = np.array(answers, np.int64)
                if self.initial:
                    chances = _chances(target, np.array(self.initial))[classes]
                else:
                    chances = np.empty(len(classes))
                    for index, found in enumerate(answers):
                        counts[found] += 1
                        chances[index] = _chances(target, counts)[found]
                kept = np.flatnonzero(keys.uniform(key, np.arange(mark.first, mark.first + len(chunk))) < chances)
                yield paired(classes[kept], chunk.take(kept)), mark.after(kept) if self.initial else None

    def _class(self, value: Any) -> int:
        if not 0 <= int(value) < len(self.target):
            raise ValueError(f"class_func returned {value}, but target_dist has classes 0 to {len(self.target) - 1}.")
        return int(value)

    def size(self, count_files: bool = False) -> int:
        return UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64), self.input.spec(probe)


def _chances(target: Any, shares: Any) -> Any:
    ratios = np.divide(target, shares, out=np.zeros(len(target)), where=shares > 0)
    return ratios / ratios.max()
