"""Every stage, a line each. A case gets a dataset of int64 scalars, and `k`: how to run functions, and a folder."""

import os
import random
import tarfile
import tempfile
from dataclasses import dataclass
from io import BytesIO

import numpy as np

import feedline as fl
from feedline import Dataset
from tests.formats import test_tfds as tfds
from tests.formats.custom_formats import Fasta

COUNT = 13
SPEC = {"x": fl.io.FixedLenFeature([], "int64"), "t": fl.io.VarLenFeature("int64")}


@dataclass
class Knobs:
    folder: object
    workers: int | None = None
    executor: str = "auto"

    @property
    def run(self):
        return {"num_parallel_calls": self.workers, "executor": self.executor}


def tokens(x):
    return np.arange(x % 5) + x


def noisy(x, rng):
    return x + rng.random()


def parsed(ds):
    return ds.map(lambda x: fl.io.encode_example({"x": x, "t": tokens(x)})).parse_example(SPEC)


def few(x):
    return Dataset.range(10 * x, 10 * x + x % 4)


def pairs(ds):
    return ds.map(lambda x: {"a": tokens(x), "b": tokens(x) + 1})


class Packed:
    """A dataset as people write it for DataLoader: it opens its file on first use, and keeps a generator."""

    def __init__(self, k, count=150):
        k.folder.mkdir(exist_ok=True)
        self.path, self.count, self.file, self.rng = k.folder / "packed", count, None, np.random.default_rng()
        self.path.write_bytes(np.arange(200).tobytes())

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.read(index), self.rng.random(), random.random()

    def read(self, index):
        if self.file is None:
            self.file = open(self.path, "rb")  # noqa: SIM115
        self.file.seek(8 * index)
        return np.frombuffer(self.file.read(8), np.int64)[0]

    def __getstate__(self):
        return {**vars(self), "file": None}


def filling_a_buffer():
    buffer = np.zeros(3, np.int64)

    def fill(x):
        buffer[:] = x
        return buffer

    return fill


