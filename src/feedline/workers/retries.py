"""Retries a job whose worker died, in a process or on Ray. No element is lost unless it caused the death."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from feedline.elements.chunk import Rows
from feedline.engine.origin import Origin
from feedline.errors import WorkerError
from feedline.failures import unskippable
from feedline.workers.task import Job, Outcome

_Answer = TypeVar("_Answer")

ATTEMPTS = 3
_LOST_NODES = 9


class WorkerDied(Exception):
    """A worker died during a job.

    `how` completes the sentence "It ended three workers". `starved` says that memory may have run out, and `lost` that
    the whole node was lost, so that no element is to blame.
    """

    def __init__(self, how: str, *, starved: bool = False, lost: bool = False) -> None:
        super().__init__(how)
        self.starved, self.lost = starved, lost


def retrying(attempt: Callable[[], _Answer], origin: Origin, attempts: int = ATTEMPTS) -> _Answer:
    """Calls `attempt` again whenever its worker dies. Raises the last `WorkerDied` after `attempts` deaths."""
    nodes = _LOST_NODES
    while True:
        try:
            return attempt()
        except WorkerDied as death:
            attempts, nodes = attempts - (not death.lost), nodes - death.lost
            if not nodes:
                raise WorkerError(f"{origin} lost {_LOST_NODES} nodes for one job: {death}") from death.__cause__
            if not attempts:
                raise


def run_with_retries(
    attempt: Callable[[], Outcome], job: Job, origin: Origin, workers: str, probe: Callable[[], object] | None = None
) -> Outcome:
    """Runs a job, retrying if its worker dies, and narrows repeated deaths down to one element.

    `workers` is the word for them in messages. `probe` sends an empty request, to see whether they die without any
    element.
    """
    count = len(job.chunk)
    try:
        return retrying(attempt, origin, ATTEMPTS if count == 1 else ATTEMPTS - 1)
    except WorkerDied as caught:
        death = caught
    if count > 1:  # One of these elements may be to blame: try each alone.
        return Outcome(Rows([]), job.first, 0, leftovers=[job.part(i, i + 1) for i in range(count)])
    try:
        if probe:
            retrying(probe, origin)
    except WorkerDied as early:
        raise WorkerError(f"The {workers} of {origin} end before they get an element, {early}") from early.__cause__
    error = WorkerError(f"Element {job.first} of {origin} ended {ATTEMPTS} {workers} {death}")
    error.__cause__ = death.__cause__
    if death.starved:
        unskippable(error, "memory may have run out")
    return Outcome(Rows([]), job.first, 0, origin.blame(error, job.first, job.chunk.rows()[0]))
