"""Pipelines that are legal but almost surely wrong. Each is caught as its stage is added."""

from __future__ import annotations

from collections.abc import Iterator

from feedline.engine.drawing import orders, random_stages, warn_of_frozen_draws
from feedline.engine.origin import Origin
from feedline.engine.randomness import Cut
from feedline.engine.stage import INFINITE, Stage


def _refuse_outside_shuffles(input: Stage) -> None:
    for stage in input.walk():
        if stage.shuffles_itself:
            raise ValueError(
                f"The dataset of {stage.origin} shuffles, so ranks or the parts of a split would each see another "
                "order, and elements would be lost and repeated. Take that out, and shuffle after this stage. For "
                "list_files, pass shuffle=False."
            )


def require_seeds(input: Stage) -> None:
    _refuse_outside_shuffles(input)
    for stage, _, seeded in random_stages(input):
        if not seeded and not all(source.agreed for source in stage.randomness):
            raise ValueError(
                f"{stage.origin} has no seed, so each rank would deal from different data, and elements would be lost "
                "and repeated. Give it the same seed= on every rank, or move it after distribute()."
            )


def require_fixed_order(input: Stage) -> None:
    _refuse_outside_shuffles(input)
    for stage in input.walk():
        if stage.repetitions not in (None, 0, 1) and stage.inputs[0].size() != 1:
            raise ValueError(f"The repeats of {stage.origin} would land in different parts. Split before repeat().")
    for stage, fresh, seeded in random_stages(input):
        if orders(stage) and (fresh or not seeded):
            raise ValueError(
                f"{stage.origin} changes the order between passes or runs, so the parts of a split would leak into "
                "each other. Split first, and shuffle the parts. For list_files, pass shuffle=False."
            )


def _reshuffling(stage: Stage, scale: int = 1, cache: int | None = None) -> Iterator[tuple[Stage, int, int | None]]:
    """Yields each stage that reshuffles in every epoch.

    With it come the number of its elements that make one output element, and the token of any cache that freezes its
    order.
    """
    if orders(stage) and any(source.fresh and not source.incidental for source in stage.randomness):
        yield stage, scale, cache
    scale *= stage.inputs_per_output
    for input in stage.inputs:
        yield from _reshuffling(input, scale, stage.origin.token if stage.caches else cache)


def _leaks(one: Cut, later: Cut) -> bool:
    take, skip = (one, later) if one.kind == "take" else (later, one)
    same_order = one.frozen_by is not None and one.frozen_by == later.frozen_by
    only_looks = take.is_a_look and take.amount != skip.amount
    return one.kind != later.kind and one.tokens[0] not in later.tokens and not (same_order or only_looks)


def _refuse_leak(origin: Origin, input: Stage) -> None:
    """Raises if a `take` and a `skip` are separate branches of one reshuffling dataset, since that split would leak."""
    count, earlier = origin.arguments["count"], [stage.origin.token for stage in input.walk() if stage.reorders]
    for stage, scale, cache in _reshuffling(input) if count > 0 else ():
        cut = Cut(origin.kind, count * scale, (origin.token, *earlier), str(origin), cache, count == 1)
        for source in stage.randomness:
            if other := next((other for other in source.cuts if _leaks(other, cut)), None):
                raise ValueError(
                    f"{other.shown} and {cut.shown} both cut what {stage.origin} reshuffles on every pass, so the "
                    "parts would leak into each other. Use split() before the shuffle, or shuffle with "
                    "reshuffle_each_iteration=False and a seed."
                )
            source.cuts.append(cut)


def warn_if_endless(origin: Origin, input: Stage) -> None:
    if input.size() == INFINITE:
        origin.warn(
            "endless", f"{origin.kind} needs an end, but its input has none. Move repeat() after it, or add take()."
        )


def warn_about(origin: Origin, input: Stage) -> None:
    """Warns or raises if the call that is being added to `input` is a likely mistake."""
    kind = origin.kind
    if kind in ("take", "skip"):
        _refuse_leak(origin, input)
    elif kind == "cache":
        warn_if_endless(origin, input)
        for stage, fresh, _ in random_stages(input):
            if fresh:
                warn_of_frozen_draws(origin, stage)
    elif kind == "concatenate" and input.size() == INFINITE:
        raise ValueError("concatenate would never reach its second dataset, as the first has no end. Repeat after it.")
    elif kind == "repeat" and origin.arguments["count"] > 1:
        warn_if_endless(origin, input)
    elif kind in ("interleave", "flat_map"):
        warn_if_dealt_whole(origin, input)


def warn_if_dealt_whole(origin: Origin, input: Stage) -> None:
    """Warns if a call after `distribute` expands each element into many, such as a file name into its records."""
    if _dealt_evenly(input):
        origin.warn(
            "uneven",
            f"{origin.kind} after distribute() means that whole files or datasets are dealt, so the ranks may get "
            "different numbers of steps, which hangs a job. Move "
            "distribute() after it, or use shard() with repeat() and take().",
        )


def refuse_dropping_files(root: Stage) -> None:
    """Raises if `distribute` would drop whole files. The recipe's ranks must already be `settled`."""
    for reader in (stage for stage in root.walk() if stage.flattens):
        for deal in (
            stage for stage, dealing in reader.dealings() if dealing.remainder == "drop" and not dealing.of_partitions
        ):
            of_files = not reader.calls_user or any(stage.lists_files for stage in deal.walk())
            count, world = deal.inputs[0].size(), deal.keeps_one_in
            if of_files and count > 0 and count % world and not any(stage.flattens for stage in deal.walk()):
                raise ValueError(
                    f"{deal.origin} deals {count} files to {world} ranks, and would drop {count % world} whole. "
                    'Move distribute() after the reading, or pass remainder="uneven" and add repeat() and take().'
                )


def _dealt_evenly(input: Stage) -> bool:
    deals = [dealing for _, dealing in input.dealings()]
    return any(deal.remainder != "uneven" and deal.ranks.world_size != 1 for deal in deals) and input.size() != INFINITE
