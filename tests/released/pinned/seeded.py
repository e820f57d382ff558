"""The pipelines whose seeded streams are stored as digests."""

import random

import numpy as np

from feedline import Dataset
from tests.released.pinned import functions as f
from tests.released.pinned.stored import DATA

EPOCHS = (0, 1, 7)


def table():
    return Dataset.range(200)


def stream():
    return Dataset.from_generator(lambda: range(200))


def summed(ds):
    """Any change of order shows in these weighted sums, which are far quicker to hash than the elements."""
    return ds.batch(20_000).map(lambda batch: batch @ np.arange(1, len(batch) + 1))


def from_globals(ds):
    return ds.map(lambda x: (x, random.random(), np.random.random()), 1, executor="process")


def sampled(*arguments, **options):
    return Dataset.sample_from_datasets(
        [table(), Dataset.range(-50, 0), Dataset.range(900, 920)], *arguments, **options
    )


STREAMS = {
    "shuffle()": lambda: table().shuffle(seed=1),
    "shuffle() with a wide seed": lambda: table().shuffle(seed=2**62 + 5),
    "shuffle() once": lambda: table().shuffle(seed=1, reshuffle_each_iteration=False),
    # The order is drawn in another way above this size.
    "shuffle() of 262,144": lambda: summed(Dataset.range(262_144).shuffle(seed=1)),
    "shuffle() of 262,145": lambda: summed(Dataset.range(262_145).shuffle(seed=1)),
    "shuffle() of 300,007 on a rank": lambda: summed(Dataset.range(600_014).distribute(1, 2).shuffle(seed=2)),
    "shuffle() of 10**10, dealt": lambda: Dataset.range(10**10).shuffle(seed=1).distribute(5, 8),
    "shuffle(n)": lambda: table().shuffle(30, seed=1),
    "shuffle(n) of a stream": lambda: stream().shuffle(30, seed=1),
    "shuffle(n) of everything": lambda: table().shuffle(200, seed=1),
    "shuffle(n) with a large buffer": lambda: summed(Dataset.range(100_000).shuffle(40_000, seed=1)),
    "shuffle(n) repeated": lambda: table().shuffle(30, seed=1).repeat(2),
    "shuffle(n) on a rank": lambda: table().distribute(2, 3).shuffle(30, seed=1),
    "split a table": lambda: table().split([0.5, 0.3, 0.2])[1],
    "split a stream": lambda: stream().split([0.5, 0.3, 0.2], seed=4)[2],
    "split of 300,007": lambda: summed(Dataset.range(300_007).split([0.9, 0.1], seed=4)[1]),
    "random": lambda: Dataset.random(seed=1),
    "random_map": lambda: table().random_map(f.draw, seed=1),
    "random_map on a rank": lambda: table().distribute(2, 3).random_map(f.draw, seed=1).repeat(2),
    "sample_from_datasets": lambda: sampled(seed=1),
    "sample_from_datasets by weight": lambda: sampled([5, 2, 1], 1, True, rerandomize_each_iteration=True),
    "sample_from_datasets by a dataset": lambda: sampled(Dataset.from_tensors([1, 2, 3]).repeat(60), seed=1),
    "rejection_resample": lambda: table().rejection_resample(f.third, [0.6, 0.3, 0.1], [0.3, 0.3, 0.4], seed=1),
    "list_files": lambda: Dataset.list_files(f"{DATA}/images/*/*.png", seed=1),
    "globals after a seeded source": lambda: from_globals(Dataset.random(seed=1).take(12)),
    "globals after shuffle()": lambda: from_globals(Dataset.range(12).shuffle(seed=1)).repeat(2),
    "globals after a seeded source on a rank": lambda: from_globals(Dataset.random(seed=1).take(36).distribute(1, 3)),
    "globals after shuffle(n) on a rank": lambda: from_globals(Dataset.range(36).shuffle(9, seed=1).distribute(2, 3)),
}
