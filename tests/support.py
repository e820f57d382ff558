"""What many tests of the engine share."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager

import psutil

import feedline as fl
from feedline.iterator import Iterator


def ints(elements):
    return [int(element) for element in elements]


def unrewritten(ds):
    """An iterator over the next pass with every optional rewrite off."""
    return Iterator(ds._stage, rewrite=False)


def until_error(iterator):
    """The elements before the first error, and that error."""
    found = []
    try:
        found.extend(iterator)
    except Exception as error:
        return found, error
    return found, None


def holdings():
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("feedline")]
    workers = [child.pid for child in psutil.Process().children() if "feedline.workers.worker" in _command(child)]
    return threads, workers, len(os.listdir("/proc/self/fd"))


def _command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


@contextmanager
def nothing_left_behind():
    from feedline.workers.budget import ledger

    before = holdings()
    if before[0] or before[1]:
        gc.collect()
        before = holdings()
    read_ahead = ledger.read_ahead
    yield
    after = holdings()
    assert after[:2] == before[:2]
    assert after[2] <= before[2]
    assert ledger.read_ahead <= read_ahead


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=60):
    """Waits for something that another thread or process brings about. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_script(folder, text, *arguments, **options):
    """Runs `text` as a user's unguarded script, with `fl` and `np` imported."""
    path = folder / "script.py"
    source = "import os, sys, json, time\nimport numpy as np\nimport feedline as fl\n" + textwrap.dedent(text)
    if not path.exists() or path.read_text() != source:
        path.write_text(source)
    command = [sys.executable, "-B", "-u", str(path), *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run_script(folder, text, *arguments, **options):
    process = start_script(folder, text, *arguments, **options)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out, err


def write_numbers(path, numbers, **options):
    return fl.io.write_tfrecords([b"%d" % number for number in numbers], path, **options)
