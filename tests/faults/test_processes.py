"""Real worker processes, and real kills."""

import gc
import os
import random
import resource
import signal
import threading

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.elements.chunk import Columns
from tests.support import eventually, gone, holdings, ints, nothing_left_behind, run_script, start_script, until_error


def in_processes(ds, function, workers=2):
    return ds.map(function, workers, executor="process")


def test_an_unguarded_script_runs_once_and_keeps_its_classes(tmp_path):
    script = """
        print("started")
        scale = 3
        class Odd(Exception):
            def __init__(self, number, why):
                super().__init__(f"{number} {why}")
                self.number = number
        class Box:
            def scaled(self):
                return scale
        def check(x):
            if x == 3:
                raise Odd(int(x), "is odd")
            return Box()
        try:
            for box in fl.Dataset.range(9).map(lambda x: check(x), 2, executor="process"):
                scale += 1
                print(type(box) is Box, box.scaled())
        except Odd as error:
            print(error, error.number, "in check" in str(error.__cause__), "element 3" in error.__notes__[0])
    """
    out, err = run_script(tmp_path, script)
    assert (out, err) == ("started\nTrue 4\nTrue 5\nTrue 6\n3 is odd 3 True True\n", "")


def test_workers_outlive_an_epoch_see_changes_and_end_with_the_dataset():
    with nothing_left_behind():
        setting = {"scale": 1}
        ds = in_processes(Dataset.range(9), lambda x: (os.getpid(), x * setting["scale"]), 1)
        pid = next(iter(list(ds)))[0]
        setting["scale"] = 2
        assert list(ds) == [(pid, 2 * x) for x in range(9)]
        del ds
        gc.collect()


def test_leaving_early_ends_the_workers():
    ds = in_processes(Dataset.counter(), abs)
    with nothing_left_behind():
        for _ in ds:
            break


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_die_with_their_parent(tmp_path, how):
    script = """
        def stuck(x):
            print(os.getpid(), flush=True)
            return sum(range(10**15))  # Never gives up the GIL.
        list(fl.Dataset.range(1).map(stuck, 2, executor="process").prefetch(2))
    """
    parent = start_script(tmp_path, script, start_new_session=True)
    worker = int(parent.stdout.readline())
    os.killpg(parent.pid, how)
    _, err = parent.communicate()
    eventually(lambda: gone(worker))
    assert err.count("Traceback") == (how == signal.SIGINT)


def test_ctrl_c_closes_the_iterator_and_keeps_its_state(tmp_path):
    script = """
        import psutil, threading
        ds = fl.Dataset.range(10**9).map(lambda x: time.sleep(0.05) or x, 2, executor="process").map(int, 2).prefetch(2)
        elements, seen = iter(ds), []
        try:
            seen.append(next(elements))
            print("running")
            seen.extend(elements)
        except KeyboardInterrupt:
            elements.close()
        left = threading.active_count(), psutil.Process().children()
        print(*left, next(ds.iterate(state=elements.state_dict())) - len(seen))
    """
    parent = start_script(tmp_path, script, start_new_session=True)
    assert parent.stdout.readline() == "running\n"
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate() == ("1 [] 0\n", "")


def test_a_killed_worker_costs_no_element():
    found = []
    with iter(in_processes(Dataset.range(300_000), lambda x: (os.getpid(), x))) as elements:
        for pid, x in elements:
            found.append(x)
            if x % 100_000 == 50 and not gone(pid):
                os.kill(pid, signal.SIGKILL)
    assert found == list(range(300_000))


def test_an_element_that_keeps_killing_workers_is_named():
    def deadly(x):
        if x == 700:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        return x

    ds = Dataset.range(1000).map(deadly, 1, executor="process", name="decode")
    found, error = until_error(iter(ds))
    assert ints(found) == list(range(700))
    assert isinstance(error, fl.WorkerError)
    assert all(part in str(error) for part in ("700", "'decode'", "SIGSEGV"))


def test_large_results_are_the_receivers_and_hold_no_descriptor():
    ds = in_processes(Dataset.range(300), lambda x: np.full(1 << 20, x % 256, np.uint8))
    list(ds.take(20))
    descriptors, shared = holdings()[2], os.listdir("/dev/shm")
    kept = list(ds)
    assert holdings()[2] <= descriptors + 2
    assert os.listdir("/dev/shm") == shared
    kept[0] += 7
    assert [int(array[-1]) for array in kept] == [7, *(x % 256 for x in range(1, 300))]
    ds.close()


