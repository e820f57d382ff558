"""Counters and timers, which are updated once a chunk."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from feedline.engine.origin import Origin

_SPANS_KEPT = 20_000
_POINTS_KEPT = 600


class Choice(NamedTuple):
    """The settings that a stage ran with from `at` seconds on, and the reason for them."""

    at: float
    workers: int
    depth: int
    executor: str
    reason: str


class Span(NamedTuple):
    """One chunk's work, for the trace. `start` is on the `perf_counter` clock."""

    origin: Origin
    thread: int
    start: float
    seconds: float
    elements: int


@dataclass
class Tally:
    elements: int = 0


@dataclass(eq=False)
class Meter:
    """The figures of all the stages of one origin."""

    origin: Origin
    tallies: dict[object, Tally] = field(default_factory=dict)
    seconds: float = 0.0  # Own work, summed over workers.
    waited: float = 0.0  # How long the next stage waited for this one's workers.
    workers: int = 0
    executor: str = "inline"
    host: "Meter | None" = None  # The meter of the stage whose workers also do this stage's work.
    chunk_size: int = 0
    buffered_bytes: int = 0
    peak_buffered_bytes: int = 0
    counts: dict[str, float] = field(default_factory=dict)  # Particular to a stage, such as "errors" or "hits".
    notes: dict[str, str] = field(default_factory=dict)  # By topic, so that a later note replaces an earlier one.
    choices: deque[Choice] = field(default_factory=lambda: deque(maxlen=_POINTS_KEPT))

    @property
    def elements(self) -> int:
        """How many elements the last of this origin's stages gave. That stage is the first to be opened."""
        return next((tally.elements for tally in list(self.tallies.values())), 0)

    def tally(self, part: object) -> Tally:
        return self.tallies.setdefault(id(part), Tally())

    def add(self, counter: str, amount: float = 1) -> None:
        self.counts[counter] = self.counts.get(counter, 0) + amount

    def hold(self, nbytes: int) -> None:
        self.buffered_bytes += nbytes
        self.peak_buffered_bytes = max(self.peak_buffered_bytes, self.buffered_bytes)


def count_by_source(meter: Meter, unit: str, amounts: Iterable[float]) -> None:
    """Adds to a mixture's count for each source. The names begin with an underscore, so the report omits them."""
    for source, amount in enumerate(amounts):
        meter.add(f"_{unit} {source}", float(amount))


class Statistics:
    """All that was measured for one iterator, in bounded memory."""

    def __init__(self) -> None:
        self.started = perf_counter()
        self.ended: float | None = None
        self.waited = 0.0  # How long the consumer waited, after its first element.
        self.first_wait = 0.0
        self.waiting_since: float | None = None
        self.meters: dict[Origin, Meter] = {}
        self.spans: deque[Span] = deque(maxlen=_SPANS_KEPT)
        self.progress: list[tuple[float, int]] = []  # Seconds, and the elements ready by then.
        self._spacing = 0.02

    def meter(self, origin: Origin) -> Meter:
        return self.meters.get(origin) or self.meters.setdefault(origin, Meter(origin))

    def waited_until_now(self) -> float:
        """Returns the consumer's total wait, including the first wait and any that is in progress."""
        since = self.waiting_since
        return self.first_wait + self.waited + (0.0 if since is None else perf_counter() - since)

    def note_progress(self, now: float, elements: int) -> None:
        if not self.progress or now - self.started - self.progress[-1][0] >= self._spacing:
            self.progress.append((now - self.started, elements))
            if len(self.progress) > _POINTS_KEPT:
                self.progress = self.progress[::2]
                self._spacing *= 2


class _Nesting(threading.local):
    """The time that this thread's current stage spent on its inputs, or waiting, and so not on its own work."""

    seconds = 0.0


nesting = _Nesting()
