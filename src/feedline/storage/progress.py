"""Working through many files on threads, with a bar on a terminal."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from feedline.storage.files import is_remote

_Result = TypeVar("_Result")

QUIET_SECONDS = 1.0
_LOCAL_THREADS = 8
_REMOTE_THREADS = 16


class _AbandonedError(BaseException):
    pass


class _Current(threading.local):
    report: Callable[[float], None] | None = None


_current = _Current()


def report(fraction: float) -> None:
    """Tells how much of this thread's file is done. It raises if the work is no longer wanted."""
    if _current.report:
        _current.report(fraction)


def for_each_file(work: Callable[[str], _Result], paths: Sequence[str], at_once: bool = True) -> list[_Result]:
    from concurrent.futures import ThreadPoolExecutor

    if not at_once:
        return list(map(work, paths))
    fractions = [0.0] * len(paths)
    finished = threading.Event()

    def run(number: int) -> _Result:
        def note(fraction: float) -> None:
            if finished.is_set():
                raise _AbandonedError
            fractions[number] = fraction

        _current.report = note
        note(0.0)
        result = work(paths[number])
        note(1.0)
        return result

    threads = _REMOTE_THREADS if any(map(is_remote, paths)) else _LOCAL_THREADS
    with ThreadPoolExecutor(threads + 1 if _on_terminal() else threads, "feedline-index") as pool:
        try:
            if _on_terminal():
                pool.submit(_show_progress, fractions, finished)
            return list(pool.map(run, range(len(paths))))
        finally:
            finished.set()


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _show_progress(fractions: list[float], finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("Indexing records", total=len(fractions))
        while True:
            bar.update(task, completed=sum(fractions), refresh=True)
            if finished.wait(0.1):
                return
