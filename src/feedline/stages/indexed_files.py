"""Files that are read by index."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices, splits_of
from feedline.engine.randomness import Draws
from feedline.formats.access import RecordTable
from feedline.stages.table import Table


class _WovenOrder:
    """Finds the record that comes at a given place when files of these lengths are read `cycle` at a time."""

    def __init__(self, counts: list[int], cycle: int) -> None:
        ends = splits_of(counts).tolist()
        waiting = list(map(range, ends, ends[1:]))[::-1]
        slots: list[range | None] = [None] * cycle
        firsts, lengths = [], []  # For each stretch of rounds over the same files: their first records, and its length.
        while waiting or any(slot is not None for slot in slots):
            slots = [waiting.pop() if slot is None and waiting else slot for slot in slots]
            live = [slot for slot in slots if slot]
            # A file that has ended costs its slot one round.
            rounds = min(map(len, live)) if live and (len(live) == cycle or not waiting) else 1
            if live:
                firsts.append([slot.start for slot in live])
                lengths.append(rounds * len(live))
            slots = [slot[rounds:] if slot else None for slot in slots]
        self._starts, self._rows = splits_of(lengths), splits_of(list(map(len, firsts)))
        self._firsts = np.array([first for row in firsts for first in row], np.int64)

    def locate(self, indices: Indices) -> Indices:
        stretch = self._starts.searchsorted(indices, "right") - 1
        rounds, turn = np.divmod(indices - self._starts[stretch], self._rows[stretch + 1] - self._rows[stretch])
        located: Indices = self._firsts[self._rows[stretch] + turn] + rounds
        return located


class IndexedFiles(Table):
    table: RecordTable = field(compare=False)
    order: _WovenOrder | None = field(compare=False)
    reads_files = True

    def size(self, count_files: bool = False) -> int:
        return len(self.table)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.table.gather(self.order.locate(indices) if self.order else indices)
