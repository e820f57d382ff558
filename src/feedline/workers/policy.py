"""What the tuner decides: a pure function from measurements to settings, for one parallel stage.

A stage climbs on its own. Back-pressure does the coordinating: only the bottleneck is both busy and waited for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

MOST_THREADS = 512
LEAST_AHEAD = 2
_DEEP = 32  # Chunks. More would hide from the tuner, for seconds, which stage is the slow one.
_WAITED_FOR = 0.01  # The share of its time that the next stage may wait without that being a shortage.
_GAIN, _LOSS = 1.07, 0.95  # Throughput that more resources must bring, and that fewer must keep.
# Processes cost memory, and are not left again while the work stays the same.
_SHARED_GAIN, _PROCESS_GAIN, _CLEAR_GAIN = 1.12, 1.25, 1.7
_PROCESS_TRIAL_SECONDS, _MEAN_SECONDS = 0.8, 0.4
_CLEAR_CPU = 0.05  # Seconds of computing that are more than a stray slow element.
_CHEAP = 20e-6  # Seconds an element, below which a hand-over costs more than it saves.
_FIRST_RETRY, _FIRST_PROCESS_RETRY, _LAST_RETRY = 0.5, 4.0, 30.0
_WARMING_SECONDS, _SLACK_SECONDS, _CALM_SECONDS = 1.0, 1.0, 10.0
_HELD = "its function can have only one thread"


class Settings(NamedTuple):
    workers: int  # With none, the reader does the work itself.
    executor: str = "thread"
    ahead: int = LEAST_AHEAD  # Chunks that may be finished and waiting, beyond one for each worker.


class Sample(NamedTuple):
    """Totals over an interval of unchanged settings, in seconds but for `elements`."""

    seconds: float
    elements: int
    busy: float
    cpu: float
    waited: float  # By the next stage.
    stalled: float = 0.0  # The part of `waited` that a deeper queue might have covered.
    starved: float = 0.0  # How long the consumer of the whole pipeline waited.
    all_cpu: float = 0.0  # Of the whole process.


class Limits(NamedTuple):
    cores: float  # The budget.
    spare: float  # The part of it that other stages do not use.
    strict: bool = False  # The host has more cores than the budget, so nothing else would hold us to it.
    fixed: bool = False  # The user chose the number of workers.
    may_inline: bool = True
    may_use_processes: bool = False
    builtin: bool = False
    most_threads: int = MOST_THREADS
    most_ahead: int = MOST_THREADS
    held: bool = False  # Its function is not safe on more than one thread, whatever it waits for.


class Trial(NamedTuple):
    move: str
    before: Settings
    rate: float
    must_gain: bool
    elements: int = 0  # So far, in a trial that spans several samples.
    seconds: float = 0.0


@dataclass(frozen=True)
class TunerState:
    settings: Settings
    reason: str = "the starting point"
    clock: float = 0.0
    trial: Trial | None = None
    retries: dict[str, tuple[float, float]] = field(default_factory=dict)  # When a move may be tried, and its pause.
    cost: tuple[float, float] | None = None  # CPU and wall seconds an element, since the work or the settings changed.
    last: tuple[Settings, Sample] | None = None  # The sample before this one, and what it measured.
    mean_rate: float = 0.0
    last_stall: float = 0.0
    threads_until: float = 0.3  # No processes before: it is too early to tell, or threads have lately filled the cores.
    slack: tuple[float, float] | None = None  # Since when workers were to spare, and the peak load since.


def decide(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    before = state.last[1] if state.last and state.last[0][:2] == state.settings[:2] else sample
    state = replace(state, clock=state.clock + sample.seconds, last=(state.settings, sample))
    state = _set_depth(_average(state, sample), sample, limits)
    if limits.fixed:
        workers, executor, _ = state.settings
        if executor == "thread" and workers > 1 and _needs_processes(sample, limits):
            settings = Settings(min(workers, 4 * math.ceil(limits.cores)), "process")
            return replace(state, settings=settings, reason=_HELD)
        return state
    if state.settings.executor == "ray":
        return _follow_cluster(state, sample)
    if swamped(state, sample.elements, sample.cpu, limits):
        settings = Settings(min(math.ceil(limits.cores), 4))
        return TunerState(settings, "its threads went from waiting to computing", state.clock)
    if state.trial:
        trial = state.trial
        trial = trial._replace(elements=trial.elements + sample.elements, seconds=trial.seconds + sample.seconds)
        verdict = (
            _processes_help(trial, sample) if trial.move == "processes" else _succeeded(trial, state.settings, sample)
        )
        if not verdict:
            return replace(state, trial=trial) if verdict is None else _revert(state, trial)
        retries = {move: retry for move, retry in state.retries.items() if move != trial.move}
        state = replace(state, trial=None, retries=retries, cost=None)
    state = _notice_change(state, sample)
    settings, used = state.settings, sample.cpu / sample.seconds
    if settings.executor == "thread" and _fills_cores(sample, limits):
        state = replace(state, threads_until=state.clock + _CALM_SECONDS)
    elif used > 1.1:  # Cold caches make work that frees the GIL look as if it held it.
        state = replace(state, threads_until=max(state.threads_until, _WARMING_SECONDS))
    if settings.executor == "thread" and state.clock < state.threads_until:
        limits = limits._replace(may_use_processes=False)
    if limits.strict and settings.workers > 1 and used > max(limits.spare, 1) * 1.15:
        workers = max(1, int(settings.workers * limits.spare / used))
        return replace(state, settings=settings._replace(workers=workers), reason="it was over the CPU budget")
    # A busy host disturbs a sample only for the worse, and any trial would beat that one.
    typical = max(sample, before, key=_rate) if _rate(before) < 2 * _rate(sample) and _waited_for(sample) else sample
    for move, proposal, must_gain, reason in _moves(settings, typical, limits):
        if state.clock >= state.retries.get(move, (0, 0))[0]:
            trial = Trial(move, settings, state.mean_rate if move == "processes" else _rate(typical), must_gain)
            return replace(state, settings=proposal, trial=trial, reason=reason, slack=None)
    return _give_back(state, sample)


def swamped(state: TunerState, elements: int, cpu: float, limits: Limits) -> bool:
    """Whether a crowd of threads now computes. Their queue for the GIL stalls the whole process, so this is urgent."""
    workers, executor, _ = state.settings
    if limits.fixed or executor != "thread" or workers <= 4 * limits.cores or not state.cost or cpu < _CLEAR_CPU:
        return False
    cost, (old_cost, old_seconds) = cpu / max(elements, 1), state.cost
    return cost > 4 * old_cost and cost * workers > 2 * limits.cores * old_seconds


def while_preparing(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    """For a sample of the old settings, taken while the workers of a trial start. The trial must beat that too."""
    state, trial = _average(state, sample), state.trial
    if not trial or trial.move != "processes":
        return state
    if _fills_cores(sample, limits):
        return _revert(state, trial)
    return replace(state, trial=trial._replace(rate=max(trial.rate, state.mean_rate)))


def _fills_cores(sample: Sample, limits: Limits) -> bool:
    """While the consumer waits, all that the process computes is the pipeline's."""
    cpu = max(sample.cpu, sample.all_cpu * (sample.starved > 0.7 * sample.seconds))
    return cpu > max(0.65 * limits.cores, 1.3) * sample.seconds


