"""Runs a task in worker processes. They are started afresh, never forked, and never run `__main__`."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from feedline.engine.origin import Origin, State
from feedline.engine.scope import Cancelled, Scope
from feedline.errors import WorkerError
from feedline.workers import channel
from feedline.workers.mirror import Mirror
from feedline.workers.native_threads import SERIAL_ENVIRONMENT
from feedline.workers.pickling import Pickled, TransportError, pack, unpack
from feedline.workers.retries import ATTEMPTS, WorkerDied, run_with_retries
from feedline.workers.task import Job, Outcome, Task

_BOOT = "import sys; sys.path[:] = sys.argv[3:]; import feedline.workers.worker as w; w.main(*map(int, sys.argv[1:3]))"
_POLL_MILLISECONDS = 10
# The user's own environment overrides these.
_DEFAULT_ENVIRONMENT = {
    # Workers must agree on the hashes of strings, and so on the order of a set.
    "PYTHONHASHSEED": str(int.from_bytes(os.urandom(3))),
    # Huge pages for the heap. They speed up code that makes many small objects, as a tokenizer does.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Worker:
    """One process. It ends when this object does."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._connection, theirs = socket.socketpair()
        self._connection.settimeout(None)
        lifeline, held = os.pipe()
        self._held = open(held, "wb", buffering=0)  # noqa: SIM115
        with theirs, open(lifeline, "rb", buffering=0):
            shared = theirs.fileno(), lifeline
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, *map(str, shared), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=shared,
                env={**_DEFAULT_ENVIRONMENT, **os.environ, **environment},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
            )
        self.surroundings: object = None
        self.load: object = None
        self.slot: int | None = None
        self._owes_answer = False
        self.close = weakref.finalize(self, _end, self._process, self._connection, self._held)
        _workers.add(self)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Pickled, scope: Scope, starting: bool = False) -> tuple[Any, int]:
        """Sends a request, and returns the answer and the bytes moved. Cancelling the scope kills the worker.

        A worker that is `starting` is not killed. Otherwise a pass that is shorter than the worker's imports would
        never get one.
        """
        kill = self._process.kill
        try:
            if self._owes_answer:
                self._await_answer(scope)
                channel.receive(self._connection)
            scope.watch(kill)
            channel.send(self._connection, request)
            if starting:
                scope.unwatch(kill)
                self._await_answer(scope)
            pickled = channel.receive(self._connection)
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self.close()
            scope.check()
            code = self._process.returncode
            how = f"exit status {code}" if code >= 0 else signal.Signals(-code).name
            if how == "SIGKILL":
                raise WorkerDied("with SIGKILL. SIGKILL often means that memory ran out.", starved=True) from None
            raise WorkerDied(f"with {how}.") from None
        except Cancelled:
            raise
        except BaseException:
            self.close()  # Half a message may be left on the connection.
            raise
        finally:
            scope.unwatch(kill)
        try:
            answer = unpack(pickled)
        except Exception as error:
            raise TransportError(f"A worker's result cannot be unpickled ({error!r}). Return plain data.") from error
        if isinstance(answer, BaseException):
            raise answer
        return answer, request.nbytes + pickled.nbytes

    def _await_answer(self, scope: Scope) -> None:
        self._owes_answer = True
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        while not poll.poll(_POLL_MILLISECONDS):
            scope.check()
        self._owes_answer = False

    def disown(self) -> None:
        """Lets go of the worker in a forked child, which must neither end it nor keep it alive."""
        self.close.detach()
        self._connection.close()
        self._held.close()
        self._process.returncode = 0


def _end(process: subprocess.Popen[bytes], connection: socket.socket, lifeline: Any) -> None:
    # The process group includes the worker's children. macOS refuses to signal a group whose processes have all ended.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    connection.close()
    lifeline.close()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def _disown_all() -> None:
    for worker in list(_workers):
        worker.disown()


os.register_at_fork(after_in_child=_disown_all)


def _pop_alive(workers: list[Worker]) -> Worker | None:
    """Pops a live worker, if any. One that was killed while idle is discarded, since no element is to blame."""
    with contextlib.suppress(IndexError):
        while not (worker := workers.pop()).alive:
            worker.close()
        return worker
    return None


