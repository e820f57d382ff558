"""Closing: from a signal's handler, with stuck functions, and with workers that have children."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from feedline import Dataset
from feedline.engine import scope
from tests.support import eventually, gone, run_script, start_script

PIPELINES = [
    "ds.map(slow)",
    "ds.map(slow, 2).prefetch(2)",
    "ds.map(slow, 2, executor='process')",
    "ds.map(lambda x: slow(x) + 0 * np.random.randint(9)).prefetch(2)",
    "ds.interleave(lambda x: fl.Dataset.from_tensors(x).map(slow), 2, 1, 2)",
    "fl.Dataset.from_generator(lambda: map(slow, range(40))).cache()",
]


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_signals_handler_saves_and_closes(pipeline, tmp_path):
    script = f"""
        import psutil, signal, threading
        def slow(x):
            if x == 20 and not os.path.exists("signalled"):
                open("signalled", "w").close()
                os.kill(trainer, signal.SIGTERM)
                time.sleep(0.3)
            return x
        def save(*_):
            states.append(elements.state_dict())
            elements.close()
        trainer, states, ds = os.getpid(), [], fl.Dataset.range(40)
        ds = {pipeline}
        signal.signal(signal.SIGTERM, save)
        seen = list(elements := iter(ds))
        left = threading.active_count(), psutil.Process().children()
        print(*left, elements.state_dict() == states[0], seen + list(ds.iterate(state=states[0])) == list(range(40)))
    """
    assert run_script(tmp_path, script) == ("1 [] True True\n", "")


@pytest.mark.parametrize("ending", ["close", "error"])
def test_stuck_stages_share_one_wait(ending, monkeypatch):
    monkeypatch.setattr(scope, "PATIENCE_SECONDS", 0.5)
    release, stuck, waits, join = threading.Event(), threading.Semaphore(0), [], threading.Thread.join

    def block(x):
        if x:
            stuck.release()
            release.wait()

    monkeypatch.setattr(threading.Thread, "join", lambda self, seconds: (waits.append(seconds), join(self, seconds)))
    failing = Dataset.range(9).map(lambda x: 1 // (1 - int(x)))
    elements = iter(Dataset.zip(failing, *(Dataset.range(9).map(block, 1) for _ in range(3))))
    next(elements)
    for _ in range(3):
        stuck.acquire()
    if ending == "error":
        with pytest.raises(ZeroDivisionError):
            next(elements)
    elements.close()
    release.set()
    assert len(waits) == 3
    assert sum(waits) <= 0.5


def test_closing_returns_while_another_thread_is_stuck_in_a_function(monkeypatch):
    monkeypatch.setattr(scope, "PATIENCE_SECONDS", 0.1)
    entered, release, found = threading.Event(), threading.Event(), []
    elements = iter(Dataset.range(9).map(lambda x: (entered.set(), release.wait())))
    reader = threading.Thread(target=found.extend, args=[elements])
    reader.start()
    entered.wait()
    elements.close()
    release.set()
    reader.join()
    assert found == []


def start_a_child(_):
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid


def test_a_workers_children_end_with_it():
    ds = Dataset.range(1).map(start_a_child, 1, executor="process")
    (child,) = ds
    assert not gone(child)
    ds.close()
    eventually(lambda: gone(child))


def test_a_workers_children_end_when_the_trainer_is_killed(tmp_path):
    script = """
        import subprocess
        ds = fl.Dataset.range(1).map(lambda _: subprocess.Popen(["sleep", "600"]).pid, 1, executor="process")
        print(*ds)
        time.sleep(600)
    """
    trainer = start_script(tmp_path, script)
    child = int(trainer.stdout.readline())
    os.kill(trainer.pid, signal.SIGKILL)
    trainer.communicate()
    eventually(lambda: gone(child))
