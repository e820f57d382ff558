"""The older spellings of what are now methods of `Dataset`. Most return a function for `Dataset.apply`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import feedline as fl
from feedline.tf._core.elements import stored
from feedline.tf.data._dataset import Dataset
from feedline.tf.io import TFRecordWriter as _Writer
from feedline.tf.io import parse_example

__all__ = [
    "Counter", "RandomDataset", "TFRecordWriter", "assert_cardinality", "at", "bucket_by_sequence_length",
    "cardinality", "choose_from_datasets", "dense_to_ragged_batch", "dense_to_sparse_batch", "enable_debug_mode",
    "enumerate_dataset", "from_list", "get_single_element", "get_structure", "group_by_window", "ignore_errors", "load",
    "map_and_batch", "parallel_interleave", "parse_example_dataset", "rejection_resample", "sample_from_datasets",
    "save", "scan", "shuffle_and_repeat", "snapshot", "take_while", "unbatch", "unique",
]  # fmt: skip
Transformation = Callable[[Dataset], Any]


class _Method:
    """Takes the arguments of a method, and gives the transformation that calls it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Transformation:
        return methodcaller(self._name, *arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and other._name == self._name

    def __hash__(self) -> int:
        return hash(self._name)


assert_cardinality, bucket_by_sequence_length = _Method("assert_cardinality"), _Method("bucket_by_sequence_length")
dense_to_ragged_batch, dense_to_sparse_batch = _Method("ragged_batch"), _Method("sparse_batch")
enumerate_dataset, group_by_window, ignore_errors = map(_Method, ("enumerate", "group_by_window", "ignore_errors"))
rejection_resample, scan, snapshot = map(_Method, ("rejection_resample", "scan", "snapshot"))
take_while, unbatch, unique = map(_Method, ("take_while", "unbatch", "unique"))

Counter, RandomDataset, load = Dataset.counter, Dataset.random, Dataset.load
sample_from_datasets, save = Dataset.sample_from_datasets, Dataset.save
cardinality, get_single_element, at = Dataset.cardinality, Dataset.get_single_element, Dataset.__getitem__


def choose_from_datasets(datasets: Any, choice_dataset: Any, stop_on_empty_dataset: bool = False) -> Any:
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def get_structure(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.element_spec


def from_list(elements: list[Any], name: str | None = None) -> Any:
    return Dataset.from_sequence(list(map(stored, elements)), name=name)


def enable_debug_mode() -> None:
    """Does nothing, since functions are always called as plain Python."""


def map_and_batch(
    map_func: Any,
    batch_size: int,
    num_parallel_batches: int | None = None,
    drop_remainder: bool = False,
    num_parallel_calls: int | None = None,
) -> Transformation:
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Pass one of num_parallel_batches and num_parallel_calls.")
    return lambda dataset: dataset.map(map_func, num_parallel_calls or fl.AUTOTUNE).batch(batch_size, drop_remainder)


def parallel_interleave(
    map_func: Any,
    cycle_length: int,
    block_length: int = 1,
    sloppy: bool = False,
    buffer_output_elements: int | None = None,
    prefetch_input_elements: int | None = None,
) -> Transformation:
    """Returns a transformation that runs `interleave` in parallel.

    `sloppy` has no effect. It allows any order, and the exact order keeps checkpoints possible.
    """
    return methodcaller("interleave", map_func, cycle_length, block_length, fl.AUTOTUNE)


def shuffle_and_repeat(buffer_size: int, count: int | None = None, seed: int | None = None) -> Transformation:
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def parse_example_dataset(features: Any, num_parallel_calls: int = 1, deterministic: Any = None) -> Transformation:
    return methodcaller("map", partial(parse_example, features=features), num_parallel_calls)


class TFRecordWriter:
    """Writes a dataset of strings to the file `filename`."""

    def __init__(self, filename: Any, compression_type: str | None = None) -> None:
        self._arguments = filename, compression_type

    def write(self, dataset: Dataset) -> None:
        with _Writer(*self._arguments) as writer:
            for record in dataset:
                writer.write(record)
