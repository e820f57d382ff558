"""Order, back-pressure, errors and shutdown, with real threads."""

import sqlite3
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.workers.budget import ledger
from tests.support import eventually, ints, nothing_left_behind, until_error


def test_a_number_is_that_many_threads():
    together, threads = threading.Barrier(5), set()

    def meet(x):
        threads.add(threading.get_ident())
        return x if x >= 5 else together.wait(60) * 0 + x

    assert ints(Dataset.range(200).map(meet, 5)) == list(range(200))
    assert len(threads) == 5


def test_without_a_number_calls_come_in_order_on_the_callers_thread():
    calls = []
    list(Dataset.range(5000).map(lambda x: calls.append((x, threading.get_ident())) or x).batch(7).repeat(3))
    assert calls == [(x, threading.get_ident()) for x in range(5000)] * 3


def test_a_generator_stays_on_one_thread():
    def rows():
        database = sqlite3.connect(":memory:")
        try:
            for number in range(10**6):
                yield database.execute("select ?", (number,)).fetchone()[0]
        finally:
            database.close()
            closed.append(True)

    closed = []
    assert ints(Dataset.from_generator(rows).map(abs, 4).filter(lambda x: x % 2).take(999)) == list(range(1, 1998, 2))
    assert closed


def test_a_slow_element_does_not_idle_the_others():
    later_done = threading.Event()

    def work(x):
        if x == 0:
            assert later_done.wait(60)
        if x == 3:
            later_done.set()
        return x

    assert ints(Dataset.range(9).map(work, 2)) == list(range(9))


def test_unordered_elements_pass_a_slow_one_and_none_is_lost():
    free, found = threading.Event(), []
    for x in Dataset.range(500).map(lambda x: x or free.wait(60) * 0, 3, deterministic=False):
        found.append(x)
        free.set()
    assert found[0] != 0
    assert sorted(found) == list(range(500))


@pytest.mark.parametrize("workers", [None, 4, fl.AUTOTUNE])
def test_take_caps_reads_and_hides_later_errors(workers):
    calls = []
    ds = Dataset.range(10**6).map(lambda x: calls.append(x) or 1 // int(x < 96), workers).batch(32).prefetch(9).take(3)
    assert len(list(ds)) == 3
    assert sorted(calls) == list(range(96))


def test_prefetch_runs_ahead_by_its_number():
    elements = iter(Dataset.counter().prefetch(6))
    next(elements)
    eventually(lambda: elements.report().stages[0].elements >= 7)
    assert elements.report().stages[0].elements == 7


def test_read_ahead_shrinks_to_the_budget():
    before = ledger.read_ahead
    ds = Dataset.range(60).map(lambda x: np.zeros(10 << 20, np.uint8), 2).prefetch(50)
    peak = 0
    for _ in ds.with_options(fl.Options(ram_budget=60 << 20)):
        time.sleep(0.002)
        peak = max(peak, ledger.read_ahead - before)
    assert 0 < peak <= 70 << 20
    assert ledger.read_ahead <= before


def test_a_job_that_turns_slow_or_large_is_handed_back_in_order():
    def changing(x):
        if 20_000 <= x < 20_100:
            time.sleep(0.002)
        return x, np.zeros(1 << 20 if 30_000 <= x < 30_200 else 0, np.uint8)

    for workers in None, 3:
        assert [x for x, _ in Dataset.range(40_000).map(abs, workers).map(changing, workers)] == list(range(40_000))


@pytest.mark.parametrize("workers", [None, 3])
def test_an_error_follows_the_outputs_before_it_and_says_where(workers):
    with nothing_left_behind():
        ds = Dataset.range(9000).map(lambda x: 1 // int(x - 7777), workers, name="divide").map(abs, workers).prefetch(2)
        elements = iter(ds)
        found, error = until_error(elements)
    assert (len(found), type(error)) == (7777, ZeroDivisionError)
    (note,) = error.__notes__
    assert all(part in note for part in ("map 'divide'", "test_window.py:", "element 7777"))
    assert list(elements) == []
    assert elements.state_dict()["position"][0] == 7777


def test_of_two_fused_failures_the_earlier_element_wins():
    ds = Dataset.range(9000).map(lambda x: x if x != 7010 else {}[x]).map(lambda x: 1 // int(x - 7000))
    found, error = until_error(iter(ds))
    assert (len(found), type(error)) == (7000, ZeroDivisionError)


@pytest.mark.parametrize("workers", [None, 2])
def test_stop_iteration_from_a_function_is_not_the_end(workers):
    with pytest.raises(RuntimeError) as caught:
        list(Dataset.range(9).map(lambda x: next(iter(())), workers))
    assert isinstance(caught.value.__cause__, StopIteration)


def test_an_exit_on_a_worker_reaches_the_caller_and_is_not_ignored():
    with pytest.raises(SystemExit):
        list(Dataset.range(9).map(lambda x: exit_with(3), 2).ignore_errors())


def exit_with(code):
    raise SystemExit(code)


def test_ignored_errors_are_logged_and_limited(caplog):
    ds = Dataset.range(20).map(lambda x: x + 0 // int(x % 5), 2).ignore_errors(True, max_errors=2)
    found, error = until_error(iter(ds))
    assert ints(found) == [1, 2, 3, 4, 6, 7, 8, 9]
    assert "max_errors=2" in error.__notes__[-1]
    assert [record.getMessage()[:7] for record in caplog.records[:-1]] == ["Ignored"] * 2
    assert "skipped 2 elements" in caplog.records[-1].getMessage()


def test_ignoring_never_puts_a_zip_out_of_step():
    failing = Dataset.range(50).map(lambda x: x + 0 // int(x % 7), 2).prefetch(2).map(abs)
    pairs = list(Dataset.zip(failing, Dataset.range(50)).ignore_errors())
    assert [(a, b) for a, b in pairs] == [(x, x) for x in range(50) if x % 7]
    with pytest.raises(ZeroDivisionError) as caught:
        list(Dataset.zip(failing.batch(2), Dataset.range(50).batch(2)).ignore_errors())
    assert "Zip first" in caught.value.__notes__[-1]


def test_threads_may_share_an_iterator():
    elements, found = iter(Dataset.range(30_000).map(int, 2)), [[], [], []]
    threads = [threading.Thread(target=part.extend, args=[elements]) for part in found]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(x for part in found for x in part) == list(range(30_000))


def test_closing_from_another_thread_frees_a_waiting_reader():
    with nothing_left_behind():
        elements = iter(Dataset.counter().map(abs, 2).filter(lambda x: False).prefetch(1))
        reader = threading.Thread(target=list, args=[elements])
        reader.start()
        eventually(lambda: elements.report().stages[0].elements)
        elements.close()
        reader.join()
