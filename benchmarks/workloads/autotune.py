"""`AUTOTUNE` on a freshly built pipeline, against the best fixed setting of a grid."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from benchmarks import CORES, usage
from benchmarks.timing import SHORTEST_RUN, TRIAL_SECONDS, Sample, contestant, fastest, require
from benchmarks.workloads.functions import burn, compute, wait

TUNING_SECONDS = 3.0
SETTLING_SECONDS = 0.2  # For a fixed setting, after its first batch.

# A setting is a number of workers and an executor.
INLINE = None, "auto"
COMPUTING = [INLINE, *product((CORES, 2 * CORES), ("thread", "process"))]
WAITING = [*product((32, 64, 128, 256, 512), ["thread"])]


def trivial(x):
    return x + 0


def crunch(x, size=100_000):
    np.sin(np.arange(size, dtype=np.float64) + x).sum()
    return x


def heavy_tailed(x):
    time.sleep(0.002 * (40 if hash((int(x), 0)) % 20 == 0 else 1))
    return x


def waits_then_computes(x, change):
    if time.monotonic() < change:
        return wait(x)
    burn(0.001)
    return x


@dataclass
class Case:
    """`stages(change)` gives the functions to map. Their cost may change at `change`, on the monotonic clock."""

    stages: Callable[[float], list[Callable]]
    grids: list[list[tuple]]
    batch_size: int = 16
    changes_after: float = 0.0

    def pipeline(self, settings, change=0.0):
        import feedline as fl

        dataset = fl.Dataset.range(10**12)
        for function, (workers, executor) in zip(self.stages(change), settings):
            dataset = dataset.map(function, workers, executor=executor)
        return dataset.batch(self.batch_size).prefetch()


CASES = {
    "trivial": Case(lambda _: [trivial], [COMPUTING], batch_size=1024),
    "numpy": Case(lambda _: [crunch], [COMPUTING]),
    "python": Case(lambda _: [compute], [COMPUTING]),
    "waiting": Case(lambda _: [wait], [WAITING]),
    "heavy-tailed": Case(lambda _: [heavy_tailed], [WAITING]),
    "three-stages": Case(
        lambda _: [wait, compute, partial(crunch, size=20_000)],
        [[(8 * CORES, "thread"), (32 * CORES, "thread")], [INLINE, (CORES, "process")], [INLINE, (CORES, "thread")]],
    ),
    "changing": Case(lambda change: [partial(waits_then_computes, change=change)], [COMPUTING], changes_after=3.0),
}


def rate_after(dataset, start, seconds, form=""):
    """Measures for `seconds`, from the time that `start()` gives once the first batch has come."""
    with iter(dataset) as batches:
        delivered = len(next(batches))

        def read_until(deadline):
            nonlocal delivered
            while (now := time.monotonic()) < deadline:
                batch = next(batches)
                require(batch[0] == delivered and batch[-1] == delivered + len(batch) - 1, "An element is missing.")
                delivered += len(batch)
            return now

        began = read_until(start())
        before, cpu = delivered, usage.cpu_seconds()
        ended = read_until(began + seconds)
        return Sample((delivered - before) / (ended - began), usage.cpu_seconds() - cpu, form)


def tuned(case):
    import feedline as fl

    def play():
        change = time.monotonic() + case.changes_after
        dataset = case.pipeline([(fl.AUTOTUNE, "auto")] * len(case.grids), change)
        return rate_after(dataset, lambda: change + TUNING_SECONDS, SHORTEST_RUN)

    return play


def searched(case):
    def measure(settings, seconds, form=""):
        return rate_after(case.pipeline(settings), lambda: time.monotonic() + SETTLING_SECONDS, seconds, form)

    grid = {
        ", ".join(f"{executor} x {workers}" if workers else "inline" for workers, executor in settings): settings
        for settings in product(*case.grids)
    }
    best = fastest(grid, lambda settings: measure(settings, TRIAL_SECONDS).value)
    return partial(measure, grid[best], SHORTEST_RUN, best)


for name, case in CASES.items():
    contestant(f"autotune-{name}", "feedline", case=case)(tuned)
    contestant(f"autotune-{name}", "grid", case=case)(searched)
