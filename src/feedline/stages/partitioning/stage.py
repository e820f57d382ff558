"""`partition`, and the `distribute` that deals partitions."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.pace import BULK
from feedline.elements.structure import Json
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.position import PARTITIONS, START, Detail, Position
from feedline.engine.stage import INFINITE, UNKNOWN, Change, Dealing, Output, Stage, Unary
from feedline.engine.tolerance import Tolerance
from feedline.failures import unskippable
from feedline.stages.distribute import Distribute
from feedline.stages.ignore_errors import IgnoreErrors
from feedline.stages.lanes import weave
from feedline.stages.partitioning.cursors import Advance, Result
from feedline.stages.partitioning.producer import ENDED, Producer, Queue
from feedline.stages.partitioning.share import Share
from feedline.stages.transform import Transform
from feedline.workers import budget
from feedline.workers.executors import Executors
from feedline.workers.task import Task
from feedline.workers.tuner import Tuner, tuning
from feedline.workers.window import Window

MOST_PARTITIONS = 1 << 20
# More partitions than this share their jobs, since a job has a cost of its own.
_MOST_GROUPS = 64
_REFILLS = 10  # About how many times its size a shuffle buffer reads again.
_UNBOUNDED = 1 << 60  # The producer limits what waits, by partition.


@tagged("partition")
class Partition(Unary):
    """Takes the elements of partitions `rank`, `rank + world` and so on in turn.

    The detail has the partition whose turn it is, and each one's number, count and own detail. It is wrapped as that
    of a `distribute` is.
    """

    count: int
    executor: str = field(compare=False)
    rank: int = field(default=0, compare=False)
    world: int = field(default=1, compare=False)
    plans_input = tells_reach = True

    @property
    def partitions(self) -> int:
        return self.count

    @property
    def _own(self) -> range:
        return range(self.rank, self.count, self.world)

    def run(self, ctx: Context, at: Position) -> Output:
        _, turn, entries = at.detail[0] if at.detail else (PARTITIONS, None, [])
        saved = {index: Position(done, detail) for index, done, detail in entries}
        queues = [Queue(index, saved.get(index, START)) for index in self._own]
        ctx.draws = ctx.draws._replace(shard=keys.mix(*self.input.shares()))  # It must not matter whose they are.
        with tuning(ctx, self, lambda: self._tuner(ctx)) as tuner:
            step = tuner.executors and tuner.executors.task.steps[0]
            assert isinstance(step, Advance)
            producer = Producer(ctx, step, tuner, queues, self._groups(ctx))
            with Window(ctx, self.origin, producer, tuner, ordered=False, capacity=_UNBOUNDED) as window:
                yield from _in_turn(ctx, window, producer, queues, turn, _Accounts(self, ctx))
        size, found = self.size() if self.world == 1 else UNKNOWN, sum(queue.here.first for queue in queues)
        if size not in (UNKNOWN, found) and not ctx.tolerance:
            raise unskippable(ValueError(f"{self.origin} expected {size} elements, but they are {found}."))

    def _groups(self, ctx: Context) -> int:
        return min(len(self._own), max(_MOST_GROUPS, math.ceil(budget.cpu_budget(ctx.run.options))))

    def _tuner(self, ctx: Context) -> Tuner:
        options, stages = ctx.run.options, list(self.input.walk())
        cores = budget.cpu_budget(options) / len(self._own)
        # With cores to spare, the stages of a partition have workers of their own, and it stays in this process.
        inline = cores < 2 or ctx.inline or ctx.witness is not None
        executor = self._executor(options, inline) if ctx.owner is None else "thread"
        in_memory = any(stage.caches and not getattr(stage, "path", "") for stage in stages)
        may_move = executor == "auto" and inline and not in_memory
        own = replace(options, cpu_budget=max(cores, 1.0), ram_budget=budget.ram_budget(options))
        share = Share(self.rank, self.count)
        share.of(self.input)  # The files are measured here, once.
        lenient, crowd = ctx.tolerance is not None, ctx.crowd * len(self._own)
        step = Advance(self.origin, self.input, share, own, ctx.run.plan, lenient, crowd, inline)
        executors = Executors(Task((step,)), self.origin, "thread" if executor == "auto" else executor, may_move)
        origins = [*dict.fromkeys(stage.origin for stage in stages), self.origin]
        groups = self._groups(ctx)
        return Tuner(ctx, origins, AUTOTUNE, executors, eager=True, functions=step.functions, groups=groups)

    def _executor(self, options: Options, inline: bool) -> str:
        """A choice for a stage inside holds for the whole partition, unless that stage has its own workers."""
        chosen = [stage.executor(options) for stage in self.input.walk() if isinstance(stage, Transform) and inline]
        named = [self.executor, options.executor, *(name for name in ("ray", "process") if name in chosen)]
        return next((name for name in named if name != "auto"), "auto")

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files and self._keeps_count)
        if size == INFINITE or (self.world == 1 and self._keeps_count):
            return size
        if size == UNKNOWN:
            return size
        share = Share(0, self.count)
        sizes = [share.number(index).of(self.input).size() for index in self._own]
        return sum(sizes) if min(sizes) >= 0 else UNKNOWN

    def remaining(self, at: Position) -> int:
        size, entries = self.size(), at.detail[0][2] if at.detail else []
        return size if size < 0 else size - sum(done for index, done, _ in entries if index in self._own)

    @cached_property
    def _keeps_count(self) -> bool:
        """Whether its partitions together have as many elements as its input, as they would not after a batch."""
        stages = (stage for stage in self.input.walk() if stage.inputs)
        return all(
            (stage.has_access or stage.reorders or stage.runs_steps or stage.flattens) and stage.inputs_per_output == 1
            for stage in stages
        )

    def explain(self, options: Options) -> str:
        how = {"auto": "tuned: threads or processes", "thread": "threads", "process": "processes", "ray": "Ray actors"}
        return f"the stages above run {len(self._own)} times; {how[self._executor(options, True)]}"

    @property
    def runs_function_inline(self) -> bool:
        return False

    def resume_cost(self, at: Position) -> float:
        """Every partition opens its files and refills its buffers."""
        held = sum(getattr(stage, "buffer_size", 0) for stage in self.input.walk())
        return _REFILLS * held / self.world + BULK * len(self._own)


def _in_turn(
    ctx: Context, window: Window, producer: Producer, queues: list[Queue], turn: int | None, accounts: _Accounts
) -> Output:
    live = [place for place, queue in enumerate(queues) if not queue.ended]
    # A state of other ranks tells no turn. The round goes on with the first partition that has yet to give its element.
    first = min(live, key=lambda place: (queues[place].partition != turn, queues[place].here.first), default=0)
    at = live.index(first) if live else 0
    while live:
        while window.ready() and window.get_piece():
            pass
        head = queues[live[at]]
        ended = head.ended
        accounts.settle(producer.results)
        if head.buffered:
            rounds = min(head.buffered, max(ctx.want, BULK) // len(live) + 1)
            order = np.tile(live[at:] + live[:at], rounds)
            chunk, positions = weave(queues, order)
            yield chunk, _detail([queue.partition for queue in queues], list(live), at, positions)
            at = (at + len(chunk)) % len(live)
            del chunk
            producer.wake(queues[live[at]])
        elif not ended:
            producer.wake(head)
            window.get_piece()
        elif head.error:
            raise head.error
        else:
            del live[at]
            at %= max(len(live), 1)
    accounts.settle(producer.results)


def _detail(numbers: list[int], live: list[int], at: int, positions: Callable[[int], list[Position | None]]) -> Detail:
    def detail(k: int) -> Json:
        alive = set(live)
        entries = [
            [number, position.done, position.detail if place in alive else ENDED]
            for place, (number, position) in enumerate(zip(numbers, filter(None, positions(k))))
        ]
        return [[PARTITIONS, numbers[live[(at + k) % len(live)]], entries], False]

    return detail


class _Accounts:
    """Books what the partitions report as if their stages had run here. `max_errors` holds for all of them together."""

    def __init__(self, stage: Partition, ctx: Context) -> None:
        stages = list(stage.input.walk())
        self._ctx, self._origins = ctx, {each.origin.token: each.origin for each in stages}
        self._tolerances: dict[int, Tolerance] = {
            each.origin.token: each.tolerance(ctx) for each in stages if isinstance(each, IgnoreErrors)
        }

    def settle(self, results: deque[Result]) -> None:
        ctx = self._ctx
        while results:
            result = results.popleft()
            ctx.run.inner_seeds += [seed for seed in result.inner_seeds if seed not in ctx.run.inner_seeds]
            for token, seconds, elements, counts, notes in result.figures:
                if origin := self._origins.get(token):
                    meter = ctx.meter(origin)
                    meter.seconds += seconds
                    meter.tally(origin).elements += elements
                    meter.notes |= {topic: note for topic, note in notes.items() if topic != "errors"}
                    for name, count in counts.items():
                        meter.add(name, count)
            for token, error in result.skipped:
                ctx.but(tolerance=self._tolerances.get(token, ctx.tolerance)).fail(error)


@tagged("deal_partitions")
class DistributePartitions(Distribute):
    """Gives each rank every so many partitions. Ranks may then differ in length, which the loaders settle."""

    input: Partition
    reorders = has_access = False

    @cached_property
    def _own(self) -> Partition:
        rank, world = self.ranks.resolve()
        if self.input.count < world:
            raise ValueError(
                f"{self.input.origin} makes {self.input.count} partitions for {world} ranks, so some would have none. "
                "Make at least as many as the largest job that will run or resume it has ranks."
            )
        return replace(self.input, rank=rank, world=world)

    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self._own, at, draws=ctx.draws._replace(dealt=True)) as source:
            for chunk, mark in source:
                yield chunk, mark.detail

    def size(self, count_files: bool = False) -> int:
        size = self._own.size(count_files)
        return size if size == INFINITE or self._own.world == 1 or self.remainder == "uneven" else UNKNOWN

    def remaining(self, at: Position) -> int:
        return size if (size := self.size()) < 0 else self._own.remaining(at)

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        """The loaders apply these two, so the stream is the same."""
        before = str(arguments.get("remainder"))
        is_allowed = {before, self.remainder} == {"drop", "wrap"}
        return (replace(self, remainder=before), Change.REMAINDER) if is_allowed else None

    @property
    def dealing(self) -> Dealing:
        return super().dealing._replace(of_partitions=True)
