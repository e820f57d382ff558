"""`enumerate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Probe, Unary


@tagged("enumerate")
class Enumerate(Unary):
    start: int
    has_access = carries_position = True

    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at) as source:
            for chunk, mark in source:
                yield self._number(chunk, np.arange(mark.first, mark.first + len(chunk))), mark.detail

    def _number(self, chunk: Chunk, indices: Indices) -> Chunk:
        return paired(indices + self.start, chunk)

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64), self.input.spec(probe)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self._number(self.input.gather(indices, draws), indices)

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count


def paired(labels: Indices, chunk: Chunk) -> Chunk:
    """Elements `(label, element)`."""
    return (
        Columns((labels, chunk.tree), len(chunk))
        if isinstance(chunk, Columns)
        else Rows(list(zip(labels, chunk.rows())))
    )
