"""Writes TFRecords, then reads, shuffles, batches and parses them, and prints the speed."""

import tempfile
import time

import numpy as np

import feedline as fl

ROWS, EPOCHS = 200_000, 10

rng = np.random.default_rng(0)
columns = {f"float_{n}": rng.random(ROWS, np.float32) for n in range(13)}
columns |= {f"int_{n}": rng.integers(0, 1_000_000, ROWS) for n in range(27)}

with tempfile.TemporaryDirectory() as folder:
    files = fl.io.write_tfrecords(fl.Dataset.from_tensor_slices(columns), f"{folder}/train", num_shards=8)
    train = (
        fl.TFRecordDataset(files)
        .shuffle(10_000, seed=0)
        .batch(1024)
        .parse_example(fl.io.infer_schema(files))
        .map(lambda batch: (batch["float_0"] * 2, batch["int_0"]), name="to pairs")
        .repeat(EPOCHS)
        .prefetch(fl.AUTOTUNE)
    )
    start = time.perf_counter()
    with iter(train) as batches:
        delivered = sum(len(labels) for _, labels in batches)
        seconds = time.perf_counter() - start
        print(batches.report())

print(f"\n{delivered:,} records of {len(columns)} features in {seconds:.1f} s: {delivered / seconds:,.0f} a second")
