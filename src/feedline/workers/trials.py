"""Finds out whether new settings are faster, by alternating between them and the present ones.

A host's speed drifts by more than most gains. Alternating turns see the same drift, and they go on only until the
difference is clearly larger than the stage's noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from feedline.workers.settings import Sample, Settings

FIRST_NOISE = 0.1  # The standard deviation of the logarithm of a sample's rate, until it has been measured.
_DEVIATIONS = 2.0
_MOST_TURNS = 8
_EXECUTOR_TURN_SECONDS = 0.3  # The other stages need time to speed up once they get more of the GIL.


def log_rate(elements: int, seconds: float) -> float:
    return math.log(max(elements, 0.5) / seconds)


def noise_after(noise: float, one: Sample, other: Sample) -> float:
    """Updates the estimate of noise from two samples of the same settings.

    A large difference is capped, since it probably means that the work has changed.
    """
    step = abs(log_rate(one.elements, one.seconds) - log_rate(other.elements, other.seconds))
    return math.sqrt(0.8 * noise**2 + 0.2 * min(step, 3 * noise + 0.1) ** 2 / 2)


class Trial(NamedTuple):
    """A comparison in which `after` must be `needed` times as fast as `before`.

    `old` and `new` hold the logarithm of the rate in each turn of `before` and of `after`.
    """

    move: str
    before: Settings
    after: Settings
    needed: float
    old: tuple[float, ...]
    new: tuple[float, ...] = ()
    elements: int = 0  # So far, in a turn that spans several samples.
    seconds: float = 0.0
    spent: float = 0.0  # Seconds on the new settings.

    @property
    def changes_executor(self) -> bool:
        return self.before.executor != self.after.executor

    @property
    def most_processes(self) -> int:
        return max(each.workers * (each.executor == "process") for each in (self.before, self.after))

    @property
    def gain(self) -> float:
        """The logarithm of the speed-up so far."""
        return sum(self.new) / len(self.new) - sum(self.old) / len(self.old) if self.new else 0.0

    def with_sample(self, sample: Sample, is_new: bool) -> Trial:
        """Returns the trial with a sample added. The turn is over if the result's `seconds` are 0."""
        elements, seconds = self.elements + sample.elements, self.seconds + sample.seconds
        trial = self._replace(elements=elements, seconds=seconds, spent=self.spent + sample.seconds * is_new)
        if self.changes_executor and seconds < _EXECUTOR_TURN_SECONDS:
            return trial
        rate, trial = log_rate(elements, seconds), trial._replace(elements=0, seconds=0.0)
        return trial._replace(new=(*self.new, rate)) if is_new else trial._replace(old=(*self.old, rate))

    def verdict(self, noise: float) -> bool | None:
        """Returns whether the new settings win, or `None` while it is too close to tell."""
        lead = self.gain - math.log(self.needed)
        doubt = _DEVIATIONS * noise * math.sqrt(1 / len(self.old) + 1 / len(self.new))
        turns = len(self.old) + len(self.new)
        # A move to processes is the slowest to be undone, so it is never accepted after a single turn.
        if lead > 0 and turns < 3 and self.after.executor != self.before.executor == "thread":
            return None
        if abs(lead) > doubt:
            return lead > 0
        # If the result stays unclear, the settings that use fewer resources win.
        return None if turns < _MOST_TURNS else lead > (doubt / 2 if self.needed > 1 else 0)