@dataclass
class _Spare(State):
    """The workers that a finished pass left for the next."""

    workers: list[Worker] = field(default_factory=list)

    def release(self) -> None:
        while worker := _pop_alive(self.workers):
            worker.close()


class Processes:
    """The worker processes of one stage for one pass. After a finished pass they are kept for the next."""

    def __init__(self, task: Task, origin: Origin, environment: dict[str, str] | None = None) -> None:
        self._task, self._origin, self._environment = task, origin, SERIAL_ENVIRONMENT | (environment or {})
        self.mirror = Mirror(task, environment=self._environment)
        self._spare = origin.state(_Spare)
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy = 0
        self._most = sys.maxsize
        self._closed = False

    def __len__(self) -> int:
        return len(self._idle) + self._busy

    def add_worker(self, scope: Scope) -> None:
        self._adopt(self._start(scope))

    def keep_at_most(self, workers: int) -> None:
        with self._lock:
            self._most = workers
            while self._idle and len(self) > workers:
                self._idle.pop().close()

    def ask(self, request: Pickled, scope: Scope, slot: int | None = None) -> tuple[Any, int]:
        with self._lock:
            worker = _pop_alive(self._idle) if slot is None else self._pop_for(slot)
            self._busy += 1
        try:
            worker = worker or self._start(scope)
            worker.slot = worker.slot if slot is None else slot
            self._update(worker, scope)
            return worker.ask(request, scope)
        finally:
            self._release(worker)

    def run(self, job: Job, scope: Scope) -> Outcome:
        try:
            request = pack(("run", job))
        except Exception as refusal:
            advice = 'Leave that out, or use executor="thread".'
            raise TransportError(f"An element cannot be pickled ({refusal}). {advice}") from refusal

        def attempt() -> Outcome:
            outcome, moved = self.ask(request, scope, job.slot)
            outcome.moved = moved
            self._task.learn(outcome)
            return outcome  # type: ignore[no-any-return]

        return run_with_retries(attempt, job, self._origin, "workers")

    def close(self, finished: bool) -> None:
        with self._lock:
            self._closed = True
            workers, self._idle = self._idle, []
        if finished:
            for worker in workers:
                worker.surroundings = worker.load = worker.slot = None
            self._spare.workers.extend(workers)
        else:
            for worker in workers:
                worker.close()
            self._spare.release()

    def _pop_for(self, slot: int) -> Worker | None:
        """Pops the idle worker that serves this slot, or else one that has no slot."""
        fitting = [worker for wanted in (None, slot) for worker in self._idle if worker.slot == wanted]
        found = _pop_alive(left := fitting.copy())
        self._idle = [worker for worker in self._idle if worker in left or worker not in fitting]
        return found

    def _start(self, scope: Scope) -> Worker:
        """A worker with the task loaded: one that an earlier pass left, or a new one."""
        for _ in range(ATTEMPTS):
            if self._closed:
                raise Cancelled
            worker = _pop_alive(self._spare.workers) or Worker(self._environment)
            try:
                self._update(worker, scope, starting=True)
            except Cancelled:
                self._adopt(worker)
                raise
            except BaseException as error:
                worker.close()
                if not isinstance(error, WorkerDied):
                    raise
                cause = str(error)
            else:
                return worker
        raise WorkerError(f"The workers of {self._origin} end as they start, {cause} Their output may say why.")

    def _update(self, worker: Worker, scope: Scope, starting: bool = False) -> None:
        surroundings, load = self.mirror.current()
        if worker.surroundings is not surroundings:
            worker.ask(pack(("imitate", surroundings)), scope, starting)
            worker.surroundings = surroundings
        if worker.load is not load:
            worker.ask(pack(("load", load)), scope, starting)
            worker.load = load

    def _adopt(self, worker: Worker) -> None:
        with self._lock:
            self._busy += 1
        self._release(worker)

    def _release(self, worker: Worker | None) -> None:
        with self._lock:
            self._busy -= 1
            if worker and worker.alive and not self._closed and len(self) < self._most:
                self._idle.append(worker)
                return
        if worker:
            worker.close()
