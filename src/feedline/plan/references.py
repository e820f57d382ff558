"""Lets a rank or a shard read only its own records, by passing references to them up to the stage that picks them."""

from __future__ import annotations

from feedline.engine.stage import Stage
from feedline.stages.transform import Transform


def by_reference(stage: Stage) -> Stage:
    """Rewrites a plan that `Lowering` has produced to read by reference where that is cheaper.

    Stages before an `ignore_errors` are left alone, since a rank must then read everything to find its own elements.
    """
    if stage.plans_input or stage.absorbs_errors:
        return stage
    if stage.keeps_one_in > 1 and (rewritten := _referring(stage)):
        return rewritten
    return stage.with_inputs(tuple(map(by_reference, stage.inputs))) if stage.inputs else stage


def _referring(top: Stage) -> Stage | None:
    picking, later, stride, source = list[Stage](), list[Stage](), 1, top
    # A user's function is not moved. Its random draws follow the element's number, which must be the same whether or
    # not the files have an index.
    while source.reorders or (source.ignores_order and not source.calls_user):
        (picking if source.reorders else later).append(source)
        stride *= source.keeps_one_in
        (source,) = source.inputs
    found = source.by_reference(stride)
    if found is None:
        return None
    stage, read = found
    for above in reversed(picking):
        stage = above.with_inputs((stage,))
    stage = Transform.of(stage, read)
    for above in reversed(later):
        stage = above.with_inputs((stage,))
    return stage
