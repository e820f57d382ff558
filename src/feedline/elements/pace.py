"""Chooses how many elements go into a chunk."""

from __future__ import annotations

CHUNK_SECONDS = 0.004
CHUNK_BYTES = 4 << 20
LARGEST_CHUNK = 16384
# A chunk size for stages whose cost is mostly per chunk, and not per element. Their inputs still choose their own.
BULK = 4096
_GROWTH = 8


class Pace:
    """A chunk size that grows to `seconds` of work. It starts at 1, so a slow source never delays the first result."""

    __slots__ = ("element_bytes", "is_steady", "least_seconds", "most_bytes", "seconds", "size", "unit")

    def __init__(self, most_bytes: int = CHUNK_BYTES, is_steady: bool = False) -> None:
        """`is_steady` says that the work has a fixed cost per chunk, as with many columns, and little per element."""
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
