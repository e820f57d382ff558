"""The disk cache, CSV, tar shards, JSON Lines and remote files."""

import os
import shutil
import subprocess
import sys
from operator import itemgetter
from pathlib import Path

from benchmarks import BUILD, CORES, ROOT, data
from benchmarks.timing import Race, contestant, epochs_of, metered, race_feedline, race_tensorflow
from benchmarks.workloads import memory
from benchmarks.workloads.records import ROW_IDS, tabular_pipeline


def empty_folder(name):
    folder = BUILD / "scratch" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@contestant("disk-cache", "feedline", race=memory.cache_feedline)
@contestant("disk-cache", "tf.data", race=memory.cache_tensorflow)
def disk_cache(race):
    return race(str(empty_folder(race.__name__) / "cache"))


@contestant("disk-cache", "size")
def disk_cache_size():
    """The bytes of the cache's files, over those of the elements."""
    images, labels = data.arrays()

    def measure():
        folder = empty_folder("cache_size")
        memory.cached_feedline(folder)
        stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        return stored / (4 * images.size + labels.nbytes)

    return metered(measure)


@contestant("csv", "feedline")
def csv_feedline():
    import feedline as fl

    return race_feedline(data.TABULAR_ROWS, ROW_IDS, fl.CsvDataset(data.files("csv")).batch(1024))


@contestant("csv", "tf.data")
def csv_tensorflow():
    import tensorflow as tf

    def batches(files):
        types = [tf.float32] * len(data.FLOATS) + [tf.int64] * len(data.INTEGERS)
        return tf.data.experimental.CsvDataset(files, types, header=True).batch(1024)

    files = tf.data.Dataset.from_tensor_slices(data.files("csv"))
    forms = {
        "serial reads": batches(data.files("csv")),
        "parallel reads": files.interleave(batches, num_parallel_calls=tf.data.AUTOTUNE),
    }
    return race_tensorflow(data.TABULAR_ROWS, itemgetter(len(data.FLOATS)), forms)


@contestant("tar", "feedline")
def tar_feedline():
    import feedline as fl

    return race_feedline(data.TAR_ROWS, itemgetter("cls"), fl.TarDataset(data.files("tar")).batch(256))


@contestant("tar", "webdataset")
def tar_webdataset():
    import torch
    import webdataset

    batches = webdataset.WebDataset(data.files("tar"), shardshuffle=False).to_tuple("cls", "bin").batched(256)
    loader = torch.utils.data.DataLoader(batches, None, num_workers=min(CORES, data.SHARDS), persistent_workers=True)
    forms = {"no workers": epochs_of(lambda: batches), "a worker a core": epochs_of(lambda: loader)}
    return Race(data.TAR_ROWS, itemgetter(0), forms)


@contestant("jsonl", "feedline")
def jsonl_feedline():
    import feedline as fl

    return race_feedline(data.DOCUMENT_ROWS, itemgetter("id"), fl.JsonDataset(data.files("jsonl")).batch(256))


@contestant("jsonl", "datasets")
def jsonl_datasets():
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ["HF_HOME"] = str(empty_folder("huggingface"))
    import datasets
    import torch

    rows = datasets.load_dataset("json", data_files=data.files("jsonl"), split="train", streaming=True)
    arrays, workers = rows.with_format("numpy"), min(CORES, data.SHARDS)
    loader = torch.utils.data.DataLoader(rows.batch(256), None, num_workers=workers, persistent_workers=True)
    forms = {
        "iter(256)": epochs_of(lambda: rows.iter(256)),
        "iter(256), as NumPy": epochs_of(lambda: arrays.iter(256)),
        "a worker a core": epochs_of(lambda: loader),
    }
    return Race(data.DOCUMENT_ROWS, itemgetter("id"), forms)


@contestant("remote", "delayed", delay=0.02)
@contestant("remote", "prompt", delay=0.0)
def remote(delay):
    import feedline as fl

    command = [sys.executable, "-m", "benchmarks.server", data.folder("remote"), str(delay)]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    url = server.stdout.readline().strip()
    urls = [f"{url}/{Path(path).name}" for path in data.files("remote")]
    race = race_feedline(data.TABULAR_ROWS, ROW_IDS, tabular_pipeline(urls, num_parallel_reads=fl.AUTOTUNE))
    race.server = server  # It serves until its input is closed.
    return race
