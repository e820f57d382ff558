"""`pack(split=True)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Indices, Ragged, splits_of
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position
from feedline.engine.stage import Output
from feedline.stages.packing.rows import Pack, sequences_of
from feedline.stages.sequential import judged


@tagged("pack_splitting", 2)
class PackSplitting(Pack):
    """Examples end to end, cut wherever a row ends. The detail is an example's position, and the tokens used of it."""

    def check(self, lengths: dict[Any, Indices]) -> None:
        first, *others = lengths.values()
        if any((found != first).any() for found in others):
            raise ValueError("With split=True the arrays of an example must be equally long, to be cut at one place.")

    def answers(self, sizes: Indices) -> Any:
        return sizes[:, 0, 0]

    def run(self, ctx: Context, at: Position) -> Output:
        start, used = (Position(*at.detail[0]), at.detail[1]) if at.detail else (START, 0)
        width = next(iter(self.length.values())) if isinstance(self.length, dict) else self.length
        held: list[tuple[Columns, Mark]] = []
        tokens = -used
        with ctx.open(self.input, start) as source:
            for (chunk, mark), sizes in judged(ctx, self, source, self.judge()):
                count = int(sizes.sum())
                if count:
                    held.append((sequences_of(chunk), mark))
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
        return self.rows(pieces, splits), detail, rest + held[part + 1 :], within
