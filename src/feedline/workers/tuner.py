"""Measures one window, asks the policy, and puts its answer into effect.

It has no thread: it is called as chunks finish, with the window's lock held.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter, process_time

from feedline.elements.pace import Pace
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin, State
from feedline.engine.statistics import Choice
from feedline.functions.user import UserFunction
from feedline.workers import budget
from feedline.workers.executors import Executors
from feedline.workers.policy import TunerState, decide, swamped, while_preparing
from feedline.workers.settings import MOST_THREADS, Limits, Sample, Settings

_SAMPLE_SECONDS = 0.08
_CHUNK_SECONDS = {"thread": 0.012, "process": 0.06, "ray": 0.25}
# The chunk time for partitions in processes. It is long, so that the trainer's process has little to do.
_GROUP_SECONDS = 0.12
# Each hand-over of a chunk holds the GIL, so the more workers there are, the longer their chunks must be.
_CHUNK_SECONDS_PER_WORKER, _LONGEST_CHUNK_SECONDS = 0.0005, 0.1
_MOST_BYTES_AHEAD = 256 << 20


@contextmanager
def tuning(ctx: Context, stage: object, make: Callable[[], Tuner]) -> Iterator[Tuner]:
    """A stage's tuner, which lasts for the whole pass however often `repeat` opens the stage."""
    if ctx.owner is None:
        if stage not in ctx.run.resources:
            ctx.run.resources[stage] = make()
        yield ctx.run.resources[stage]
        return
    tuner = make()
    try:
        yield tuner
    finally:
        tuner.close(finished=False)


@dataclass
class _Learned(State):
    by_limits: dict[tuple[int, str, Limits], TunerState] = field(default_factory=dict)


def chose_processes(origin: Origin) -> bool:
    """Whether the tuner of the task that ends with this call has settled on processes."""
    states = origin.state(_Learned).by_limits.values()
    return any((state.trial.before if state.trial else state.settings).executor == "process" for state in states)


