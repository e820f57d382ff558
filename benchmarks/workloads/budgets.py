"""What a pipeline takes from the trainer: waiting, memory and cores."""

import time
from itertools import pairwise

import numpy as np

from benchmarks import data, usage
from benchmarks.timing import SHORTEST_RUN, Sample, contestant, metered, require, require_each_once
from benchmarks.workloads.autotune import crunch
from benchmarks.workloads.functions import compute, wait
from benchmarks.workloads.records import tabular_pipeline

STEP_SECONDS = 0.02
RAM_BUDGET = 200_000_000


def wait_share(dataset):
    """The percentage of its time that a consumer waits, after its first batch."""
    steps = round(SHORTEST_RUN / STEP_SECONDS)

    def measure():
        with iter(dataset) as batches:
            next(batches)
            start, waited = time.perf_counter(), 0.0
            for _ in range(steps):
                time.sleep(STEP_SECONDS)
                asked = time.perf_counter()
                next(batches)
                waited += time.perf_counter() - asked
            return 100 * waited / (time.perf_counter() - start)

    measure()
    return metered(measure)


@contestant("wait-share", "tabular")
def wait_for_records():
    return wait_share(tabular_pipeline(data.files("tabular")).repeat().prefetch())


@contestant("wait-share", "latency")
def wait_for_calls():
    import feedline as fl

    return wait_share(fl.Dataset.range(10**9).map(wait, fl.AUTOTUNE).batch(32).prefetch())


def megabyte_rows(count):
    import feedline as fl

    rows = fl.Dataset.range(count).map(lambda x: np.full(250_000, x, np.int32), fl.AUTOTUNE)
    return rows.with_options(fl.Options(ram_budget=RAM_BUDGET))


@contestant("ram-budget", "feedline")
def bursty_consumer():
    """How many megabytes resident memory grows by."""
    dataset = megabyte_rows(2000).batch(20).prefetch()
    before = usage.megabytes("VmRSS")

    def measure():
        ids = []
        for number, batch in enumerate(dataset):
            ids += batch[:, 0].tolist()
            if number % 20 == 0:
                time.sleep(0.5)
                peak = usage.peak_megabytes()  # Workers may be gone at the end.
        require_each_once([ids], 2000)
        return max(peak, usage.peak_megabytes()) - before

    return metered(measure)


@contestant("cache-spill", "feedline")
def cache_past_budget():
    """How many megabytes anonymous memory grows by, while 2 GB are cached and read again."""
    megabyte_rows(1)
    before = usage.family_megabytes("RssAnon")

    def measure():
        dataset, peak = megabyte_rows(2000).cache().batch(4), 0.0
        for _ in range(2):
            ids = []
            for batch in dataset:
                ids += batch[:, 0].tolist()
                if len(ids) % 20 == 0:
                    peak = max(peak, usage.family_megabytes("RssAnon"))
            require_each_once([ids], 2000)
        dataset.close()
        return peak - before

    return metered(measure)


@contestant("cpu-budget", "numpy", function=crunch)
@contestant("cpu-budget", "python", function=compute)
def one_core(function):
    """The cores in use during the busiest half second of a new pipeline."""
    import feedline as fl

    def play():
        dataset = fl.Dataset.range(10**9).map(function, fl.AUTOTUNE).prefetch().with_options(fl.Options(cpu_budget=1))
        marks = [(time.perf_counter(), usage.cpu_seconds())]
        with iter(dataset) as elements:
            for number, element in enumerate(elements):
                require(element == number, "An element is missing.")
                if time.perf_counter() > marks[-1][0] + 0.5:
                    marks.append((time.perf_counter(), usage.cpu_seconds()))
                    if len(marks) > 6:
                        break
            busiest = max((cpu - cpu_before) / (now - before) for (before, cpu_before), (now, cpu) in pairwise(marks))
            return Sample(busiest, marks[-1][1] - marks[0][1])

    return play
