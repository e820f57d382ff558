"""`sample_from_datasets(by=...)`, whose weights are shares of tokens.

Each source has a clock, which shows the tokens that it has given divided by its weight. An element's time is drawn from
the interval that it covers on that clock, and elements come in the order of their times. So the shares hold to within
one element from the start, and need no estimate of a mean length.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.ragged import Array, Indices
from feedline.elements.spec import common_spec
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Piece, Position, constant
from feedline.engine.randomness import Randomness
from feedline.engine.stage import INFINITE, UNKNOWN, Change, Nary, Output, Probe, Stage
from feedline.engine.statistics import count_by_source
from feedline.functions.user import UserFunction
from feedline.stages.buckets import lengths_by
from feedline.stages.lanes import weave
from feedline.stages.sequential import Judge, judged
from feedline.stages.weights import Periods, with_former_weights
from feedline.workers.task import Job, Limit

# Ticks in a token. A length may be a fraction, such as seconds, and integer ticks give the same sum in any grouping.
_TICKS = 1000
_LONGEST = 1e12


class _Source:
    """One input. `ticks` has the lengths of its buffered elements, and `clock` the total length that it has given."""

    def __init__(self, pieces: Iterator[tuple[Piece, Any]], at: Position, clock: int) -> None:
        self.here, self.clock = Mark(at.done, constant(at.detail)), clock
        self.ticks: Indices = np.empty(0, np.int64)
        self._pieces = pieces
        self._times: Array | None = None

    @property
    def buffered(self) -> int:
        return len(self.ticks)

    def fill(self) -> bool:
        if not self.buffered and (found := next(self._pieces, None)):
            self._piece, self._times = found[0], None
            self.ticks = np.maximum(np.rint(np.array(found[1], float) * _TICKS), 1).astype(np.int64)
        return bool(self.buffered)

    def times(self, key: int, weight: float) -> Array:
        if self._times is None:
            within = keys.uniform(key, self._piece.mark.first + np.arange(self.buffered)) * self.ticks
            self._times = (self.clock + self.ticks.cumsum() - self.ticks + within.astype(np.int64)) / weight
        return self._times

    def restart(self) -> None:
        self.clock, self._times = 0, None

    def take(self, count: int) -> Piece:
        assert self._times is not None
        piece, self._piece = self._piece.split(count)
        self.here, self.clock = self._piece.mark, self.clock + int(self.ticks[:count].sum())
        self.ticks, self._times = self.ticks[count:], self._times[count:]
        return piece


@tagged("token_mixture")
class TokenMixture(Nary):
    """The detail has each source's position, their clocks, and the weights as a position of their own."""

    weights: tuple[float, ...]
    length: Any
    random: Randomness
    stop_on_empty: bool
    has_weights = divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        count, done, key = len(self.sources), at.done, ctx.draws.key(self.random)
        starts, clocks, weighed = at.detail or ([START] * count, [0] * count, START)
        periods, meter = Periods(self.weights, Position(*weighed)), ctx.meter(self.origin)
        with ExitStack() as stack:
            sources = []
            for stage, start, clock in zip(self.sources, starts, clocks):
                cursor = stack.enter_context(ctx.open(stage, Position(*start), crowd=ctx.crowd * count))
                sources.append(_Source(judged(ctx, self, cursor, self._judge()), Position(*start), clock))
            while (live := [index for index, source in enumerate(sources) if source.fill()]) and not (
                self.stop_on_empty and len(live) < count
            ):
                if periods.begins(done):
                    for source in sources:
                        source.restart()
                end, weights = periods.at(done)
                times = [sources[index].times(keys.mix(key, index), weights[index]) for index in live]
                order, ticks = _in_order(live, times, [sources[index].ticks for index in live], end - done)
                clocks = [source.clock for source in sources]
                chunk, positions = weave(sources, order)
                count_by_source(meter, "elements", np.bincount(order))
                count_by_source(meter, "tokens", np.bincount(order, ticks) / _TICKS)
                yield chunk, _detail(positions, clocks, order, ticks, Mark(done, constant(periods.detail)))
                done += len(order)

    def _judge(self) -> Judge:
        measure = lengths_by(self.length)

        def checked(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            lengths, error = measure(job, limit)
            found = np.array(lengths, float)
            for place in np.flatnonzero(~((found >= 0) & (found < _LONGEST)))[:1].tolist():
                return lengths[:place], ValueError(f"by= must give a length from 0 to 10**12, not {lengths[place]}.")
            return lengths, error

        return checked

    def size(self, count_files: bool = False) -> int:
        endless = [source.size() == INFINITE for source in self.sources]
        return INFINITE if (all if self.stop_on_empty else any)(endless) else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return common_spec([source.spec(probe) for source in self.sources])

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        return with_former_weights(self, arguments)

    @property
    def mixes(self) -> tuple[Stage, ...]:
        return self.sources

    @property
    def calls_user(self) -> bool:
        return isinstance(self.length, UserFunction)


def _in_order(live: list[int], times: list[Array], ticks: list[Indices], most: int) -> tuple[Indices, Indices]:
    """Returns the source and the ticks of each next element, up to where some source must be read further."""
    horizon, last = min((own[-1], place) for place, own in enumerate(times))
    counts = [int(own.searchsorted(horizon, "right" if place <= last else "left")) for place, own in enumerate(times)]
    places = np.concatenate([own[:count] for own, count in zip(times, counts)]).argsort(kind="stable")[:most]
    return np.repeat(live, counts)[places], np.concatenate([own[:count] for own, count in zip(ticks, counts)])[places]


def _detail(
    positions: Callable[[int], list[Position | None]], clocks: list[int], order: Indices, ticks: Indices, own: Mark
) -> Detail:
    def detail(k: int) -> Any:
        passed = np.zeros(len(clocks), np.int64)
        np.add.at(passed, order[:k], ticks[:k])
        return [positions(k), (passed + clocks).tolist(), own.position(k)]

    return detail
