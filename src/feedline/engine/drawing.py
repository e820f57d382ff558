"""Which stages of a recipe draw at random, and which of those decide its order."""

from __future__ import annotations

from collections.abc import Iterator

from feedline.engine import keys
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage, Transparent


def random_stages(stage: Stage) -> Iterator[tuple[Stage, bool, bool]]:
    """Each stage that draws, with whether it draws afresh on each pass and whether it has a seed."""
    for source in stage.randomness:
        if not source.incidental:
            yield stage, source.fresh, source.seeded
    for input in stage.inputs:
        for found, fresh, seeded in random_stages(input):
            yield found, fresh and not stage.caches, seeded


def warn_of_frozen_draws(cache: Origin, stage: Stage) -> None:
    cache.warn(
        "frozen",
        f"{stage.origin} comes before this cache, so its first draws are repeated on every pass. "
        "Move it after the cache.",
    )


def orders(stage: Stage) -> bool:
    return not stage.runs_steps and bool(stage.inputs or stage.origin.kind != "random")


def agree_on_seeds(input: Stage, everywhere: bool = False) -> None:
    """Gives unseeded stages one seed in every process: all, or those that decide which elements come in what order."""
    stages = list(input.walk())
    for number, stage in enumerate(stages):
        for source in (source for source in stage.randomness if not source.seeded):
            later = (other for other in stages[number:] if other is stage or stage in other.walk())
            if not (everywhere or orders(stage)) and all(
                other.has_access or isinstance(other, Transparent) for other in later
            ):
                continue
            if source.passes and not (source.fresh or source.agreed):
                raise ValueError(
                    f"{stage.origin} has no seed and has been read already, so its order cannot become the one that "
                    "other processes have. Give it a seed."
                )
            if not source.agreed:
                source.seed, source.agreed = keys.mix(number) >> 16, True
