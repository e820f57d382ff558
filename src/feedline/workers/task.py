"""The work that a window hands out: a chunk carried through fused steps, on any thread, process or host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter, thread_time
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from feedline._native import call_rows
from feedline.elements.chunk import Chunk, Rows, concatenate
from feedline.elements.ownership import HOOKS
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Indices
from feedline.elements.sifted import Sifted
from feedline.elements.sizes import size_of
from feedline.elements.structure import Json
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.frozen import Frozen
from feedline.engine.origin import Origin, State
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.scope import Scope
from feedline.engine.stage import Probe, Stage
from feedline.functions.use import Findings
from feedline.functions.user import UserFunction
from feedline.storage import reads

Convert = Callable[[Any], Any]

UNNUMBERED = -1


class Job(NamedTuple):
    chunk: Chunk
    first: int  # The number of the first element.
    draws: Draws
    step: int = 0  # The step to begin with. Earlier steps are done.
    patience: float = float("inf")  # After this many seconds, hand back what is left.
    slot: int | None = None  # Jobs of one slot go to one worker, which keeps something open between them.
    phase: int = 0  # The number of an element that begins a batch.
    kept_before: int | None = None  # How many earlier elements the task's filter has kept, if that is known.

    @property
    def numbers(self) -> Indices:
        return np.arange(self.first, self.first + len(self.chunk))

    def numbers_of_kept(self, count: int) -> Indices:
        return np.full(count, UNNUMBERED) if self.kept_before is None else np.arange(count) + self.kept_before

    def part(self, start: int, stop: int) -> Job:
        return self._replace(chunk=self.chunk.slice(start, stop), first=self.first + start)


class Progress(NamedTuple):
    """What a step made of the first `consumed` elements. An error belongs to the element after those."""

    chunk: Chunk
    consumed: int
    error: BaseException | None = None
    kept: Indices | None = None  # Which inputs the outputs came from, if not from all.


@dataclass
class Outcome:
    chunk: Chunk
    first: int
    consumed: int
    error: BaseException | None = None
    kept: Indices | None = None
    # The rest of the job, in order, without the element that `error` belongs to.
    leftovers: list[Job | Outcome] = field(default_factory=list)
    timings: list[tuple[int, int, float]] = field(default_factory=list)  # Step, elements and seconds.
    fatal: bool = False  # The error cost the whole job, so it cannot be ignored.
    cpu: float = 0.0
    moved: int = 0  # Bytes sent to a worker and back.
    reads: dict[str, Json] = field(default_factory=dict)  # The files that a worker has read, for a cache.
    findings: list[Findings] = field(default_factory=list)  # What a worker has seen of each function.
    put_off: Job | None = None  # The job, if it was not run because it needs its `kept_before`.

    @property
    def hidden_change(self) -> str | None:
        return next((found.changes for found in self.findings if found.changes), None)


class Limit:
    """Stops a job whose elements turn out far slower, or larger, than those that its size was chosen for."""

    def __init__(self, patience: float, scope: Scope | None) -> None:
        self._deadline = perf_counter() + patience
        self.scope = scope

    def is_late(self) -> bool:
        if self.scope:
            self.scope.check()
        return perf_counter() > self._deadline

    def reached(self, results: list[Any]) -> bool:
        return self.is_late() or size_of(results[-1]) * len(results) > 4 * CHUNK_BYTES


class Step(Frozen):
    """Stateless work on each element. `parallel` is a number of workers, `AUTOTUNE`, or `None` for serial calls."""

    origin: Origin
    parallel: int | None = field(default=None, compare=False, kw_only=True)
    executor: str = field(default="auto", compare=False, kw_only=True)
    deterministic: bool | None = field(default=None, compare=False, kw_only=True)

    one_to_one: ClassVar[bool] = True
    takes_spans: ClassVar[bool] = False  # It reads records in the blocks that they were read into.

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        raise NotImplementedError

    def spec(self, input: Stage, probe: Probe) -> Any:
        """The spec of the output, or `None` if only an element can tell."""
        return None

    @property
    def calls_user(self) -> bool:
        return False

    @property
    def can_fail(self) -> bool:
        return True

    @property
    def looks_up(self) -> bool:
        """Whether its inputs are indices into a source."""
        return False

    @property
    def may_wait(self) -> bool:
        """Whether it can use more workers than cores.

        Measuring cannot tell, since waiting for the GIL looks like I/O.
        """
        return self.calls_user

    @property
    def heavy(self) -> bool:
        """Whether it is worth threads before anything was measured."""
        return self.calls_user

    @property
    def portable(self) -> bool:
        """Whether it is small enough to send to workers."""
        return True

    @property
    def ignores_order(self) -> bool:
        """Whether it may be given its elements in another order, or only some of them."""
        return False

    @property
    def rows_per_call(self) -> int:
        """How many elements it prefers to get in one call, even if that means waiting for them."""
        return 1

    @property
    def rows_per_read(self) -> int:
        """For a step that `looks_up`: how many consecutive rows cost as much as one, or 0 if order does not matter."""
        return 0

    @property
    def draws_afresh(self) -> bool:
        """For a step that `looks_up`: whether an index gives another element in each repetition."""
        return False

    def before(self, step: Step) -> Step:
        """Returns this step as it should run when `step` follows it in the same task."""
        return self

    def stacker(self, input: Stage) -> Stacker | None:
        """Returns a `Stacker` with which the task before the grouping stage `input` can do this step's stacking."""
        return None

    def tolerant_input(self, input: Stage) -> Stage:
        """Returns `input` as it must run when failed elements are dropped."""
        return input


