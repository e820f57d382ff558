"""The pipelines before the stored caches."""

import functools
import warnings

import numpy as np

import feedline as fl
from feedline import Dataset
from tests.released.pinned import functions as f
from tests.released.pinned.readers import PLAIN, READERS, images, read
from tests.released.pinned.stored import DATA


def table():
    return Dataset.range(40)


def fixed(size=None):
    return table().shuffle(size, seed=1, reshuffle_each_iteration=False)


def rows():
    return Dataset.from_tensor_slices({"x": np.arange(40), "y": (np.ones((40, 2), "f4"), ["a", "b"] * 20)})


def sequences():
    return Dataset.from_tensor_slices(fl.Ragged(np.arange(90), np.cumsum([0] + [1, 2, 3, 4, 5] * 6)))


def sampled(weights):
    return Dataset.sample_from_datasets([table(), fixed()], weights, seed=1, rerandomize_each_iteration=False)


STAGES = {
    **READERS,
    "range": lambda: Dataset.range(3, 90, 2, output_type="int32"),
    "counter and take": lambda: Dataset.counter(4, 3).take(40),
    "random": lambda: Dataset.random(seed=1, rerandomize_each_iteration=False).take(40),
    "from_tensors and repeat": lambda: Dataset.from_tensors({"x": [1, 2]}).repeat(40),
    "from_tensor_slices": rows,
    "list_files": lambda: Dataset.list_files(f"{DATA}/images/*/*.png", shuffle=False),
    "load": lambda: Dataset.load(f"{DATA}/saved"),
    "shuffle()": fixed,
    "shuffle(n)": lambda: fixed(9),
    "skip and enumerate": lambda: table().skip(3).enumerate(5),
    "unique": lambda: table().repeat(2).unique(),
    "batch": lambda: rows().batch(3, drop_remainder=True),
    "padded_batch": lambda: sequences().padded_batch(2, padding_values=-1, pad_to_multiple_of=2),
    "ragged_batch": lambda: sequences().ragged_batch(2),
    "unbatch": lambda: table().batch(3).unbatch(),
    "rebatch": lambda: table().batch(5).rebatch([2, 1]),
    "pack": lambda: Dataset.zip({"tokens": sequences()}).pack(6, pad_value=-1),
    "pack splitting": lambda: Dataset.zip({"tokens": sequences()}).pack(4, split=True),
    "zip": lambda: Dataset.zip(table(), {"a": fixed(), "b": Dataset.counter()}),
    "concatenate": lambda: table().concatenate(fixed()),
    "sample_from_datasets": lambda: sampled([2, 1]),
    "sample_from_datasets by a dataset": lambda: sampled(Dataset.from_tensors([1, 2]).repeat(40)),
    "choose_from_datasets": lambda: Dataset.choose_from_datasets([table(), fixed()], Dataset.range(2).repeat(20)),
    "ignore_errors": lambda: table().ignore_errors(max_errors=3),
    "cache": lambda: table().cache().skip(1),
    "speed settings": lambda: table().assert_cardinality(40).prefetch(2).with_options(fl.Options(cpu_budget=1)),
    "parse_example": lambda: read("TFRecord").parse_example(f.SPEC),
    "parse_example of batches": lambda: read("TFRecord GZIP").batch(2).parse_example(f.OTHER_SPEC),
    "parse_example with no spec": lambda: read("TFRecord").parse_example(),
    "buckets by a feature": lambda: (
        read("TFRecord").parse_example(f.SPEC).bucket_by_sequence_length("tokens", [3], [3, 2])
    ),
}

