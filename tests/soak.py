"""Runs threads, processes, caches and partitions for long, with early exits and kills: `python -m tests.soak`.

Each round is checked element by element, and at the end the process must hold no more than it did near the start.
"""

import argparse
import gc
import os
import random
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import islice, product
from statistics import median

import numpy as np
import psutil

import feedline as fl
from feedline.workers.budget import ledger

COUNT = 6000
SPEC = {"id": fl.io.FixedLenFeature([], "int64")}


def widen(example):
    return example["id"], np.full(2000, example["id"])


def jitter(number, row, rng):
    return number, row, rng.random()


def pipeline(files, cache, workers, executor, partitions):
    rows = (
        fl.TFRecordDataset(files, num_parallel_reads=None if partitions else 3)
        .parse_example(SPEC)
        .map(widen, workers)
        .cache(cache)
        .shuffle(300, seed=0)
        .random_map(jitter, workers, seed=0, executor="auto" if partitions else executor)
    )
    return (
        (rows.partition(partitions, executor=executor) if partitions else rows)
        .batch(50)
        .prefetch(fl.AUTOTUNE)
        .with_options(fl.Options(ram_budget=64 << 20))
    )


@contextmanager
def killing(rng, tally):
    """Kills a worker now and then: seldom enough that no element is blamed for it."""
    done = threading.Event()

    def kill():
        while not done.wait(rng.uniform(0.1, 1.2)):
            with suppress(IndexError, psutil.Error):
                rng.choice(psutil.Process().children()).kill()
                tally["kills"] += 1
                done.wait(1)

    thread = threading.Thread(target=kill)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def read_with_exits(ds, epoch, rng, tally):
    """One pass, through iterators that are closed or dropped at random and resumed from their states."""
    batches, elements = [], ds.iterate(epoch=epoch)
    while part := list(islice(elements, rng.randint(1, 150))):
        batches += part
        state = elements.state_dict()
        if rng.random() < 0.5:
            elements.close()
        elements = ds.iterate(state=state)
        tally["exits"] += 1
    numbers, rows, draws = map(np.concatenate, zip(*batches))
    assert np.array_equal(np.sort(numbers), np.arange(COUNT))
    assert (rows == numbers[:, None]).all()
    return numbers.tolist(), draws.tolist()


def holdings():
    gc.collect()
    process = psutil.Process()
    return {
        "megabytes": process.memory_info().rss >> 20,
        "threads": threading.active_count(),
        "descriptors": process.num_fds(),
        "children": len(process.children()),
        "booked bytes": ledger.read_ahead + ledger.stored,
    }


def soak(folder, seconds):
    rng, tally, history = random.Random(0), {"rounds": 0, "exits": 0, "kills": 0}, []
    files = fl.io.write_tfrecords(({"id": number} for number in range(COUNT)), f"{folder}/data", num_shards=5)
    plans = list(product((0, 7), range(3)))
    expected = {
        (partitions, epoch): read_with_exits(pipeline(files, "", None, "thread", partitions), epoch, rng, tally)
        for partitions, epoch in plans
    }
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(history) < 10:
        if rng.random() < 0.3:
            os.utime(files[0])  # The cache on disk is rebuilt.
        cache, workers = rng.choice(["", f"{folder}/cache"]), rng.choice([2, 3, fl.AUTOTUNE])
        partitions, epoch = rng.choice(plans)
        ds = pipeline(files, cache, workers, rng.choice(["thread", "process", "auto"]), partitions)
        with killing(random.Random(rng.random()), tally):
            assert read_with_exits(ds, epoch, rng, tally) == expected[partitions, epoch]
        del ds
        tally["rounds"] += 1
        history.append(holdings())
    fifth = len(history) // 5
    early, late = (
        {name: median(held[name] for held in part) for name in history[0]}
        for part in (history[fifth : 2 * fifth], history[-fifth:])
    )
    print(tally, f"early: {early}", f"late:  {late}", sep="\n")
    assert late.pop("megabytes") <= 1.2 * early.pop("megabytes")
    assert late == early


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=900)
    with tempfile.TemporaryDirectory() as scratch:
        soak(scratch, parser.parse_args().seconds)
