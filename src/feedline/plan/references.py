"""Has a rank or a shard read only its own elements of files, by passing references up to the stage that picks them."""

from __future__ import annotations

from feedline.engine.stage import Stage
from feedline.stages.transform import Transform


def by_reference(stage: Stage) -> Stage:
    """For a lowered plan. Under `ignore_errors`, a rank must read everything to know which elements are dealt."""
    if stage.plans_input or stage.absorbs_errors:
        return stage
    if stage.keeps_one_in > 1 and (rewritten := _referring(stage)):
        return rewritten
    return stage.with_inputs(tuple(map(by_reference, stage.inputs))) if stage.inputs else stage


def _referring(top: Stage) -> Stage | None:
    picking, later, stride, source = list[Stage](), list[Stage](), 1, top
    # A user's function stays where it is: its draws go by the element's number, which must not depend on an index.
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
