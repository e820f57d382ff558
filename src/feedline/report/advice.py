"""The one thing most worth doing about a bottleneck.

Advice must keep the elements and their order, or say that it does not. The `advice` benchmark applies each piece.
"""

from __future__ import annotations

import sys

from feedline.engine.options import AUTOTUNE
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, Stage
from feedline.engine.statistics import Meter, Statistics
from feedline.stages.generator import Generator
from feedline.stages.interleave import Interleave
from feedline.stages.partitioning.stage import Partition
from feedline.stages.prefetch import Prefetch
from feedline.stages.transform import Transform
from feedline.storage.files import is_remote

KEEPS_UP = "The pipeline keeps up. The consumer is the slow side, so there is nothing to gain here."


_PARALLEL = "num_parallel_calls=fl.AUTOTUNE"


def advise(root: Stage, meter: Meter, name: str, draws: Draws, cores: float, statistics: Statistics) -> str:
    stages = list(root.walk())
    stage = [stage for stage in stages if stage.origin is meter.origin][-1]
    later = [other for other in stages if other is not stage and stage in other.walk()]
    if wasted := _thrown_away(meter, later, statistics):
        return (
            f"{name} works for all {wasted} ranks, and distribute() then throws away the others' share. Put "
            f"partition(count) straight before distribute(), with a count of at least {wasted}. That deals the same "
            "elements in another order."
        )
    if any(other.caches for other in later):
        return f"{name} is filling a cache. Later passes will not run it."
    is_partitioned = any(isinstance(other, Partition) for other in later)
    if not is_partitioned and (widening := _how_to_widen(stage, meter)):
        return f"{name} {widening}"
    again = any(number for _, number in draws.passes.values()) or any(other.repetitions is not None for other in later)
    if again and _is_the_same_each_pass(stage):
        if stage.calls_user:
            return f"{name} is computed again on every pass. If it gives the same each time, add cache() after it."
        if any(map(is_remote, stage.files())):
            return f"{name} is downloaded again on every pass. Add cache(path) after it, on a local disk."
    if not (is_partitioned or meter.workers or any(isinstance(other, Prefetch) for other in later)):
        return f"{name} runs while the consumer waits. End the pipeline with prefetch(fl.AUTOTUNE)."
    if is_partitioned or (isinstance(stage, Transform) and stage.calls_user):
        return (
            f"{name} has all the workers that help within {cores:g} cores. Make it cheaper, or move it to a cluster "
            'with executor="ray".'
        )
    return f"{name} is the slowest stage, and no setting would speed it up."


def _how_to_widen(stage: Stage, meter: Meter) -> str | None:
    step = stage.leader if isinstance(stage, Transform) and stage.calls_user else None
    if step and step.parallel is None:
        return f"runs one call at a time. If no call depends on an earlier one, pass {_PARALLEL}."
    if "sharing" in meter.notes:
        return f"has one thread. {meter.notes['sharing']}"
    if step and step.parallel != AUTOTUNE:
        return f"is held to {step.parallel} workers. Pass {_PARALLEL} instead."
    if "executor" in meter.notes:
        return f"is held back by the GIL. {meter.notes['executor']}"
    if isinstance(stage, Interleave) and stage.parallel is None:
        same = f"interleave with cycle_length={stage.cycle}, block_length={stage.block} and {_PARALLEL}"
        return f"opens one input at a time. Use {same}, which keeps the order."
    if isinstance(stage, Generator):
        return "runs on one thread. Let it yield keys or paths, and do the work in a map with fl.AUTOTUNE."
    if stage.functions and not isinstance(stage, (Transform, Interleave)):
        return "must call its function in order. Do the costly part in a map with fl.AUTOTUNE before it."
    return None


def _is_the_same_each_pass(stage: Stage) -> bool:
    """Whether a stage is finite and gives the same output in every epoch.

    Otherwise a cache after it would never fill, or would freeze the first epoch's order or random draws.
    """
    if stage.size() == INFINITE or any(source.fresh and not source.incidental for source in stage.all_randomness()):
        return False
    functions = (function for earlier in stage.walk() for function in earlier.functions)
    return not any(function.findings.builds_random or function.seems_to_draw() for function in functions)


def _thrown_away(meter: Meter, later: list[Stage], statistics: Statistics) -> int | None:
    """The number of ranks, if this stage has made far more elements than `distribute` has kept."""
    deal = next((other for other in later if (dealing := other.dealing) and not dealing.of_partitions), None)
    world = deal.keeps_one_in if deal else 1
    if deal is None or world < 2:
        return None
    # If the planner has moved the stage after `distribute`, it makes no more elements than are kept.
    return world if meter.elements > 1.5 * statistics.meter(deal.origin).elements or _is_stuck(later, deal) else None


def _is_stuck(later: list[Stage], deal: Stage) -> bool:
    """Whether a stage between the slow stage and `distribute` keeps the planner from moving `distribute` earlier."""
    between = [stage for stage in later if stage is not deal and stage in deal.walk()]
    return any(not (stage.has_access or stage.reorders) for stage in between) and not any(s.caches for s in between)


def remarks() -> list[str]:
    """Returns notes that concern the whole process rather than one stage."""
    image = sys.modules.get("feedline.image")
    if image and image.jpeg_backend() == "Pillow":
        return ["JPEG is decoded by Pillow, as this build has no libjpeg-turbo. Install that and reinstall feedline."]
    return []
