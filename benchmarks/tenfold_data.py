"""The same rows for each source, in four layouts. `benchmarks.generate` calls the writer."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import corpus, data
from benchmarks.workloads.tenfold import LAYOUTS, PAGE_ROWS, TOKEN_ROWS


def write_lines(rows, copies, path):
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    with pa.output_stream(path) as file:  # It compresses if the name asks for that.
        for _ in range(copies):
            file.write(content)


def write_parquet(rows, copies, path):
    pq.write_table(pa.concat_tables([pa.Table.from_pylist(rows)] * copies), path, row_group_size=corpus.ROW_GROUP)


def write_records(rows, copies, path):
    corpus.write_records(rows, path)
    path.write_bytes(path.read_bytes() * copies)


def write_npy(rows, copies, path):
    np.save(path, np.tile(rows.ravel(), copies))


def write_hdf5(rows, copies, path):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=np.tile(rows, (copies, 1)), chunks=(128, data.WINDOW))


def describe_for_tfds(folder, lengths):
    split = {"name": "train", "shardLengths": list(map(str, lengths))}
    features = {"id": {"tensor": {"dtype": "int64", "shape": {}}}, "text": {"text": {}}}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "pages", "splits": [split]}))
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))


def write_layout(folder, write, rows, name, files, copies):
    """A single file holds all the copies. Further copies of shards are hard links."""
    count, each = (files * copies if files > 1 else 1), len(rows) // files
    paths = [folder / name.format(number=number, count=count) for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < files:
            write(rows[number * each : (number + 1) * each], copies if files == 1 else 1, path)
        else:
            os.link(paths[number % files], path)
    if write is write_records:
        describe_for_tfds(folder, [len(rows) * copies // count] * count)


def write_all(folder, documents):
    pages = [next(documents) for _ in range(PAGE_ROWS)]
    windows = np.random.default_rng(0).integers(0, 50_257, (TOKEN_ROWS, data.WINDOW), np.uint16)
    windows[:, 0] = np.arange(TOKEN_ROWS)
    kinds = {
        "jsonl": (write_lines, pages, "{number:02}.jsonl"),
        "jsonl.zst": (write_lines, pages, "{number:02}.jsonl.zst"),
        "parquet": (write_parquet, pages, "part={number}/rows.parquet"),
        "tfds": (write_records, pages, "pages-train.tfrecord-{number:05}-of-{count:05}"),
        "npy": (write_npy, windows, "{number:02}.npy"),
        "hdf5": (write_hdf5, windows[:PAGE_ROWS], "rows.h5"),
    }
    for kind, (write, rows, name) in kinds.items():
        for layout, files in LAYOUTS.items():
            for copies in (1, 10) if files == 1 or kind != "hdf5" else ():
                write_layout(folder / kind / f"{layout}-{copies}", write, rows, name, files, copies)
