"""What `ignore_errors` asks of the stages before it."""

from __future__ import annotations

from enum import Enum

from feedline.engine.origin import Origin
from feedline.engine.statistics import Meter
from feedline.failures import is_skippable, unskippable, with_refusal


class _Hole(Enum):
    HOLE = "hole"


# Stands in for a failed element on its way to a `zip`, which drops its partners with it. Dropping it any sooner would
# pair every later element with the wrong partner.
HOLE = _Hole.HOLE


class Tolerance:
    def __init__(self, meter: Meter, origin: Origin, log: bool, limit: int | None, dropped: int = 0) -> None:
        self._meter, self.origin, self._log, self._limit = meter, origin, log, limit
        self.dropped = dropped

    def absorb_stored(self, count: int, counted: bool) -> None:
        """Counts the errors that were ignored when a cache was filled, and raises if they are too many.

        `counted` says that this pass filled the cache, and so has counted them already.
        """
        if self._limit is not None and count + (0 if counted else self.dropped) > self._limit:
            raise unskippable(
                ValueError(
                    f"A cache lacks {count} elements that failed as it was filled, which is more than "
                    f"max_errors={self._limit} of {self.origin} allows. Mend them and remove the cache, or allow more."
                )
            )
        if not counted:
            self.dropped += count
            self._meter.add("errors", count)

    def absorb(self, error: Exception) -> None:
        """Counts a dropped element, or raises its error if it is one too many."""
        if not is_skippable(error):
            raise with_refusal(error)
        if self._limit is not None and self.dropped >= self._limit:
            error.add_note(f"feedline: this is more than max_errors={self._limit} of {self.origin}")
            raise error
        self.dropped += 1
        self._meter.add("errors")
        self._meter.notes["errors"] = f"The last error ignored was {error!r:.300}."
        if self._log:
            import logging

            notes = "; ".join(getattr(error, "__notes__", ())[-1:])
            logging.getLogger("feedline").warning("Ignored %r (%s)", error, notes)
