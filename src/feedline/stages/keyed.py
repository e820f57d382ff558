"""The base of stages that group elements by a key."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from feedline.elements.chunk import Chunk
from feedline.elements.pool import Pool
from feedline.elements.ragged import Indices, splits_of
from feedline.elements.shelf import Shelf
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position
from feedline.engine.stage import Output, Unary
from feedline.errors import CheckpointError
from feedline.failures import unskippable
from feedline.stages.batch import Groups
from feedline.stages.sequential import Judge, judged
from feedline.stages.stretches import Stretches
from feedline.stages.waiting import Arrivals, Waiting, checksum


@dataclass
class _Group:
    key: int
    first: int  # The number of its first element.
    missing: int
    handles: list[Indices] = field(default_factory=list)
    end: int = 0  # How much of the input had been read when it filled.


class Keyed(Unary):
    """Collects elements into groups by key, and gives out each group when it is full.

    The detail is a `Waiting`: which elements are in open groups, and where the input has them.
    """

    replays = divisible = True

    def judge(self) -> Judge:
        raise NotImplementedError

    def keys(self, answers: Indices) -> Indices:
        return answers

    def group_size(self, key: int) -> int:
        raise NotImplementedError

    def output(self, keys: list[int], groups: Groups) -> Chunk:
        raise NotImplementedError

    def keeps_remainders(self) -> bool:
        return True

    def store(self) -> Pool | Shelf:
        """Returns a new store for the elements of open groups."""
        return Pool()

    def run(self, ctx: Context, at: Position) -> Output:
        waiting, groups = Waiting.of(at.detail), _OpenGroups(self)
        with Stretches(ctx, self.input, waiting.stretches) as stretches:
            full = self._refill(ctx, stretches, waiting, groups) if len(waiting.numbers) else []
            source, end = stretches.rest()
            if full:  # Groups fill here only if a function now gives other keys or sizes than before.
                yield groups.pop(full, end, [end.first] * len(full))
            for (chunk, mark), answers in judged(ctx, self, source, self.judge()):
                keys, end = self.keys(np.array(answers, np.int64)), mark.shift(len(chunk))
                if full := groups.add(chunk, keys, np.arange(mark.first, end.first), mark):
                    yield groups.pop(full, mark, [group.end for group in full])
        if self.keeps_remainders() and (rest := groups.remainders()):
            yield groups.pop(rest, end, [end.first] * len(rest))

    def _refill(self, ctx: Context, stretches: Stretches, waiting: Waiting, groups: _OpenGroups) -> list[_Group]:
        """Puts the elements that were waiting back in their groups, and returns the groups that filled."""
        full: list[_Group] = []
        listed, began, found = set(waiting.numbers), set[int](), 0
        for (chunk, mark), answers in judged(ctx, self, stretches, self.judge()):
            keys, places = self.keys(np.array(answers, np.int64)), []
            for place, key in enumerate(keys.tolist()):
                if mark.first + place in listed or (waiting.only_firsts and key in began):
                    began.add(key)
                    places.append(place)
            if places:
                numbers = mark.first + np.array(places)
                full += groups.add(chunk.take(np.array(places)), keys[places], numbers, mark)
                found = checksum(numbers, found)
        if waiting.checksum not in (None, found):
            raise unskippable(
                CheckpointError(
                    f"{self.origin} gets other keys than in the run that saved the state, so its open groups cannot "
                    "be restored. Make the functions before it repeat themselves, or start the pass afresh."
                )
            )
        return full

    def resume_cost(self, at: Position) -> float:
        return sum(stop - start.done for start, stop in Waiting.of(at.detail).stretches)

    @property
    def calls_user(self) -> bool:
        return True


class _OpenGroups:
    def __init__(self, stage: Keyed) -> None:
        self._stage, self._pool, self._arrivals = stage, stage.store(), Arrivals()
        self._filling: dict[int, _Group] = {}

    def add(self, chunk: Chunk, keys: Indices, numbers: Indices, mark: Mark) -> list[_Group]:
        """Adds elements to their groups, and returns the groups that filled, in the order that they did."""
        handles, filling, full = self._pool.add(chunk), self._filling, []
        firsts, order = np.empty(len(keys), np.int64), keys.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            key = int(keys[members[0]])
            while len(members):
                if key not in filling:
                    filling[key] = _Group(key, int(numbers[members[0]]), self._stage.group_size(key))
                group = filling[key]
                added, members = members[: group.missing], members[group.missing :]
                group.handles.append(handles[added])
                firsts[added] = group.first
                group.missing -= len(added)
                if not group.missing:
                    group.end = int(numbers[added[-1]]) + 1
                    full.append(filling.pop(key))
        self._arrivals.add(mark, numbers, firsts)
        return sorted(full, key=lambda group: group.end)

    def remainders(self) -> list[_Group]:
        return [self._filling[key] for key in sorted(self._filling)]

    def pop(self, groups: list[_Group], mark: Mark, ends: list[int]) -> tuple[Chunk, Detail]:
        """Removes these groups, and returns their output and its detail.

        The input stood at `mark` before them, and at the matching number in `ends` after each.
        """
        members = self._pool.pop(np.concatenate([handles for group in groups for handles in group.handles]))
        splits = splits_of([sum(map(len, group.handles)) for group in groups])
        detail = self._arrivals.leave([group.first for group in groups], mark, ends)
        return self._stage.output([group.key for group in groups], Groups(members, splits)), detail