class Stacker(Protocol):
    """The batch that follows a task's steps."""

    @property
    def origin(self) -> Origin: ...

    @property
    def size(self) -> int: ...

    def stack(self, chunk: Chunk) -> Chunk: ...


@dataclass(frozen=True)
class Task:
    """Fused steps that run together on a job. They are numbered from `base`, as a worker gets only those it runs."""

    steps: tuple[Step, ...]
    stacker: Stacker | None = None
    base: int = 0

    @property
    def functions(self) -> list[UserFunction]:
        return [function for step in self.steps for function in step.functions]

    def run_in_worker(self, job: Job) -> Outcome:
        found = reads.Reads() if job.draws.recording else None
        with reads.recording(found):
            outcome = self.run(job)
        outcome.reads = found.found if found else {}
        outcome.findings = [function.findings for function in self.functions]
        return outcome

    def learn(self, outcome: Outcome) -> None:
        """Merges in what a worker found out about the functions' random draws."""
        for function, found in zip(self.functions, outcome.findings):
            function.findings.draws |= found.draws
            function.findings.keyed |= found.keyed
            function.findings.is_random |= found.is_random

    def run(self, job: Job, scope: Scope | None = None) -> Outcome:
        outcome = Outcome(job.chunk, job.first, len(job.chunk))
        if isinstance(job.chunk, Sifted):
            outcome.chunk, outcome.kept = job.chunk.kept, job.chunk.places
        limit, unhurried = Limit(job.patience, scope), Limit(float("inf"), scope)
        cpu = thread_time()
        for index, step in enumerate(self.steps[job.step - self.base :], job.step):
            given, places, length = outcome.chunk, outcome.kept, outcome.consumed
            if not len(given):
                break
            start = perf_counter()
            fills_calls = any(later.rows_per_call > 1 for later in self.steps[index + 1 - self.base :])
            numbers = job.numbers[: len(given)] if places is None else job.numbers_of_kept(len(given))
            done = step.apply(given, numbers, job.draws, unhurried if fills_calls else limit)
            outcome.timings.append((index, len(done.chunk), perf_counter() - start))
            outcome.chunk, outcome.kept = done.chunk, done.kept if places is None else places[: done.consumed]
            if done.consumed < len(given):
                outcome.consumed = done.consumed if places is None else int(places[done.consumed])
                if outcome.error:  # An earlier step failed on a later element, and that error must wait its turn.
                    outcome.leftovers.insert(0, Outcome(Rows([]), job.first + length, 0, outcome.error))
                outcome.error = done.error
                rest = outcome.consumed + (done.error is not None)
                if rest < length:
                    whole = given if places is None else Sifted(given, places, length)
                    outcome.leftovers.insert(0, job._replace(chunk=whole, step=index).part(rest, length))
                if done.error:
                    element = given.slice(done.consumed, done.consumed + 1).rows()[0]
                    step.origin.blame(done.error, job.first + outcome.consumed, element)
        if (
            self.stacker
            and outcome.consumed
            and not ((job.first - job.phase) % self.stacker.size or outcome.consumed % self.stacker.size)
        ):
            start = perf_counter()
            outcome.chunk = self.stacker.stack(outcome.chunk)
            outcome.timings.append((self.base + len(self.steps), 0, perf_counter() - start))
        outcome.cpu = thread_time() - cpu
        return outcome


