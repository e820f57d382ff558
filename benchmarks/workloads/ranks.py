"""What one rank of many reads and computes for each element that it delivers."""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import data, usage
from benchmarks.timing import Sample, contestant, require
from benchmarks.workloads.files import empty_folder

FORMATS = {
    "parquet": "ParquetDataset",
    "jsonl.zst": "JsonDataset",
    "tar": "TarDataset",
    "tfrecord": "TFRecordDataset",
    "tfrecord.gz": "TFRecordDataset",
}
WORLDS, FILES_A_RANK, REPEATS = (8, 64, 1024), 4, 3


class Case(NamedTuple):
    rank: int
    world: int
    files: int


ALONE = Case(0, 1, FILES_A_RANK)
EVEN = {world: Case(0, world, FILES_A_RANK * world) for world in WORLDS}
# Rank 0's share starts where a file does. Rank 1's starts inside one.
UNEVEN = [Case(rank, 64, 100) for rank in (0, 1)]


class Cost(NamedTuple):
    making_seconds: float
    making_bytes: float
    pass_cpu_seconds: float
    cpu: float  # Seconds for each element.
    bytes: float  # For each element.


def link_shards(suffix, count, folder):
    """Returns how many documents they hold."""
    shards = sorted(data.folder("rank-shards").glob(f"*.{suffix}"))
    picked = [shards[k] for k in np.random.default_rng(0).integers(0, len(shards), count)]
    for number, shard in enumerate(picked):
        os.link(shard, folder / f"{number:05}.{suffix}")
    return sum(int(shard.name.split(".")[0]) for shard in picked)


def cost_of(suffix, case, scratch):
    """New names and a new cache folder leave nothing to find from an earlier pass, on disk or in this process."""
    import feedline as fl

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        share = link_shards(suffix, case.files, Path(folder)) / case.world
        read, start = usage.bytes_read(), time.perf_counter()
        source = getattr(fl, FORMATS[suffix])(f"{folder}/*.{suffix}")
        batches = source.partition(case.world).distribute(case.rank, case.world).batch(256)
        making_seconds, making_bytes = time.perf_counter() - start, usage.bytes_read() - read
        read, workers, own = usage.bytes_read(), usage.workers_cpu_seconds(), time.process_time()
        count = sum(len(next(iter(batch.values())) if isinstance(batch, dict) else batch) for batch in batches)
        cpu = time.process_time() - own + usage.workers_cpu_seconds() - workers
        read = usage.bytes_read() - read
    require(abs(count - share) <= (0.1 * share if case.world > 1 else 0), f"{case} got {count} of about {share:.0f}.")
    return Cost(making_seconds, making_bytes, cpu, cpu / count, read / count)


def ranks(suffix):
    """Its figures are multiples of a lone rank's costs, but for the seconds to make the largest dataset."""
    scratch, cases = empty_folder(f"ranks-{suffix}"), [ALONE, *EVEN.values(), *UNEVEN]
    cost_of(suffix, ALONE, scratch)  # Imports would add to the lone rank's cost.

    def play():
        turns = [[cost_of(suffix, case, scratch) for case in cases] for _ in range(REPEATS)]
        costs = {case: Cost(*map(median, zip(*tries))) for case, tries in zip(cases, zip(*turns))}
        for case, cost in costs.items():
            print(case, *(f"{name}={value:.4g}" for name, value in cost._asdict().items()), file=sys.stderr)

        def worst(field, cases):
            return max(getattr(costs[case], field) for case in cases) / getattr(costs[ALONE], field)

        figures = {f"cpu {world}": worst("cpu", [case]) for world, case in EVEN.items()}
        figures |= {"bytes": worst("bytes", EVEN.values()), "making": costs[EVEN[max(WORLDS)]].making_seconds}
        figures |= {f"uneven {field}": worst(field, UNEVEN) for field in ("bytes", "cpu")}
        return Sample(worst("cpu", EVEN.values()), costs[ALONE].pass_cpu_seconds, figures=figures)

    return play


for _suffix in FORMATS:
    contestant("ranks", _suffix, suffix=_suffix)(ranks)
