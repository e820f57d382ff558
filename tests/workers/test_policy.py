"""The policy against a model of a machine, on a simulated clock."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from feedline.workers.policy import TunerState, decide, while_preparing
from feedline.workers.settings import MOST_THREADS, Limits, Sample, Settings

TICK, STARTING = 0.08, 0.5
CHUNK_SECONDS = {"thread": 0.012, "process": 0.06}
all_sizes = pytest.mark.parametrize("cores", [2, 4, 16, 32, 64, 128])


@dataclass
class Work:
    """Seconds for an element: holding the GIL, computing without it, and waiting."""

    locked: float = 2e-6
    free: float = 0.0
    waiting: float = 0.0
    demand: float = np.inf  # The elements a second that the consumer would take.
    supply: float = np.inf  # Those that the stage before can give.
    sending: float = 24e-6  # What an element that goes to a process costs the trainer's. 12 to 36 us were measured.

    def capacity(self, settings, cores):
        workers, executor, _ = settings
        serial = self.sending if executor == "process" else self.locked + 1e-6 * bool(workers)
        cpu = serial + self.free + (self.locked + self.sending / 2 if executor == "process" else 0)
        return min(max(workers, 1) / (cpu + self.waiting), cores / cpu, 1 / serial), cpu

    def best(self, cores):
        grid = [Settings(n) for n in range(MOST_THREADS + 1)] + [Settings(n, "process") for n in range(1, cores + 1)]
        return min(self.demand, self.supply, max(self.capacity(settings, cores)[0] for settings in grid))


class Simulation:
    """The host's speed jitters from sample to sample, and wanders. Rates are given as they would be without that."""

    def __init__(self, cores, budget=None, processes=True, seed=0, noise=0.06):
        self.cores, self.rng, self.noise, self.drift = cores, np.random.default_rng(seed), noise, 0.0
        self.limits = Limits(budget or cores, budget or cores, bool(budget), may_use_processes=processes)
        self.state = TunerState(Settings(0 if budget else min(cores, 4)))
        self.serving, self.processes, self.starting = self.state.settings, 0, 0.0

    @property
    def settled(self):
        return self.state.trial.before if self.state.trial else self.state.settings

    def run(self, work, seconds):
        """Returns the rates and CPU use, a hundred to the second."""
        rates, used = [], []
        while len(rates) < 100 * seconds:
            before = self.serving
            capacity, cpu = work.capacity(before, self.cores)
            self.drift += self.rng.normal(0, self.noise / 2) - self.drift / 20
            speed = np.exp(self.drift + self.rng.normal(0, self.noise))
            length = max(TICK, 3 * CHUNK_SECONDS[before.executor])
            policy = decide if before == self.state.settings else while_preparing
            self.state = policy(self.state, self.sample(work, capacity * speed, cpu / speed, length), self.limits)
            self.adopt(length)
            length += CHUNK_SECONDS[before.executor] * (self.serving != before)  # The first chunks are not measured.
            rates += [min(capacity, work.demand, work.supply)] * round(100 * length)
            used += [rates[-1] * cpu] * round(100 * length)
        return np.array(rates), np.array(used)

    def sample(self, work, capacity, cpu, seconds):
        rate, workers = min(capacity, work.demand, work.supply), self.serving.workers
        busy, starved = max(workers, 1) * rate / capacity, 1 - rate / work.demand
        shares = busy, rate * cpu, starved if workers else busy, 0, starved, rate * cpu
        return Sample(seconds, round(rate * seconds) or 1, *(share * seconds for share in shares))

    def adopt(self, seconds):
        """Processes take time to start, while the old settings serve. They wait through a trial's other turns."""
        wanted, trial = self.state.settings, self.state.trial
        if wanted.executor == "process" and wanted.workers > self.processes:
            self.starting += seconds
            if self.starting < STARTING:
                return
        if wanted.executor == "process" or not trial:
            self.processes = wanted.workers * (wanted.executor == "process")
        if wanted.executor == "process" and trial:
            self.processes = max(each.workers for each in (trial.before, trial.after) if each.executor == "process")
        self.serving, self.starting = wanted, 0.0


