"""The elements that `ignore_errors` skipped lately.

A shuffle buffer is rebuilt by reading its input again. If an element that failed before succeeded then, every later one
would move up a place, and some would be lost or repeated. So a checkpoint names the latest, and they are skipped again.
"""

from __future__ import annotations

from collections import deque

from feedline.elements.structure import Json
from feedline.errors import CheckpointError
from feedline.failures import is_lasting

_KEPT = 16  # How many failures are kept of each kind: those likely to happen again, and the others.
Site = tuple[int, int]  # A stage's number, and the salt that tells its repetitions and inner datasets apart.


class SkippedBefore(Exception):
    """The run that saved the state skipped this element."""


def others_fail() -> CheckpointError:
    return CheckpointError(
        "Other elements fail now than in the run that saved the state, so the stages after them cannot be restored. "
        "Start the pass afresh."
    )


class Skips:
    def __init__(self, saved: Json = None) -> None:
        kinds: Json
        kinds, reached = saved or ([[], []], [])
        self._latest = [deque((tuple(skip) for skip in skips), _KEPT) for skips in kinds]
        self._before = [list(skips) for skips in self._latest]
        self._reached_before = {(stage, salt): number for stage, salt, number, _ in reached}
        self._reached = {stage: (salt, number) for stage, salt, number, _ in reached}
        self._since_before = {(stage, salt): since for stage, salt, _, since in reached}
        self._since = dict(self._since_before)

    def again(self, site: Site, lasting: bool) -> set[int]:
        return {number for *where, number, _ in self._before[lasting] if tuple(where) == site}

    def begin(self, site: Site, number: int) -> None:
        """Notes the element at which a stage starts reading.

        After a partly full cache that is not the first, so failures before it are never seen.
        """
        salt, reached = self._reached.get(site[0], (site[1], 0))
        if number > (reached if salt == site[1] else 0):
            self._since[site] = max(number, self._since.get(site, 0))

    def reach(self, site: Site, number: int) -> None:
        self._reached[site[0]] = site[1], max(number, self._reached_before.get(site, 0))

    def note(self, site: Site, number: int, error: Exception, given: int) -> None:
        """Records a skipped element, which came after `given` outputs.

        Raises if the run that saved the state delivered this element, or gave another number of outputs before it.
        """
        if isinstance(error, SkippedBefore) or number in self.again(site, lasting=True):
            if not any((*site, number, given) in skips for skips in self._before):
                raise others_fail()
            return
        kind = int(is_lasting(error))
        known = self._before[kind]
        covered = len(known) < _KEPT or (known[0][:2] == site and known[0][2] < number)
        # A cache stores a gap only for a failure that will happen again.
        unseen = kind and number < self._since_before.get(site, 0)
        if covered and not unseen and number < self._reached_before.get(site, 0):
            raise CheckpointError(
                "This element fails now, but did not in the run that saved the state, so the stages after it cannot "
                "be restored. Mend the cause and resume again, or start the pass afresh."
            ) from error
        # `distribute` reads the start again to fill its last round.
        if number >= self._reached_before.get(site, 0) and (*site, number, given) not in self._latest[kind]:
            self._latest[kind].append((*site, number, given))

    def state(self) -> Json:
        latest = sorted(self._reached.copy().items())
        reached = [[stage, salt, number, self._since.get((stage, salt), 0)] for stage, (salt, number) in latest]
        return [[list(map(list, skips.copy())) for skips in self._latest], reached]
