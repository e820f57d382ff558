"""Reading many datasets in turn. The order depends on the cycle and the block, and never on parallelism."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import cached_property
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.pace import BULK
from feedline.elements.spec import spec_of
from feedline.engine import passes
from feedline.engine.cursor import Context, Run
from feedline.engine.drawing import random_stages
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.position import START, Detail, Mark, Position
from feedline.engine.randomness import Draws, Randomness, building
from feedline.engine.scope import Scope
from feedline.engine.stage import Output, Probe, Stage, Unary, declared_spec, stage_of
from feedline.engine.statistics import nesting
from feedline.errors import CheckpointError
from feedline.functions.user import UserFunction
from feedline.stages.lanes import Lane, weave
from feedline.workers import budget
from feedline.workers.task import Job, Limit, Outcome, call_each, call_user
from feedline.workers.tuner import Tuner, tuning
from feedline.workers.window import Window

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share

AUTOMATIC_CYCLE = 16
_MOST_OPENED_EARLY = 32  # Each input that is opened early may hold a thread and a file.
_CLEAR_WAIT = 0.02  # Seconds. A shorter wait may have been for the GIL.


class _Open(NamedTuple):
    lane: Lane
    entry: Mark  # The mark of the input element that the lane was made from.


class Interleaving(Unary):
    """The base of stages that make a dataset of each input element, and read `cycle` of those in turn.

    The detail has the position of the oldest input that is open, how many inputs were taken, whose turn it is, how much
    of that turn's block is used, and each slot's input number and position.
    """

    cycle: int
    block: int
    random: Randomness
    parallel: int | None = field(compare=False)
    deterministic: bool | None = field(compare=False)
    replays = flattens = True

    def inner(self, element: Any, number: int, draws: Draws) -> Stage:
        """The dataset that an input element stands for."""
        raise NotImplementedError

    def draws_number(self, number: int) -> int:
        """Returns the number that keys the random draws for this input element."""
        return number

    def only_copies(self, inner: Stage) -> bool:
        """Whether reading this dataset only copies bytes.

        Unless it waits for I/O, that is fastest on the thread that uses the bytes, since they stay in its CPU cache.
        """
        return False

    def run(self, ctx: Context, at: Position) -> Output:
        if self.parallel is not None and (ctx.inline or (ctx.is_crowded and self.parallel == AUTOTUNE)):
            yield from self._serial.run(ctx, at)
            return
        start, taken, turn, used, saved = at.detail or (START, 0, 0, 0, [])
        ordered = self.parallel is None or self.cycle == 1 or ctx.keeps_order(self.deterministic)
        with tuning(ctx, self, lambda: self._tuner(ctx)) as tuner:
            opener = _Opener(self, ctx, Position(*start), taken, dict(filter(None, saved)), ordered)
            try:
                with Window(ctx, self.origin, opener, tuner) as window:
                    slots: list[_Open | None] = [None] * self.cycle
                    upcoming = opener.upcoming(window)
                    for _, place in sorted((entry[0], place) for place, entry in enumerate(saved) if entry):
                        slots[place] = next(upcoming, None)
                    if ordered:
                        yield from self._in_turn(ctx, opener, upcoming, slots, turn, used)
                    else:
                        yield from self._as_ready(ctx, opener, upcoming, slots)
            finally:
                opener.close_lanes()

    @cached_property
    def _serial(self) -> Interleaving:
        """This stage without threads or early opening, for when many other inputs are open beside it."""
        return replace(self, parallel=None)

    def _tuner(self, ctx: Context) -> Tuner:
        workers = self.parallel or 0
        return Tuner(ctx, [self.origin], workers, eager=True, most=_MOST_OPENED_EARLY, functions=self.functions)

    def _in_turn(
        self, ctx: Context, opener: _Opener, upcoming: Iterator[_Open], slots: list[_Open | None], turn: int, used: int
    ) -> Output:
        more = True
        while more or any(slots):
            if slots[turn] is None and more:
                slots[turn] = next(upcoming, None)
                more = slots[turn] is not None
            slot = slots[turn]
            if slot is None or not slot.lane.fill(ctx.want):
                if slot:
                    opener.retire(slot.lane)
                slots[turn], turn, used = None, (turn + 1) % self.cycle, 0
                continue
            # Weaving stops at an empty slot while there are inputs left to fill it. Once there are none, the slot is
            # skipped.
            cycle = [
                place % self.cycle for place in range(turn, turn + self.cycle) if more or slots[place % self.cycle]
            ]
            if len(cycle) == 1:
                chunk, mark = slot.lane.take(slot.lane.buffered)
                positions = _alone(mark, turn, self.cycle)
            else:
                count = min(max(ctx.want, BULK), sum(slot.lane.buffered for slot in slots if slot))
                order = np.take(cycle, np.arange(used, used + count) // self.block % len(cycle))
                chunk, positions = weave([slot and slot.lane for slot in slots], order)
            entries = [slot and slot.entry for slot in slots]
            yield chunk, self._detail(entries, opener.taken, cycle, used, positions)
            turn, used = self._advance(cycle, used + len(chunk))

    def _advance(self, cycle: list[int], steps: int) -> tuple[int, int]:
        return cycle[steps // self.block % len(cycle)], steps % self.block

    def _detail(
        self,
        entries: list[Mark | None],
        taken: int,
        cycle: list[int],
        used: int,
        positions: Callable[[int], list[Position | None]],
    ) -> Detail:
        def detail(k: int) -> Any:
            oldest = min(filter(None, entries), key=lambda mark: mark.first)
            slots = [entry and [entry.first, position] for entry, position in zip(entries, positions(k))]
            return [oldest.position(0), taken, *self._advance(cycle, used + k), slots]

        return detail

    def _as_ready(self, ctx: Context, opener: _Opener, upcoming: Iterator[_Open], slots: list[_Open | None]) -> Output:
        lanes = deque(slot.lane for slot in slots if slot)
        while True:
            while len(lanes) < self.cycle and (opened := next(upcoming, None)):
                lanes.append(opened.lane)
            if not lanes:
                return
            opener.news.clear()
            lane = next((lane for lane in lanes if lane.ready()), None)
            if lane is None:
                ctx.scope.check()
                start = perf_counter()
                opener.news.wait()
                nesting.seconds += perf_counter() - start
                continue
            lanes.remove(lane)
            if lane.fill(ctx.want):
                lanes.append(lane)
                yield lane.take(lane.buffered).chunk, None
            else:
                opener.retire(lane)

    def explain(self, options: Options) -> str:
        return f"{self.cycle} at a time, opened {'in order, inline' if self.parallel is None else 'early on threads'}"

    def may_lose_order(self, options: Options) -> bool:
        ordered = options.deterministic if self.deterministic is None else self.deterministic
        return self.cycle > 1 and self.parallel is not None and not ordered


@tagged("interleave")
class Interleave(Interleaving):
    function: UserFunction
    divisible = True

    def inner(self, element: Any, number: int, draws: Draws) -> Stage:
        building.depth += 1
        try:
            results, error = call_user(self.function, [element], np.array([number]), draws, None)
        finally:
            building.depth -= 1
        if error:
            raise error
        inner, findings = (
            stage_of(results[0], f"What the function of {self.origin.kind} returns"),
            self.function.findings,
        )
        findings.builds_random = findings.builds_random or any(fresh for _, fresh, _ in random_stages(inner))
        return inner

    @property
    def runs_function_inline(self) -> bool:
        return self.parallel is None

    def spec(self, probe: Probe) -> Any:
        declared = declared_spec(self.inner(probe(self.input), 0, passes.upcoming(self)))
        return spec_of(probe(self)) if declared is None else declared

    @property
    def calls_user(self) -> bool:
        return True

    def partitioned(self, share: Share) -> Stage | None:
        """Returns one partition's pipeline.

        With fewer inputs than partitions, a group of partitions takes the same inputs and divides each one's dataset.
        """
        size = self.input.size()
        if not 0 < size < share.count:
            return super().partitioned(share)
        ways = share.count // math.gcd(size, share.count)
        group, own = share.divided(ways)
        fields = (self.cycle, self.block, self.random, self.parallel, self.deterministic, self.function)
        return SharedInterleave(self.origin, group.by_index(self.input, or_by_reading=True), *fields, group, own)


@tagged("shared_interleave")
class SharedInterleave(Interleave):
    """The partitions of one `group` must make the same dataset of an element, and each takes its `part` of that."""

    group: Share
    part: Share

    def draws_number(self, number: int) -> int:
        return number * self.group.count + self.group.index

    def inner(self, element: Any, number: int, draws: Draws) -> Stage:
        whole = super().inner(element, self.draws_number(number), draws._replace(partition=0))
        return self.part.afresh().of(whole, or_by_reading=True)


def _alone(mark: Mark, place: int, cycle: int) -> Callable[[int], list[Position | None]]:
    return lambda k: [mark.position(k) if other == place else None for other in range(cycle)]


def _keep_fixed_orders(inner: Stage, run: Run) -> None:
    """Saves and restores the seeds of fixed, unseeded shuffles that were built outside the function.

    They are not part of the recipe, so a checkpoint holds their seeds separately.
    """
    for source in inner.all_randomness():
        if source.is_fixed_outside and source.seed not in run.inner_seeds:
            saved = run.saved_inner_seeds
            if len(saved) == 1 and not run.inner_seeds:
                source.seed = saved[0]
            elif len(saved) > 1 and source.seed not in saved:
                raise CheckpointError(
                    "A function gives datasets with several fixed shuffles that have no seed, so their orders cannot "
                    "be restored. Give each a seed."
                )
            run.inner_seeds.append(source.seed)


class _Opener:
    """The window's producer. It makes a lane of each input element and, in parallel, starts that lane early."""

    def __init__(
        self, stage: Interleaving, ctx: Context, start: Position, taken: int, resumed: dict[int, Any], ordered: bool
    ) -> None:
        self.scope = Scope(ctx.scope)
        self.news = threading.Event()
        self.taken = taken
        self._stage, self._resumed, self._replayed = stage, resumed, taken
        self._on_ready = None if ordered else self.news.set
        roaming, crowd = ctx.roaming or stage.parallel is not None, ctx.crowd * (stage.cycle if ctx.crowd > 1 else 1)
        self._ctx = ctx.but(owner=ctx.meter(stage.origin), roaming=roaming, crowd=crowd)
        self._source = ctx.open(stage.input, start, scope=self.scope, roaming=self._ctx.roaming)
        self._lanes: dict[Lane, bool] = {}
        self._cores = budget.cpu_budget(ctx.run.options) if stage.parallel == AUTOTUNE else 0
        limit = stage.parallel if stage.parallel != AUTOTUNE else max(int(self._cores), 1)
        self._gate = threading.Semaphore(limit) if limit else None

    def pull(self, size: int) -> tuple[Job, Mark] | None:
        piece = self._source.read(size)
        return piece and (Job(piece.chunk, piece.mark.first, self._ctx.draws), piece.mark)

    def run(self, job: Job) -> Outcome:
        cpu = thread_time()
        rows = job.chunk.rows()
        lanes, error = call_each(self._open, list(enumerate(rows, job.first)), Limit(job.patience, self.scope))
        outcome = Outcome(Rows(lanes), job.first, len(lanes), error, cpu=thread_time() - cpu)
        if error:
            self._stage.origin.blame(error, job.first + len(lanes), rows[len(lanes)])
        if (rest := len(lanes) + (error is not None)) < len(rows):
            outcome.leftovers.append(job.part(rest, len(rows)))
        return outcome

    def close(self) -> None:
        self._source.close()

    def _open(self, number: int, element: Any) -> Lane | None:
        if number < self._replayed and number not in self._resumed:
            return None
        stage, ctx, start = self._stage, self._ctx, perf_counter()
        with ctx.watching():
            inner = stage.inner(element, number, ctx.draws)
        ctx.record(stage.origin, start, perf_counter() - start, 0)
        _keep_fixed_orders(inner, ctx.run)
        at, scope = Position(*self._resumed.get(number, START)), Scope(self.scope)
        draws = ctx.draws.within(stage.random, stage.draws_number(number))
        lane = Lane(ctx.open_recipe(inner, at, scope=scope, draws=draws), at, scope)
        try:
            if stage.parallel is not None and (cost := lane.warm()):
                self._read_ahead(lane, inner, *cost)
        except BaseException:
            lane.close()
            raise
        self._lanes[lane] = True  # Only now may another thread close it.
        if self.scope.cancelled:
            self.retire(lane)
        return lane

    def _read_ahead(self, lane: Lane, inner: Stage, seconds: float, cpu: float) -> None:
        stage = self._stage
        tuned = stage.parallel == AUTOTUNE
        # A number from the user limits all lanes. The CPU budget limits only the lanes that compute.
        waits = tuned and cpu < 0.3 * seconds
        if tuned and not (waits and seconds > _CLEAR_WAIT) and stage.only_copies(inner):
            return
        if waits or not tuned or self._cores >= 2:
            lane.read_ahead(self._ctx, stage.origin, None if waits else self._gate, self._on_ready)

    def upcoming(self, window: Window) -> Iterator[_Open]:
        while result := window.get():
            outcome, mark = result
            lanes = outcome.chunk.rows()
            for offset, lane in enumerate(lanes):
                lanes[offset] = None  # Its dataset may hold much, and must go when it ends.
                if lane:
                    self.taken = max(self.taken, mark.first + offset + 1)
                    yield _Open(lane, mark.shift(offset))
            if outcome.fatal and outcome.error:
                raise outcome.error
            if outcome.error:
                self._ctx.fail(outcome.error)

    def retire(self, lane: Lane) -> None:
        if self._lanes.pop(lane, False):
            lane.close()

    def close_lanes(self) -> None:
        for lane in list(self._lanes):
            self.retire(lane)
