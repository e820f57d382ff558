"""`concatenate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.spec import common_spec
from feedline.engine.cursor import Context
from feedline.engine.position import START, Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, UNKNOWN, Nary, Output, Probe
from feedline.stages.parts import gather_by_part, numbered


@tagged("concatenate")
class Concatenate(Nary):
    has_access = goes_by_count = True
    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        first, start = (at.detail[0], Position(*at.detail[1])) if at.detail else (0, at)
        while (
            not at.detail and start.done and first < len(self.sources) and 0 <= self.sources[first].size() <= start.done
        ):
            first, start = first + 1, Position(start.done - self.sources[first].size())
        for index in range(first, len(self.sources)):
            with ctx.open(self.sources[index], start) as source:
                for chunk, mark in source:
                    yield chunk, numbered(index, mark)
            start = START

    def seeks(self, ctx: Context) -> bool:
        return ctx.tolerance is None and all(source.size() != UNKNOWN for source in self.sources[:-1])

    def size(self, count_files: bool = False) -> int:
        sizes = [source.size(count_files) for source in self.sources]
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)

    def spec(self, probe: Probe) -> Any:
        return common_spec(
            [source.spec(probe) for source in self.sources if source.size()] or [self.sources[0].spec(probe)]
        )

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        sizes = [source.size() for source in self.sources]
        starts = np.cumsum([0, *sizes[: sizes.index(INFINITE) if INFINITE in sizes else -1]])
        parts = starts.searchsorted(indices, "right") - 1
        return gather_by_part(
            parts, lambda part, places: self.sources[part].gather(indices[places] - starts[part], draws)
        )

    @property
    def passes_holes(self) -> bool:
        return True