@all_sizes
@pytest.mark.parametrize(
    "work",
    [
        Work(locked=2e-7),
        Work(free=1e-3),
        Work(locked=1.5e-3),
        Work(waiting=5e-3),
        Work(2e-4, 1e-3),
        Work(2e-6, 1e-3, 4e-3),
    ],
    ids=["trivial", "native", "python", "waiting", "partly locked", "download and decode"],
)
@pytest.mark.parametrize("sending", [12e-6, 36e-6])
def test_it_nears_the_best_setting_within_seconds(work, cores, sending):
    work = replace(work, sending=sending)
    for seed in range(5):
        simulation = Simulation(cores, seed=seed)
        simulation.run(work, 3 if cores <= 4 else 6)
        assert simulation.run(work, 20)[0].mean() > 0.9 * work.best(cores), seed


@all_sizes
@pytest.mark.parametrize("work", [Work(free=1e-3), Work(locked=1.5e-3), Work(waiting=5e-3)])
def test_a_starved_stage_takes_no_more_workers_than_its_input_may_soon_need(work, cores):
    work, simulation = replace(work, supply=1000), Simulation(cores)
    simulation.run(work, 10)
    assert simulation.run(work, 20)[0].mean() > 0.9 * work.best(cores)
    assert simulation.settled.workers <= 10 * work.supply * (work.locked + work.free + work.waiting)


@all_sizes
@pytest.mark.parametrize("later", [Work(free=1.5e-3), Work(locked=1.5e-3, demand=200)], ids=["native", "slow trainer"])
def test_it_leaves_processes_once_threads_would_do(later, cores):
    simulation = Simulation(cores)
    simulation.run(Work(locked=1.5e-3), 10)
    assert simulation.settled.executor == "process"
    simulation.run(later, 150)
    assert simulation.settled.executor == "thread"


@pytest.mark.parametrize("cores", [2, 16, 128])
def test_a_very_noisy_host_seldom_misleads_it(cores):
    work, good = Work(free=1e-3), 0
    for seed in range(20):
        simulation = Simulation(cores, seed=seed, noise=0.2)
        simulation.run(work, 10)
        good += simulation.run(work, 10)[0].mean() > 0.9 * work.best(cores) and simulation.settled.executor == "thread"
    assert good >= 18


@all_sizes
def test_each_kind_of_work_gets_its_kind_of_workers(cores):
    def settled(work):
        simulation = Simulation(cores)
        simulation.run(work, 20)
        return simulation.settled

    assert settled(Work(locked=2e-7)).workers == 0
    assert settled(Work(waiting=0.02))[:2] == (MOST_THREADS, "thread")
    assert settled(Work(free=1e-3))[:2] == (cores, "thread")
    assert settled(Work(locked=1.5e-3))[:2] == (min(cores, 64), "process")  # More would outrun the trainer's own.


@all_sizes
def test_it_follows_a_change_of_work(cores):
    simulation = Simulation(cores)
    for work in Work(waiting=5e-3), Work(locked=1.5e-3), Work(locked=2e-7), Work(free=1e-3), Work(waiting=5e-3):
        simulation.run(work, 5)
        assert simulation.run(work, 5)[0].mean() > 0.85 * work.best(cores), work


@all_sizes
def test_it_gives_workers_back_when_the_trainer_slows(cores):
    simulation = Simulation(cores)
    simulation.run(Work(waiting=0.01), 5)
    simulation.run(Work(waiting=0.01, demand=500), 3)
    assert 5 <= simulation.state.settings.workers <= 11
    assert simulation.run(Work(waiting=0.01, demand=500), 20)[0].min() == 500


@pytest.mark.parametrize("budget", [1, 3, 12])
@pytest.mark.parametrize("work", [Work(free=1e-3), Work(locked=1.5e-3), Work(2e-6, 1e-3, 9e-3)])
def test_the_cpu_budget_holds_from_the_start_and_is_used(budget, work):
    _, used = Simulation(64, budget).run(work, 10)
    assert used.max() <= 1.12 * budget
    assert used[-20:].mean() >= 0.85 * budget