FUNCTIONS = {
    "map": lambda: table().map(f.double),
    "map in threads": lambda: table().map(f.double, 2, executor="thread").map(f.third),
    "map with a signature": lambda: table().map(f.double, output_signature=fl.ArraySpec((), "int64")),
    "map of a lambda": lambda: table().map(lambda x: (x + 1, "a")),
    "map with helpers and globals": lambda: table().map(f.through_helpers),
    "map with a captured value": lambda: table().map(f.scaler(3)),
    "map with a captured array": lambda: table().map(f.scaler(np.arange(3))),
    "map of a partial": lambda: table().map(functools.partial(f.affine, shift=4)),
    "map of a memo": lambda: table().map(int).map(f.memoized),
    "map with the standard library": lambda: table().map(f.root),
    "map of an object": lambda: table().map(f.Scale(3)),
    "map of a method": lambda: table().map(f.Scale(3).shift),
    "map of a dataclass": lambda: table().map(f.Clip(30)),
    "map that parses": lambda: read("TFRecord").map(f.parse),
    "map that parses by an imported name": lambda: read("TFRecord ZLIB").map(f.parse_by_name),
    "map of a function of feedline's": lambda: Dataset.list_files(f"{DATA}/?.txt", False).map(fl.io.read_file),
    "map that decodes": lambda: images().map(f.decode),
    "map that fails": lambda: table().map(f.fragile).ignore_errors(),
    "random_map": lambda: table().random_map(f.draw, seed=1),
    "filter": lambda: table().filter(f.third),
    "flat_map": lambda: table().flat_map(f.few),
    "flat_map with an imported class": lambda: table().flat_map(f.few_by_class),
    "flat_map with a captured dataset": lambda: table().flat_map(f.with_tail),
    "interleave": lambda: table().interleave(f.few, 3, 2),
    "interleave of files": lambda: Dataset.list_files(f"{DATA}/?.txt", False).interleave(f.lines_of, 2, 1, 2),
    "from_sequence": lambda: Dataset.from_sequence(f.Squares(40)),
    "from_sequence of a list": lambda: Dataset.from_sequence(list(range(40)), seed=3),
    "from_generator": lambda: Dataset.from_generator(f.count_to),
    "from_generator with arguments": lambda: Dataset.from_generator(
        f.count_to, args=(30,), output_signature=fl.ArraySpec((), "int32")
    ),
    "collate_fn": lambda: table().batch(2, collate_fn=f.collate),
    "scan": lambda: table().scan(0, f.running_total),
    "take_while": lambda: table().take_while(f.small),
    "window": lambda: table().window(3, 2, 2).flat_map(f.whole),
    "group_by_window": lambda: table().group_by_window(f.third, f.keyed_whole, 2),
    "bucket_by_sequence_length": lambda: sequences().bucket_by_sequence_length(len, [2, 4], [3, 2, 2]),
    "batch_by_tokens": lambda: sequences().batch_by_tokens(len, 7),
}

# The parts of one job, which keep their entries side by side in one folder.
PARTS = {
    **{
        f"distribute, {remainder}": [
            lambda rank=rank, remainder=remainder: rows().distribute(rank, 3, remainder=remainder) for rank in (0, 2)
        ]
        for remainder in ("drop", "wrap", "pad", "uneven")
    },
    "distribute then shuffle": [
        lambda rank=rank: read("text").distribute(rank, 2).shuffle(4, 1, False) for rank in range(2)
    ],
    "shard": [lambda index=index: read("TFRecord").shard(2, index) for index in range(2)],
    "split a table": [lambda part=part: table().split([0.6, 0.4], seed=2)[part] for part in range(2)],
    "split a stream": [lambda part=part: read("text").split([0.6, 0.4])[part] for part in range(2)],
    "split, shard and distribute": [
        lambda rank=rank: Dataset.range(200).split([0.5, 0.5])[1].shard(3, 2).distribute(rank, 2) for rank in range(2)
    ],
}

# Other ways to cache, of which some change the key.
_ENDINGS = {
    "a version": lambda ds, folder: ds.cache(folder, version=("v", 2)),
    "snapshot": lambda ds, folder: ds.snapshot(folder),
    "ignore_errors after it": lambda ds, folder: ds.cache(folder).ignore_errors(),
}
INPUTS = {
    **{name: [build] for name, build in (STAGES | FUNCTIONS).items()},
    **PARTS,
    **{name: [table] for name in _ENDINGS},
}

# Their keys hold bytecode, or objects that are described with the version of the standard library.
NEED_PYTHON_3_11 = {
    *FUNCTIONS,
    *(f"{name}, listed" for name in PLAIN),
    *(name for name in PARTS if name.startswith("distribute, ")),
    *("from_tensors and repeat", "from_tensor_slices", "list_files", "load", "sample_from_datasets by a dataset"),
    *("batch", "padded_batch", "ragged_batch", "unbatch", "rebatch", "pack", "pack splitting"),
    *("parse_example of batches", "buckets by a feature"),
}


def cached(name, part, folder):
    ds = INPUTS[name][part]()
    with warnings.catch_warnings():
        if name == "random_map":  # It always draws afresh, so no cache can follow it without a warning.
            warnings.simplefilter("ignore", fl.PipelineWarning)
        return _ENDINGS.get(name, Dataset.cache)(ds, folder)
