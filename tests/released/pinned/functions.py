"""The user's code behind the stored caches. Names and bytecode are in the keys, so none of it may change.

Nothing here names NumPy, whose version would enter a key.
"""

import functools
import math
from collections import namedtuple
from dataclasses import dataclass

import feedline as fl
from feedline import Dataset
from feedline.io import parse_single_example

OFFSETS = {"even": 100, "odd": (200, 2.5), "skipped": frozenset({3, 5})}
SPEC = {
    "x": fl.io.FixedLenFeature([], "int64"),
    "tokens": fl.io.VarLenFeature("int64"),
    "name": fl.io.FixedLenFeature([], bytes),
}
OTHER_SPEC = {
    "absent": fl.io.FixedLenFeature([2], "float32", default_value=[1.5, 2.5]),
    "tokens": fl.io.RaggedFeature("int64"),
    "x": fl.io.FixedLenSequenceFeature([], "int64", allow_missing=True),
}
TAIL = Dataset.range(3).skip(1)
Pair = namedtuple("Pair", "left right")


def double(x):
    return 2 * x


def offset(x):
    return 0 if int(x) in OFFSETS["skipped"] else OFFSETS["odd"][0] if x % 2 else OFFSETS["even"]


def through_helpers(x):
    return double(x) + offset(x)


def scaler(factor):
    return lambda x: x * factor


def affine(x, scale=2, *, shift=1):
    return x * scale + shift


@functools.lru_cache
def memoized(x):
    return x + 1


def root(x):
    return Pair(math.isqrt(x), x)


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return double(x) * self.factor

    def shift(self, x):
        return x + self.factor


@dataclass(frozen=True)
class Clip:
    most: int

    def __call__(self, x):
        return min(x, self.most)


class Squares:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index * index


def draw(x, rng):
    """NumPy keeps the raw bits the same in every version, but not what its distributions make of them."""
    return x, rng.bit_generator.random_raw() >> 40


def third(x):
    return x % 3


def small(x):
    return x < 30


def fragile(x):
    return x + 6 // (int(x) % 7)


def few(x):
    return fl.Dataset.range(10 * x, 10 * x + x % 4)


def few_by_class(x):
    return Dataset.range(x % 3)


def with_tail(x):
    return Dataset.from_tensors(x).concatenate(TAIL)


def lines_of(path):
    return fl.TextLineDataset(path)


def whole(window):
    return window.batch(9)


def keyed_whole(key, window):
    return window.batch(9)


def running_total(total, x):
    return total + x, total


def count_to(stop=40):
    yield from range(stop)


def collate(rows):
    return {"sum": sum(rows), "count": len(rows)}


def parse(record):
    return fl.io.parse_single_example(record, SPEC)


def parse_by_name(record):
    return parse_single_example(record, {"x": SPEC["x"]})


def decode(data, label):
    return fl.image.decode(data), label
