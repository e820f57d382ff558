"""Joins neighbouring steps, and the batch after them, into one task."""

from __future__ import annotations

from dataclasses import replace

from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.stage import Stage
from feedline.stages.transform import Transform


def fuse(stage: Stage, options: Options, lenient: bool) -> Stage:
    if stage.plans_input:
        return stage
    before = lenient or stage.absorbs_errors
    stage = stage.with_inputs(tuple(fuse(input, options, before) for input in stage.inputs))
    if not isinstance(stage, Transform):
        return stage
    below = stage.input
    # Once a step may drop a failed element, the next numbers its elements differently.
    if isinstance(below, Transform) and not lenient and _compatible(below, stage, options):
        *first, last = below.steps
        return replace(stage, input=below.input, steps=(*first, last.before(stage.steps[0]), *stage.steps))
    if not lenient:
        stage = _stacking_early(stage, options)
    if not stage.leader.heavy and stage.leader.parallel == AUTOTUNE and _runs_serial_function(below):
        # Light work is not worth moving a user's function off the thread that iterates.
        return replace(stage, steps=(replace(stage.steps[0], parallel=None),))
    return stage


def _compatible(first: Transform, second: Transform, options: Options) -> bool:
    if not first.steps[-1].one_to_one:
        return False
    one, other = first.leader, second.leader
    if not (one.calls_user and other.calls_user):
        builtin, leader = (other, one) if one.calls_user else (one, other)
        return builtin.parallel == AUTOTUNE and leader.parallel is not None
    executor = first.executor(options)
    if (executor, one.parallel, one.deterministic) != (second.executor(options), other.parallel, other.deterministic):
        return False
    # Left to the tuner, one function may need threads and the next processes. A number of threads is each one's own.
    return executor == "ray" or one.parallel is None or (one.parallel == AUTOTUNE and executor != "auto")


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
