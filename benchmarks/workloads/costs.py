"""Fixed costs: importing, resuming and keeping statistics."""

import json
import multiprocessing
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice
from statistics import median
from unittest.mock import patch

from benchmarks import data
from benchmarks.timing import Sample, contestant, metered, require
from benchmarks.workloads.memory import arrays_pipeline
from benchmarks.workloads.records import tabular_pipeline

IMPORTING = """
import time
start = time.perf_counter()
import {module}
milliseconds, cpu = 1000 * (time.perf_counter() - start), time.process_time()
kilobytes = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print([milliseconds, cpu, kilobytes * 1024 / 1e6])
"""


@contestant("import", "feedline", module="feedline")
@contestant("import", "numpy", module="numpy")
def importing(module):
    """Milliseconds, as the median of several new interpreters."""

    def play():
        command = [sys.executable, "-c", IMPORTING.format(module=module)]
        milliseconds, cpu, peak = map(median, zip(*(json.loads(subprocess.check_output(command)) for _ in range(7))))
        return Sample(milliseconds, cpu, peak_megabytes=peak)

    return play


def million_shuffled():
    return tabular_pipeline(data.files("tenfold")[: data.SHARDS // 2], buffer_size=None).prefetch()


def resume_here(state, expected):
    import feedline  # noqa: F401 (the import has a benchmark of its own)

    def measure():
        start = time.perf_counter()
        with million_shuffled().iterate(state=state) as batches:
            require(next(batches)["id"].tolist() == expected, "It resumed at another batch.")
            return time.perf_counter() - start

    return metered(measure)()


@contestant("resume", "feedline")
def resuming():
    """Seconds from building the pipeline to its first batch, in a new process."""
    with iter(million_shuffled()) as batches:
        deque(islice(batches, 900_000 // 1024), 0)
        state, expected = batches.state_dict(), next(batches)["id"].tolist()

    def play():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(resume_here, state, expected).result()

    return play


@contestant("statistics", "tabular", build=lambda: tabular_pipeline(data.files("tabular")).repeat(5))
@contestant("statistics", "arrays", build=lambda: arrays_pipeline().repeat(40))
def statistics_share(build):
    """The percentage of a run's CPU time that recording takes.

    It is too small to show as the difference of two runs, so one run's recording calls are logged and timed alone.
    """
    from feedline.engine import cursor, statistics

    dataset = build().prefetch()
    recorders = [(cursor.Context, "record"), (statistics.Statistics, "note_progress"), (cursor, "perf_counter")]

    def logged(function, calls):
        def call(*arguments):
            calls.append((function, arguments))
            return function(*arguments)

        return call

    def measure():
        calls = []
        with ExitStack() as patches:
            for owner, name in recorders:
                patches.enter_context(patch.object(owner, name, logged(getattr(owner, name), calls)))
            deque(dataset, 0)
        start = time.process_time()
        for function, arguments in calls:
            function(*arguments)
        recording, start = time.process_time() - start, time.process_time()
        deque(dataset, 0)
        return 100 * recording / (time.process_time() - start)

    return metered(measure)
