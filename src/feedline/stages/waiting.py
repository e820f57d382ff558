"""Tracks which elements wait in open groups, and encodes that in a position."""

from __future__ import annotations

import base64
import json
import zlib
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.engine.position import START, Detail, Mark, Position
from feedline.stages.stretches import Stretch, covering

_MOST_LISTED = 2048  # Each listed element takes about half a byte of a checkpoint.


def checksum(numbers: Indices, before: int = 0) -> int:
    return zlib.crc32(numbers.astype("<i8").tobytes(), before)


class Waiting(NamedTuple):
    """The elements in open groups, by their numbers in the input.

    If there are many, only the first of each group is listed, and the others are the later elements with its key. A
    resume must then compute the same keys, which it verifies by the checksum of all the numbers.
    """

    stretches: list[Stretch]  # They cover those elements, and the last ends where reading goes on.
    numbers: list[int]
    only_firsts: bool = False
    checksum: int | None = None

    @classmethod
    def of(cls, detail: Json) -> Waiting:
        start, read, held = detail or (START, 0, [])
        last = Stretch(Position(*start), read)
        if not isinstance(held, str):  # Version 1 lists each group's key and first element.
            return cls([last], [number for _, number in held], only_firsts=True)
        earlier, steps, check = json.loads(zlib.decompress(base64.b64decode(held)))
        stretches = [Stretch(Position(*start), start[0] + length) for start, length in earlier]
        return cls([*stretches, last], list(accumulate(steps)), check is not None, check)

    def detail(self) -> Json:
        """Encodes this as the last stretch and a compressed string. The positions and gaps are repetitive."""
        *earlier, last = self.stretches
        if not self.numbers:
            return [*last, []]
        steps = np.diff(self.numbers, prepend=0).tolist()
        held = [[[start, stop - start.done] for start, stop in earlier], steps, self.checksum]
        return [*last, base64.b64encode(zlib.compress(json.dumps(held, separators=(",", ":")).encode())).decode()]


class _Log(NamedTuple):
    """A log of what joined and left the groups. The lists only grow, so their lengths serve as a snapshot."""

    marks: list[Mark]
    numbers: list[Indices]
    firsts: list[Indices]  # For each element, the number of the first in its group.
    left: list[int]  # The first numbers of the groups that were given out.

    def held(self, chunks: int, left: int) -> tuple[Indices, Indices]:
        numbers, firsts = np.concatenate(self.numbers[:chunks]), np.concatenate(self.firsts[:chunks])
        stay = ~np.isin(firsts, self.left[:left])
        return numbers[stay], firsts[stay]


class Arrivals:
    """Notes what joins and leaves the groups. What was waiting is worked out only when a position is asked for."""

    def __init__(self) -> None:
        self._log = _Log([], [], [], [])
        self._room = BULK

    def add(self, mark: Mark, numbers: Indices, firsts: Indices) -> None:
        if self._room < 0:
            self._forget()
        self._log.marks.append(mark)
        self._log.numbers.append(numbers)
        self._log.firsts.append(firsts)
        self._room -= len(numbers)

    def _forget(self) -> None:
        """Starts a log without the elements that left. Earlier details keep the old one."""
        log = self._log
        numbers, firsts = log.held(len(log.numbers), len(log.left))
        needed = np.unique(np.searchsorted([mark.first for mark in log.marks], numbers, "right") - 1)
        self._log = _Log([log.marks[index] for index in needed.tolist()], [numbers], [firsts], [])
        self._room = len(numbers) + BULK

    def leave(self, firsts: list[int], mark: Mark, ends: list[int]) -> Detail:
        """Notes that some groups are given out, and returns their detail."""
        log = self._log
        chunks, left = len(log.numbers), len(log.left)
        log.left.extend(firsts)

        def detail(k: int) -> Json:
            here = mark.shift(ends[k - 1] - mark.first) if k else mark
            numbers, firsts = log.held(chunks, left + k)
            count = np.searchsorted(numbers, here.first)
            return _waiting(numbers[:count], firsts[:count], log.marks, here).detail()

        return detail


def _waiting(numbers: Indices, firsts: Indices, marks: list[Mark], here: Mark) -> Waiting:
    def position(number: int) -> Position:
        mark = here if number == here.first else marks[bisect_right(marks, number, key=lambda mark: mark.first) - 1]
        return mark.position(number - mark.first)

    stretches = covering(numbers, here.first, position)
    leaders = numbers[numbers == firsts]
    if len(numbers) <= max(_MOST_LISTED, 2 * len(leaders)):
        return Waiting(stretches, numbers.tolist())
    return Waiting(stretches, leaders.tolist(), True, checksum(numbers))
