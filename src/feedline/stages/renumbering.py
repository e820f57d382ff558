"""The steps that follow a filter in its task.

Their elements are numbered by how many the filter has kept, which is known only once all earlier jobs are done. So
they run with no numbers, and the two things that need one, errors and draws, are put right as outcomes come in order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from feedline.elements.chunk import Rows
from feedline.engine.position import Mark
from feedline.workers.task import Job, Outcome, Step


def after_filter(steps: Sequence[Step]) -> Sequence[Step]:
    return next((steps[index + 1 :] for index, step in enumerate(steps) if not step.one_to_one), ())


def run_unnumbered(run: Callable[[Job], Outcome], job: Job, steps: Sequence[Step], here: bool) -> Outcome:
    """Runs a job with no element numbers, or puts it off if one of `steps` turns out to draw random numbers.

    `here` says that it runs in this process, where a function could change the job's data.
    """

    def draws() -> bool:
        return any(function.findings.draws for step in steps for function in step.functions)

    if not draws():
        untouched = job._replace(chunk=job.chunk.copy_at(np.arange(len(job.chunk)))) if here else job
        outcome = run(job)
        if not draws():
            return outcome
        job = untouched
    return Outcome(Rows([]), job.first, 0, put_off=job)


class Renumbering:
    """Reads a window's outcomes in order, corrects the element numbers in errors, and runs jobs that were put off.

    `given` is how many elements were given out before.
    """

    def __init__(
        self,
        get: Callable[[], tuple[Outcome, Mark] | None],
        run: Callable[[Job], Outcome],
        steps: Sequence[Step],
        given: int,
    ) -> None:
        self._get, self._run, self._steps, self._given = get, run, steps, given
        self._waiting: list[tuple[Job | Outcome, Mark]] = []

    def get(self) -> tuple[Outcome, Mark] | None:
        result = self._waiting.pop() if self._waiting else self._get()
        if result is None:
            return None
        work, mark = result
        if isinstance(work, Outcome) and work.put_off:
            work = work.put_off
        outcome = self._run(work._replace(kept_before=self._given)) if isinstance(work, Job) else work
        self._waiting += [(rest, mark) for rest in reversed(outcome.leftovers)]
        self._given += len(outcome.chunk)
        if notes := getattr(outcome.error, "__notes__", None):
            for step in self._steps:
                wrong, right = map(step.origin.note, (outcome.first + outcome.consumed, self._given))
                notes[:] = [note.replace(f"{wrong}:", f"{right}:", 1) for note in notes]
        return outcome, mark.shift(outcome.first - mark.first)
