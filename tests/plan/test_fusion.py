"""Neighbouring functions share worker processes, and nothing but the speed shows it."""

import os
import random
import time

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.workers import tuner
from feedline.workers.settings import Settings
from tests.support import holdings, ints, nothing_left_behind, unrewritten, until_error


def procs(workers):
    return {"num_parallel_calls": workers, "executor": "process"}


def moved(iterator):
    return sum(stage.counts.get("bytes_moved", 0) for stage in iterator.report().stages)


@pytest.mark.parametrize("workers", [(2, 2), (1, 2)])
def test_data_crosses_once_and_workers_are_shared(workers):
    first, second = map(procs, workers)
    large = Dataset.range(40).map(lambda x: np.full(1 << 14, x), **first)
    ds = large.filter(lambda row: row[0] % 2, **second).map(lambda row: row + 1, **first)
    before, iterator, most = set(holdings()[1]), iter(ds), 0
    for number, row in enumerate(iterator):
        assert row[0] == 2 * number + 2
        most = max(most, len(set(holdings()[1]) - before))
    assert 1 <= most <= 2
    assert 1 <= moved(iterator) / (20 * 8 << 14) < 1.1


def test_a_function_that_is_called_in_order_keeps_its_own_worker():
    assert (
        "+"
        not in Dataset.counter().map(abs, 2, executor="process").map(abs, executor="process").explain().split("\n")[-1]
    )


def test_the_option_shares_processes_too():
    ds = Dataset.range(9).filter(bool, num_parallel_calls=2).map(abs, 3).with_options(fl.Options(executor="process"))
    assert "filter() + map()" in ds.explain()


def test_positions_are_those_of_separate_stages():
    ds = Dataset.range(30).filter(lambda x: x % 3, **procs(1)).map(lambda x: -x, **procs(2))
    assert "filter() + map()" in ds.explain()
    apart = Dataset.range(30).filter(lambda x: x % 3).map(lambda x: -x, 2)
    for saved, restored in (ds, apart), (apart, ds):
        with iter(saved) as iterator:
            head = [next(iterator) for _ in range(7)]
            state = iterator.state_dict()
        assert state["position"] == [7, [11, None]]
        assert head + list(restored.iterate(state=state)) == [-x for x in range(30) if x % 3]


@pytest.mark.parametrize("bad_for_filter", [70, 80])
def test_errors_keep_their_place_and_their_number(bad_for_filter):
    kept = Dataset.range(99).filter(lambda x: 1 // int(x - bad_for_filter) * 0 + x % 3, **procs(2))
    ds = kept.map(lambda x: {}[x] if x == 76 else x, **procs(2))
    with nothing_left_behind():
        (found, error), (expected, same) = until_error(iter(ds)), until_error(unrewritten(ds))
    assert found == expected
    assert type(error) is type(same) is (KeyError if bad_for_filter == 80 else ZeroDivisionError)
    assert error.__notes__[0] == same.__notes__[0]


def test_work_that_is_handed_back_after_a_filter_is_done_once():
    def turns_large(x):
        return np.full(1 << 19 if 300 <= x < 330 else 1, x)

    ds = Dataset.range(400).filter(lambda x: x % 3, **procs(1)).map(turns_large, **procs(1))
    assert [row[0] for row in ds] == [x for x in range(400) if x % 3]


def test_a_function_that_draws_is_not_fused_after_a_filter():
    kept = Dataset.counter().filter(bool, **procs(2))
    assert "filter() +" not in kept.map(lambda x: random.random(), **procs(2)).explain()
    assert "filter() +" not in kept.random_map(lambda x, rng: x, **procs(2)).explain()


@pytest.mark.parametrize("nested", [False, True])
def test_draws_that_the_code_hides_are_keyed_as_ever(nested):
    inner = "fl.Dataset.range(1).map(lambda x: __import__('random').random()).peek()"
    code = inner if nested else "__import__('random').random()"

    def build():
        kept = Dataset.range(120).filter(lambda x: x % 3, **procs(2))
        return kept.map(lambda x: eval(code, {"fl": __import__("feedline")}) if x > 40 else x, **procs(2))

    ds = build()
    assert "filter() + map()" in ds.explain()
    assert list(ds) == list(unrewritten(build()))
    assert "filter() + map()" not in ds.explain()


def test_batched_calls_after_a_fused_filter_are_nearly_full():
    ds = Dataset.range(4000).filter(lambda x: x % 4 == 0, **procs(1))
    sizes = ints(ds.map(lambda xs: [len(xs)] * len(xs), batched=50, **procs(1)))
    assert len(sizes) == 1000
    assert np.median(sizes) >= 40


class Place:
    """A process id that the tuner does not see, or it would find that a worker gives another result."""

    def __init__(self):
        self.pid = os.getpid()

    def __feedline_fingerprint__(self):
        return ""


def test_tuned_functions_share_processes_from_the_next_pass(monkeypatch):
    def to_processes(state, sample, limits):
        return tuner.replace(state, settings=Settings(2, "process"), trial=None)

    def note(row):
        time.sleep(0.002)
        return {"x": row["x"], "pids": (*row["pids"], Place())}

    monkeypatch.setattr(tuner, "decide", to_processes)
    rows = Dataset.range(300).map(lambda x: note({"x": x, "pids": ()}), fl.AUTOTUNE)
    ds = rows.filter(lambda row: note(row)["x"] % 2, num_parallel_calls=fl.AUTOTUNE).map(note, fl.AUTOTUNE)
    assert "map() + filter()" not in ds.explain()
    before = set(holdings()[1])
    for _ in range(100):
        found = list(ds)
        assert [row["x"] for row in found] == list(range(1, 300, 2))
        first, second = (place.pid for place in found[-1]["pids"])
        if first == second != os.getpid() and "map() + filter() + map()" in ds.explain():
            break
    assert first == second != os.getpid()
    assert "map() + filter() + map()" in ds.explain()
    assert len(set(holdings()[1]) - before) <= 2
