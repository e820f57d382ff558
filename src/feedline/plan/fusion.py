"""Joins neighbouring steps, and the batch after them, into one task."""

from __future__ import annotations

from dataclasses import replace

from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.stage import Stage
from feedline.stages.transform import Transform
from feedline.workers.task import Refusal
from feedline.workers.tuner import chose_processes


def fuse(stage: Stage, options: Options, lenient: bool) -> Stage:
    if stage.plans_input:
        return stage
    before = lenient or stage.absorbs_errors
    stage = stage.with_inputs(tuple(fuse(input, options, before) for input in stage.inputs))
    if not isinstance(stage, Transform):
        return stage
    below = stage.input
    # Under `ignore_errors` steps are not fused, since a dropped element changes the element numbers of the next step.
    if isinstance(below, Transform) and not lenient:
        if _in_processes(below, stage, options) and (below.has_access or _needs_no_numbers(stage)):
            return _sharing_workers(_joined(below, stage))
        if _compatible(below, stage, options):
            return _joined(below, stage)
    if not lenient:
        stage = _stacking_early(stage, options)
    if not stage.leader.heavy and stage.leader.parallel == AUTOTUNE and _runs_serial_function(below):
        # Light work is not worth moving a user's function off the thread that iterates.
        return replace(stage, steps=(replace(stage.steps[0], parallel=None),))
    return stage


def _joined(first: Transform, second: Transform) -> Transform:
    *earlier, last = first.steps
    return replace(second, input=first.input, steps=(*earlier, last.before(second.steps[0]), *second.steps))


def _in_processes(first: Transform, second: Transform, options: Options) -> bool:
    """Whether both run functions in processes, by the user's choice or the tuner's, and on the same terms."""
    if not (first.calls_user and second.calls_user) or first.may_lose_order(options) != second.may_lose_order(options):
        return False
    executor = first.executor(options)
    if executor != second.executor(options) or (first.leader.parallel is None) != (second.leader.parallel is None):
        return False
    return executor == "process" or (executor == "auto" and _has_moved(first) and _has_moved(second))


def _has_moved(stage: Transform) -> bool:
    return chose_processes(stage.steps[-1].origin) and not stage.leader.origin.state(Refusal).reason


def _needs_no_numbers(stage: Transform) -> bool:
    """Whether the stage can be fused after a filter, where element numbers are not known.

    A second filter cannot, since its position includes the first filter's.
    """
    return stage.has_access and stage.ignores_order and not any(each.seems_to_draw() for each in stage.functions)


def _sharing_workers(stage: Transform) -> Transform:
    """Gives all the functions of a fused stage the largest number of workers that any of them asks for."""
    asked = [step.parallel for step in stage.steps if step.calls_user and step.parallel]
    parallel = AUTOTUNE if AUTOTUNE in asked else max(asked, default=None)
    steps = (replace(step, parallel=parallel) if step.calls_user else step for step in stage.steps)
    stage = replace(stage, steps=tuple(steps))
    for step in stage.steps:
        if step.calls_user and step.origin is not stage.leader.origin:
            step.origin.release()  # Frees the workers that this step had to itself in an earlier epoch.
    return stage


def _compatible(first: Transform, second: Transform, options: Options) -> bool:
    if not first.has_access:
        return False
    one, other = first.leader, second.leader
    if not (one.calls_user and other.calls_user):
        builtin, leader = (other, one) if one.calls_user else (one, other)
        return builtin.parallel == AUTOTUNE and leader.parallel is not None
    executor = first.executor(options)
    if (executor, one.parallel, one.deterministic) != (second.executor(options), other.parallel, other.deterministic):
        return False
    # Parallel functions are not fused under the "auto" executor, since one may need threads and the next processes.
    # Nor are they with a fixed number of threads, since that number applies to each function separately.
    return executor == "ray" or one.parallel is None or (one.parallel == AUTOTUNE and executor == "thread")


def _stacking_early(stage: Transform, options: Options) -> Transform:
    group = stage.input
    stacker = stage.steps[0].stacker(group)
    source = group.inputs[0] if stacker else None
    if not (isinstance(source, Transform) and source.has_access and source.leader.parallel is not None):
        return stage
    if not (options.deterministic if source.leader.deterministic is None else source.leader.deterministic):
        return stage
    return replace(stage, input=group.with_inputs((replace(source, stacker=stacker),)))


def _runs_serial_function(stage: Stage) -> bool:
    inline = stage.runs_function_inline
    return any(map(_runs_serial_function, stage.inputs)) if inline is None else inline
