"""Reading a stage by index, as a step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices
from feedline.engine.options import AUTOTUNE
from feedline.engine.randomness import Draws
from feedline.engine.stage import Stage
from feedline.functions.user import UserFunction
from feedline.stages.range import Range
from feedline.stages.transform import Transform
from feedline.workers.task import Limit, Progress, Step, apply_at_once


class Lookup(Step):
    """Gathers elements by index from `table`, an `indexed` stage. `local` says that its data is in this process."""

    table: Stage
    local: bool

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        def gather(indices: Chunk) -> Chunk:
            return self.table.gather(indices.tree if isinstance(indices, Columns) else np.array(indices.rows()), draws)

        return apply_at_once(gather, chunk)

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def rows_per_read(self) -> int:
        return max(stage.rows_per_read or 0 for stage in self.table.walk())

    @property
    def rows_per_call(self) -> int:
        return max((stage.rows_per_call for stage in self.table.walk() if isinstance(stage, Transform)), default=1)

    @property
    def draws_afresh(self) -> bool:
        return bool(self.table.all_randomness())

    @property
    def calls_user(self) -> bool:
        return any(stage.calls_user for stage in self.table.walk())

    @property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(function for stage in self.table.walk() for function in stage.functions)

    @property
    def can_fail(self) -> bool:
        return not self.local or bool(self.table.inputs)

    @property
    def heavy(self) -> bool:
        return not self.local or self.calls_user

    @property
    def may_wait(self) -> bool:
        return self.heavy

    @property
    def portable(self) -> bool:
        return self.heavy


def lookup(table: Stage, indices: Stage | None = None) -> Transform:
    """Returns a stage that reads `table` at `indices`, or else in order.

    Functions inside the table keep their settings. If one must be called in order, the whole lookup is serial.
    """
    leaders = [stage.leader for stage in table.walk() if isinstance(stage, Transform) and stage.calls_user]
    leader = min(leaders, key=lambda step: step.parallel is not None, default=None)
    local = not any(stage.reads_files for stage in table.walk())
    step = Lookup(table.origin, table, local, parallel=AUTOTUNE)
    if leader:
        step = replace(step, parallel=leader.parallel, executor=leader.executor, deterministic=leader.deterministic)
    return Transform.of(indices or Range(table.origin, table.size()), step)
