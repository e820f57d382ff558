"""What `ignore_errors` asks of the stages before it."""

from __future__ import annotations

from enum import Enum

from feedline.core.failures import is_skippable, with_refusal
from feedline.core.statistics import Meter


class _Hole(Enum):
    HOLE = "hole"


# Stands in for a failed element on its way to a `zip`, which drops its partners with it. Dropping it any sooner would
# pair every later element with the wrong partner.
HOLE = _Hole.HOLE


class Tolerance:
    def __init__(self, meter: Meter, log: bool, limit: int | None) -> None:
        self._meter, self._log, self._limit = meter, log, limit
        self._dropped = 0

    def absorb(self, error: Exception) -> None:
        """Counts a dropped element, or raises its error if it is one too many."""
        if not is_skippable(error):
            raise with_refusal(error)
        if self._limit is not None and self._dropped >= self._limit:
            error.add_note(f"feedline: this is more than max_errors={self._limit} of {self._meter.origin}")
            raise error
        self._dropped += 1
        self._meter.add("errors")
        self._meter.notes["errors"] = f"The last error ignored was {error!r:.300}."
        if self._log:
            import logging

            notes = "; ".join(getattr(error, "__notes__", ())[-1:])
            logging.getLogger("feedline").warning("Ignored %r (%s)", error, notes)
