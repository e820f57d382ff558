"""Which stages of a recipe draw at random, and which of those decide its order."""

from __future__ import annotations

from collections.abc import Iterator

from feedline.core.origin import Origin
from feedline.core.stage import Stage
from feedline.stages.cache import Cache
from feedline.stages.transform import Transform


def random_stages(stage: Stage) -> Iterator[tuple[Stage, bool, bool]]:
    """Each stage that draws, with whether it draws afresh on each pass and whether it has a seed."""
    for source in stage.randomness:
        if not source.incidental:
            yield stage, source.fresh, source.seeded
    for input in stage.inputs:
        for found, fresh, seeded in random_stages(input):
            yield found, fresh and not isinstance(stage, Cache), seeded


def warn_of_frozen_draws(cache: Origin, stage: Stage) -> None:
    cache.warn(
        "frozen",
        f"{stage.origin} comes before this cache, so its first draws are repeated on every pass. "
        "Move it after the cache.",
    )


def orders(stage: Stage) -> bool:
    return not isinstance(stage, Transform) and bool(stage.inputs or stage.origin.kind != "random")


def unseeded_orders(root: Stage) -> Iterator[Stage]:
    return (stage for stage, _, seeded in random_stages(root) if orders(stage) and not seeded)
