"""The stage that runs steps through a window: `map`, `filter`, parsing, stacking and gathering, alone or fused."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import field, replace
from time import perf_counter
from typing import Any, Self

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Rows
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec, spec_of
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.cursor import Context, join
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.position import Mark, Piece, Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.scope import Scope
from feedline.engine.skips import SkippedBefore, others_fail
from feedline.engine.stage import UNKNOWN, Output, Probe, Stage, Unary
from feedline.engine.tolerance import HOLE
from feedline.functions.user import UserFunction
from feedline.stages.renumbering import Renumbering, after_filter, run_unnumbered
from feedline.workers import budget
from feedline.workers.executors import Executors
from feedline.workers.settings import MOST_THREADS
from feedline.workers.task import Job, Outcome, Stacker, Step, Task
from feedline.workers.tuner import Tuner, tuning
from feedline.workers.window import Window


@tagged("transform")
class Transform(Unary):
    """Runs one or more fused steps, of which at most one drops elements.

    If none does, the positions are the input's, so fusing steps does not change a checkpoint.
    """

    steps: tuple[Step, ...]
    stacker: Stacker | None = field(default=None, compare=False)
    runs_steps = True
    divisible = True

    @classmethod
    def of(cls, input: Stage, step: Step) -> Transform:
        return cls(step.origin, input, (step,))

    @property
    def leader(self) -> Step:
        """The step whose settings hold for all."""
        return max(self.steps, key=lambda step: (step.calls_user, step.parallel != AUTOTUNE, step.heavy))

    @property
    def rows_per_call(self) -> int:
        return max(step.rows_per_call for step in self.steps)

    def executor(self, options: Options) -> str:
        leader = self.leader
        if leader.executor != "auto":
            return leader.executor
        if leader.parallel is None or not (leader.calls_user or (leader.heavy and options.executor == "ray")):
            return "thread"
        return options.executor

    def seeks(self, ctx: Context) -> bool:
        drops = ctx.tolerance and not ctx.holes and any(step.can_fail for step in self.steps)
        return self.has_access and not drops

    def run(self, ctx: Context, at: Position) -> Output:
        exact = self.seeks(ctx)
        leader = self.leader
        ordered = leader.parallel is None or not leader.calls_user or ctx.keeps_order(leader.deterministic)
        with tuning(ctx, self, lambda: self._tuner(ctx)) as tuner:
            number = ctx.run.numbers.get(self.origin) if ctx.tolerance and (ctx.holes or not exact) else None
            site = None if number is None else (number, ctx.draws.salt >> 16)
            start, given, again, due = at if exact else at.inner(), at.done, set[int](), set[int]()
            if site and ctx.run.skips:
                ctx.run.skips.begin(site, start.done)
                again, lasting = ctx.run.skips.again(site, lasting=False), ctx.run.skips.again(site, lasting=True)
                # While a cache is filling, a lasting failure must happen again, since the cache stores a gap only if it
                # sees it.
                (due if ctx.witness else again).update(number for number in lasting if number >= start.done)
            producer = _Producer(self, ctx, start, tuner, sorted(again))
            with Window(ctx, leader.origin, producer, tuner, ordered=ordered) as window:
                later = after_filter(self.steps)
                get = Renumbering(window.get, producer.execute, later, given).get if later else window.get
                while result := get():
                    outcome, mark = result
                    piece = Piece(outcome.chunk, mark)
                    if exact and ordered and not (outcome.error or ctx.holes) and isinstance(piece.chunk, Rows):
                        # A slow function makes tiny chunks, which would cost every later stage a hand-over each.
                        piece = join([piece, *window.finished_rows(ctx.want - len(piece.chunk), CHUNK_BYTES // 4)])
                    if site and ctx.run.skips:
                        ctx.run.skips.reach(site, outcome.first + outcome.consumed)
                        if not due.isdisjoint(range(outcome.first, outcome.first + outcome.consumed) if due else ()):
                            raise others_fail()
                    given += len(piece.chunk)
                    yield piece.chunk, piece.mark.detail if exact else mark.after(outcome.kept)
                    if outcome.error:
                        if outcome.fatal or (exact and not ctx.holes):
                            raise outcome.error
                        ctx.fail(outcome.error)
                        if site and ctx.run.skips and isinstance(outcome.error, Exception):
                            ctx.run.skips.note(site, outcome.first + outcome.consumed, outcome.error, given)
                        if ctx.holes:
                            given += 1
                            yield Rows([HOLE]), mark.shift(outcome.consumed).detail
                    del result, outcome, piece  # Free these before waiting for the next.

    def _tuner(self, ctx: Context) -> Tuner:
        leader, executor = self.leader, self.executor(ctx.run.options)
        if ctx.inline:  # The other partitions use the cores. A fixed number of workers is divided among the partitions.
            workers = max(leader.parallel or 0, 0) // ctx.crowd
            executors = Executors(Task(self.steps, self.stacker), leader.origin, "thread")
            return Tuner(
                ctx, [step.origin for step in self.steps], workers * (workers > 1), executors, functions=self.functions
            )
        may_move = executor == "auto" and leader.parallel is not None and ctx.owner is None and not ctx.is_crowded
        executors = Executors(
            Task(self.steps, self.stacker), leader.origin, "thread" if executor == "auto" else executor, may_move
        )
        workers = leader.parallel or int(executors.executor != "thread")
        origins = [step.origin for step in self.steps]
        computes = executors.executor == "thread" and not any(step.may_wait for step in self.steps)
        most = math.ceil(budget.cpu_budget(ctx.run.options)) if computes else MOST_THREADS
        builtin = not leader.calls_user
        return Tuner(
            ctx, origins, workers, executors, eager=leader.heavy, builtin=builtin, most=most, functions=self.functions
        )

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files) if self.has_access else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        declared = self.steps[0].spec(self.input, probe) if len(self.steps) == 1 else None
        return _widened(spec_of(probe(self)), self.input, probe) if declared is None else declared

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        chunk = self.input.gather(indices, draws)
        for step in self.steps:
            done = step.apply(chunk, indices, draws, None)
            if done.error:
                raise step.origin.blame(done.error, indices[done.consumed], chunk.rows()[done.consumed])
            chunk = done.chunk
        return chunk

    @property
    def has_access(self) -> bool:
        return all(step.one_to_one for step in self.steps)

    @property
    def passes_holes(self) -> bool:
        return self.has_access

    @property
    def calls_user(self) -> bool:
        return any(step.calls_user for step in self.steps)

    @property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(function for step in self.steps for function in step.functions)

    @property
    def randomness(self) -> tuple[Randomness, ...]:
        return tuple(source for step in self.steps for source in step.randomness)

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count if self.has_access and not lenient else None

    def tolerant(self) -> Stage:
        return replace(self, input=self.steps[0].tolerant_input(self.input))

    def may_lose_order(self, options: Options) -> bool:
        ordered = self.leader.deterministic
        ordered = options.deterministic if ordered is None else ordered
        return self.calls_user and self.leader.parallel is not None and not ordered

    def explain(self, options: Options) -> str:
        parallel, executor = self.leader.parallel, self.executor(options)
        if parallel is None and executor == "thread":
            return "in order, inline"
        noun = {"thread": "threads", "process": "processes", "ray": "Ray tasks"}
        if parallel == AUTOTUNE:
            return f"tuned: {noun.get(executor, 'inline, threads or processes')}"
        return f"{parallel or 1} {noun.get(executor, 'threads')}"

    @property
    def ignores_order(self) -> bool:
        return all(step.ignores_order for step in self.steps)

    @property
    def carries_position(self) -> bool:
        return self.has_access

    @property
    def runs_function_inline(self) -> bool | None:
        return self.leader.parallel is None if self.calls_user else None

    def with_functions(self, change: Callable[[UserFunction], UserFunction]) -> Self:
        return replace(self, steps=tuple(step.with_functions(change) for step in self.steps))


def _widened(spec: Any, input: Stage, probe: Probe) -> Any:
    """Sets to `None` the axes that seem to follow a varying axis of the input, such as the size of a batch."""
    free = set()
    given = leaves(input.spec(probe))
    if any(leaf.shape and None in leaf.shape for leaf in given):
        for leaf, actual in zip(given, leaves(spec_of(probe(input)))):
            free |= {(axis, size) for axis, size in enumerate(actual.shape) if leaf.shape and leaf.shape[axis] is None}

    def widen(leaf: ArraySpec) -> ArraySpec:
        shape = [None if (axis, size) in free else size for axis, size in enumerate(leaf.shape or ())]
        return ArraySpec(shape, leaf.dtype, leaf.ragged)

    return map_leaves(widen, spec)


class _Producer:
    def __init__(self, stage: Transform, ctx: Context, at: Position, tuner: Tuner, again: list[int]) -> None:
        """`again` are the numbers of the elements to skip once more."""
        self._again = [number for number in reversed(again) if number >= at.done]
        assert tuner.executors
        self.scope = Scope(ctx.scope)
        self._ctx, self._steps, self._executors = ctx, stage.steps, tuner.executors
        self._origins = [step.origin for step in stage.steps] + ([stage.stacker.origin] if stage.stacker else [])
        self._tallies = [] if ctx.owner else [ctx.meter(step.origin).tally(step) for step in stage.steps[:-1]]
        if stage.stacker and not ctx.owner:
            ctx.meter(stage.stacker.origin).host = ctx.meter(stage.leader.origin)
        self._calls_user = stage.calls_user
        self._batch = stage.stacker.size if stage.stacker else 1
        self._phase = at.done  # A batch begins there, even if the batch size has changed since the start.
        self._later, self._seen, self._kept = after_filter(stage.steps), 0, 0
        self._unit = tuner.pace.unit = stage.rows_per_call
        self._next, self._total, self._tuner = at.done, stage.input.size(), tuner
        self._rereads_from = at.done if ctx.rereading and not ctx.rereading.is_over else None
        roaming = ctx.roaming or stage.leader.parallel is not None
        self._source = ctx.open(stage.input, at, scope=self.scope, roaming=roaming)

    def pull(self, size: int) -> tuple[Job | Outcome, Mark] | None:
        source, batch = self._source, self._batch
        far = self._executors.executor == "ray"
        if self._rereads_from is not None:  # Chunks grow slowly, so that little is computed in vain.
            size = min(size, 4 + (self._next - self._rereads_from) // 16)
        if self._executors.executor == "process":
            # A job costs this process a millisecond or two, so its size is rounded up to whole batches.
            size = self._near_the_end(size + -size % batch if 2 * size >= batch else size)
        if self._unit > 1:
            unit = self._unit
            if self._seen:  # Take enough that the elements which pass the task's filter nearly fill a call.
                unit = min(max(unit * 9 * self._seen // (10 * self._kept + 1), unit), 16 * unit)
            size = max(size - size % unit, unit)
        elif size >= batch or far:  # End on a batch's edge, so that the task can stack it too.
            size = (self._phase - self._next) % batch or max(size - size % batch, batch)
        if self._again:
            size = min(size, self._again[-1] - self._next)
            if not size:
                self._next = self._again.pop() + 1
                skipped = source.read(1)
                return skipped and (Outcome(Rows([]), skipped.mark.first, 0, SkippedBefore()), skipped.mark)
        if self._ctx.holes and (ahead := source.peek(size)) and isinstance(ahead.chunk, Rows):
            size = next((index for index, row in enumerate(ahead.chunk.items[:size]) if row is HOLE), size)
            if not size and (hole := source.read(1)):
                self._next += 1
                return Outcome(hole.chunk, hole.mark.first, 1), hole.mark
        # Indices come quickly, so it is worth waiting for a full chunk of them.
        whole = (batch > 1 and (far or self._steps[0].looks_up)) or (self._unit > 1 and not self._ctx.holes)
        piece = source.read_fully(size) if whole else source.read(size)
        if piece is None:
            return None
        self._next += len(piece.chunk)
        return Job(piece.chunk, piece.mark.first, self._ctx.draws, phase=self._phase), piece.mark

    def _near_the_end(self, size: int) -> int:
        """Makes the last jobs smaller, so that the workers finish together."""
        left = self._total - self._next
        return size if self._total < 0 else min(size, max(left // (self._tuner.settings.workers + 1), size // 8, 1))

    def run(self, job: Job) -> Outcome:
        if not self._later:
            return self.execute(job)
        outcome = run_unnumbered(self.execute, job, self._later, self._executors.executor == "thread")
        self._seen, self._kept = self._seen + outcome.consumed, self._kept + len(outcome.chunk)
        return outcome

    def execute(self, job: Job) -> Outcome:
        start = perf_counter()
        with self._ctx.watching() if self._calls_user else nullcontext():
            outcome = self._executors.run(job, self.scope)
        if self._ctx.witness:
            self._ctx.witness.learn(outcome.reads)
        if outcome.moved:
            meter = self._ctx.meter(self._steps[-1].origin)
            meter.add("bytes_moved", outcome.moved)
            meter.add("remote_seconds", sum(seconds for _, _, seconds in outcome.timings))
        for index, count, seconds in sorted(outcome.timings):
            self._ctx.record(self._origins[index], start, seconds, count)
            start += seconds
            if index < len(self._tallies):
                self._tallies[index].elements += count
        return outcome

    def close(self) -> None:
        self._source.close()
