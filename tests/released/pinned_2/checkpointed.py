"""The pipelines of the stored states: those of version 1, whose digests are new, and those that came later."""

from functools import partial

import numpy as np

import feedline as fl
from feedline import Dataset
from tests.released.pinned import checkpointed as first
from tests.released.pinned import functions as f
from tests.released.pinned.checkpointed import counted, mixed, table
from tests.released.pinned.readers import PLAIN, read
from tests.released.pinned_2.files import INDEXED
from tests.released.pinned_2.stored import FILES


def examples(start=1):
    return mixed().map(lambda x: {"input_ids": np.full(x % 5 + 1, start + x)})


def by_elements(weights=(2, 1)):
    return Dataset.sample_from_datasets([mixed(), Dataset.range(-60, 0)], weights, seed=3)


def by_tokens(weights=(2, 1)):
    return Dataset.sample_from_datasets([examples(), examples(1000)], weights, seed=3, by="input_ids")


def far_apart():
    """The open groups hold a few old elements, and many new ones."""
    return Dataset.range(9000).group_by_window(lambda x: min(x % 4000, 1 + x % 3), lambda _, rows: rows.take(1), 1400)


def pretraining(rank, world_size):
    rows = read("Parquet").shuffle(6, seed=1, blocks=True).map(lambda row: {"input_ids": np.full(3, row["x"])})
    return rows.pack(2, split=True).partition(4).distribute(rank, world_size).batch(2)


def partitioned(rank, world_size):
    return mixed().filter(f.third).partition(6).distribute(rank, world_size).batch(2)


def unseeded():
    """Only the stored state has the seed."""
    return table().shuffle().map(lambda x: {"number": x}).batch(8)


def trained(remainder="drop"):
    return table().shuffle(seed=1).distribute(0, 1, remainder=remainder).map(lambda x: {"number": x}).batch(8)


PIPELINES = {
    **{name: build for name, build in first.PIPELINES.items() if not name.endswith(("at a time", "listed"))},
    "TFRecord, two at a time": first.PIPELINES["TFRecord, two at a time"],
    **{name: INDEXED[name].read for name in ("JSON Lines", "JSON Lines GZIP", "JSON array", "a format of the user's")},
    **{f"{name} in blocks": lambda name=name: read(name).shuffle(4, seed=1, blocks=True) for name in PLAIN},
    **{f"{name} in partitions": lambda name=name: read(name).partition(4) for name in (*PLAIN, "TFRecord GZIP")},
    "JSON Lines in partitions": lambda: INDEXED["JSON Lines"].read().partition(3),
    "Parquet folder": lambda: fl.ParquetDataset(f"{FILES}/parted"),
    "TokenDataset": lambda: fl.TokenDataset(f"{FILES}/tokens.npy", 8, stride=5).shuffle(seed=1),
    "from_array": lambda: Dataset.from_array(np.arange(60, dtype=">i4").reshape(30, 2)).shuffle(seed=1),
    "from_tensor_slices": lambda: Dataset.from_tensor_slices({"x": np.arange(30), "s": list("abc" * 10)}),
    "from_tfds": lambda: fl.from_tfds(f"{FILES}/tfds", "train[10%:]"),
    "batched map": lambda: mixed().map(f.double, batched=8),
    "take, skip and take_while": lambda: table().skip(3).take(60).take_while(f.small).assert_cardinality(27),
    "padded_batch": lambda: counted().padded_batch(4),
    "ragged_batch": lambda: counted().ragged_batch(4),
    "split by key": lambda: mixed().split([0.5, 0.5], seed=5, key=int)[1],
    "partition": lambda: mixed().filter(f.third).partition(5),
    "partition, repeated": lambda: table().shuffle(seed=1).repeat(2).partition(3).batch(4),
    "partition on a rank": partial(pretraining, 1, 2),
    "pack with bins": lambda: examples().pack(8, bins=4),
    "pack for a causal model": lambda: examples().pack(8, bins=3, format="causal_lm"),
    "pack with labels": lambda: examples().map(lambda row: {**row, "labels": row["input_ids"]}).pack(8),
    "batch_by_tokens, sorted": lambda: counted().batch_by_tokens(len, 12, sort_window=20),
    "groups far apart": far_apart,
    "mixture by tokens": by_tokens,
    "mixture by tokens, packed splitting": lambda: by_tokens().pack(4, split=True),
    "mixture by tokens, packed with bins": lambda: by_tokens().pack(8, bins=4),
    "mixture by tokens in partitions": lambda: by_tokens().partition(3),
}

# A run that began as the first, went on as the second, and was then saved.
CHANGED = {
    "other weights": (by_elements, partial(by_elements, (1, 3))),
    "other weights by tokens": (by_tokens, partial(by_tokens, (1, 3))),
    "another batch size": (lambda: mixed().batch(3), lambda: mixed().batch(5)),
}

# The ranks of a job of three. Their merged state resumes on each of these numbers of ranks.
MERGED = {"partitions": partitioned, "packed partitions": pretraining, "elements": first.carried}
WORLD_SIZES = 3, 2, 4

LOADED = {"unseeded": unseeded, "partitions": partial(partitioned, 1, 3)}
