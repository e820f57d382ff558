"""A recipe and a plan, as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage
from feedline.stages.batch import Group
from feedline.stages.cache import Cache
from feedline.stages.files import NamedFiles
from feedline.stages.interleave import Interleave
from feedline.stages.prefetch import Prefetch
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
    """A line for each running stage, sources first. `plan` is for the input of a cache."""
    rows = list(_rows(planned, options, plan, "", False))
    width = min(60, max(len(what) for what, _ in rows))
    return "\n".join(f"{what:<{width}}  {how}".rstrip() for what, how in rows)


def _rows(
    stage: Stage, options: Options, plan: Callable[[Stage], Stage], indent: str, on_indices: bool
) -> Iterator[tuple[str, str]]:
    if isinstance(stage, Cache):
        yield from _rows(plan(stage.input), options, plan, indent, False)
    elif not (isinstance(stage, NamedFiles) and stage.input.origin is stage.origin):
        looks_up = on_indices or (isinstance(stage, Transform) and stage.steps[0].looks_up)
        for input in stage.inputs:
            yield from _rows(input, options, plan, indent + "  | " * (len(stage.inputs) > 1), looks_up)
    what = _call(stage.origin)
    if isinstance(stage, Transform):
        names = [("read " if step.looks_up else "") + _call(step.origin) for step in stage.steps]
        what = " + ".join(names + ([f"stack {stage.stacker.size}"] if stage.stacker else []))
    yield indent + what, "on indices" if on_indices else _how(stage, options)


def _workers(parallel: int | None, executor: str) -> str:
    if parallel is None and executor == "thread":
        return "in order, inline"
    noun = {"thread": "threads", "process": "processes", "ray": "Ray tasks"}
    if parallel == AUTOTUNE:
        return f"tuned: {noun.get(executor, 'inline, threads or processes')}"
    return f"{parallel or 1} {noun.get(executor, 'threads')}"


def _how(stage: Stage, options: Options) -> str:
    if isinstance(stage, Transform):
        return _workers(stage.leader.parallel, stage.executor(options))
    if isinstance(stage, Interleave):
        return f"{stage.cycle} at a time, opened {'in order, inline' if stage.parallel is None else 'early on threads'}"
    if isinstance(stage, Prefetch):
        return f"1 thread, {'tuned depth' if stage.depth == AUTOTUNE else f'{stage.depth} ahead'}"
    if isinstance(stage, Cache):
        return f"{'on disk' if stage.path else 'in memory'}; the stages above run only for what it lacks"
    return "cuts groups" if isinstance(stage, Group) else ""
