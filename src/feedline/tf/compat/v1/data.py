"""`tf.compat.v1.data`."""

from __future__ import annotations

from typing import Any

from feedline.elements.structure import map_leaves
from feedline.tf._core import missing
from feedline.tf.data import (
    AUTOTUNE,
    Dataset,
    FixedLengthRecordDataset,
    Options,
    TextLineDataset,
    TFRecordDataset,
    experimental,
)

__all__ = [
    "AUTOTUNE", "Dataset", "FixedLengthRecordDataset", "Options", "TFRecordDataset", "TextLineDataset", "experimental",
    "get_output_shapes", "get_output_types", "make_one_shot_iterator",
]  # fmt: skip
__getattr__ = missing(__name__, "a loop over the dataset, or its methods")


def make_one_shot_iterator(dataset: Dataset) -> Any:
    return iter(dataset)


def get_output_shapes(dataset_or_iterator: Dataset) -> Any:
    return map_leaves(lambda spec: spec.shape, dataset_or_iterator.element_spec)


def get_output_types(dataset_or_iterator: Dataset) -> Any:
    return map_leaves(lambda spec: spec.dtype, dataset_or_iterator.element_spec)
