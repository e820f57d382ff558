"""What the tuner sets, what it measures, and what bounds it."""

from typing import NamedTuple

MOST_THREADS = 512
LEAST_AHEAD = 2
WAITED_FOR = 0.01  # If the next stage waits for more than this fraction of the time, this stage counts as too slow.


class Settings(NamedTuple):
    workers: int  # With none, the reader does the work itself.
    executor: str = "thread"
    ahead: int = LEAST_AHEAD  # Chunks that may be finished and waiting, beyond one for each worker.


class Sample(NamedTuple):
    """Totals over an interval of unchanged settings. All but `elements` are in seconds."""

    seconds: float
    elements: int
    busy: float
    cpu: float
    waited: float  # How long the next stage waited.
    stalled: float = 0.0  # The part of `waited` that a deeper queue might have covered.
    starved: float = 0.0  # How long the consumer of the whole pipeline waited.
    all_cpu: float = 0.0  # The CPU time of the whole process.

    @property
    def rate(self) -> float:
        return self.elements / self.seconds

    @property
    def is_waited_for(self) -> bool:
        return self.waited > WAITED_FOR * self.seconds


class Limits(NamedTuple):
    cores: float  # The CPU budget.
    spare: float  # The part of it that other stages do not use.
    strict: bool = False  # The host has more cores than the budget, so the tuner itself must enforce the budget.
    fixed: bool = False  # The user chose the number of workers.
    may_inline: bool = True
    may_use_processes: bool = False
    builtin: bool = False
    most_threads: int = MOST_THREADS
    most_ahead: int = MOST_THREADS
    held: bool = False  # The stage's function is not safe on more than one thread, even if it mostly waits.
    costly: bool = False  # The workers keep the stage's work open, so a change of executor must open it again.
