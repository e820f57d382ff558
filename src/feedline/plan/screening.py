"""Under `ignore_errors`, switches each stage to a form that drops only the bad element and keeps its neighbours."""

from __future__ import annotations

from feedline.engine.stage import Stage


def screening(stage: Stage, lenient: bool) -> Stage:
    if stage.plans_input or not (lenient or any(other.absorbs_errors for other in stage.walk())):
        return stage
    stage = stage.with_inputs(tuple(screening(input, lenient or stage.absorbs_errors) for input in stage.inputs))
    return stage.tolerant() if lenient else stage
