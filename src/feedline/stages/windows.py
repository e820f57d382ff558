"""Sliding windows, each a dataset."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.pace import BULK
from feedline.elements.spec import spec_of
from feedline.elements.structure import map_across, map_leaves
from feedline.engine.cursor import Context, join
from feedline.engine.position import Piece, Position
from feedline.engine.stage import Output, Probe, Stage, Unary
from feedline.stages.slices import Slices


@tagged("windows")
class Windows(Unary):
    """Window i begins at element `i * shift`. The detail is a position of the input no later than the next window."""

    replays = True

    length: int
    shift: int
    stride: int
    drop_remainder: bool
    wrap: Callable[[Stage], Any] = field(compare=False)
    divisible = True

    @property
    def _span(self) -> int:
        return (self.length - 1) * self.stride + 1

    def run(self, ctx: Context, at: Position) -> Output:
        begin, held = at.done * self.shift, deque[Piece]()
        with ctx.open(self.input, at.inner()) as source:
            while True:
                piece = source.read(BULK)
                held.extend([piece] if piece else [])
                while held and held[0].mark.first + len(held[0].chunk) <= begin:
                    held.popleft()
                end = held[-1].mark.first + len(held[-1].chunk) if held else 0
                starts = range(begin, end - self._span + 1 if piece or self.drop_remainder else end, self.shift)
                if starts:
                    chunk, mark = join(list(held))
                    for start in range(starts[0] - mark.first, starts[-1] - mark.first + 1, self.shift):
                        window = chunk.take(np.arange(start, min(start + self._span, len(chunk)), self.stride))
                        yield (
                            Rows([self._datasets(window)]),
                            mark.after(np.array([min(start + self.shift, len(chunk)) - 1])),
                        )
                    begin += len(starts) * self.shift
                if piece is None:
                    return

    def _datasets(self, window: Chunk) -> Any:
        if isinstance(window, Columns):
            return map_leaves(lambda leaf: self.wrap(Slices(self.origin, Columns(leaf, len(window)))), window.tree)

        def dataset(values: Sequence[Any], path: str) -> Any:
            return self.wrap(Slices(self.origin, Rows(list(values))))

        return map_across(dataset, window.rows())

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        return size if size < 0 else len(range(0, size - self._span + 1 if self.drop_remainder else size, self.shift))

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))
