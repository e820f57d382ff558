"""How many elements to take on at once."""

from __future__ import annotations

CHUNK_SECONDS = 0.004
CHUNK_BYTES = 4 << 20
LARGEST_CHUNK = 16384
# For stages that cost little by the element and something by the chunk. Their inputs still keep to their own pace.
BULK = 4096
_GROWTH = 8


class Pace:
    """Starts at one element, so that a slow source never delays the first result, and grows to `seconds` of work."""

    __slots__ = ("element_bytes", "is_steady", "least_seconds", "most_bytes", "seconds", "size", "unit")

    def __init__(self, most_bytes: int = CHUNK_BYTES, is_steady: bool = False) -> None:
        """Steady work costs something for each chunk, such as for each of many columns, and little for an element."""
        self.is_steady, self.least_seconds = is_steady, float("inf")
        self.most_bytes = most_bytes
        self.size = 1
        self.unit = 1  # Sizes are rounded to a multiple of this.
        self.seconds = CHUNK_SECONDS
        self.element_bytes = 0

    def update(self, count: int, seconds: float, nbytes: int) -> None:
        self.element_bytes = nbytes // count
        self.least_seconds = min(self.least_seconds, seconds)
        allowed = max(self.seconds, _GROWTH * self.least_seconds * self.is_steady)
        in_time = int(count * allowed / max(seconds, 1e-9))
        if count < self.size and seconds < allowed:
            in_time = max(in_time, self.size)  # A short chunk is mostly overhead, and says little about a full one.
        in_bytes = self.most_bytes // max(self.element_bytes, 1)
        self.size = max(1, min(in_time, in_bytes, max(self.size, count * _GROWTH), LARGEST_CHUNK))
        self.size = max(self.size - self.size % self.unit, self.unit)
