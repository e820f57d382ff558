"""Turns sources with random access into lookups, and moves stages that only pick and order down to the indices."""

from __future__ import annotations

from dataclasses import replace

from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.stage import Stage, Unary
from feedline.stages.batch import Group
from feedline.stages.cache import Cache
from feedline.stages.combine import Zip
from feedline.stages.distribute import Deal
from feedline.stages.files import Files, IndexedFiles
from feedline.stages.prefetch import IgnoreErrors, Prefetch, WithOptions
from feedline.stages.shuffle import Permute
from feedline.stages.slicing import Enumerate, Repeat, Skip, Take
from feedline.stages.sources import Range, Slices, Table
from feedline.stages.steps import Item, Lookup, Map, Parse
from feedline.stages.transform import Transform
from feedline.workers.task import Step


def _step(stage: Stage) -> Step | None:
    return stage.steps[0] if isinstance(stage, Transform) else None


def _ignores_order(stage: Stage) -> bool:
    """Whether each output depends on its own input alone, and not on that input's number."""
    return type(_step(stage)) in (Map, Item, Parse) or isinstance(stage, (Prefetch, WithOptions))


def _reads_by_index(stage: Stage) -> bool:
    step = _step(stage)
    if isinstance(stage, Table) or (step and step.looks_up):
        return True
    return _ignores_order(stage) and _reads_by_index(stage.inputs[0])


def _access_is_free(stage: Stage) -> bool:
    """Whether it has random access, and needs no index or cache for it that a plain pass would not."""
    if isinstance(stage, Permute):
        return True
    return stage.has_access and not isinstance(stage, (Files, Cache)) and all(map(_access_is_free, stage.inputs))


def lookup(table: Stage, indices: Stage | None = None) -> Transform:
    """Functions inside the table keep their settings, and one that must be called in order makes all of it serial."""
    leaders = [stage.leader for stage in table.walk() if isinstance(stage, Transform) and stage.calls_user]
    leader = min(leaders, key=lambda step: step.parallel is not None, default=None)
    local = not any(isinstance(stage, IndexedFiles) for stage in table.walk())
    step = Lookup(table.origin, table, local, parallel=AUTOTUNE)
    if leader:
        step = replace(step, parallel=leader.parallel, executor=leader.executor, deterministic=leader.deterministic)
    return Transform.of(indices or Range(table.origin, table.size()), step)


class Lowering:
    """`lenient` says that an `ignore_errors` follows, so that a stage which can fail is not one-to-one."""

    def __init__(self, ctx: Context, rewrite: bool) -> None:
        self._ctx, self._rewrite = ctx, rewrite

    def lower(self, stage: Stage, lenient: bool, dealt: bool = False) -> Stage:
        """`dealt` says that a `distribute` follows which could be moved down to here."""
        nested = self._ctx.owner is not None
        if isinstance(stage, Cache):
            return replace(stage)
        if isinstance(stage, Files):
            return stage.streamed(nested)
        if isinstance(stage, Slices) and not nested:
            return lookup(stage)
        if isinstance(stage, Permute):
            if _ignores_order(stage.input):
                return self.lower(_swapped(stage, stage.input), lenient)
            table = stage.input.indexed(self._ctx)
            return lookup(table, stage.order(table.size()))
        passable = stage.reorders or _ignores_order(stage)
        if dealt and not passable and not lenient and stage.inputs and _access_is_free(stage):
            return lookup(stage.indexed(self._ctx))
        dealt = isinstance(stage, Deal) or (dealt and passable)
        if isinstance(stage, IgnoreErrors):  # A cache may be filled now, before this stage has been opened.
            tolerance = stage.tolerance(self._ctx)
            inner = Lowering(self._ctx.but(tolerance=tolerance), self._rewrite)
            return replace(stage, input=inner.lower(stage.input, True), planning=tolerance)
        stage = stage.with_inputs(tuple(self.lower(input, lenient, dealt) for input in stage.inputs))
        return self._sink(stage, lenient) if isinstance(stage, Unary) and stage.reorders else stage

    def _sink(self, stage: Unary, lenient: bool) -> Stage:
        below = stage.input
        if isinstance(stage, Take) and stage.count > 0 and self._rewrite and (capped := self._capped(stage, lenient)):
            return capped
        if isinstance(below, Cache) and self._rewrite and not isinstance(stage, (Take, Repeat)) and not lenient:
            table = below.if_full(self._ctx)
            below = lookup(table) if table else below
        if self._commutes(stage, below, lenient):
            return below.with_inputs((self._sink(replace(stage, input=below.inputs[0]), lenient),))
        return stage

    def _commutes(self, stage: Unary, below: Stage, lenient: bool) -> bool:
        step = _step(below)
        exact = not (lenient and step and step.can_fail)
        if isinstance(stage, Deal):
            if not (_ignores_order(below) or isinstance(step, Lookup)) or (stage.remainder == "pad" and not exact):
                return False
            # A function that is called in order may count on seeing every element of a stream.
            return _reads_by_index(below) or (self._rewrite and exact and (step is None or step.parallel is not None))
        if not (self._rewrite and step and step.looks_up and exact):
            return False
        return not (isinstance(stage, Repeat) and isinstance(step, Lookup) and step.table.all_randomness())

    def _capped(self, take: Take, lenient: bool) -> Stage | None:
        """The input with the `take` moved inside it, so that nothing beyond is read ahead."""
        below, count = take.input, take.count
        if isinstance(below, Group) and len(below.sizes) == 1:
            count *= below.sizes[0]
        elif isinstance(below, Skip) and below.count >= 0:
            count += below.count
        elif isinstance(below, (Transform, Zip)):
            if lenient or not below.has_access:
                return None
        elif not isinstance(below, (Prefetch, WithOptions, Enumerate)):
            return None
        return below.with_inputs(
            tuple(self._sink(replace(take, input=input, count=count), lenient) for input in below.inputs)
        )


def _swapped(stage: Unary, below: Stage) -> Stage:
    return below.with_inputs((replace(stage, input=below.inputs[0]),))
