"""The one thing most worth doing about a bottleneck."""

from __future__ import annotations

import sys

from feedline.engine.options import AUTOTUNE
from feedline.engine.randomness import Draws
from feedline.engine.stage import Stage
from feedline.engine.statistics import Meter, Statistics
from feedline.stages.files import Files
from feedline.stages.generator import Generator
from feedline.stages.interleave import Interleave
from feedline.stages.map import Map
from feedline.stages.parse import Parse
from feedline.stages.partitioning.stage import Partition
from feedline.stages.prefetch import Prefetch
from feedline.stages.transform import Transform

KEEPS_UP = "The pipeline keeps up. The consumer is the slow side, so there is nothing to gain here."


def advise(root: Stage, meter: Meter, name: str, draws: Draws, cores: float, statistics: Statistics) -> str:
    stages = list(root.walk())
    stage = [stage for stage in stages if stage.origin is meter.origin][-1]
    later = [other for other in stages if other is not stage and stage in other.walk()]
    step = stage.leader if isinstance(stage, Transform) else None
    if wasted := _thrown_away(meter, later, statistics):
        return (
            f"{name} works for all {wasted} ranks, and distribute() then throws away the others' share. Put "
            f"partition(count) straight before distribute(), with a count of at least {wasted}."
        )
    if partition := next((other for other in later if isinstance(other, Partition)), None):
        return (
            f"{name} is the slowest stage of the partitions, which have {meter.workers or 1} {meter.executor} workers. "
            f"Make it cheaper, raise the count of {partition.origin.call()} if a rank has fewer partitions than cores, "
            'or move them to a cluster with executor="ray".'
        )
    if any(other.caches for other in later):
        return f"{name} is filling a cache. Later passes will not run it."
    again = any(number for _, number in draws.passes.values()) or any(other.repetitions is not None for other in later)
    repeatable = not any(source.fresh and not source.incidental for source in stage.all_randomness())
    if again and step and step.calls_user and isinstance(step, (Map, Parse)) and repeatable:
        return f"{name} is computed again on every pass. If it draws no random numbers, add cache() after it."
    if isinstance(step, Map) and step.parallel is None:
        return f"{name} runs one call at a time. If it keeps no state, pass num_parallel_calls=fl.AUTOTUNE."
    if "sharing" in meter.notes:
        return f"{name} has one thread. {meter.notes['sharing']}"
    if step and step.calls_user and step.parallel not in (None, AUTOTUNE):
        return f"{name} is held to {step.parallel} workers. Pass num_parallel_calls=fl.AUTOTUNE instead."
    if "executor" in meter.notes:
        return f"{name} is held back by the GIL. {meter.notes['executor']}"
    if isinstance(stage, Interleave) and stage.parallel is None:
        return f"{name} reads one input at a time. Use interleave with num_parallel_calls=fl.AUTOTUNE."
    if isinstance(stage, Files) and stage.cycle < len(stage.paths):
        return f"Reading is the slow part. Raise num_parallel_reads of {name}, or add cache(path) on a local disk."
    if isinstance(stage, Generator):
        return f"{name} runs on one thread. Let it yield keys or paths, and do the work in a map with fl.AUTOTUNE."
    if not any(isinstance(other, Prefetch) for other in later) and not meter.workers:
        return f"{name} runs while the consumer waits. End the pipeline with prefetch(fl.AUTOTUNE)."
    if step and step.calls_user:
        return (
            f"{name} has all the workers that help within {cores:g} cores. Make it cheaper, cache what it repeats, "
            'or move it to a cluster with executor="ray".'
        )
    return f"{name} is the slowest stage. Give it smaller elements, or add cache() after it."


def _thrown_away(meter: Meter, later: list[Stage], statistics: Statistics) -> int | None:
    """The number of ranks, if this stage has made far more elements than `distribute` has kept."""
    deal = next((other for other in later if (dealing := other.dealing) and not dealing.of_partitions), None)
    world = deal.keeps_one_in if deal else 1
    if deal is None or world < 2:
        return None
    # A stage that the planner has moved after it makes no more than it keeps.
    return world if meter.elements > 1.5 * statistics.meter(deal.origin).elements or _is_stuck(later, deal) else None


def _is_stuck(later: list[Stage], deal: Stage) -> bool:
    """Whether a stage in between keeps the planner from dealing first."""
    between = [stage for stage in later if stage is not deal and stage in deal.walk()]
    return any(not (stage.has_access or stage.reorders) for stage in between) and not any(s.caches for s in between)


def remarks() -> list[str]:
    """About the process rather than any one stage."""
    image = sys.modules.get("feedline.image")
    if image and image.jpeg_backend() == "Pillow":
        return ["JPEG is decoded by Pillow, as this build has no libjpeg-turbo. Install that and reinstall feedline."]
    return []
