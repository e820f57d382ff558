"""The base of sources that are read by index."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from feedline.elements.pace import LARGEST_CHUNK
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import INFINITE, Output, Stage

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


def read_by_index(stage: Stage, ctx: Context, at: Position, largest_chunk: int) -> Output:
    done, size = at.done, stage.size()
    while done < size or size == INFINITE:
        stop = done + min(ctx.want, largest_chunk)
        indices = np.arange(done, stop if size == INFINITE else min(stop, size))
        done += len(indices)
        yield stage.gather(indices, ctx.draws), None


class Table(Stage):
    """A source that is read by index."""

    has_access = True

    def run(self, ctx: Context, at: Position) -> Output:
        return read_by_index(self, ctx, at, self.largest_chunk())

    def seeks(self, ctx: Context) -> bool:
        return True

    def largest_chunk(self) -> int:
        return LARGEST_CHUNK

    def partitioned(self, share: Share) -> Stage | None:
        return share.part_of(self)