def test_global_generators_are_seeded_for_each_element():
    def draw(x):
        return random.random(), np.random.random()

    one, two = (in_processes(Dataset.range(200), draw, workers) for workers in (1, 2))
    first = list(one)
    assert first == list(two)
    assert len({value for pair in first + list(one) for value in pair}) == 800
    one.close(), two.close()


def test_what_does_not_pickle_says_so():
    lock = threading.Lock()
    with pytest.raises(fl.WorkerError, match="captured, cannot be pickled"):
        list(in_processes(Dataset.range(2), lambda x: lock.locked()).ignore_errors())
    with pytest.raises(fl.WorkerError, match="result cannot be pickled"):
        list(in_processes(Dataset.range(2), lambda x: threading.Lock()))


def test_exit_with_live_iterators_is_quiet(tmp_path):
    script = """
        ds = fl.Dataset.range(10**12).map(abs, 2, executor="process").map(abs, 4).cache("cache", version=1).prefetch(4)
        kept = [iter(ds.interleave(lambda x: fl.Dataset.counter(), 2, 1, 2)) for _ in range(2)]
        print([int(next(elements)) for elements in kept])
    """
    out, err = run_script(tmp_path, script)
    assert (out, err) == ("[0, 0]\n", "")


@pytest.mark.parametrize("work", ["resize(image, (200, 200))", "parse(records, {})"])
def test_exit_while_a_daemon_thread_is_in_a_kernel(tmp_path, work):
    script = f"""
        import threading
        class SlowToFree:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        resize, image = fl.image.resize, np.zeros((500, 500, 3), np.uint8)
        parse, records = fl.io.parse_example, [fl.io.encode_example({{"x": 1}})] * 5000
        def spin():
            while True:
                {work}
                started.set()
        started = threading.Event()
        threading.Thread(target=spin, daemon=True).start()
        started.wait()
        sys.modules["slow"] = SlowToFree()
    """
    assert run_script(tmp_path, script) == ("", "")


def test_a_fork_after_iteration(tmp_path):
    script = """
        ds = fl.Dataset.range(50).map(abs, 1, executor="process").map(int, 2).prefetch(2)
        assert sum(ds) == 1225
        live = iter(ds.repeat(2))
        total = next(live)
        if os.fork() == 0:
            print("child", sum(ds))
            try:
                sum(live)
            except RuntimeError as error:
                print("fork" in str(error))
            sys.exit()
        print(os.wait()[1], total + sum(live))
    """
    out, _ = run_script(tmp_path, script)
    assert out == "child 1225\nTrue\n0 2450\n"


def test_global_draws_follow_the_pipelines_seed_and_differ_between_twin_stages():
    def draws(seed):
        source = Dataset.range(3).shuffle(seed=seed)
        return list(Dataset.zip(*(in_processes(source, lambda _: random.random(), 1) for _ in range(2))))

    first = draws(0)
    assert draws(0) == first
    assert len({value for pair in first + draws(1) for value in pair}) == 12


def test_ctrl_c_between_reading_a_chunk_and_keeping_it_leaves_no_hole(monkeypatch):
    ds = Dataset.range(50_000)
    elements = iter(ds)
    seen = [next(elements)]
    with monkeypatch.context() as patch:
        patch.setattr(Columns, "rows", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            seen.extend(elements)
    seen.extend(elements)
    assert seen + list(ds.iterate(state=elements.state_dict())) == list(range(50_000))


def test_a_child_exits_though_it_was_forked_while_a_window_was_locked(tmp_path):
    script = """
        import gc, signal, threading
        from feedline.workers.window import Window
        live = iter(fl.Dataset.counter().prefetch(2))
        next(live)
        (window,) = [each for each in gc.get_objects() if type(each) is Window]
        held, forked = threading.Event(), threading.Event()
        def hold():
            with window._lock:
                held.set()
                forked.wait()
        threading.Thread(target=hold).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(20)
            window.close()
            sys.exit()
        forked.set()
        print(os.wait()[1])
    """
    assert run_script(tmp_path, script)[0] == "0\n"
