"""Checks that a task is safe in processes and moves it there, for `executor="auto"`. Threads serve meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from feedline.engine.origin import Origin, State
from feedline.engine.scope import Cancelled, Scope
from feedline.errors import WorkerError
from feedline.functions.copies import LARGEST_COPY
from feedline.functions.kinds import Kind, buffer_bytes, mapping_of
from feedline.workers.pickling import Pickled, TransportError, pack
from feedline.workers.processes import Processes
from feedline.workers.task import Job, Outcome, Refusal, Task
from feedline.workers.worker import summary

_TOO_LARGE = f'its function holds more than {LARGEST_COPY >> 20} MB, which executor="process" would copy to each worker'


class _Refused(Exception):
    pass


@dataclass
class _Passed(State):
    before: bool = False


class ProcessCheck:
    def __init__(self, task: Task, origin: Origin) -> None:
        self._task, self._origin = task, origin
        self._scope = Scope()
        self._processes: Processes | None = None  # Set once the task has passed the check.
        self._candidate: Processes | None = None
        self._threads: list[threading.Thread] = []
        self._serving = self._is_trusted = False
        self._sample: tuple[Pickled, str] | None = None
        self._sampling = threading.Lock()
        self._sampled = threading.Event()
        self._scope.watch(self._sampled.set)
        self.wants_sample = False

    def trust_earlier_pass(self) -> None:
        """Skips the check if the task passed it in an earlier pass.

        This is for work that is costly to move, which then need not begin on threads just to give a sample.
        """
        if self._origin.state(_Passed).before and not self._threads and self._candidate is None:
            try:
                self._processes = self._candidate = self._prepare()
                self._is_trusted = True
            except Exception as error:
                self._refuse(error)

    def ready(self, workers: int, keep: int = 0) -> bool:
        """Whether the task has passed the check and `workers` processes are up.

        If not, starts on that in the background.
        """
        if any(thread.is_alive() for thread in self._threads) or self._origin.state(Refusal).reason:
            return False
        processes = self._processes
        if processes is not None:
            processes.keep_at_most(max(workers, keep))
        if processes is None or (len(processes) < workers and not self._is_trusted):
            self._in_background(lambda: self._start(workers))
            return False
        self._serving = True
        return True

    def run(self, job: Job, scope: Scope) -> Outcome:
        if self._serving and self._processes is not None:
            if outcome := self._run_in_worker(self._processes, job, scope):
                return outcome
        elif self.wants_sample and self._sampling.acquire(blocking=False):
            return self._observe(job, scope)
        return self._task.run(job, scope)

    def close(self, finished: bool) -> None:
        self._serving = False
        self._scope.cancel()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(self._scope.patience())
        if self._candidate is not None:
            self._candidate.close(finished)

    def _run_in_worker(self, processes: Processes, job: Job, scope: Scope) -> Outcome | None:
        """Runs a job in a process, or returns None if it must run on a thread instead.

        The user did not ask for processes, so they must never cause a failure or change a result.
        """
        try:
            outcome = processes.run(job, scope)
            self._check(processes)
            if outcome.hidden_change:
                raise _Refused(outcome.hidden_change)
        except (_Refused, WorkerError) as error:
            if not isinstance(error, TransportError):  # A pickling error may concern only this one element.
                self._refuse(error)
        except Cancelled:
            scope.check()
        else:
            return outcome
        return None

    def _refuse(self, error: Exception) -> None:
        reason = str(error) if isinstance(error, _Refused) else f"it fails in a worker: {error}".rstrip(".")
        self._serving, self._origin.state(Refusal).reason = False, reason

    def _in_background(self, work: Callable[[], None]) -> threading.Thread:
        def attempt() -> None:
            try:
                work()
            except Cancelled:
                pass
            except Exception as error:
                self._refuse(error)

        thread = threading.Thread(target=attempt, name="feedline-check", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def _start(self, workers: int) -> None:
        """Starts the workers in parallel, since imports may take each of them seconds. Then checks the task in one."""
        processes = self._candidate = self._prepare() if self._candidate is None else self._candidate
        self._scope.check()
        self.wants_sample = self._processes is None
        starting = [
            self._in_background(lambda: processes.add_worker(self._scope)) for _ in range(workers - len(processes))
        ]
        for thread in starting:
            thread.join()
        if self._processes is None and not self._origin.state(Refusal).reason:
            self._compare(processes)

    def _observe(self, job: Job, scope: Scope) -> Outcome:
        """Runs the job's first element here, as part of the real stream, and keeps it to compare with a worker."""
        self.wants_sample = False
        first = job.part(0, 1)
        try:
            body, buffers = pack(("run", first))
            request = Pickled(body, [bytes(buffer) for buffer in buffers])  # The function may change its argument.
        except Exception as error:
            self._origin.state(Refusal).reason = f"its input does not pickle ({error})"
            self._sampled.set()
            return self._task.run(job, scope)
        outcome = replace(self._task, stacker=None).run(first, scope)
        self._sample = request, summary(outcome)
        self._sampled.set()
        if len(job.chunk) > 1:
            outcome.leftovers.append(job.part(1, len(job.chunk)))
        return outcome

    def _check(self, processes: Processes) -> None:
        for function, analysis in zip(self._task.functions, processes.mirror.analyses):
            if reason := function.findings.changes or analysis.process_refusal:
                raise _Refused(reason)
        if processes.mirror.restless:
            raise _Refused("what its function uses changes too often to be sent to workers each time")

    def _prepare(self) -> Processes:
        for function in self._task.functions:
            analysis = function.caller.analysis
            if reason := function.findings.changes or analysis.process_refusal:
                raise _Refused(reason)
            arrays = (node.value for node in analysis.reach.of(Kind.BUFFER) if mapping_of(node.value) is None)
            if sum(map(buffer_bytes, arrays)) > LARGEST_COPY:
                raise _Refused(_TOO_LARGE)
        try:
            # A function that quietly took a GPU in each worker would starve the trainer.
            processes = Processes(self._task, self._origin, {"CUDA_VISIBLE_DEVICES": ""})
        except TransportError as error:
            raise _Refused(f"its function does not pickle ({error.__cause__})") from error
        if processes.mirror.current()[1].nbytes > LARGEST_COPY:
            raise _Refused(_TOO_LARGE)
        return processes

    def _compare(self, processes: Processes) -> None:
        self._sampled.wait()
        self._scope.check()
        if self._sample is None:
            return
        outcome = processes.ask(self._sample[0], self._scope)[0]
        self._check(processes)
        if outcome.hidden_change:
            raise _Refused(outcome.hidden_change)
        if summary(outcome) != self._sample[1]:
            raise _Refused("a worker gave another result for the same element")
        self._processes, self._origin.state(_Passed).before = processes, True
