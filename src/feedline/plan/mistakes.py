"""Pipelines that are legal but almost surely wrong. Each is caught as its stage is added."""

from __future__ import annotations

from feedline.core.origin import Origin
from feedline.core.stage import INFINITE, Stage, Transparent
from feedline.stages.distribute import Deal
from feedline.stages.drawing import orders, random_stages, unseeded_orders, warn_of_frozen_draws
from feedline.stages.shuffle import Permute, Shuffle
from feedline.stages.transform import Transform

_UNEVEN = (
    "filter", "bucket_by_sequence_length", "batch_by_tokens", "pack", "group_by_window", "take_while", "unique",
    "rejection_resample", "ignore_errors",
)  # fmt: skip


def require_seeds(input: Stage) -> None:
    for stage, _, seeded in random_stages(input):
        if not seeded:
            raise ValueError(
                f"{stage.origin} has no seed, so each rank would deal from different data, and elements would be lost "
                "and repeated. Give it the same seed= on every rank, or move it after distribute()."
            )


def require_fixed_order(input: Stage) -> None:
    for stage, fresh, seeded in random_stages(input):
        if orders(stage) and (fresh or not seeded):
            raise ValueError(
                f"{stage.origin} changes the order between passes or runs, so the parts of a split would leak into "
                "each other. Split first, and shuffle the parts. For list_files, pass shuffle=False."
            )


def warn_if_endless(origin: Origin, input: Stage) -> None:
    if input.size() == INFINITE:
        origin.warn(
            "endless", f"{origin.kind} needs an end, but its input has none. Move repeat() after it, or add take()."
        )


def warn_about(origin: Origin, input: Stage) -> None:
    """Looks at a call that is being added to `input`."""
    kind = origin.kind
    if kind == "skip":
        below = input
        while isinstance(below, Transparent) or (isinstance(below, Transform) and below.has_access):
            below = below.input
        if isinstance(below, (Shuffle, Permute)) and below.random.fresh and below.size() != INFINITE:
            origin.warn(
                "leak",
                "skip follows a shuffle that changes on every pass, so it skips other elements each time, and training "
                "and validation leak into each other. Use split(), or reshuffle_each_iteration=False with a seed.",
            )
    elif kind == "shard":
        for stage in unseeded_orders(input):
            origin.warn(
                "unseeded",
                f"{stage.origin} has no seed, so each process shards another order, and elements are lost and "
                "repeated. Give it a seed, or shard first.",
            )
    elif kind == "cache":
        warn_if_endless(origin, input)
        for stage, fresh, _ in random_stages(input):
            if fresh:
                warn_of_frozen_draws(origin, stage)
    elif kind == "concatenate" or (kind == "repeat" and origin.arguments["count"] > 1):
        warn_if_endless(origin, input)
    elif kind in ("interleave", "flat_map"):
        warn_if_dealt_whole(origin, input)
    elif kind in _UNEVEN and _dealt_evenly(input):
        origin.warn(
            "uneven",
            f"{kind} after distribute() can leave the ranks with different numbers of steps, which hangs a job. "
            "Move it before distribute(), or put repeat() before it and take() after it.",
        )


def warn_if_dealt_whole(origin: Origin, input: Stage) -> None:
    """For a call that makes many elements of each one, such as the records of a file name."""
    if _dealt_evenly(input):
        origin.warn(
            "uneven",
            f"{origin.kind} after distribute() means that whole files or datasets are dealt: those of the last round "
            "are dropped or repeated, and the ranks may get different numbers of steps, which hangs a job. Move "
            "distribute() after it, or use shard() with repeat() and take().",
        )


def _dealt_evenly(input: Stage) -> bool:
    deals = [stage for stage in input.walk() if isinstance(stage, Deal)]
    return any(deal.remainder != "uneven" and deal.ranks.world_size != 1 for deal in deals) and input.size() != INFINITE
