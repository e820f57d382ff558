"""What the tuner sets, what it measures, and what bounds it."""

from typing import NamedTuple

MOST_THREADS = 512
LEAST_AHEAD = 2
WAITED_FOR = 0.01  # The share of its time that the next stage may wait without that being a shortage.


class Settings(NamedTuple):
    workers: int  # With none, the reader does the work itself.
    executor: str = "thread"
    ahead: int = LEAST_AHEAD  # Chunks that may be finished and waiting, beyond one for each worker.


class Sample(NamedTuple):
    """Totals over an interval of unchanged settings, in seconds but for `elements`."""

    seconds: float
    elements: int
    busy: float
    cpu: float
    waited: float  # By the next stage.
    stalled: float = 0.0  # The part of `waited` that a deeper queue might have covered.
    starved: float = 0.0  # How long the consumer of the whole pipeline waited.
    all_cpu: float = 0.0  # Of the whole process.

    @property
    def rate(self) -> float:
        return self.elements / self.seconds

    @property
    def is_waited_for(self) -> bool:
        return self.waited > WAITED_FOR * self.seconds


class Limits(NamedTuple):
    cores: float  # The budget.
    spare: float  # The part of it that other stages do not use.
    strict: bool = False  # The host has more cores than the budget, so nothing else would hold us to it.
    fixed: bool = False  # The user chose the number of workers.
    may_inline: bool = True
    may_use_processes: bool = False
    builtin: bool = False
    most_threads: int = MOST_THREADS
    most_ahead: int = MOST_THREADS
    held: bool = False  # Its function is not safe on more than one thread, whatever it waits for.
    costly: bool = False  # Its work lives in its workers, and must be opened again after a move.
