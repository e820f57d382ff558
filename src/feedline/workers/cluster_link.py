"""This process's link to Ray: connecting, waiting for a task, and noticing that the cluster runs none."""

from __future__ import annotations

import atexit
import os
import threading
import uuid
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

from feedline.engine.origin import Origin
from feedline.engine.scope import Scope
from feedline.errors import WorkerError

_Result = TypeVar("_Result")
_PATIENCE_VARIABLE = "FEEDLINE_RAY_PATIENCE"
_PATIENCE_SECONDS = 300.0  # An autoscaler takes minutes to bring up a node.
_WARNING_SECONDS = 15.0

# Names this process to the workers, which it may share with other ranks.
SENDER = f"feedline-{uuid.uuid4().hex}"
_connecting = threading.Lock()
# Ray kills a process that calls it during shutdown. So every call holds this lock, and none starts during exit.
calling = threading.RLock()
_exiting = threading.Event()


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise ImportError("executor=\"ray\" needs Ray: pip install 'feedline[ray]'") from error
    return ray


def connect(scope: Scope) -> None:
    """Keeps the program's connection, or else makes one as `ray.init` does, to a new local cluster if need be."""
    connected: Future[None] = Future()
    threading.Thread(target=_connect, args=(connected,), name="ray-owner", daemon=True).start()
    wait_for(connected, scope)


def _connect(connected: Future[None]) -> None:
    ray = import_ray()
    try:
        with _connecting:
            if owner := not ray.is_initialized():
                os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
                ray.init(include_dashboard=False)
            atexit.unregister(_leave)
            atexit.register(_leave)  # Registered after Ray's own handlers, so that it runs before them.
    except BaseException as error:
        connected.set_exception(error)
        return
    connected.set_result(None)
    if owner:  # Linux kills the processes that Ray started as soon as the thread that started them ends.
        threading.Event().wait()


def _leave() -> None:
    with calling:
        _exiting.set()


def is_up() -> bool:
    """Whether Ray may be called.

    Check this before each call, with `calling` held. After a shutdown, a call would start a new cluster.
    """
    return not _exiting.is_set() and bool(import_ray().is_initialized())


def check_up() -> None:
    if not is_up():
        raise WorkerError("Ray was shut down while an iterator used it. Close the iterator before ray.shutdown().")


def wait_for(future: Future[_Result], scope: Scope, watchdog: Watchdog | None = None) -> _Result:
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    scope.watch(woken.set)
    since = monotonic()
    try:
        while not woken.wait(watchdog.interval if watchdog else None):
            assert watchdog
            watchdog.check(since)
    finally:
        scope.unwatch(woken.set)
    scope.check()
    Watchdog.heard = monotonic()
    return future.result()


class Watchdog:
    """Tells a slow task from one that never starts. The two look alike to Ray's caller.

    While a job runs, its worker writes a heartbeat under `SENDER` in Ray's key-value store every `interval` seconds.
    """

    # These are shared by the whole process, since one stage's tasks may be waiting for another's.
    heard = 0.0
    _asked = 0.0
    _beat: bytes | None = None

    def __init__(self, origin: Origin) -> None:
        self._origin, self._patience = origin, _patience()
        self.interval = min(self._patience, _WARNING_SECONDS) / 5

    def check(self, since: float) -> None:
        """Warns, and later raises, if no worker has been heard from since a task was submitted at `since`."""
        with calling:
            check_up()
            if monotonic() - Watchdog._asked > self.interval / 2:
                _listen()
            silence = monotonic() - max(since, Watchdog.heard)
            if silence < min(self._patience, _WARNING_SECONDS):
                return
            problem = f"No task of {self._origin} has run for {silence:.0f} s, as {_shortage()}"
        if silence >= self._patience:
            raise WorkerError(f"{problem} To wait longer, set {_PATIENCE_VARIABLE} to a number of seconds.")
        self._origin.warn("starved", f"{problem} It will wait {self._patience:g} s in all.", RuntimeWarning)


def _patience() -> float:
    given = os.environ.get(_PATIENCE_VARIABLE) or _PATIENCE_SECONDS
    try:
        if float(given) >= 1:
            return float(given)
    except ValueError:
        pass
    raise ValueError(f"{_PATIENCE_VARIABLE} must be a number of seconds, 1 or more, not {given!r}.")


def _listen() -> None:
    from ray.experimental.internal_kv import _internal_kv_get

    beat = _internal_kv_get(SENDER)
    Watchdog._asked = monotonic()
    if beat != Watchdog._beat:
        Watchdog._beat, Watchdog.heard = beat, monotonic()


def _shortage() -> str:
    ray = import_ray()
    free, total = ray.available_resources().get("CPU", 0), ray.cluster_resources().get("CPU", 0)
    if free >= 1:
        return f"Ray starts none, though {free:g} of its {total:g} CPUs are free. Its logs may say why."
    return (
        f"the Ray cluster has no free CPU ({total:g} in all). Unless its workers are still starting, "
        "add a node, or leave some CPUs outside the actors and placement groups that hold them."
    )
