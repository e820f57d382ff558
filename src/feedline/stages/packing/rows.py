"""`pack`: examples side by side in rows of one length."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.labels import (
    IGNORED,
    INPUT_IDS,
    LABELS,
    POSITION_IDS,
    as_labels,
    label_paths,
    with_signed_labels,
)
from feedline.elements.ragged import Array, Indices, Ragged, expand_ranges, splits_of
from feedline.elements.spec import ArraySpec, rough_array
from feedline.elements.structure import map_across
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output, Probe
from feedline.failures import unskippable
from feedline.stages.packing.greedy import Greedy
from feedline.stages.sequential import Judge
from feedline.stages.stacking import as_ragged, checked_fill, ragged_leaf
from feedline.workers.task import Job, Limit, apply_at_once


def sequences_of(chunk: Chunk) -> Columns:
    """The examples as one `Ragged` for each key."""
    trees = [chunk.tree] if isinstance(chunk, Columns) else chunk.rows()
    first = trees[0]
    if not isinstance(first, Mapping) or not first:
        raise TypeError(
            f"pack needs dicts of 1-D arrays, and got a {type(first).__name__}. "
            'Map the elements to such as {"tokens": tokens} first.'
        )
    for key, leaf in first.items():
        axes = len((leaf if isinstance(leaf, Ragged) else rough_array(leaf)).shape) - isinstance(chunk, Columns)
        if axes != 1:
            raise ValueError(f"pack needs 1-D arrays, but {key!r} has {axes} axes. Drop or reshape it first.")
    if isinstance(chunk, Columns):
        return Columns({key: as_ragged(leaf) for key, leaf in first.items()}, len(chunk))
    return Columns(map_across(ragged_leaf, trees), len(chunk))


@tagged("pack", 2)
class Pack(Greedy):
    """Whole examples, side by side in rows."""

    length: int | dict[Any, int]
    pad_value: Any
    drop_remainder: bool
    format: str | None = None

    def run(self, ctx: Context, at: Position) -> Output:
        for groups, detail, last in self.groups(ctx, at):
            columns = sequences_of(groups.members).tree
            sizes = [len(column.values) for column in columns.values()]
            full = any(size == self.width(key) for key, size in zip(columns, sizes))
            if any(sizes) and not (last and self.drop_remainder and not full):
                yield self.rows(columns, groups.splits), detail

    def width(self, key: Any) -> int:
        return self.length[key] if isinstance(self.length, dict) else self.length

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
            lengths = {key: column.row_lengths() for key, column in sequences_of(chunk).tree.items()}
            if isinstance(self.length, dict) and self.length.keys() != lengths.keys():
                raise ValueError(
                    f"pack has lengths for {list(self.length)}, but the elements have the keys {list(lengths)}."
                )
            self.check(lengths)
            order[:] = order or lengths
            if set(order) != lengths.keys():
                raise ValueError(f"pack needs the same keys throughout, but got {order} and then {list(lengths)}.")
            return Columns(
                np.stack([(lengths[key], np.full(len(chunk), self.width(key))) for key in order], 1).T, len(chunk)
            )

        def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            done = apply_at_once(measure, job.chunk)
            return self.answers(done.chunk.tree) if isinstance(done.chunk, Columns) else [], done.error

        return judge

    def answers(self, sizes: Indices) -> Any:
        """What the judge makes of each example's length and the row's width, under each key."""
        return sizes.tolist()

    def fitter(self) -> Callable[[Any], bool]:
        used: list[int] = []

        def overflows(sizes: list[list[int]]) -> bool:
            totals = [total + length for total, (length, _) in zip(used or [0] * len(sizes), sizes)]
            over = any(total > width for total, (_, width) in zip(totals, sizes))
            used[:] = [length for length, _ in sizes] if over else totals
            return over

        return overflows

    def rows(self, columns: dict[Any, Ragged], splits: Indices) -> Columns:
        """Row i holds the examples between `splits[i]` and `splits[i + 1]`."""
        columns, fills = self._padding(columns)

        def dense(key: Any, values: Array, fill: Any = None) -> Array:
            return Ragged.unchecked(values, columns[key].row_splits[splits]).to_dense(fill, self.width(key))

        tree = {key: dense(key, column.values, fills[key]) for key, column in columns.items()}
        if self.format:
            positions = dense(INPUT_IDS, _positions(columns[INPUT_IDS]))
            # The model shifts the labels, so an example's first would be predicted from the example before it.
            tree[LABELS][positions == 0] = IGNORED
            return Columns({**tree, POSITION_IDS: positions}, len(splits) - 1)
        # An example with no tokens under any key takes no segment number.
        counted = splits_of(sum(column.row_lengths() for column in columns.values()) > 0)
        segments = (counted[1:] - np.repeat(counted[splits[:-1]], np.diff(splits))).astype(np.int32)
        packed = {}
        for key, column in columns.items():
            added = {
                f"{key}_segment_ids": dense(key, np.repeat(segments, column.row_lengths())),
                f"{key}_positions": dense(key, _positions(column).astype(np.int32)),
            }
            if taken := [name for name in added if name in tree]:
                raise ValueError(f"pack adds the key {taken[0]!r}, but the elements already have it. Rename theirs.")
            packed |= {key: tree[key], **added}
        return Columns(packed, len(splits) - 1)

    def _padding(self, columns: dict[Any, Ragged]) -> tuple[dict[Any, Ragged], dict[Any, Any]]:
        """The columns in the dtypes that they are padded in, and the value for each."""
        given = self.pad_value if isinstance(self.pad_value, Mapping) else dict.fromkeys(columns, self.pad_value)
        if unknown := [key for key in given if key not in columns]:
            raise unskippable(ValueError(f"pad_value names {unknown}, but the keys to pad are {list(columns)}."))
        fills = {key: given.get(key, 0) for key in columns}
        if label_paths(columns, self.pad_value):
            (labels,), fills[LABELS] = as_labels([columns[LABELS]], fills[LABELS], batched=True)
            columns = {**columns, LABELS: labels}
        for key, column in columns.items():
            if column.dtype != object:
                checked_fill(fills[key], column.dtype, f"[{key!r}]")
        return columns, fills

    def spec(self, probe: Probe) -> Any:
        if self.format:
            return dict.fromkeys((INPUT_IDS, LABELS, POSITION_IDS), ArraySpec((self.width(INPUT_IDS),), np.int64))
        return {
            name: ArraySpec((self.width(key),), dtype)
            for key, leaf in with_signed_labels(self.input.spec(probe), self.pad_value).items()
            for name, dtype in ((key, leaf.dtype), (f"{key}_segment_ids", np.int32), (f"{key}_positions", np.int32))
        }


def _positions(column: Ragged) -> Indices:
    """Each value's place in its example."""
    return expand_ranges(np.zeros(len(column), np.int64), column.row_splits)
