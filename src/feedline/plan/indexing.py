"""Turns sources with random access into lookups, and moves stages that only pick and order down to the indices."""

from __future__ import annotations

from dataclasses import replace

from feedline.engine.cursor import Context
from feedline.engine.stage import Stage
from feedline.stages.lookup import lookup
from feedline.stages.transform import Transform
from feedline.workers.task import Step


def _step(stage: Stage) -> Step | None:
    return stage.steps[0] if isinstance(stage, Transform) else None


def _reads_by_index(stage: Stage) -> bool:
    step = _step(stage)
    if (stage.has_access and not stage.inputs and not stage.needs_index) or (step and step.looks_up):
        return True
    return stage.ignores_order and _reads_by_index(stage.inputs[0])


def _access_is_free(stage: Stage) -> bool:
    """Whether the stage has random access without building an index or a cache that reading in order would not need."""
    return stage.permutes or (stage.has_access and not stage.needs_index and all(map(_access_is_free, stage.inputs)))


def _swapped(stage: Stage, below: Stage) -> Stage:
    return below.with_inputs((stage.with_inputs(below.inputs),))


class Lowering:
    """Rewrites a recipe to read by index where it can.

    It is lenient if an `ignore_errors` follows. A stage that can fail may then drop elements, so it is not one-to-one.
    """

    def __init__(self, ctx: Context, rewrite: bool) -> None:
        self._ctx, self._rewrite, self._lenient = ctx, rewrite, ctx.tolerance is not None

    def lower(self, stage: Stage, dealt: bool = False, stride: int = 1) -> Stage:
        """Returns the rewritten stage.

        `dealt` means that a later `distribute` could be moved down to here. Later stages keep one element in `stride`.
        """
        if stage.plans_input:
            return replace(stage)
        if stage.permutes:
            (input,) = stage.inputs
            if input.ignores_order:
                return self.lower(_swapped(stage, input))
            table = input.indexed(self._ctx)
            return lookup(table, stage.permutation(table.size()))
        if (rows := stage.rows_per_read) is not None and rows <= stride and self._ctx.owner is None:
            return lookup(stage)
        passable = stage.reorders or stage.ignores_order
        if dealt and not passable and not self._lenient and stage.inputs and _access_is_free(stage):
            return lookup(stage.indexed(self._ctx))
        if dealt and not self._lenient and stage.chosen_from and all(map(_access_is_free, stage.chosen_from)):
            table, indices = stage.over_indices(tuple(input.indexed(self._ctx) for input in stage.chosen_from))
            return lookup(table, self.lower(indices))
        stage, ctx = stage.planned(self._ctx)
        inner = self if ctx is self._ctx else Lowering(ctx, self._rewrite)
        dealt, kept = stage.dealing is not None or (dealt and passable), stride * stage.keeps_one_in if passable else 1
        stage = stage.with_inputs(tuple(inner.lower(input, dealt, kept) for input in stage.inputs))
        return self._sink(stage, stride) if stage.reorders else stage

    def _sink(self, stage: Stage, stride: int = 1) -> Stage:
        (below,) = stage.inputs
        if self._rewrite and stage.takes is not None and stage.takes > 0 and (capped := self._capped(stage)):
            return capped
        in_order = stage.takes is not None or stage.repetitions is not None
        if self._rewrite and not in_order and not self._lenient and (table := below.as_table(self._ctx)):
            below = lookup(table)
        if self._commutes(stage, below, stride):
            return below.with_inputs((self._sink(stage.with_inputs(below.inputs), stride),))
        return stage

    def _commutes(self, stage: Stage, below: Stage, stride: int) -> bool:
        step = _step(below)
        looks_up, exact = step and step.looks_up, not (self._lenient and step and step.can_fail)
        if dealing := stage.dealing:
            if not (below.ignores_order or looks_up) or (dealing.remainder == "pad" and not exact):
                return False
            # A function that is called in order may count on seeing every element of a stream.
            return _reads_by_index(below) or (self._rewrite and exact and (step is None or step.parallel is not None))
        if not (self._rewrite and step and looks_up and exact):
            return False
        if stage.replays:  # A shuffle buffer would scatter the reads, which pays only if most are then left out.
            return step.rows_per_read < stride
        return stage.repetitions is None or not step.draws_afresh

    def _capped(self, take: Stage) -> Stage | None:
        """The input with the `take` moved inside it, so that nothing beyond is read ahead."""
        (below,) = take.inputs
        count = below.inputs_needed(take.takes or 0, self._lenient)
        if count is None or (self._ctx.run.changed_course and below.inputs_per_output > 1):
            return None
        inner = replace(take, count=count)  # type: ignore[call-arg]
        return below.with_inputs(tuple(self._sink(inner.with_inputs((input,))) for input in below.inputs))
