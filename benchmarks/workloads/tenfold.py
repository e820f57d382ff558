"""Each source on ten times the data, as ten times the shards and as one file of ten times the size."""

import math
import os
import sys
from collections.abc import Callable
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, usage
from benchmarks.timing import Sample, contestant, require
from benchmarks.workloads.files import empty_folder

PAGE_ROWS, TOKEN_ROWS = 6400, 16_000
LAYOUTS = {"shards": data.SHARDS, "file": 1}  # The number of files before the data grows.
SHORTEST_RUN = 1.0


def json_lines(fl, folder):
    return fl.JsonDataset(f"{folder}/*").shuffle(1000, seed=0)


def parquet(fl, folder):
    return fl.ParquetDataset(folder).shuffle(1000, seed=0)


def tfds(fl, folder):
    return fl.from_tfds(folder, "train").shuffle(1000, seed=0)


def tokens(fl, folder):
    return fl.TokenDataset(f"{folder}/*", data.WINDOW).shuffle(seed=0)


def memmap(fl, folder):
    rows = np.load(folder / "00.npy", mmap_mode="r").reshape(-1, data.WINDOW)
    return fl.Dataset.from_array(rows).shuffle(seed=0)


def hdf5(fl, folder):
    import h5py

    return fl.Dataset.from_array(h5py.File(folder / "rows.h5")["rows"]).shuffle(1000, seed=0)


def first_column(batch):
    return batch[:, 0]


class Source(NamedTuple):
    read: Callable[..., Any]
    kind: str  # The folder of its data.
    rows: int = PAGE_ROWS
    ids: Callable[[Any], Any] = itemgetter("id")
    layouts: tuple[str, ...] = tuple(LAYOUTS)


SOURCES = {
    "jsonl": Source(json_lines, "jsonl"),
    "jsonl.zst": Source(json_lines, "jsonl.zst"),
    "parquet": Source(parquet, "parquet"),
    "tfds": Source(tfds, "tfds"),
    "tokens": Source(tokens, "npy", TOKEN_ROWS, first_column),
    "memmap": Source(memmap, "npy", TOKEN_ROWS, first_column, ("file",)),
    "hdf5": Source(hdf5, "hdf5", PAGE_ROWS, first_column, ("file",)),
}
CASES = [(name, layout) for name, source in SOURCES.items() for layout in source.layouts]


def tenfold(name, layout, copies):
    """The smaller side makes ten epochs for one of the larger, so that buffers have as long to fill on both."""
    import feedline as fl

    source, case = SOURCES[name], f"{layout}-{copies}"
    folder, count, peak = data.folder("tenfold-sources") / source.kind / case, 10 * source.rows, 0.0
    os.environ["XDG_CACHE_HOME"] = str(empty_folder(f"tenfold-{name}-{case}"))  # Building an index takes memory too.

    def batches(dataset, passes):
        return dataset.repeat(passes * 10 // copies).prefetch()

    def play():
        nonlocal peak
        seen = np.zeros(source.rows, np.int32)
        with usage.anonymous_samples() as megabytes:
            start = perf_counter()
            dataset = source.read(fl, folder).batch(256)
            made = perf_counter()
            for batch in batches(dataset, 1):
                np.add.at(seen, source.ids(batch), 1)
            seconds = perf_counter() - made
        require((seen == 10).all(), f"Got the rows {seen.min()} to {seen.max()} times, not 10.")
        print(f"making={made - start:.3g} s, first pass={seconds:.3g} s, peak={max(megabytes):.0f} MB", file=sys.stderr)
        peak, passes = max(peak, *megabytes), math.ceil(SHORTEST_RUN / seconds)
        while True:
            cpu, start = usage.cpu_seconds(), perf_counter()
            delivered = sum(len(source.ids(batch)) for batch in batches(dataset, passes))
            seconds = perf_counter() - start
            require(delivered == passes * count, f"Got {delivered} elements, not {passes * count}.")
            if seconds >= SHORTEST_RUN / 2:
                return Sample(delivered / seconds, (usage.cpu_seconds() - cpu) / passes, peak_megabytes=peak)
            passes = math.ceil(passes * SHORTEST_RUN / seconds)

    return play


for _name, _layout in CASES:
    for _copies in 1, 10:
        contestant(f"tenfold-{_name}", f"{_layout}-{_copies}", name=_name, layout=_layout, copies=_copies)(tenfold)
