"""What the tuner decides: a pure function from measurements to settings, for one parallel stage.

Each stage is tuned on its own. Back-pressure coordinates them: only the bottleneck is both busy and waited for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from feedline.workers.settings import LEAST_AHEAD, MOST_THREADS, WAITED_FOR, Limits, Sample, Settings
from feedline.workers.trials import FIRST_NOISE, Trial, log_rate, noise_after

_DEEP = 32  # The usual limit on queued chunks. A deeper queue would hide the slow stage from the tuner for seconds.
# The speed-up that a trial must show: for more workers, for processes (which cost memory), and for a cheaper setting.
_MORE, _PROCESSES, _LESS = 1.04, 1.15, 0.97
_CLEAR_CPU = 0.05  # So much CPU time, in seconds, is more than one slow element would explain.
_CHEAP = 20e-6  # Below so many seconds an element, handing work to a worker costs more than it saves.
_FIRST_RETRY, _FIRST_EXECUTOR_RETRY, _LAST_RETRY = 0.5, 4.0, 30.0
_TIME_FOR_TRIALS = 0.005  # The share of the time that repeating one failed trial may lose.
_WARMING_SECONDS, _SLACK_SECONDS, _CALM_SECONDS = 1.0, 1.0, 10.0
_HELD = "its function can have only one thread"


class _Move(NamedTuple):
    name: str
    settings: Settings
    needed: float
    reason: str


@dataclass(frozen=True)
class TunerState:
    settings: Settings
    reason: str = "the starting point"
    clock: float = 0.0
    trial: Trial | None = None
    # For each move that failed: when it may be tried again, and the length of the pause.
    retries: dict[str, tuple[float, float]] = field(default_factory=dict)
    cost: tuple[float, float] | None = None  # CPU and wall seconds an element, since the work or the settings changed.
    last: tuple[Settings, Sample] | None = None  # The sample before this one, and what it measured.
    noise: float = FIRST_NOISE
    last_stall: float = 0.0
    # Processes are not tried before this time, since it is too early to tell or threads have lately filled the cores.
    threads_until: float = 0.3
    # The time since which there have been spare workers, and the peak load since then.
    slack: tuple[float, float] | None = None


def decide(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    state = _set_depth(_book(state, sample), sample, limits)
    if limits.fixed:
        workers, executor, _ = state.settings
        if executor == "thread" and workers > 1 and _needs_processes(sample, limits):
            settings = Settings(min(workers, 4 * math.ceil(limits.cores)), "process")
            return replace(state, settings=settings, reason=_HELD)
        return state
    if state.settings.executor == "ray":
        return _follow_cluster(state, sample)
    if borrowed := _borrowed_cpu(state.settings, sample, limits):
        sample = sample._replace(cpu=sample.cpu + borrowed)
        if limits.may_use_processes and limits.spare >= 1.5:
            settings = Settings(round(limits.spare), "process", state.settings.ahead)
            return replace(state, settings=settings, trial=None, reason="a library's own threads did its work")
    if swamped(state, sample.elements, sample.cpu, limits):
        settings = Settings(min(math.ceil(limits.cores), 4))
        return TunerState(settings, "its threads went from waiting to computing", state.clock)
    if state.trial:
        state, is_current = _go_on_with(state, state.trial, sample, limits)
        if state.trial or not is_current:
            return state
    state = _notice_change(state, sample)
    settings, used = state.settings, sample.cpu / sample.seconds
    if settings.executor == "thread" and _fills_cores(sample, limits):
        state = replace(state, threads_until=state.clock + _CALM_SECONDS)
    elif used > 1.1:  # While caches are cold, work that releases the GIL looks as if it held it.
        state = replace(state, threads_until=max(state.threads_until, _WARMING_SECONDS))
    if settings.executor == "thread" and state.clock < state.threads_until:
        limits = limits._replace(may_use_processes=False)
    if limits.strict and settings.workers > 1 and used > max(limits.spare, 1) * 1.15:
        workers = max(1, int(settings.workers * limits.spare / used))
        return replace(state, settings=settings._replace(workers=workers), reason="it was over the CPU budget")
    for move in _moves(settings, sample, limits):
        if state.clock >= state.retries.get(move.name, (0, 0))[0]:
            trial = Trial(move.name, settings, move.settings, move.needed, (log_rate(sample.elements, sample.seconds),))
            return replace(state, settings=move.settings, trial=trial, reason=move.reason, slack=None)
    return _give_back(state, sample)


def _borrowed_cpu(settings: Settings, sample: Sample, limits: Limits) -> float:
    """Returns the CPU seconds of a library's own threads, such as a tokenizer's, if they did most of the work.

    This applies to partitions. Their workers then only seem to wait, and more of them would each copy the tokenizer and
    gain nothing.
    """
    if not limits.costly or settings.executor != "thread" or sample.starved < 0.7 * sample.seconds:
        return 0.0
    borrowed = sample.all_cpu - sample.cpu - (limits.cores - limits.spare) * sample.seconds
    return borrowed if borrowed > max(1.25 * sample.cpu, 0.5 * sample.seconds) else 0.0


def _book(state: TunerState, sample: Sample) -> TunerState:
    earlier = state.last[1] if state.last and state.last[0][:2] == state.settings[:2] else None
    noise = noise_after(state.noise, earlier, sample) if earlier else state.noise
    return replace(state, clock=state.clock + sample.seconds, last=(state.settings, sample), noise=noise)


def _go_on_with(state: TunerState, trial: Trial, sample: Sample, limits: Limits) -> tuple[TunerState, bool]:
    """Adds a sample to the trial and returns the new state.

    Also returns whether the trial has ended by choosing the settings that this sample measured.
    """
    is_new = state.settings[:2] == trial.after[:2]
    trial = trial.with_sample(sample, is_new)
    if trial.seconds:
        return replace(state, trial=trial), False
    verdict = True if is_new and _is_enough(trial, sample) else trial.verdict(state.noise)
    if verdict is None:
        stays = limits.costly and trial.changes_executor
        settings = trial.after if stays or not is_new else trial.before
        return replace(state, trial=trial, settings=settings._replace(ahead=state.settings.ahead)), False
    if not verdict:
        return _revert(state, trial), False
    retries = {move: retry for move, retry in state.retries.items() if move != trial.move}
    if trial.changes_executor:  # This trial has also measured the move back, so put that move off.
        back = "threads" if trial.move == "processes" else "processes"
        retries[back] = state.clock + _pause(_FIRST_EXECUTOR_RETRY, trial.spent, -trial.gain), _FIRST_EXECUTOR_RETRY
    settings = trial.after._replace(ahead=state.settings.ahead)
    return replace(state, settings=settings, trial=None, retries=retries, cost=None), is_new


def _is_enough(trial: Trial, sample: Sample) -> bool:
    """Whether this stage has ceased to be the bottleneck, so that its rate can show no more gain."""
    if trial.changes_executor:
        return trial.move == "processes" and max(sample.waited, sample.starved) <= WAITED_FOR * sample.seconds
    has_slack = trial.after.workers > trial.before.workers > 0 and not _saturated(trial.after, sample)
    return not sample.is_waited_for or (has_slack and trial.gain > math.log(_LESS))


def swamped(state: TunerState, elements: int, cpu: float, limits: Limits) -> bool:
    """Whether many threads have gone from waiting to computing.

    That is urgent, since their queue for the GIL stalls the whole process.
    """
    workers, executor, _ = state.settings
    if limits.fixed or executor != "thread" or workers <= 4 * limits.cores or not state.cost or cpu < _CLEAR_CPU:
        return False
    cost, (old_cost, old_seconds) = cpu / max(elements, 1), state.cost
    return cost > 4 * old_cost and cost * workers > 2 * limits.cores * old_seconds


def while_preparing(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    """Takes in a sample of the old settings, made while a trial's processes start. The trial must beat it too."""
    trial = state.trial
    if not trial or trial.move != "processes" or trial.new:
        return state
    if _fills_cores(sample, limits):
        return _revert(state, trial)
    return replace(state, trial=trial._replace(old=(max(*trial.old, log_rate(sample.elements, sample.seconds)),)))


