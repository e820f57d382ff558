"""A recipe and a plan, as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from feedline.engine.options import Options
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage
from feedline.stages.transform import Transform


def _call(origin: Origin) -> str:
    return origin.call() + (f" {origin.name!r}" if origin.name else "")


def chain(stage: Stage) -> str:
    """The calls that built a recipe."""
    origin, inputs = stage.origin, stage.inputs
    while len(inputs) == 1 and inputs[0].origin is origin:
        inputs = inputs[0].inputs
    inputs = tuple(input for input in inputs if input.origin is not origin or input.inputs)
    if len(inputs) == 1:
        return f"{chain(inputs[0])} -> {_call(origin)}"
    return f"{_call(origin)} of [{'; '.join(map(chain, inputs))}]" if inputs else _call(origin)


def explain(planned: Stage, options: Options, plan: Callable[[Stage], Stage]) -> str:
    """Returns a line for each running stage, sources first. `plan` is called to plan the input of a cache."""
    rows = list(_rows(planned, options, plan, "", False))
    width = min(60, max(len(what) for what, _ in rows))
    return "\n".join(f"{what:<{width}}  {how}".rstrip() for what, how in rows)


def _rows(
    stage: Stage, options: Options, plan: Callable[[Stage], Stage], indent: str, on_indices: bool
) -> Iterator[tuple[str, str]]:
    if stage.plans_input:
        yield from _rows(plan(stage.inputs[0]), options, plan, indent, False)
    elif not (stage.flattens and stage.inputs[0].lists_files and stage.inputs[0].origin is stage.origin):
        looks_up = on_indices or (isinstance(stage, Transform) and stage.steps[0].looks_up)
        for input in stage.inputs:
            yield from _rows(input, options, plan, indent + "  | " * (len(stage.inputs) > 1), looks_up)
    what = _call(stage.origin)
    if isinstance(stage, Transform):
        names = [("read " if step.looks_up else "") + _call(step.origin) for step in stage.steps]
        what = " + ".join(names + ([f"stack {stage.stacker.size}"] if stage.stacker else []))
    yield indent + what, "on indices" if on_indices else stage.explain(options)
