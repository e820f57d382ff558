"""Grouping elements by a key: `group_by_window` and `bucket_by_sequence_length`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.pool import Pool
from feedline.elements.ragged import Indices, Ragged, splits_of
from feedline.elements.spec import spec_of
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position, constant
from feedline.engine.stage import Output, Probe, Stage, Unary
from feedline.functions.user import UserFunction
from feedline.stages.batch import Groups
from feedline.stages.sequential import Judge, by_calling, by_element, judged
from feedline.stages.slices import Slices
from feedline.workers.task import Job, Limit

# With more groups open than this, a position would not be small, and resuming replays the pass instead.
_MOST_GROUPS_SAVED = 64


def lengths_by(length: Any) -> Judge:
    """`length` is a function of an element, the key of the leaf to measure, or `None` for the element itself."""
    if isinstance(length, UserFunction):
        return by_calling(length, operator.index)

    def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
        chunk = job.chunk
        if isinstance(chunk, Columns):
            column = chunk.tree if length is None else chunk.tree[length]
            if isinstance(column, Ragged):
                return column.row_lengths().tolist(), None
        return by_element(lambda element: len(element if length is None else element[length]))(job, limit)

    return judge


class _Start(NamedTuple):
    key: int
    mark: Mark  # Of the group's first element.


@dataclass
class _Group:
    start: _Start
    missing: int
    handles: list[Indices] = field(default_factory=list)
    end: int = 0  # How much of the chunk had been read when it filled.


class Keyed(Unary):
    """The detail is the position of the oldest element held, how many were read, and where each open group began."""

    replays = True
    divisible = True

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

    def run(self, ctx: Context, at: Position) -> Output:
        start, read, began = (
            (Position(*at.detail[0]), at.detail[1], dict(at.detail[2])) if at.detail else (START, 0, {})
        )
        pool, filling = Pool(), dict[int, _Group]()
        end = Mark(start.done, constant(start.detail))
        with ctx.open(self.input, start) as source:
            for (chunk, mark), answers in judged(ctx, self, source, self.judge()):
                keys, end = self.keys(np.array(answers, np.int64)), mark.shift(len(chunk))
                places = np.arange(len(chunk))
                if mark.first < read:  # Replaying: only the members of groups that were open are wanted.
                    places = places[places + mark.first >= np.array([began.get(key, read) for key in keys.tolist()])]
                    chunk = chunk.take(places)
                if full := self._file(filling, keys[places], places, pool.add(chunk), mark) if len(places) else []:
                    ends = [max(read - mark.first, 0), *(group.end for group in full)]
                    yield self._pop(pool, full), _detail(full, filling, mark, ends)
        rest = [filling[key] for key in sorted(filling)] if self.keeps_remainders() else []
        if rest:
            yield self._pop(pool, rest), _detail(rest, {}, end, [0] * (len(rest) + 1))

    def _file(
        self, filling: dict[int, _Group], keys: Indices, places: Indices, handles: Indices, mark: Mark
    ) -> list[_Group]:
        """Adds elements to their groups, and returns the groups that filled, in the order that they did."""
        full = []
        order = keys.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            key = int(keys[members[0]])
            while len(members):
                if key not in filling:
                    filling[key] = _Group(_Start(key, mark.shift(int(places[members[0]]))), self.group_size(key))
                group = filling[key]
                added, members = members[: group.missing], members[group.missing :]
                group.handles.append(handles[added])
                group.missing -= len(added)
                if not group.missing:
                    group.end = int(places[added[-1]]) + 1
                    full.append(filling.pop(key))
        return sorted(full, key=lambda group: group.end)

    def _pop(self, pool: Pool, groups: list[_Group]) -> Chunk:
        members = pool.pop(np.concatenate([handles for group in groups for handles in group.handles]))
        splits = splits_of([sum(map(len, group.handles)) for group in groups])
        return self.output([group.start.key for group in groups], Groups(members, splits))

    @property
    def calls_user(self) -> bool:
        return True


def _detail(given: list[_Group], filling: dict[int, _Group], mark: Mark, ends: list[int]) -> Detail | None:
    if len(filling) > _MOST_GROUPS_SAVED:
        return None
    starts = [group.start for group in (*given, *filling.values())]

    def detail(k: int) -> Any:
        here = mark.shift(ends[k])
        held = [start for start in starts[k:] if start.mark.first < here.first]
        if len(held) > _MOST_GROUPS_SAVED:
            return None
        oldest = min((start.mark for start in held), key=lambda mark: mark.first, default=here)
        return [oldest.position(0), here.first, [[start.key, start.mark.first] for start in held]]

    return detail


@tagged("buckets")
class Buckets(Keyed):
    length: Any
    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    to_boundary: bool
    drop_remainder: bool

    def judge(self) -> Judge:
        measure = lengths_by(self.length)

        def bounded(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            lengths, error = measure(job, limit)
            for index, length in enumerate(lengths):
                if length >= self.boundaries[-1]:
                    reason = f"With pad_to_bucket_boundary, lengths must be below {self.boundaries[-1]}, not {length}."
                    return lengths[:index], ValueError(f"{reason} Add a boundary, or cut the element.")
            return lengths, error

        return bounded if self.to_boundary else measure

    def keys(self, answers: Indices) -> Indices:
        return np.searchsorted(self.boundaries, answers, "right")

    def group_size(self, key: int) -> int:
        return self.sizes[key]

    def output(self, keys: list[int], groups: Groups) -> Chunk:
        if self.to_boundary:
            groups.widths = np.take(self.boundaries, keys) - 1
        return groups

    def keeps_remainders(self) -> bool:
        return not self.drop_remainder


@tagged("keyed_windows")
class KeyedWindows(Keyed):
    """Elements are `(key, dataset)`."""

    key_function: UserFunction
    window_size: int | Callable[[Any], Any]
    wrap: Callable[[Stage], Any] = field(compare=False)

    def judge(self) -> Judge:
        return by_calling(self.key_function, operator.index)

    def group_size(self, key: int) -> int:
        size = operator.index(self.window_size(np.int64(key)) if callable(self.window_size) else self.window_size)
        if size < 1:
            raise ValueError(f"A window must hold at least one element, but its size for key {key} is {size}.")
        return size

    def output(self, keys: list[int], groups: Groups) -> Chunk:
        windows = (rows.take(np.arange(len(rows))) for rows in groups.rows())  # A slice would keep its neighbours.
        return Rows([(np.int64(key), self.wrap(Slices(self.origin, rows))) for key, rows in zip(keys, windows)])

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))
