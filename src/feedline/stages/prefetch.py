"""Reading ahead on one thread."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import field
from typing import TYPE_CHECKING, Any

from feedline.description import tagged
from feedline.engine.cursor import Context, Cursor
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.position import Mark, Position
from feedline.engine.scope import Scope
from feedline.engine.stage import Output, Stage, Transparent
from feedline.workers.task import Job, Outcome
from feedline.workers.tuner import Tuner, tuning
from feedline.workers.window import Window

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


class ReadAhead:
    """A window's producer whose only work is the pull. `gate` limits how many of them read at once."""

    def __init__(self, source: Cursor, scope: Scope, gate: AbstractContextManager[Any] | None = None) -> None:
        self.scope = scope
        self._source, self._gate = source, gate or nullcontext()

    def pull(self, size: int) -> tuple[Outcome, Mark] | None:
        with self._gate:
            piece = self._source.read(size)
        return piece and (Outcome(piece.chunk, piece.mark.first, len(piece.chunk)), piece.mark)

    def run(self, job: Job) -> Outcome:
        raise AssertionError("A pull gives finished outcomes.")

    def close(self) -> None:
        self._source.close()


@tagged("prefetch")
class Prefetch(Transparent):
    depth: int = field(compare=False)
    ignores_order = True

    def run(self, ctx: Context, at: Position) -> Output:
        scope = Scope(ctx.scope)
        producer = ReadAhead(ctx.open(self.input, at, scope=scope, roaming=False), scope)
        capacity = None if self.depth == AUTOTUNE else self.depth
        with (
            tuning(ctx, self, lambda: Tuner(ctx, [self.origin], 1)) as tuner,
            Window(ctx, self.origin, producer, tuner, capacity=capacity) as window,
        ):
            while piece := window.get_piece():
                yield piece.chunk, piece.mark.detail
                del piece  # Free this piece before waiting for the next.

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count

    def explain(self, options: Options) -> str:
        return f"1 thread, {'tuned depth' if self.depth == AUTOTUNE else f'{self.depth} ahead'}"

    @property
    def runs_function_inline(self) -> bool:
        return False

    def partitioned(self, share: Share) -> Stage | None:
        return share.of(self.input)  # A partition is read ahead as a whole.
