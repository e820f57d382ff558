"""Moving an AUTOTUNE function to processes. The policy has its own tests; here it is told to want them."""

import itertools
import os
import random
import threading
from dataclasses import replace

import numpy as np
import pytest

import feedline as fl
from feedline.functions.copies import LARGEST_COPY
from feedline.workers import tuner
from tests.support import nothing_left_behind


@pytest.fixture(autouse=True)
def wanting_processes(monkeypatch):
    def decide(state, sample, limits):
        executor = "process" if limits.may_use_processes else "thread"
        return replace(state, settings=state.settings._replace(workers=1, executor=executor))

    monkeypatch.setattr(tuner, "decide", decide)


def refusal(stage):
    return next((note for note in stage.notes if note.startswith("It stays on threads")), None)


def run_until_settled(function):
    """The outputs so far, and the stage's report once it is on processes or has said why not."""
    found = []
    with nothing_left_behind(), iter(fl.Dataset.counter().map(function, fl.AUTOTUNE)) as elements:
        while True:
            found += itertools.islice(elements, 5000)
            stage = elements.report().stages[1]
            if refusal(stage) or stage.counts.get("bytes_moved"):
                return [*found, *itertools.islice(elements, 20_000)], stage


def test_a_pure_function_moves_with_no_element_lost():
    found, stage = run_until_settled(lambda x: int(x) * 2)
    assert stage.executor == "process"
    assert found == list(range(0, 2 * len(found), 2))


def test_a_counter_keeps_counting_on_threads():
    counter = itertools.count()
    found, stage = run_until_settled(lambda x: next(counter))
    assert "`counter`" in refusal(stage)
    assert len(set(found)) == len(found)


def recording():
    seen = set()
    return lambda x: seen.add(int(x) % 2)


def holding_a_lock():
    lock = threading.Lock()
    return lambda x: lock.locked()


def holding_much():
    table = np.zeros(LARGEST_COPY + 1, np.uint8)
    return lambda x: table[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (recording, "changes `seen`"),
        (holding_a_lock, "does not pickle"),
        (holding_much, "more than 128 MB"),
        (lambda: lambda x: os.getpid(), "another result"),
    ],
)
def test_it_stays_on_threads_and_says_why(make, reason):
    _, stage = run_until_settled(make())
    assert stage.executor == "thread"
    assert reason in refusal(stage)


def test_draws_stay_the_same_across_the_move():
    rng = np.random.default_rng()

    def draw(x):
        return rng.random() + random.random()

    found, stage = run_until_settled(draw)
    assert stage.executor == "process"
    asked = fl.Dataset.counter().map(draw, 1, executor="process")
    assert found == list(itertools.islice(asked, len(found)))


def test_a_change_that_only_a_late_element_makes_undoes_the_move():
    class Watcher:
        last = late = None

        def __call__(self, x):
            if self.late is not None and x >= self.late:
                self.last = int(x)
            return x

    watcher = Watcher()
    with iter(fl.Dataset.counter().map(watcher, fl.AUTOTUNE)) as elements:
        found = []
        while not elements.report().stages[1].counts.get("bytes_moved"):
            found += itertools.islice(elements, 5000)
        watcher.late = len(found) + 300_000
        found += itertools.islice(elements, 400_000)
        stage = elements.report().stages[1]
    assert found == list(range(len(found)))
    assert watcher.last >= found[-1]
    assert stage.executor != "process"
    assert "changes `self`" in refusal(stage)


def test_a_number_of_workers_become_processes_for_a_function_that_threads_cannot_share(monkeypatch):
    monkeypatch.undo()

    def draw(x):
        return sum(range(20_000)) * random.random()

    with iter(fl.Dataset.counter().map(draw, 2)) as elements:
        while (stage := elements.report().stages[1]).executor != "process":
            next(elements)
    assert stage.workers == 2
