"""Runs a task on a Ray cluster: one plain Ray task for each job, which Ray places."""

from __future__ import annotations

import itertools
import operator
import os
import sys
import threading
from typing import Any

from feedline.engine.origin import Origin
from feedline.engine.scope import Cancelled, Scope
from feedline.errors import WorkerError
from feedline.workers import cluster_link as link
from feedline.workers.cluster_entries import Actors, task_entry
from feedline.workers.cluster_worker import PACKAGE_ADVICE, Header, Reply, from_buffers, lacking
from feedline.workers.mappings import UnmappableError
from feedline.workers.mirror import Mirror
from feedline.workers.pickling import Buffers, TransportError, pack, to_buffers, unpack
from feedline.workers.retries import WorkerDied, run_with_retries
from feedline.workers.task import Job, Outcome, Task

_numbers = itertools.count()
_open_numbers: set[int] = set()  # The numbers of the tasks in use. Workers drop their copies of all others.


def _as_buffers(what: str, value: Any) -> Buffers:
    try:
        return to_buffers(pack(value))
    except Exception as error:
        raise TransportError(f"{what} cannot be pickled for Ray ({error}). Leave that out.") from error


def _nbytes(parts: Buffers | None) -> int:
    return sum(map(len, parts or ()))


class Cluster:
    """One stage's use of the cluster for one pass."""

    def __init__(self, task: Task, origin: Origin) -> None:
        self._ray, self._origin, self._watchdog = link.import_ray(), origin, link.Watchdog(origin)
        self._task, self._mirror = task, Mirror(task, environment={}, other_host=True)
        self._sent: tuple[Any, Any] = None, None
        self._stored: tuple[int, Any] | None = None  # The task's number, and its place in the object store.
        self._storing = threading.Lock()
        self._folder, self._path = os.getcwd(), [os.path.abspath(folder) for folder in sys.path]
        self._actors = Actors()
        self._closed = False

    def run(self, job: Job, scope: Scope) -> Outcome:
        try:
            return self._run(job, scope)
        except UnmappableError:
            self._mirror.copy_mappings()
            return self._run(job, scope)

    def _run(self, job: Job, scope: Scope) -> Outcome:
        sent = _as_buffers("An element", job)
        moved = self._store_task(scope) + _nbytes(sent)
        return run_with_retries(
            lambda: self._outcome(self._ask(sent, scope, job.slot), job, moved),
            job,
            self._origin,
            "Ray workers",
            probe=lambda: _answer(self._ask(None, scope)),
        )

    def _outcome(self, reply: Reply, job: Job, moved: int) -> Outcome:
        outcome: Outcome = _answer(reply)
        outcome.moved = moved + _nbytes(reply.answer)
        self._task.learn(outcome)
        if outcome.error and (fault := self._fault_of_node(outcome.error, reply)):
            fault.__cause__ = outcome.error
            outcome.error, outcome.fatal = self._origin.blame(fault, job.first + outcome.consumed), True
        return outcome

    def keep_at_most(self, workers: int) -> None:
        """Does nothing, since Ray releases idle workers by itself."""

    def close(self, finished: bool) -> None:
        self._closed = True
        self._replace(None)
        with link.calling:
            if link.is_up():
                self._actors.drop()

    def _replace(self, stored: tuple[int, Any] | None) -> None:
        old, self._stored = self._stored, stored
        if old:
            _open_numbers.discard(old[0])

    def _store_task(self, scope: Scope) -> int:
        """Puts the task in Ray's object store if it is new or has changed, and returns the bytes stored.

        Each node fetches it once.
        """
        with self._storing:
            current = self._mirror.current()
            if self._closed or all(map(operator.is_, current, self._sent)):
                return 0
            unsent = to_buffers(pack(current))
            if self._stored is None:
                link.connect(scope)
            with link.calling:
                link.check_up()
                _open_numbers.add(number := next(_numbers))
                self._replace((number, self._ray.put(unsent)))
            self._sent = current
            if self._closed:
                self._replace(None)
            return _nbytes(unsent)

    def _ask(self, job: Buffers | None, scope: Scope, slot: int | None = None) -> Reply:
        errors = self._ray.exceptions
        try:
            reply = self._submit_and_wait(job, scope, slot)
        except errors.OutOfMemoryError as error:
            raise WorkerDied("by running a node out of memory.", starved=True) from error
        except (errors.WorkerCrashedError, errors.RayActorError) as error:
            raise WorkerDied("for a reason that Ray's logs give.") from error
        except (errors.NodeDiedError, errors.LocalRayletDiedError, errors.ObjectLostError) as error:
            raise WorkerDied(str(error), lost=True) from error
        except errors.RayError as error:
            raise WorkerError(f"Ray could not run {self._origin}: {error}") from error
        if isinstance(reply, str):
            raise WorkerError(f"{reply} {PACKAGE_ADVICE}")
        return Reply(*reply)

    def _submit_and_wait(self, job: Buffers | None, scope: Scope, slot: int | None) -> Any:
        version = sys.modules["feedline"].__version__
        with link.calling:
            if scope.cancelled or (stored := self._stored) is None:
                raise Cancelled
            number, task = stored
            header = Header(link.SENDER, number, list(_open_numbers), self._folder, self._watchdog.interval)
            link.check_up()
            actor = None if slot is None else self._actors.of(slot)
            reference = (task_entry() if actor is None else actor.serve).remote(
                version, self._path, tuple(header), task, job
            )
            future = reference.future()
        try:
            return link.wait_for(future, scope, self._watchdog)
        finally:
            if not future.done() or (actor is not None and future.exception()):
                with link.calling:
                    if link.is_up() and actor is not None:
                        self._actors.drop(actor)
                    elif link.is_up():  # Only a forced cancel stops a function that sleeps, or runs native code.
                        self._ray.cancel(reference, force=True)

    def _fault_of_node(self, error: BaseException, reply: Reply) -> WorkerError | None:
        """Returns a `WorkerError` if the node caused `error`, by lacking a package or a file.

        Good elements would fail there too, so `ignore_errors` must never skip it.
        """
        if isinstance(error, ImportError):
            return lacking(reply.host, error)
        for path in reply.unseen:
            if os.access(full := os.path.join(self._folder, path), os.R_OK):
                return WorkerError(
                    f"A Ray worker on {reply.host} cannot see {full!r}, though this process can. "
                    "Put it on storage that every node mounts at that path, or give a URL such as s3://."
                )
        return None


def _answer(reply: Reply) -> Any:
    try:
        answer = unpack(from_buffers(reply.answer))
    except Exception as error:
        raise TransportError(f"A Ray worker's result cannot be unpickled ({error!r}). Return plain data.") from error
    if isinstance(answer, BaseException):
        raise answer
    return answer