def _average(state: TunerState, sample: Sample) -> TunerState:
    weight = min(sample.seconds / _MEAN_SECONDS, 1) if state.mean_rate else 1
    return replace(state, mean_rate=state.mean_rate + weight * (_rate(sample) - state.mean_rate))


def _follow_cluster(state: TunerState, sample: Sample) -> TunerState:
    """Twice as many tasks as ran at once. That doubles while the cluster gives all it is asked for, and otherwise
    leaves a bounded backlog for its autoscaler to see."""
    tasks, wanted = state.settings.workers, min(math.ceil(2 * sample.busy / sample.seconds) + 2, MOST_THREADS)
    if not (wanted < 0.6 * tasks or (wanted > 1.2 * tasks and _waited_for(sample))):
        return state
    reason = f"the cluster ran {sample.busy / sample.seconds:.1f} of its tasks at once"
    return replace(state, settings=state.settings._replace(workers=wanted), reason=reason)


def _rate(sample: Sample) -> float:
    return sample.elements / sample.seconds


def _waited_for(sample: Sample) -> bool:
    return sample.waited > _WAITED_FOR * sample.seconds


def _needs_processes(sample: Sample, limits: Limits) -> bool:
    return (
        limits.held and limits.may_use_processes and _waited_for(sample) and sample.busy > 4 * _CHEAP * sample.elements
    )