def _fills_cores(sample: Sample, limits: Limits) -> bool:
    """Whether the pipeline keeps most cores busy. While the consumer waits, all the process's CPU time counts."""
    cpu = max(sample.cpu, sample.all_cpu * (sample.starved > 0.7 * sample.seconds))
    return cpu > max(0.65 * limits.cores, 1.3) * sample.seconds


def _follow_cluster(state: TunerState, sample: Sample) -> TunerState:
    """Sets the number of Ray tasks to twice as many as ran at once.

    The number doubles while the cluster runs them all, and otherwise leaves a bounded backlog for the autoscaler to
    see.
    """
    tasks, wanted = state.settings.workers, min(math.ceil(2 * sample.busy / sample.seconds) + 2, MOST_THREADS)
    if not (wanted < 0.6 * tasks or (wanted > 1.2 * tasks and sample.is_waited_for)):
        return state
    reason = f"the cluster ran {sample.busy / sample.seconds:.1f} of its tasks at once"
    return replace(state, settings=state.settings._replace(workers=wanted), reason=reason)


def _needs_processes(sample: Sample, limits: Limits) -> bool:
    return (
        limits.held and limits.may_use_processes and sample.is_waited_for and sample.busy > 4 * _CHEAP * sample.elements
    )


def _saturated(settings: Settings, sample: Sample) -> bool:
    return sample.busy > (0.6 * settings.workers or 0.05) * sample.seconds