def call_each(
    function: Callable[..., Any],
    rows: Sequence[Any],
    limit: Limit | None = None,
    convert: Convert | None = None,
    *,
    own: bool = False,
) -> tuple[list[Any], Exception | None]:
    """The results of a user's function up to its first error, or up to the limit. A plain tuple is unpacked.

    Each result is converted at once, since the function may reuse it. With `own`, whatever in it is a view or
    is shared is copied at once too. What the function passes through from its row counts as its own.
    """
    results: list[Any] = []
    hooks = HOOKS if own else None
    stride = min(32, len(rows) // 16) or 1
    try:
        for start in range(0, len(rows), stride):
            if start and limit and limit.reached(results):
                break
            call_rows(function, rows[start : start + stride], results, convert, hooks)
    except Exception as error:
        return results, error
    return results, None


def call_user(
    function: UserFunction,
    rows: Sequence[Any],
    numbers: Indices,
    draws: Draws,
    limit: Limit | None,
    convert: Convert | None = None,
    *,
    random: Randomness | None = None,
    own: bool = False,
    adapt: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None,
) -> tuple[list[Any], Exception | None]:
    """Like `call_each`, but guards the function's shared state and seeds its draws from `random` and `numbers`.

    `adapt` wraps the function before it is called on the rows.
    """
    source = random or function.random
    assert source
    recorded, reads.thread.online = reads.thread.reads, False
    results = function.run(
        lambda ready, given: call_each(adapt(ready) if adapt else ready, given, limit, convert, own=own),
        rows,
        lambda: None if UNNUMBERED in numbers[:1] else keys.hashes(draws.key_for_globals(source), numbers).tolist(),
    )
    if recorded:
        recorded.note_elements(rows, reads.thread.online)
    return results


def begin_functions(ctx: Context, stage: Stage) -> None:
    """Prepares the functions for a pass, in a stage that calls them itself and has no tuner to do so."""
    for function in stage.functions:
        function.begin(nested=ctx.is_nested or ctx.draws.salt != 0, trusted=ctx.run.options.executor == "thread")


def apply_at_once(function: Callable[[Chunk], Chunk], chunk: Chunk) -> Progress:
    """Runs a vectorised function and, if it fails, bisects to find the first element that it fails on."""
    try:
        return Progress(function(chunk), len(chunk))
    except Exception as error:
        if len(chunk) == 1:
            return Progress(Rows([]), 0, error)
    half = len(chunk) // 2
    left = apply_at_once(function, chunk.slice(0, half))
    if left.error:
        return left
    right = apply_at_once(function, chunk.slice(half, len(chunk)))
    joined = concatenate([left.chunk, right.chunk]) if right.consumed else left.chunk
    return Progress(joined, half + right.consumed, right.error)


@dataclass
class Refusal(State):
    """Why a stage's function must stay on threads."""

    reason: str | None = None
