"""Where a task runs: in the calling thread, in a process, or on a cluster. Each is one blocking call."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from feedline.engine.origin import Origin
from feedline.engine.scope import Scope
from feedline.workers.task import Job, Outcome, Refusal, Task

if TYPE_CHECKING:
    from feedline.workers.process_check import ProcessCheck


class Remote(Protocol):
    """Runs one task elsewhere. `run` is called from many threads at once."""

    def run(self, job: Job, scope: Scope) -> Outcome:
        """Blocks until the job is done. Raises `Cancelled` soon after `scope` is cancelled."""

    def keep_at_most(self, workers: int) -> None: ...

    def close(self, finished: bool) -> None: ...


class Executors:
    """Runs a task on `executor`. With `may_move` it starts on threads, and may move to processes if that is safe."""

    def __init__(self, task: Task, origin: Origin, executor: str, may_move: bool = False) -> None:
        self.executor = executor
        self.task, self._origin, self._movable = task, origin, may_move
        # Steps that hold this process's data run here, and only their output is sent.
        split = max((index + 1 for index, step in enumerate(task.steps) if not step.portable), default=0)
        self._local, self._sent = Task(task.steps[:split]), replace(task, steps=task.steps[split:], base=split)
        self._remote: Remote | None = None
        self._check: ProcessCheck | None = None
        self._lock = threading.Lock()

    @property
    def refusal(self) -> str | None:
        """Why the task must stay on threads."""
        return self._origin.state(Refusal).reason if self._movable else None

    @property
    def may_move(self) -> bool:
        return self._movable and not self.refusal

    def switch(self, executor: str, workers: int, keep: int = 0, costly: bool = False) -> bool:
        """Switches to `executor` if it has `workers` ready, and returns whether it did.

        If not, the workers start in the background. Up to `keep` processes stay alive though they are not needed now,
        for their next turn in a trial.
        """
        if self._movable and executor == "process":
            from feedline.workers.process_check import ProcessCheck

            self._check = self._check or ProcessCheck(self._sent, self._origin)
            if costly and not self.refusal:
                self._check.trust_earlier_pass()
            if not self._check.ready(workers, keep):
                return False
        elif self._check and not keep:
            self._check.close(finished=False)
            self._check = None
        elif self._remote:
            self._remote.keep_at_most(max(workers, keep))
        self.executor = executor
        return True

    def run(self, job: Job, scope: Scope) -> Outcome:
        check = self._check
        if self.executor == "thread" and not (check and check.wants_sample):
            return self.task.run(job, scope)
        if job.step >= self._sent.base:
            return self._send(job, scope, check)
        local = self._local.run(job, scope)
        if not local.consumed:
            return local
        outcome = self._send(job._replace(chunk=local.chunk, step=self._sent.base), scope, check)
        outcome.timings += local.timings
        outcome.cpu += local.cpu
        if local.error:
            outcome.leftovers.append(Outcome(local.chunk.slice(0, 0), job.first + local.consumed, 0, local.error))
        outcome.leftovers += local.leftovers
        return outcome

    def close(self, finished: bool) -> None:
        for remote in self._remote, self._check:
            if remote:
                remote.close(finished)

    def _send(self, job: Job, scope: Scope, check: ProcessCheck | None) -> Outcome:
        if self._movable:
            return check.run(job, scope) if check else self._sent.run(job, scope)
        with self._lock:
            if self._remote is None and self.executor == "ray":
                from feedline.workers.cluster import Cluster

                self._remote = Cluster(self._sent, self._origin)
            elif self._remote is None:
                from feedline.workers.processes import Processes

                self._remote = Processes(self._sent, self._origin)
        return self._remote.run(job, scope)
