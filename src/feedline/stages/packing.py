"""Filling batches and rows up to a number of tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, concatenate
from feedline.elements.ragged import Array, Indices, Ragged, splits_of
from feedline.elements.spec import ArraySpec, rough_array
from feedline.elements.structure import map_across
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position, constant
from feedline.engine.stage import Output, Probe, Unary
from feedline.stages.batch import Groups
from feedline.stages.buckets import lengths_by
from feedline.stages.sequential import Judge, judged
from feedline.stages.stacking import as_ragged, ragged_leaf
from feedline.workers.task import Job, Limit, apply_at_once


class Greedy(Unary):
    """Groups of consecutive elements, each as long as it can be. The detail is where the next group begins."""

    divisible = True
    tells_reach = True

    def judge(self) -> Judge:
        """Measures elements, and fails those that could never fit."""
        raise NotImplementedError

    def fitter(self) -> Callable[[Any], bool]:
        """Adds a measured element, and says whether it had to begin a new group."""
        raise NotImplementedError

    def groups(self, ctx: Context, at: Position) -> Iterator[tuple[Groups, Detail, bool]]:
        """Also says whether this is the last group, which the end of the input closed."""
        start = at.inner()
        begun = end = Mark(start.done, constant(start.detail))
        overflows, held = self.fitter(), list[Chunk]()
        with ctx.open(self.input, start) as source:
            for (chunk, mark), sizes in judged(ctx, self, source, self.judge()):
                cuts, end = [index for index, size in enumerate(sizes) if overflows(size)], mark.shift(len(chunk))
                if not cuts:
                    held.append(chunk)
                    continue
                before = sum(map(len, held))
                members = concatenate([*held, chunk.slice(0, cuts[-1])] if cuts[-1] else held)
                marks = [begun, *map(mark.shift, cuts)]
                yield Groups(members, np.array([0, *(before + cut for cut in cuts)])), _at_each(marks), False
                begun, held = marks[-1], [chunk.slice(cuts[-1], len(chunk))]
        if held:
            members = concatenate(held)
            yield Groups(members, np.array([0, len(members)])), _at_each([begun, end]), True


def _at_each(marks: list[Mark]) -> Detail:
    return lambda k: marks[k].position(0)


@tagged("token_batches")
class TokenBatches(Greedy):
    length: Any
    most_tokens: int

    def run(self, ctx: Context, at: Position) -> Output:
        for groups, detail, _ in self.groups(ctx, at):
            yield groups, detail

    def judge(self) -> Judge:
        measure = lengths_by(self.length)

        def bounded(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            lengths, error = measure(job, limit)
            if max(lengths, default=0) <= self.most_tokens:
                return lengths, error
            index = next(index for index, length in enumerate(lengths) if length > self.most_tokens)
            reason = f"An element of {lengths[index]} tokens exceeds max_tokens={self.most_tokens}."
            return lengths[:index], ValueError(f"{reason} Cut or filter it first.")

        return bounded

    def fitter(self) -> Callable[[Any], bool]:
        count, longest = 0, 1

        def overflows(length: int) -> bool:
            nonlocal count, longest
            count, longest = count + 1, max(longest, length)
            if count * longest <= self.most_tokens:
                return False
            count, longest = 1, max(length, 1)
            return True

        return overflows

    @property
    def calls_user(self) -> bool:
        return bool(self.functions)


@tagged("pack")
class Pack(Greedy):
    """Whole examples, side by side in rows."""

    length: int | dict[Any, int]
    pad_value: Any
    drop_remainder: bool

    def run(self, ctx: Context, at: Position) -> Output:
        for groups, detail, last in self.groups(ctx, at):
            columns = self.sequences(groups.members).tree
            # An example with no tokens under any key takes no segment number.
            counted = np.concatenate([[0], np.cumsum(sum(column.row_lengths() for column in columns.values()) > 0)])
            segments = counted[1:] - np.repeat(counted[groups.splits[:-1]], np.diff(groups.splits))
            full = any(len(column.values) == self.width(key) for key, column in columns.items())
            if counted[-1] and not (last and self.drop_remainder and not full):
                yield self.rows(columns, segments, groups.splits), detail

    def width(self, key: Any) -> int:
        return self.length[key] if isinstance(self.length, dict) else self.length

    def sequences(self, chunk: Chunk) -> Columns:
        """The examples as one `Ragged` for each key."""
        trees = [chunk.tree] if isinstance(chunk, Columns) else chunk.rows()
        first = trees[0]
        if not isinstance(first, dict) or not first:
            raise TypeError(
                f"pack needs dicts of 1-D arrays, and got a {type(first).__name__}. "
                'Map the elements to such as {"tokens": tokens} first.'
            )
        if isinstance(self.length, dict) and self.length.keys() != first.keys():
            raise ValueError(f"pack has lengths for {list(self.length)}, but the elements have the keys {list(first)}.")
        for key, leaf in first.items():
            axes = len((leaf if isinstance(leaf, Ragged) else rough_array(leaf)).shape) - isinstance(chunk, Columns)
            if axes != 1:
                raise ValueError(f"pack needs 1-D arrays, but {key!r} has {axes} axes. Drop or reshape it first.")
        if isinstance(chunk, Columns):
            return Columns({key: as_ragged(leaf) for key, leaf in first.items()}, len(chunk))
        return Columns(map_across(ragged_leaf, trees), len(chunk))

    def check(self, lengths: dict[Any, Indices]) -> None:
        for key, found in lengths.items():
            if found.max() > self.width(key):
                raise ValueError(
                    f"{key!r} has {found.max()} values, and a row holds {self.width(key)}. "
                    "Cut it first, or pass split=True."
                )

    def judge(self) -> Judge:
        order: list[Any] = []  # Elements may list their keys in any order.

        def measure(chunk: Chunk) -> Chunk:
            lengths = {key: column.row_lengths() for key, column in self.sequences(chunk).tree.items()}
            self.check(lengths)
            order[:] = order or lengths
            if set(order) != lengths.keys():
                raise ValueError(f"pack needs the same keys throughout, but got {order} and then {list(lengths)}.")
            return Columns(
                np.stack([(lengths[key], np.full(len(chunk), self.width(key))) for key in order], 1).T, len(chunk)
            )

        def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            done = apply_at_once(measure, job.chunk)
            return done.chunk.tree.tolist() if isinstance(done.chunk, Columns) else [], done.error

        return judge

    def fitter(self) -> Callable[[Any], bool]:
        used: list[int] = []

        def overflows(sizes: list[list[int]]) -> bool:
            totals = [total + length for total, (length, _) in zip(used or [0] * len(sizes), sizes)]
            over = any(total > width for total, (_, width) in zip(totals, sizes))
            used[:] = [length for length, _ in sizes] if over else totals
            return over

        return overflows

    def rows(self, columns: dict[Any, Ragged], segments: Indices, splits: Indices) -> Columns:
        """Row i holds the examples between `splits[i]` and `splits[i + 1]`, numbered by `segments`."""
        tree: dict[Any, Array] = {}
        for key, column in columns.items():
            lengths, row_splits = column.row_lengths(), column.row_splits[splits]
            positions = np.arange(len(column.values)) - np.repeat(column.row_splits[:-1], lengths)
            pad_value = self.pad_value.get(key, 0) if isinstance(self.pad_value, dict) else self.pad_value
            for name, values, fill in (
                (key, column.values, pad_value),
                (f"{key}_segment_ids", np.repeat(segments.astype(np.int32), lengths), None),
                (f"{key}_positions", positions.astype(np.int32), None),
            ):
                if name in tree:
                    raise ValueError(f"pack adds the key {name!r}, but the elements already have it. Rename theirs.")
                tree[name] = Ragged.unchecked(values, row_splits).to_dense(fill, self.width(key))
        return Columns(tree, len(splits) - 1)

    def spec(self, probe: Probe) -> Any:
        return {
            name: ArraySpec((self.width(key),), dtype)
            for key, leaf in self.input.spec(probe).items()
            for name, dtype in ((key, leaf.dtype), (f"{key}_segment_ids", np.int32), (f"{key}_positions", np.int32))
        }


@tagged("pack_splitting")
class PackSplitting(Pack):
    """Examples end to end, cut wherever a row ends. The detail is an example's position, and the tokens used of it."""

    def check(self, lengths: dict[Any, Indices]) -> None:
        first, *others = lengths.values()
        if any((found != first).any() for found in others):
            raise ValueError("With split=True the arrays of an example must be equally long, to be cut at one place.")

    def run(self, ctx: Context, at: Position) -> Output:
        start, used = (Position(*at.detail[0]), at.detail[1]) if at.detail else (START, 0)
        width = next(iter(self.length.values())) if isinstance(self.length, dict) else self.length
        held: list[tuple[Columns, Mark]] = []
        tokens = -used
        with ctx.open(self.input, start) as source:
            for (chunk, mark), sizes in judged(ctx, self, source, self.judge()):
                count = sum(size[0][0] for size in sizes)
                if count:
                    held.append((self.sequences(chunk), mark))
                    tokens += count
                if tokens >= width:
                    rows, detail, held, used = self._cut(held, used, tokens - tokens % width, width)
                    tokens %= width
                    yield rows, detail
        if tokens > 0 and not self.drop_remainder:
            yield self._cut(held, used, tokens, width)[:2]

    def _cut(
        self, held: list[tuple[Columns, Mark]], used: int, tokens: int, width: int
    ) -> tuple[Columns, Detail, list[tuple[Columns, Mark]], int]:
        """Rows of the `tokens` that follow the first `used`, their detail, and what is then held and used."""
        columns = {key: Ragged.concatenate([chunk.tree[key] for chunk, _ in held]) for key in held[0][0].tree}
        ends = next(iter(columns.values())).row_splits
        edges = np.minimum(np.arange(used, used + tokens + width, width), used + tokens)
        cuts = np.union1d(ends[(ends > used) & (ends < edges[-1])], edges)
        splits = cuts.searchsorted(edges)
        segments = np.arange(1, len(cuts)) - np.repeat(splits[:-1], np.diff(splits))
        pieces = {
            key: Ragged.unchecked(column.values[used : edges[-1]], cuts - used) for key, column in columns.items()
        }
        firsts, marks = splits_of([len(chunk) for chunk, _ in held]), [mark for _, mark in held]

        mixed = self.input.has_weights

        def locate(k: int) -> tuple[int, int, int]:
            example = int(ends.searchsorted(edges[k], "right")) - 1
            part = min(int(firsts.searchsorted(example, "right")), len(marks)) - 1
            return part, example - int(firsts[part]), int(edges[k] - ends[example])

        def detail(k: int) -> Any:
            part, example, within = locate(k)
            reach = [marks[part].position(example + 1)] if within and mixed else []
            return [marks[part].position(example), within, *reach]

        part, example, within = locate(len(edges) - 1)
        chunk = held[part][0]
        rest = [(chunk.slice(example, len(chunk)), marks[part].shift(example))] if example < len(chunk) else []
        return self.rows(pieces, segments, splits), detail, rest + held[part + 1 :], within
