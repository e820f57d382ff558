"""Under `ignore_errors`, has each batch screen its elements, so that one which does not fit costs only itself."""

from __future__ import annotations

from dataclasses import replace

from feedline.engine.stage import Stage
from feedline.stages.batch import Collate, Group
from feedline.stages.cache import Cache
from feedline.stages.prefetch import IgnoreErrors
from feedline.stages.screen import Screen
from feedline.stages.steps import Parse
from feedline.stages.transform import Transform


def screening(stage: Stage, lenient: bool) -> Stage:
    if isinstance(stage, Cache) or not (lenient or any(isinstance(other, IgnoreErrors) for other in stage.walk())):
        return stage
    before = lenient or isinstance(stage, IgnoreErrors)
    stage = stage.with_inputs(tuple(screening(input, before) for input in stage.inputs))
    if not (lenient and isinstance(stage, Transform)):
        return stage
    step, below = stage.steps[0], stage.input
    if isinstance(step, Collate) and not step.calls_user and isinstance(below, Group):
        return replace(stage, input=replace(below, screen=Screen(step.style, [])))
    if (
        isinstance(step, Parse)
        and isinstance(below, Transform)
        and isinstance(group := below.input, Group)
        and group.screen
    ):
        parsing = replace(group, screen=group.screen._replace(parse=step.parse_element))
        return replace(stage, input=replace(below, input=parsing))
    return stage
