"""The pipelines of the stored states."""

from functools import partial

import numpy as np

import feedline as fl
from feedline import Dataset
from tests.released.pinned import functions as f
from tests.released.pinned.readers import PLAIN, READERS, images, read, read_listed
from tests.released.pinned.stored import DATA


def table():
    return Dataset.range(103)


def stream():
    return Dataset.from_generator(lambda: range(103))


def mixed(seed=1):
    return table().shuffle(16, seed=seed)


def inner(seed):
    return lambda x: Dataset.range(10 * x, 10 * x + 3 + x % 4).shuffle(4, seed=seed)


def dealt(source, remainder, rank=3, world_size=4):
    before = source().shuffle(16, seed=1).random_map(f.draw, seed=2).map(lambda x, y: {"x": x, "y": y})
    after = before.distribute(rank, world_size, remainder=remainder).shuffle(5, seed=3)
    return after.random_map(lambda row, rng: {**row, "y": f.draw(row["y"], rng)}, seed=4)


def carried(rank, world_size):
    return table().shuffle(seed=1).distribute(rank, world_size).random_map(f.draw, seed=2).batch(2)


def counted():
    return mixed().map(lambda x: np.full(x % 5 + 1, x))


PIPELINES = {
    "shuffle(n)": mixed,
    "shuffle(n) of a stream": lambda: stream().shuffle(16, seed=1).batch(3).prefetch(2),
    "shuffle(n) of everything": lambda: table().shuffle(1000, seed=1),
    "shuffle(n) once": lambda: table().shuffle(16, seed=1, reshuffle_each_iteration=False),
    "shuffle()": lambda: table().map(f.double, 2, executor="thread").shuffle(seed=1).batch(4),
    "shuffle() of many": lambda: Dataset.range(300_007).shuffle(seed=1).batch(5000).map(lambda batch: batch[::999]),
    "two shuffles": lambda: table().shuffle(seed=1).shuffle(7, seed=1),
    "random_map": lambda: table().random_map(f.draw, 2, seed=1, executor="thread"),
    "random": lambda: Dataset.random(seed=1, rerandomize_each_iteration=True).take(50),
    "repeat(3)": lambda: mixed().random_map(f.draw, seed=2).repeat(3).batch(4),
    "repeat() of shuffle(n)": lambda: mixed().repeat(),
    "repeat() of shuffle()": lambda: table().shuffle(seed=1).random_map(f.draw, seed=2).repeat().batch(2),
    "repeat() then shuffle(n)": lambda: stream().repeat().shuffle(16, seed=1),
    "repeat of repeat": lambda: Dataset.range(11).shuffle(seed=1).repeat(3).shuffle(4, seed=2).repeat(3),
    **{
        f"distribute a {source.__name__}, {remainder}": partial(dealt, source, remainder)
        for source in (table, stream)
        for remainder in ("drop", "wrap", "pad", "uneven")
    },
    "distribute shuffle()": partial(carried, 1, 3),
    "distribute then shuffle()": lambda: table().distribute(2, 3).shuffle(seed=1),
    "distribute repeat()": lambda: mixed().repeat().distribute(2, 3).shuffle(5, seed=2).filter(f.third).batch(2),
    "distribute then repeat()": lambda: mixed().distribute(2, 3).shuffle(5, seed=2).repeat(),
    "distribute then flat_map": lambda: mixed().distribute(2, 5, remainder="uneven").flat_map(inner(2)),
    "shard": lambda: mixed().shard(3, 2).shuffle(5, seed=2),
    "unseeded shuffle(n)": lambda: stream().shuffle(16),
    "unseeded shuffle()": lambda: table().shuffle().repeat(2),
    "unseeded shuffle once": lambda: table().shuffle(reshuffle_each_iteration=False),
    "unseeded random_map": lambda: table().random_map(f.draw),
    "unseeded random": lambda: Dataset.random().take(50),
    "unseeded sample_from_datasets": lambda: Dataset.sample_from_datasets([table(), Dataset.range(-30, 0)]),
    "unseeded list_files": lambda: read_listed("text"),
    "unseeded after distribute": lambda: mixed().distribute(1, 2).shuffle(5).random_map(f.draw),
    "unseeded inner shuffles": lambda: Dataset.range(20).interleave(inner(None), 3),
    "collate_fn": lambda: mixed().batch(4, collate_fn=f.collate),
    "from_sequence": lambda: Dataset.from_sequence(f.Squares(103)).shuffle(seed=1).batch(3),
    "from_sequence in threads": lambda: Dataset.from_sequence(f.Squares(103), 2, executor="thread", seed=5),
    "flat_map of shuffles": lambda: Dataset.range(20).shuffle(seed=1).flat_map(inner(2)).repeat(2),
    "interleave of shuffles": lambda: Dataset.range(20).shuffle(6, seed=1).interleave(inner(2), 3, 2),
    "parallel interleave of shuffles": lambda: Dataset.range(20).interleave(inner(2), 4, 1, 2).shuffle(5, seed=1),
    "split a table": lambda: table().split([0.3, 0.7], seed=5)[1].shuffle(seed=1),
    "split a stream": lambda: stream().split([0.3, 0.7], seed=5)[1].shuffle(9, seed=1),
    "ignore_errors": lambda: mixed().map(f.fragile).ignore_errors(),
    "ignore_errors after batch": lambda: table().map(f.fragile).shuffle(9, seed=1).batch(3).ignore_errors(),
    "ignore_errors before shuffle": lambda: table().map(f.fragile).ignore_errors().shuffle(9, seed=1),
    "filter": lambda: mixed().filter(f.third).enumerate(5),
    "scan": lambda: mixed().scan(0, f.running_total),
    "unique": lambda: mixed().map(lambda x: x % 41).unique(),
    "zip": lambda: Dataset.zip(mixed(), mixed(2)),
    "zip of one shuffle twice": lambda: Dataset.zip((mixed(),) * 2),
    "concatenate": lambda: mixed().concatenate(mixed(2)),
    "sample_from_datasets": lambda: Dataset.sample_from_datasets(
        [mixed(), Dataset.range(-20, 0)], [2, 1], seed=3, rerandomize_each_iteration=True
    ),
    "choose_from_datasets": lambda: Dataset.choose_from_datasets([mixed(), mixed(2)], Dataset.range(2).repeat(40)),
    "rejection_resample": lambda: table().rejection_resample(f.third, [0.5, 0.3, 0.2], seed=1),
    "unbatch and rebatch": lambda: mixed().batch(7).unbatch().batch(5).rebatch(3),
    "window": lambda: mixed().window(4, 3).flat_map(f.whole),
    "group_by_window": lambda: mixed().group_by_window(f.third, f.keyed_whole, 4),
    "bucket_by_sequence_length": lambda: counted().bucket_by_sequence_length(len, [2, 4], [4, 3, 2]),
    "batch_by_tokens": lambda: counted().batch_by_tokens(len, 12),
    "pack": lambda: counted().map(lambda tokens: {"tokens": tokens}).pack(8),
    "pack splitting": lambda: counted().map(lambda tokens: {"tokens": tokens}).pack(4, split=True),
    "cache": lambda: stream().cache().shuffle(seed=1),
    "cache on disk": lambda: read("text GZIP").cache("cache", version=2).shuffle(5, seed=1),
    "load": lambda: Dataset.load(f"{DATA}/saved").shuffle(seed=1),
    "parse_example": lambda: read("TFRecord GZIP").shuffle(6, seed=1).batch(2).parse_example(f.SPEC),
    "TFRecord shuffle()": lambda: read("TFRecord", num_parallel_reads=2).shuffle(seed=1).distribute(1, 2),
    "fixed length shuffle()": lambda: read("fixed length").shuffle(seed=1),
    "images shuffle()": lambda: images().shuffle(seed=1),
    "interleave of files": lambda: Dataset.list_files(f"{DATA}/?.txt", seed=1).interleave(f.lines_of, 2, 3),
    **{
        f"{name}, shuffled and repeated": lambda name=name: read_listed(name, seed=1).shuffle(5, seed=2).repeat(2)
        for name in PLAIN
    },
    **READERS,
}

# The pipeline that saved a state, and the one that takes it over.
HANDED_OVER = {
    "another rank": (partial(carried, 1, 3), partial(carried, 2, 3)),
    "another rank that shuffles": (partial(dealt, stream, "wrap"), partial(dealt, stream, "wrap", 1)),
    "more ranks": (partial(carried, 1, 3), partial(carried, 3, 5)),
    "fewer ranks": (partial(carried, 0, 3), partial(carried, 1, 2)),
}

ADAPTED = {
    "seeded": lambda: mixed().batch(8).prefetch(fl.AUTOTUNE),
    "unseeded on a rank": lambda: table().shuffle(seed=1).distribute(1, 2).shuffle(9).batch(4),
}
