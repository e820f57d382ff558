"""The memory and CPU time of this process and its workers."""

import os
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def megabytes(field, pid="self"):
    """A line of /proc/PID/status, such as VmRSS. A process that has ended has none."""
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def _family_total(figure):
    total, me = 0.0, psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += figure(process)
    return total


def family_megabytes(field):
    return _family_total(lambda process: megabytes(field, process.pid))


def peak_megabytes():
    """From VmHWM, because `ru_maxrss` starts at the peak of the process that launched this one."""
    return family_megabytes("VmHWM")


@contextmanager
def anonymous_samples():
    """Yields a list that gains the anonymous megabytes every 10 ms, since the kernel keeps no peak of those."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.01):
            samples.append(family_megabytes("RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
    samples.append(family_megabytes("RssAnon"))


def cpu_seconds():
    """User and system time, with that of workers that have ended."""
    return _family_total(lambda process: sum(process.cpu_times()[:4]))


def workers_cpu_seconds():
    """The same without this process, whose own clock is finer than the ticks that these are counted in."""
    return _family_total(lambda process: sum(process.cpu_times()[2 if process.pid == os.getpid() else 0 : 4]))


def bytes_read():
    """What read calls have returned, from the page cache too. Pages of a mapped file would not count."""
    return _family_total(lambda process: process.io_counters().read_chars)