def test_a_function_that_may_not_move_never_does():
    simulation = Simulation(16, processes=False)
    simulation.run(Work(locked=1.5e-3), 30)
    assert simulation.state.settings.executor == "thread"
    assert simulation.settled.workers <= 4


def test_a_spell_on_a_busy_host_does_not_send_native_work_to_processes():
    state, limits = TunerState(Settings(2)), Limits(2, 2, may_use_processes=True)
    for cores in [1.8] * 3 + [1.0] * 30:
        state = decide(state, Sample(0.1, round(100 * cores), 0.19, 0.1 * cores, waited=0.1), limits)
        assert state.settings.executor == "thread"


def test_a_queue_whose_workers_never_rest_stays_short():
    state = TunerState(Settings(1))
    for _ in range(9):
        state = decide(state, Sample(1, 9, 0.97, 0, waited=0.9, stalled=0.2), Limits(2, 2, fixed=True))
    assert state.settings == Settings(1)


def test_a_stage_that_starves_the_others_of_the_gil_moves_only_if_that_helps():
    def settled(rate_in_processes):
        state, limits = TunerState(Settings(2)), Limits(2, 1.75, may_use_processes=True)
        for _ in range(20):
            elements = rate_in_processes if state.settings.executor == "process" else 40
            state = decide(state, Sample(0.1, elements, 0.08, 0.07, waited=0, starved=0.09), limits)
        return state.settings.executor

    assert (settled(41), settled(52)) == ("thread", "process")


def test_a_crowd_of_threads_that_starts_computing_is_sent_home_at_once():
    simulation = Simulation(2)
    simulation.run(Work(waiting=0.02), 5)
    assert simulation.state.settings.workers == MOST_THREADS
    simulation.run(Work(locked=1e-3), TICK)
    assert simulation.state.settings.workers == 2


def test_the_queue_deepens_on_stalls_and_shrinks_in_calm():
    state, limits = TunerState(Settings(2)), Limits(2, 2, fixed=True, most_ahead=20)
    for _ in range(9):
        state = decide(state, Sample(1, 9, 1, 1, waited=0.2, stalled=0.2), limits)
    assert state.settings == Settings(2, "thread", 20)
    for _ in range(200):
        state = decide(state, Sample(1, 9, 1, 1, waited=0), limits)
    assert state.settings == Settings(2)


@pytest.mark.parametrize("cpus", [1, 16, 128])
def test_tasks_in_flight_follow_the_cluster_and_the_trainer(cpus):
    def settled(state, needed):
        for _ in range(20):
            running = min(state.settings.workers, cpus, needed)
            state = decide(state, Sample(1, 100, running, running, waited=running < needed), Limits(2, 2))
        return state

    hungry = settled(TunerState(Settings(4, "ray")), np.inf)
    assert cpus < hungry.settings.workers <= 2 * cpus + 2
    assert settled(hungry, 0.5).settings.workers <= 4


@pytest.mark.parametrize("all_cpu, tried", [(1.0, True), (1.6, False)])
def test_built_in_work_is_tried_inline_only_if_the_pipeline_leaves_cores_idle(all_cpu, tried):
    sample = Sample(1.0, 10**6, busy=0.7, cpu=0.7, waited=0.9, starved=0.9, all_cpu=all_cpu)
    state = decide(TunerState(Settings(2)), sample, Limits(2, 2, builtin=True))
    assert (state.settings.workers == 0) == tried


def test_partitions_whose_work_is_done_by_a_librarys_threads_are_not_taken_to_wait():
    limits = Limits(4, 4, may_use_processes=True, costly=True)
    tokenizing = Sample(1.0, 100, busy=2.0, cpu=0.6, waited=1.0, starved=1.0, all_cpu=3.9)

    def after(sample, limits):
        return decide(TunerState(Settings(2)), sample, limits).settings[:2]

    assert after(tokenizing, limits) == (4, "process")
    assert after(tokenizing, limits._replace(may_use_processes=False)) == (2, "thread")
    assert after(tokenizing._replace(all_cpu=0.6), limits) == (8, "thread")
    assert after(tokenizing._replace(starved=0.1), limits) == (8, "thread")  # The trainer did the computing.
