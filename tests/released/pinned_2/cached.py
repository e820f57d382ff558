"""The pipelines of the stored caches and saved datasets."""

import feedline as fl
from feedline import Dataset
from tests.released.pinned_2.files import INDEXED
from tests.released.pinned_2.stored import FILES


class Pinned:
    """A function whose key does not depend on bytecode, which differs between versions of Python."""

    def __feedline_fingerprint__(self):
        return type(self).__name__


class LookUp(Pinned):
    """It reads a file that the pipeline does not name, and fails for some elements."""

    def __call__(self, x):
        # A cache does not note what is read below "/proc/". With two slashes it is the same file.
        with open(f"/{FILES}/words.txt", encoding="utf-8") as file:
            return file.read().split()[x], 6 // (int(x) % 7)


class Tokens(Pinned):
    def __call__(self, x):
        return {"input_ids": [int(x)] * (int(x) % 5 + 1)}


def numbers():
    return Dataset.range(40).shuffle(9, seed=0, reshuffle_each_iteration=False)


INPUTS = {
    "shuffled": lambda: numbers().batch(3),
    "rank": lambda: numbers().distribute(1, 3),
    "split": lambda: numbers().split([0.5, 0.5], seed=5)[1],
    "reads-and-skips": lambda: Dataset.range(24).map(LookUp()).ignore_errors(),
    "packed": lambda: numbers().map(Tokens()).pack(8),
    "packed-splitting": lambda: numbers().map(Tokens()).pack(4, split=True),
    "packed-with-bins": lambda: numbers().map(Tokens()).pack(8, bins=4, format="causal_lm"),
    "json": INDEXED["JSON Lines"].read,
    "csv": INDEXED["CSV"].read,
    "parquet": INDEXED["Parquet"].read,
    "tar": INDEXED["tar"].read,
    "tfrecord": INDEXED["TFRecord"].read,
    "tokens": lambda: fl.TokenDataset(f"{FILES}/tokens.npy", 8),
    "tfds": lambda: fl.from_tfds(f"{FILES}/tfds", "train"),
    "unfinished": lambda: Dataset.range(40).map(Tokens()).pack(8, bins=4),
}


def cached(name, folder, version="one"):
    """The names of this function and this file are part of each entry's lineage."""
    return INPUTS[name]().cache(folder, version=version)


def part(rank):
    return Dataset.range(20).distribute(rank, 3)


def lone_shard():
    return Dataset.range(20).shard(4, 1)
