"""Giving each of a Trainer's ranks its own batches, with none dropped and none repeated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from accelerate.utils import gather_object

from feedline.dataset import Dataset
from feedline.engine import keys
from feedline.engine.settling import settled
from feedline.engine.stage import INFINITE, Stage, Unary
from feedline.persist.fingerprint import fingerprint
from feedline.stages.batch import Collate, Group
from feedline.stages.concatenate import Concatenate
from feedline.stages.prefetch import Prefetch
from feedline.stages.settings import WithOptions
from feedline.stages.transform import Transform


def dealt(dataset: Dataset, rank: tuple[int, int], seed: int, whole_batches: bool) -> Dataset:
    """Returns this rank's part of the dataset. Ranks may differ in length, which `Steps` evens out.

    An undivided dataset gets a `distribute` even with a single rank, so that its state fits a job of any size.
    """
    root = settled(dataset._stage, rank).rewritten(_lossless_for(dataset._stage))
    if _is_divided(root, rank[1], seed):
        if rank[1] > 1:
            _refuse_whole_sources(root)
        return Dataset(root)
    _seed_alike(root, seed)
    later: list[Unary] = []
    while not whole_batches and isinstance(root, Unary) and _may_follow_dealing(root):
        later.append(root)
        root = root.input
    if later and _collates(later[-1]):  # Stages such as bucketing must stay with the step that pads their batches.
        root = later.pop()
    root = Dataset(root).distribute(*rank, remainder="uneven")._stage
    for stage in reversed(later):
        root = stage.with_inputs((root,))
    return Dataset(root)


def batch_size_of(dataset: Dataset) -> int | None:
    """Returns the batch size, or `None` if no stage declares one."""
    sizes = [stage.inputs_per_output for stage in dataset._stage.walk() if stage.inputs_per_output > 1]
    return sizes[-1] if sizes else None


def deals_rows(dataset: Dataset) -> bool:
    """Whether `distribute` comes before batching, so that the ranks' rows alternate in the dataset's order."""
    batches = (stage for stage in dataset._stage.walk() if stage.inputs_per_output > 1)
    return any(stage.keeps_one_in > 1 for batch in batches for stage in batch.walk())


def _lossless_for(root: Stage) -> Callable[[Stage], Stage]:
    # Before an endless repeat, ranks must get equal counts, so that one position holds for any number of ranks.
    endless = any(stage.dealings() and stage.size() == INFINITE for stage in root.walk() if stage.repetitions)

    def lossless(stage: Stage) -> Stage:
        keeps = not stage.dealing or (endless and stage.dealing.remainder != "pad")
        return stage if keeps else replace(stage, remainder="uneven")  # type: ignore[call-arg]

    return lossless


def _seed_alike(root: Stage, seed: int) -> None:
    for number, source in enumerate(root.all_randomness()):
        if source.fresh and not source.seeded:
            source.seed, source.agreed = keys.mix(seed % 2**32, number) >> 16, True


def _is_divided(root: Stage, world_size: int, seed: int) -> bool:
    if any(dealing.ranks.resolve()[1] == world_size for _, dealing in root.dealings()):
        return True
    if not root.shares() or world_size == 1:
        return bool(root.dealings())
    # `shard` may only be taking a sample, and `distribute(0, 1)` may read this rank's own files or all files. So the
    # ranks compare their first batches.
    seeds = [(source, (source.seed, source.agreed)) for source in root.all_randomness()]
    _seed_alike(root, seed)  # Otherwise the same data in another order would look like different data.
    try:
        with Dataset(root).take(1).iterate(epoch=0) as batches:
            first = fingerprint(list(islice(batches, 1))).digest
    finally:
        for source, own in seeds:
            source.seed, source.agreed = own
    return len(set(gather_object([(tuple(root.shares()), first)]))) > 1


def _refuse_whole_sources(root: Stage) -> None:
    """Raises if an undivided source is joined to a divided one, since every rank would get all of that source."""
    if root.share is not None:
        return
    for number, source in enumerate(root.inputs if isinstance(root, Concatenate) else root.mixes):
        if not source.shares():
            raise ValueError(
                f"Source {number} of {root.origin} is not divided among the ranks, and another is. Each rank would "
                "get all of it. Put one distribute() after they are joined, or distribute(0, 1) on a source that "
                "each rank has to itself."
            )
    for input in root.inputs:
        if input.shares():
            _refuse_whole_sources(input)


def _collates(stage: Stage) -> bool:
    return isinstance(stage, Transform) and isinstance(stage.steps[0], Collate)


def _may_follow_dealing(stage: Stage) -> bool:
    """Whether `distribute` can go before this stage without changing what the stage does.

    A random stage that was built to draw the same on all ranks must stay before it.
    """
    plain = isinstance(stage, Transform | Group | Prefetch | WithOptions) and stage.carries_position
    return plain and all(source.incidental for source in stage.randomness)