def _saturated(settings: Settings, sample: Sample) -> bool:
    return sample.busy > (0.6 * settings.workers or 0.05) * sample.seconds


def _moves(settings: Settings, sample: Sample, limits: Limits) -> Iterator[tuple[str, Settings, bool, str]]:
    """What is worth trying, likeliest first: a name, the settings, whether they must be faster, and why."""
    workers, executor = settings.workers, settings.executor
    used, cost = sample.cpu / sample.seconds, sample.cpu / max(sample.elements, 1)
    cores = max(1, math.ceil(limits.cores))
    cheap = limits.builtin or sample.busy < _CHEAP * sample.elements * max(workers, 1)
    hurried = sample.waited > 0.5 * sample.seconds  # The reader has nothing better to do than the work itself.
    spent = sample.busy / max(sample.elements, 1) if limits.held else cost
    if executor == "process" and limits.may_use_processes and spent < _CHEAP:
        yield "threads", settings._replace(executor="thread"), False, "it became too cheap to send to processes"
    # Built-in work that overlaps with the stages before it could only lose by joining their thread.
    alone = used < 1.1 and not (limits.builtin and _fills_cores(sample, limits))
    if executor == "thread" and limits.may_inline and 0 < workers <= 2 * cores and cheap and hurried and alone:
        yield "inline", settings._replace(workers=0), limits.builtin, "it is too cheap to hand to a worker"
    if executor == "thread" and _needs_processes(sample, limits):
        yield "processes", Settings(max(1, min(round(limits.spare), 4)), "process", settings.ahead), False, _HELD
    processes = None
    may_move = limits.may_use_processes and executor == "thread" and workers <= 4 * cores and limits.spare >= 1.5
    if may_move and cost > 2 * _CHEAP and 0.5 < used < 0.75 * limits.spare:
        count = min(round(limits.spare), max(4, workers))
        processes = "processes", Settings(count, "process", settings.ahead), True, "threads were held back by the GIL"
    if not (_waited_for(sample) and _saturated(settings, sample)):
        # A stage that hogs the GIL is never waited for: it slows the other stages more than itself.
        if processes and sample.starved > 0.5 * sample.seconds and 0.8 < used + limits.cores - limits.spare < 1.25:
            yield processes[0], processes[1], False, "it held the GIL against the other stages"
        return
    if processes and workers > 1 and 0.75 < used < 1.25:
        yield processes
    wider = _wider(settings, sample, limits, hurried)
    if wider > workers:
        kind = "computing" if sample.cpu > 0.5 * sample.busy else "waiting"
        yield (
            "wider",
            settings._replace(workers=wider),
            True,
            f"its workers were all {kind} while the next stage waited",
        )
    if processes:
        yield processes
    if workers > cores and used > 0.5:
        yield "narrower", settings._replace(workers=max(cores, workers // 3)), False, "fewer workers were as fast"


def _wider(settings: Settings, sample: Sample, limits: Limits, hurried: bool) -> int:
    """As many workers as the spare cores would carry, if each used as much CPU as these do."""
    workers = settings.workers
    fit = limits.spare * sample.busy / max(sample.cpu, 1e-9)
    if limits.strict:
        fit = math.floor(fit + 0.1)
    else:
        fit = math.ceil(fit - 0.2) if limits.spare > 1.08 * sample.cpu / sample.seconds else 0
    # Starting a process costs the others a core for a while, so only work that clearly waits gets more than one a core.
    a_core = 2 if sample.cpu < 0.25 * sample.busy else 1
    most = limits.most_threads if settings.executor == "thread" else a_core * math.ceil(limits.cores)
    wider = int(min(fit, 4 * max(workers, 1), most))
    return 0 if wider == 1 and hurried else wider


def _succeeded(trial: Trial, settings: Settings, sample: Sample) -> bool:
    gain = _rate(sample) / max(trial.rate, 1e-9)
    if not _waited_for(sample):
        return True
    if not trial.must_gain:
        return gain > _LOSS
    # If it has slack now, the bottleneck has moved, and the next stage to be widened will show the gain.
    moved = settings.workers > trial.before.workers > 0 and not _saturated(settings, sample)
    return gain > _GAIN or (moved and gain > _LOSS)


def _processes_help(trial: Trial, sample: Sample) -> bool | None:
    """`None` while it is too early to tell: the other stages need time to use what the GIL has left them."""
    gain = trial.elements / trial.seconds / max(trial.rate, 1e-9)
    if gain > _CLEAR_GAIN and _waited_for(sample):
        return True
    if trial.seconds < _PROCESS_TRIAL_SECONDS:
        return None
    needed = _PROCESS_GAIN if trial.must_gain else _SHARED_GAIN
    return gain > needed or max(sample.waited, sample.starved) <= _WAITED_FOR * sample.seconds


def _revert(state: TunerState, trial: Trial) -> TunerState:
    first = _FIRST_PROCESS_RETRY if trial.move == "processes" else _FIRST_RETRY
    pause = min(2 * state.retries[trial.move][1], _LAST_RETRY) if trial.move in state.retries else first
    tried = f"{state.settings.workers} {state.settings.executor} workers" if state.settings.workers else "inline work"
    return replace(
        state,
        settings=trial.before._replace(ahead=state.settings.ahead),
        trial=None,
        retries={**state.retries, trial.move: (state.clock + pause, pause)},
        reason=f"a trial of {tried} was no better",
    )


def _notice_change(state: TunerState, sample: Sample) -> TunerState:
    """What failed before is worth another try once the work itself has changed."""
    cost = sample.cpu / max(sample.elements, 1), sample.busy / max(sample.elements, 1)
    if state.cost is None:
        return replace(state, cost=cost)
    if all(old / 2.5 <= new <= old * 2.5 for old, new in zip(state.cost, cost)):
        return state
    return replace(
        state,
        cost=cost,
        retries={},
        mean_rate=_rate(sample),
        threads_until=min(state.threads_until, _WARMING_SECONDS),
    )


def _give_back(state: TunerState, sample: Sample) -> TunerState:
    workers, load = state.settings.workers, sample.busy / sample.seconds
    # While the consumer starves, a few spare threads will be needed as soon as the slow stage is mended.
    soon_needed = sample.starved > 0.5 * sample.seconds and load > 0.1 * workers
    if workers <= 1 or load > 0.45 * workers or soon_needed or sample.stalled > _WAITED_FOR * sample.seconds:
        return replace(state, slack=None)
    since, peak = state.slack or (state.clock - sample.seconds, 0.0)
    peak = max(peak, load)
    if state.clock - since < _SLACK_SECONDS:
        return replace(state, slack=(since, peak))
    settings = state.settings._replace(workers=max(1, math.ceil(peak * 1.6)))
    return replace(state, settings=settings, slack=None, retries={}, reason="it had workers to spare")


def _set_depth(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    ahead = state.settings.ahead
    idled = sample.busy < 0.85 * state.settings.workers * sample.seconds  # Or no depth would make more.
    if idled and sample.stalled > _WAITED_FOR / 2 * sample.seconds:
        ahead = max(2 * ahead, state.settings.workers)
    elif state.clock - state.last_stall > _CALM_SECONDS:
        ahead = ahead * 3 // 4
    elif ahead <= limits.most_ahead:
        return state
    ahead = max(LEAST_AHEAD, min(ahead, limits.most_ahead, max(_DEEP, 4 * state.settings.workers)))
    reason = state.reason
    if ahead != state.settings.ahead:
        reason = "its queue ran dry after being full" if ahead > state.settings.ahead else "a shorter queue will do"
    return replace(state, settings=state.settings._replace(ahead=ahead), last_stall=state.clock, reason=reason)