def _moves(settings: Settings, sample: Sample, limits: Limits) -> Iterator[_Move]:
    """Yields the changes of settings that are worth a trial, the most promising first."""
    workers, executor, ahead = settings
    used, cost = sample.cpu / sample.seconds, sample.cpu / max(sample.elements, 1)
    cores = max(1, math.ceil(limits.cores))
    cheap = limits.builtin or sample.busy < _CHEAP * sample.elements * max(workers, 1)
    # The next stage mostly waits, so its thread could as well do the work.
    hurried = sample.waited > 0.5 * sample.seconds
    spent = sample.busy / max(sample.elements, 1) if limits.held else cost
    may_return = executor == "process" and limits.may_use_processes
    threads = settings._replace(executor="thread", workers=min(workers, limits.most_threads))
    if may_return and spent < _CHEAP:
        yield _Move("threads", threads, _LESS, "it became too cheap to send to processes")
    # Built-in work that runs in parallel with earlier stages would only get slower on their thread.
    alone = used < 1.1 and not (limits.builtin and _fills_cores(sample, limits))
    if executor == "thread" and limits.may_inline and 0 < workers <= 2 * cores and cheap and hurried and alone:
        needed = _MORE if limits.builtin else _LESS
        yield _Move("inline", settings._replace(workers=0), needed, "it is too cheap to hand to a worker")
    if executor == "thread" and _needs_processes(sample, limits):
        yield _Move("processes", Settings(max(1, min(round(limits.spare), 4)), "process", ahead), _MORE, _HELD)
    processes = None
    may_move = limits.may_use_processes and executor == "thread" and workers <= 4 * cores and limits.spare >= 1.5
    if may_move and cost > 2 * _CHEAP and 0.5 < used < 0.75 * limits.spare:
        proposal = Settings(min(round(limits.spare), max(4, workers)), "process", ahead)
        processes = _Move("processes", proposal, _PROCESSES, "threads were held back by the GIL")
    if sample.is_waited_for and _saturated(settings, sample):
        if processes and workers > 1 and 0.75 < used < 1.25:
            yield processes
        if (wider := _wider(settings, sample, limits, hurried)) > workers:
            kind = "computing" if sample.cpu > 0.5 * sample.busy else "waiting"
            reason = f"its workers were all {kind} while the next stage waited"
            yield _Move("wider", settings._replace(workers=wider), _MORE, reason)
        if processes:
            yield processes
        if workers > (fewest := min(cores, math.ceil(3 * used))) and used > 0.5:
            narrower = settings._replace(workers=max(fewest, workers // 3))
            yield _Move("narrower", narrower, _LESS, "fewer workers were as fast")
    # A stage that hogs the GIL is never waited for: it slows the other stages more than itself.
    elif processes and sample.starved > 0.5 * sample.seconds and 0.8 < used + limits.cores - limits.spare < 1.25:
        yield processes._replace(reason="it held the GIL against the other stages")
    if may_return and not (limits.held or limits.costly):
        yield _Move("threads", threads, _LESS, "threads were as fast as processes")


def _wider(settings: Settings, sample: Sample, limits: Limits, hurried: bool) -> int:
    """Returns how many workers the spare cores could run, if each used as much CPU as the present ones do."""
    workers = settings.workers
    fit = limits.spare * sample.busy / max(sample.cpu, 1e-9)
    if limits.strict:
        fit = math.floor(fit + 0.1)
    else:
        fit = math.ceil(fit - 0.2) if limits.spare > 1.08 * sample.cpu / sample.seconds else 0
    # Starting a process takes a core for a while, so only work that clearly waits gets more than one process a core.
    a_core = 2 if sample.cpu < 0.25 * sample.busy else 1
    most = limits.most_threads if settings.executor == "thread" else a_core * math.ceil(limits.cores)
    wider = int(min(fit, 4 * max(workers, 1), most))
    return 0 if wider == 1 and hurried else wider


def _pause(least: float, seconds: float, gain: float) -> float:
    """Returns the seconds to wait before repeating a trial that ran for `seconds`. `gain` is a logarithm."""
    return max(least, seconds * (1 - math.exp(gain)) / _TIME_FOR_TRIALS)


def _revert(state: TunerState, trial: Trial) -> TunerState:
    first = _FIRST_EXECUTOR_RETRY if trial.changes_executor else _FIRST_RETRY
    least = min(2 * state.retries[trial.move][1], _LAST_RETRY) if trial.move in state.retries else first
    pause, (workers, executor, _) = _pause(least, trial.spent, trial.gain), trial.after
    tried = f"{workers} {executor} workers" if workers else "inline work"
    return replace(
        state,
        settings=trial.before._replace(ahead=state.settings.ahead),
        trial=None,
        retries={**state.retries, trial.move: (state.clock + pause, least)},
        reason=f"a trial of {tried} was no better",
    )


def _notice_change(state: TunerState, sample: Sample) -> TunerState:
    """Allows failed moves to be tried again once the cost of an element has changed."""
    cost = sample.cpu / max(sample.elements, 1), sample.busy / max(sample.elements, 1)
    if state.cost is None:
        return replace(state, cost=cost)
    if all(old / 2.5 <= new <= old * 2.5 for old, new in zip(state.cost, cost)):
        return state
    return replace(
        state,
        cost=cost,
        retries={},
        threads_until=min(state.threads_until, _WARMING_SECONDS),
    )


def _give_back(state: TunerState, sample: Sample) -> TunerState:
    workers, load = state.settings.workers, sample.busy / sample.seconds
    # While the consumer waits, keep a few spare threads. They will be needed once the slow stage has been tuned.
    soon_needed = sample.starved > 0.5 * sample.seconds and load > 0.1 * workers
    # A stall counts only if the consumer waits too. Otherwise more workers only take the trainer's cores in bursts.
    is_short = min(sample.stalled, 2 * sample.starved) > WAITED_FOR * sample.seconds
    if workers <= 1 or load > 0.45 * workers or soon_needed or is_short:
        return replace(state, slack=None)
    since, peak = state.slack or (state.clock - sample.seconds, 0.0)
    peak = max(peak, load)
    if state.clock - since < _SLACK_SECONDS:
        return replace(state, slack=(since, peak))
    settings = state.settings._replace(workers=max(1, math.ceil(peak * 1.6)))
    return replace(state, settings=settings, slack=None, retries={}, reason="it had workers to spare")


def _set_depth(state: TunerState, sample: Sample, limits: Limits) -> TunerState:
    ahead = state.settings.ahead
    # If the workers were never idle, a deeper queue would not help.
    idled = sample.busy < 0.85 * state.settings.workers * sample.seconds
    if idled and sample.stalled > WAITED_FOR / 2 * sample.seconds:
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
