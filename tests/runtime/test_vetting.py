"""Moving an AUTOTUNE function to processes. The policy has its own tests; here it is told to want them."""

import itertools
import os
import threading
from dataclasses import replace

import numpy as np
import pytest

import feedline as fl
from feedline.runtime import tuner, vetting
from tests.support import nothing_left_behind


@pytest.fixture(autouse=True)
def wanting_processes(monkeypatch):
    def decide(belief, sample, limits):
        executor = "process" if limits.may_use_processes else "thread"
        return replace(belief, settings=belief.settings._replace(workers=1, executor=executor))

    monkeypatch.setattr(tuner, "decide", decide)


def run_until_settled(function):
    """The outputs so far, and the stage's report once it is on processes or has said why not."""
    found = []
    with nothing_left_behind(), iter(fl.Dataset.counter().map(function, fl.AUTOTUNE)) as elements:
        while True:
            found += itertools.islice(elements, 5000)
            stage = elements.report().stages[1]
            if stage.notes or stage.counts.get("bytes_moved"):
                return [*found, *itertools.islice(elements, 100_000)], stage


def test_a_pure_function_moves_with_no_element_lost():
    found, stage = run_until_settled(lambda x: int(x) * 2)
    assert stage.executor == "process"
    assert found == list(range(0, 2 * len(found), 2))


def test_a_counter_keeps_counting_on_threads():
    counter = itertools.count()
    found, stage = run_until_settled(lambda x: next(counter))
    assert "changes what it captured" in stage.notes[0]
    assert len(set(found)) == len(found)


def seeded_generator():
    rng = np.random.default_rng(0)
    return lambda x: rng.random()


def holding_a_lock():
    lock = threading.Lock()
    return lambda x: lock.locked()


def holding_much():
    table = np.zeros(vetting.LARGEST_TASK + 1, np.uint8)
    return lambda x: table[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (seeded_generator, "changes what it captured"),
        (holding_a_lock, "does not pickle"),
        (holding_much, "more than 128 MB"),
        (lambda: lambda x: os.getpid(), "another result"),
    ],
)
def test_it_stays_on_threads_and_says_why(make, reason):
    _, stage = run_until_settled(make())
    assert stage.executor == "thread"
    assert reason in stage.notes[0]