class Tuner:
    """Chooses the workers, executor and queue depth of one window.

    `workers` is a number or `AUTOTUNE`. An `eager` stage starts on threads, and any other starts inline. `most` bounds
    both the workers and the chunks that wait. `functions` may allow fewer threads than that. A stage with `groups` of
    partitions is costly to move, so it gets all its processes at once, and keeps them.
    """

    def __init__(
        self,
        ctx: Context,
        origins: list[Origin],
        workers: int,
        executors: Executors | None = None,
        *,
        eager: bool = False,
        builtin: bool = False,
        most: int = MOST_THREADS,
        functions: Sequence[UserFunction] = (),
        groups: int = 0,
    ) -> None:
        self.pace = Pace(budget.chunk_bytes(ctx), is_steady=builtin and most < MOST_THREADS)
        self._groups = groups
        self.executors = executors
        self._statistics = ctx.run.statistics
        self._meters = [] if ctx.owner else [ctx.meter(origin) for origin in origins]
        self._learned = origins[-1].state(_Learned).by_limits
        self._functions, self._nested = functions, ctx.is_nested
        cores = budget.cpu_budget(ctx.run.options)
        executor = executors.executor if executors else "thread"
        strict, fixed = cores < budget.reachable_cores(), workers != AUTOTUNE
        # With many inputs open, as in a mixture of many sources, threads end when idle and their total is capped.
        self.most_passing = 2 * math.ceil(cores) + 2 if ctx.is_crowded and not fixed else 0
        self._limits = Limits(cores, cores, strict, fixed, executor == "thread", False, builtin, most, most)
        self._key = workers, executor, self._limits
        if workers == AUTOTUNE:
            workers = min(int(cores // 2 if self._limits.strict else cores), 4) if eager and not ctx.owner else 0
            workers = {"thread": workers, "process": max(2, workers) if cores >= 2 else 1, "ray": 4}[executor]
        for function in functions:
            function.begin(nested=self._nested, trusted=ctx.run.options.executor == "thread")
        in_parallel = executor == "thread" and (workers > 0 or not fixed)
        self._callers = [function.caller for function in functions] if in_parallel else []
        self.settings = self._allowed(Settings(workers, executor))
        self._state = self._learned.get(self._key) or TunerState(Settings(workers, executor))
        self._waiting_since: float | None = None
        self._after_full = False
        self._job_bytes = self._jobs = self._elements = self._unsettled = 0
        self._since = self._counted = self._busy = self._cpu = self._waited = self._stalled = 0.0
        self._adopt(perf_counter(), force=True)

    @property
    def chunk_seconds(self) -> float:
        workers, executor, _ = self.settings
        least = _GROUP_SECONDS if self._groups and executor == "process" else _CHUNK_SECONDS[executor]
        return max(least, min(workers * _CHUNK_SECONDS_PER_WORKER, _LONGEST_CHUNK_SECONDS))

    @property
    def patience(self) -> float:
        """How long a job may run before it hands back the rest."""
        return max(8 * _CHUNK_SECONDS[self.settings.executor], 2 * self.chunk_seconds)

    def begin_wait(self, after_full: bool) -> None:
        self._waiting_since, self._after_full = perf_counter(), after_full

    def end_wait(self) -> None:
        self._count_wait(perf_counter())
        self._waiting_since = None

    def finished(self, elements: int, seconds: float, cpu: float, nbytes: int) -> None:
        """Records a finished chunk. This may change the settings."""
        now = perf_counter()
        self.pace.update(max(elements, 1), seconds, nbytes)
        self._job_bytes = nbytes
        refused = self.settings.executor == "process" and self.executors and self.executors.refusal
        if refused or self.settings != self._allowed(self._state.settings):
            self._adopt(now)
            if self.settings == self._allowed(self._state.settings):
                return
        self._jobs += 1
        elapsed = now - self._since
        if self._unsettled:
            # Chunks that began under the old settings, and workers that are starting, would blur the sample.
            if self._jobs >= self._unsettled or elapsed > 0.5:
                self._restart(now, 0)
            return
        self._elements += elements
        self._busy += seconds
        self._cpu += cpu
        workers = max(self.settings.workers, 1)
        enough = elapsed >= _SAMPLE_SECONDS and self._jobs >= (max(3 * workers, 8) if elapsed < 0.5 else workers)
        if enough or swamped(self._state, self._elements, self._cpu, self._limits):
            self._decide(now)

    def close(self, finished: bool) -> None:
        budget.ledger.cores.pop(id(self), None)
        if self.executors:
            self.executors.close(finished)
        self._explain()
        for function in self._functions:
            function.end(nested=self._nested)

    def _most_threads(self) -> int:
        return min((caller.most_threads or MOST_THREADS**2 for caller in self._callers), default=MOST_THREADS**2)

    def _allowed(self, settings: Settings) -> Settings:
        if self._groups:
            workers = {"thread": settings.workers, "process": math.ceil(self._limits.cores), "ray": self._groups}
            settings = settings._replace(workers=min(workers[settings.executor], self._groups))
        if settings.executor != "thread" or not self._callers:
            return settings
        return settings._replace(workers=min(settings.workers, self._most_threads()))

    def _explain(self) -> None:
        """Tells the report why the stage has fewer workers than it might."""
        refusal = self.executors and self.executors.refusal
        reasons = [caller.limit for caller in self._callers if caller.limit and self.settings.executor == "thread"]
        for meter in self._meters:
            meter.notes.pop("sharing", None)
            if reasons:
                meter.notes["sharing"] = reasons[0]
            if refusal:
                meter.notes["executor"] = f"It stays on threads because {refusal}."

    def _count_wait(self, now: float) -> None:
        if self._waiting_since is None:
            return
        waited = now - max(self._waiting_since, self._counted)
        self._counted = now
        self._waited += waited
        self._stalled += waited * self._after_full
        if self.settings.workers:
            for meter in self._meters:
                meter.waited += waited

    def _decide(self, now: float) -> None:
        self._count_wait(now)
        whole = map(operator.sub, self._whole(), self._whole_before)
        sample = Sample(now - self._since, self._elements, self._busy, self._cpu, self._waited, self._stalled, *whole)
        if self.settings.executor != "ray":
            budget.ledger.cores[id(self)] = sample.cpu / sample.seconds
        limits = self._limits._replace(
            spare=self._limits.cores - budget.ledger.cores_used_by_others(id(self)),
            may_use_processes=bool(self.executors and self.executors.may_move),
            most_ahead=min(self._limits.most_ahead, _MOST_BYTES_AHEAD // max(self._job_bytes, 1)),
            most_threads=min(self._limits.most_threads, self._most_threads()),
            costly=bool(self._groups),
            held=any(caller.limit for caller in self._callers),
        )
        ready = self._allowed(self._state.settings) if limits.fixed else self._state.settings
        policy = decide if self.settings == ready else while_preparing
        self._state = policy(self._state, sample, limits)
        self._restart(now, 0)
        self._adopt(now)
        for meter in self._meters:
            meter.chunk_size = self.pace.size

    def _adopt(self, now: float, force: bool = False) -> None:
        """Moves to the settings that the policy wants, once their workers are ready. Until then the old ones serve."""
        wanted, before = self._state.settings, self.settings
        if self.executors and wanted.executor == "process" and self.executors.refusal:
            wanted = before._replace(executor="thread", workers=self._key[0] if self._limits.fixed else before.workers)
            self._state = replace(self._state, settings=wanted, trial=None, reason="it cannot move to processes")
            force = True
        allowed = self._allowed(wanted)
        if allowed != wanted and not self._limits.fixed and not any(caller.on_trial for caller in self._callers):
            reason = "its partitions have these workers" if self._groups else "its function allows no more"
            self._state = replace(self._state, settings=allowed, trial=None, reason=reason)
        keep = self._state.trial.most_processes if self._state.trial else 0
        switched = not self.executors or self.executors.switch(
            allowed.executor, allowed.workers, keep, bool(self._groups)
        )
        self.settings = allowed if switched else self._allowed(before)
        self._explain()
        self._learned[self._key] = self._state
        if self.settings == before and not force:
            return
        workers, executor, ahead = self.settings
        self.pace.seconds = self.chunk_seconds
        if force or (workers, executor) != before[:2]:
            self._restart(now, max(workers, before.workers, 1))
        choice = Choice(
            now - self._statistics.started,
            workers,
            workers and workers + ahead,
            executor if workers else "inline",
            "as asked" if self._limits.fixed and force else self._state.reason,
        )
        for meter in self._meters:
            meter.workers, meter.executor = workers, choice.executor
            meter.choices.append(choice)

    def _whole(self) -> tuple[float, float]:
        return self._statistics.waited_until_now(), process_time()

    def _restart(self, now: float, unsettled: int) -> None:
        self._since = self._counted = now
        self._unsettled, self._whole_before = unsettled, self._whole()
        self._jobs = self._elements = 0
        self._busy = self._cpu = self._waited = self._stalled = 0.0