# The released checkpoints are of these cases, by name. Add to them, and change none.
STAGES = {
    "map with a file": lambda ds, k: ds.map(Packed(k).read, **k.run),
    "map with a buffer": lambda ds, k: ds.map(filling_a_buffer(), **k.run).batch(2),
    "map with global draws": lambda ds, k: ds.map(lambda x: (x, np.random.rand()), **k.run).prefetch(2),
    "collate_fn with global draws": lambda ds, k: ds.batch(
        3, False, k.workers, collate_fn=lambda rows: np.random.permutation(rows)
    ),
    "flat_map with global draws": lambda ds, k: ds.flat_map(lambda x: few(x + random.randrange(4))),
    "map": lambda ds, k: ds.map(lambda x: (x, {"y": np.full(2, x), "s": b"%d" % x}), **k.run),
    "map twice": lambda ds, k: ds.map(lambda x: x + 1, **k.run).map(lambda x: x * 2.5, **k.run),
    "map batched": lambda ds, k: ds.filter(lambda x: x % 4).map(
        lambda xs: {"ids": [[1] * (x % 3) for x in xs], "x": xs}, batched=4, **k.run
    ),
    "map batched with draws": lambda ds, k: ds.map(lambda xs: xs + np.random.rand(len(xs)), batched=4, **k.run),
    "filter with workers": lambda ds, k: ds.filter(lambda x: x % 3, **k.run),
    "map, filter and map": lambda ds, k: ds.map(abs, **k.run).filter(lambda x: x % 3, **k.run).map(str, **k.run),
    "random_map": lambda ds, k: ds.random_map(lambda x, rng: (x, rng.random()), seed=1, **k.run),
    "filter": lambda ds, k: ds.filter(lambda x: x % 3),
    "map and filter": lambda ds, k: ds.map(lambda x: x + 1).filter(lambda x: x % 3),
    "flat_map": lambda ds, k: ds.flat_map(few),
    "flat_map of shuffles": lambda ds, k: ds.flat_map(lambda x: few(x).shuffle(3, seed=0)),
    "interleave": lambda ds, k: ds.interleave(few, 3, 2, k.workers),
    "interleave of maps": lambda ds, k: ds.interleave(lambda x: few(x).map(abs, k.workers), 2, 1, k.workers),
    "scan": lambda ds, k: ds.scan(0, lambda total, x: (total + x, total)),
    "enumerate": lambda ds, k: ds.enumerate(5),
    "unique": lambda ds, k: ds.map(lambda x: x * x % 7).unique(),
    "ignore_errors": lambda ds, k: ds.map(lambda x: 6 // (int(x) % 3), **k.run).batch(2).ignore_errors(),
    "ignore_errors over zip": lambda ds, k: Dataset.zip(
        ds.map(lambda x: 6 // (int(x) % 3), **k.run), ds
    ).ignore_errors(),
    "parse_example": lambda ds, k: parsed(ds),
    "batch and parse": lambda ds, k: ds.map(lambda x: fl.io.encode_example({"x": x})).batch(3).parse_example(SPEC),
    "shuffle(n)": lambda ds, k: ds.shuffle(4, seed=2),
    "shuffle(all)": lambda ds, k: ds.shuffle(100, seed=2),
    "shuffle of ragged": lambda ds, k: parsed(ds).shuffle(3, seed=2),
    "shuffle()": lambda ds, k: ds.cache().map(abs, **k.run).shuffle(seed=2),
    "repeat": lambda ds, k: ds.shuffle(3, seed=0).repeat(2),
    "repeat for ever": lambda ds, k: ds.repeat().take(17),
    "take": lambda ds, k: ds.map(abs, **k.run).take(7),
    "skip": lambda ds, k: ds.skip(3),
    "take_while": lambda ds, k: ds.take_while(lambda x: x < 8),
    "shard": lambda ds, k: ds.shard(3, 1),
    "split": lambda ds, k: ds.split([0.7, 0.3])[0],
    "distribute": lambda ds, k: ds.map(abs, **k.run).distribute(1, 3),
    "distribute wrap": lambda ds, k: ds.distribute(3, 4, remainder="wrap"),
    "distribute uneven": lambda ds, k: ds.distribute(0, 3, remainder="uneven"),
    "distribute pad": lambda ds, k: ds.map(lambda x: {"x": x}, **k.run).distribute(3, 4, remainder="pad").batch(2),
    "batch": lambda ds, k: ds.map(lambda x: (x, np.full(2, x)), **k.run).batch(3, num_parallel_calls=k.workers),
    "batch dropping": lambda ds, k: ds.batch(4, drop_remainder=True),
    "batch of batches": lambda ds, k: parsed(ds).batch(2).batch(2, drop_remainder=True).take(3),
    "collate_fn": lambda ds, k: ds.batch(3, num_parallel_calls=k.workers, collate_fn=sum),
    "padded_batch": lambda ds, k: ds.map(tokens, **k.run).padded_batch(3, pad_to_multiple_of=2),
    "padded_batch of ragged": lambda ds, k: parsed(ds).padded_batch(3, padding_values=-1),
    "ragged_batch": lambda ds, k: ds.map(tokens, **k.run).ragged_batch(3),
    "unbatch": lambda ds, k: ds.map(tokens).unbatch(),
    "batch and unbatch": lambda ds, k: parsed(ds).batch(3).unbatch(),
    "rebatch": lambda ds, k: ds.batch(3).rebatch([2, 1, 4]),
    "window": lambda ds, k: ds.window(3, 2, 2).flat_map(lambda window: window.batch(3)),
    "window with gaps": lambda ds, k: ds.window(2, 5, drop_remainder=True).flat_map(lambda window: window),
    "group_by_window": lambda ds, k: ds.group_by_window(lambda x: x % 3, lambda key, w: w.batch(2), 3),
    "bucket": lambda ds, k: ds.map(tokens).bucket_by_sequence_length(len, [2, 4], [3, 2, 2]),
    "bucket of ragged": lambda ds, k: parsed(ds).bucket_by_sequence_length("t", [2, 9], [3, 2, 2], None, 0, True),
    "batch_by_tokens": lambda ds, k: ds.map(tokens).batch_by_tokens(len, 7),
    "pack": lambda ds, k: pairs(ds).pack({"a": 6, "b": 5}),
    "batch_by_tokens sorting": lambda ds, k: ds.map(tokens).batch_by_tokens(lambda t: len(t) / 4, 1.8, sort_window=5),
    "pack best fit": lambda ds, k: pairs(ds).pack({"a": 6, "b": 5}, bins=3, drop_remainder=True),
    "pack causal_lm": lambda ds, k: ds.map(tokens, **k.run).pack(6, bins=2, format="causal_lm"),
    "pack splitting": lambda ds, k: pairs(ds).pack(3, split=True),
    "zip": lambda ds, k: Dataset.zip(ds, {"a": ds.map(abs, **k.run).skip(1), "b": Dataset.counter()}),
    "concatenate": lambda ds, k: ds.concatenate(Dataset.range(2)).concatenate(ds),
    "sample_from_datasets": lambda ds, k: Dataset.sample_from_datasets([ds, Dataset.range(50, 55)], [2, 1], seed=3),
    "sample by tokens": lambda ds, k: Dataset.sample_from_datasets(
        [ds, Dataset.range(50, 55)], [2, 1], seed=3, by=lambda x: x % 4
    ),
    "sample by a dataset": lambda ds, k: Dataset.sample_from_datasets(
        [ds, ds], Dataset.from_tensors([1, 2]).repeat(9), 3
    ),
    "choose_from_datasets": lambda ds, k: Dataset.choose_from_datasets([ds, few(3)], Dataset.range(2).repeat(), False),
    "rejection_resample": lambda ds, k: ds.rejection_resample(lambda x: x % 2, [0.2, 0.8], [0.5, 0.5], seed=0),
    "rejection_resample estimating": lambda ds, k: ds.rejection_resample(lambda x: x % 2, [0.3, 0.7], seed=0),
    "prefetch": lambda ds, k: ds.prefetch(k.workers or 3),
    "cache": lambda ds, k: ds.map(tokens, **k.run).cache().shuffle(3, seed=0),
    "cache on disk": lambda ds, k: ds.cache(k.folder / "cache", version=1).skip(1),
    "with_options": lambda ds, k: ds.map(abs, k.workers).with_options(fl.Options(cpu_budget=1, ram_budget=1)),
    "assert_cardinality": lambda ds, k: ds.concatenate(Dataset.range(9)).take(9).assert_cardinality(9),
}


def _files(k, count, encode):
    """Three files of unequal length with `count` elements between them."""
    folder = k.folder / f"files-{count}"
    paths = [folder / f"part-{index}" for index in range(3)]
    if not folder.exists():
        folder.mkdir()
        for path, numbers in zip(paths, np.split(np.arange(count), [count // 5, count // 5])):
            path.write_bytes(encode(numbers.tolist()))
    return paths


def _tfrecord(compression):
    def encode(numbers):
        with tempfile.TemporaryDirectory() as folder:
            (path,) = fl.io.write_tfrecords(map(b"%d".__mod__, numbers), f"{folder}/f", compression=compression)
            return fl.io.read_file(path)

    return encode


def _lines(numbers):
    return b"".join(b"%03d\n" % number for number in numbers)


def _parquet(numbers):
    import pyarrow.parquet

    stream = BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"x": np.array(numbers, np.int64)}), stream, row_group_size=3)
    return stream.getvalue()


def _tar(numbers):
    stream = BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for number in numbers:
            archive.addfile(tarfile.TarInfo(f"{number}.txt"))
    return stream.getvalue()


def _loaded(n, k):
    if not (k.folder / f"saved-{n}").exists():
        Dataset.range(n).map(tokens).save(k.folder / f"saved-{n}")
    return Dataset.load(k.folder / f"saved-{n}")


def _tfds(n, k):
    folder = k.folder / f"tfds-{n}"
    if not folder.exists():
        folder.mkdir()
        examples = [{"id": number} for number in range(n + 2)]
        tfds.write(folder, [examples[: n // 3 + 1], examples[n // 3 + 1 :]], {"id": tfds.ID})
    return fl.from_tfds(folder, split="train[1:-1]")


# A source gets its number of elements.
SOURCES = {
    "range": lambda n, k: Dataset.range(3, 3 + 2 * n, 2),
    "counter": lambda n, k: Dataset.counter(4, -1).take(n),
    "random": lambda n, k: Dataset.random(seed=1).take(n),
    "from_tensors": lambda n, k: Dataset.from_tensors({"x": [1, 2]}).repeat(n),
    "from_tensor_slices": lambda n, k: Dataset.from_tensor_slices((np.ones((n, 2)), np.arange(n))).shuffle(4, seed=0),
    "from_generator": lambda n, k: Dataset.from_generator(lambda: map(tokens, range(n))).map(np.sum, **k.run),
    "from_sequence": lambda n, k: Dataset.from_sequence([np.full(2, x) for x in range(n)], **k.run).shuffle(seed=0),
    "from_sequence with state": lambda n, k: Dataset.from_sequence(Packed(k, n), **k.run, seed=0),
    "from_array": lambda n, k: Dataset.from_array({"x": np.arange(n, dtype=">i4"), "y": np.array(["a"] * n, str)}),
    "partition": lambda n, k: Dataset.range(n).random_map(noisy, seed=0).batch(2).partition(3, executor=k.executor),
    "partition of files": lambda n, k: (
        fl.TextLineDataset(_files(k, n, _lines)).shuffle(6, seed=0, blocks=True).partition(4, executor=k.executor)
    ).distribute(1, 2, remainder="uneven"),
    "blocks": lambda n, k: fl.TextLineDataset(_files(k, n, _lines)).shuffle(3, seed=0, blocks=True),
    "blocks of a table": lambda n, k: Dataset.range(n).map(tokens, **k.run).shuffle(3, seed=0, blocks=True),
    "list_files": lambda n, k: Dataset.list_files(_files(k, 9, _lines), seed=0).map(os.path.basename).repeat().take(n),
    "load": _loaded,
    "TFRecordDataset": lambda n, k: fl.TFRecordDataset(_files(k, n, _tfrecord(None))),
    "TFRecordDataset GZIP": lambda n, k: fl.TFRecordDataset(_files(k, n, _tfrecord("GZIP")), num_parallel_reads=2),
    "TFRecordDataset indexed": lambda n, k: (
        fl.TFRecordDataset(_files(k, n, _tfrecord(None))).map(int, **k.run).shuffle(seed=0)
    ),
    "a dataset of paths": lambda n, k: fl.TFRecordDataset(Dataset.list_files(_files(k, n, _tfrecord(None)), seed=1)),
    "TextLineDataset": lambda n, k: fl.TextLineDataset(_files(k, n, _lines)),
    "FixedLengthRecordDataset": lambda n, k: fl.FixedLengthRecordDataset(_files(k, n, _lines), 4),
    "CsvDataset": lambda n, k: fl.CsvDataset(_files(k, n, lambda numbers: b"x\n" + _lines(numbers))),
    "ParquetDataset": lambda n, k: fl.ParquetDataset(_files(k, n, _parquet)),
    "JsonDataset": lambda n, k: fl.JsonDataset(_files(k, n, lambda ns: b"".join(b'{"x": %d}\n' % x for x in ns))),
    "FileDataset": lambda n, k: fl.FileDataset(_files(k, n, lambda ns: b"".join(b">%d\nA\n" % x for x in ns)), Fasta()),
    "TokenDataset": lambda n, k: fl.TokenDataset(_files(k, n, _lines), 2, dtype="uint16"),
    "TokenDataset shuffled": lambda n, k: fl.TokenDataset(_files(k, n, _lines), 3, dtype="u1", stride=2).shuffle(
        seed=0
    ),
    "from_tfds": _tfds,
    "TarDataset": lambda n, k: fl.TarDataset(_files(k, n, _tar)),
}


def _from_tensorflow(n, k):
    import tensorflow as tf

    return Dataset.from_tensorflow(tf.data.Dataset.range(n).map(lambda x: {"x": tf.range(x % 4), "y": x}))


# These sources need a framework.
FOREIGN_SOURCES = {"from_tensorflow": _from_tensorflow}


def numbers(count, kind):
    if kind == "stream":
        return Dataset.from_generator(lambda: np.arange(count))
    return Dataset.from_tensor_slices(np.arange(count))


def build(name, knobs, count=COUNT, kind="table"):
    source = (SOURCES | FOREIGN_SOURCES).get(name)
    return source(count, knobs) if source else STAGES[name](numbers(count, kind), knobs)
