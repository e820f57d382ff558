"""Fast, exact input pipelines for training jobs: tf.data's vocabulary, with no framework."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from feedline.dataset import Dataset
from feedline.dataset.readers import (
    CsvDataset,
    FileDataset,
    FixedLengthRecordDataset,
    JsonDataset,
    ParquetDataset,
    TarDataset,
    TextLineDataset,
    TFRecordDataset,
)
from feedline.dataset.tfds import from_tfds
from feedline.dataset.tokens import TokenDataset, cu_seqlens
from feedline.elements.ragged import Ragged
from feedline.elements.spec import ArraySpec
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.stage import INFINITE as INFINITE_CARDINALITY
from feedline.engine.stage import UNKNOWN as UNKNOWN_CARDINALITY
from feedline.errors import CheckpointError, DataLossError, NoRandomAccessError, PipelineWarning, WorkerError
from feedline.formats.protocol import Block, Format
from feedline.iterator import Iterator
from feedline.persist.checkpoint import merge_states
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline import image, io, testing
    from feedline.report import Report

__version__ = "0.1.0"
__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "ArraySpec",
    "Block",
    "CheckpointError",
    "CsvDataset",
    "DataLossError",
    "Dataset",
    "File",
    "FileDataset",
    "FixedLengthRecordDataset",
    "Format",
    "Iterator",
    "JsonDataset",
    "NoRandomAccessError",
    "Options",
    "ParquetDataset",
    "PipelineWarning",
    "Ragged",
    "Report",
    "TFRecordDataset",
    "TarDataset",
    "TextLineDataset",
    "TokenDataset",
    "WorkerError",
    "cu_seqlens",
    "from_tfds",
    "image",
    "io",
    "merge_states",
    "testing",
]


def __getattr__(name: str) -> Any:
    if name in ("image", "io", "testing"):
        return importlib.import_module(f"feedline.{name}")
    if name == "Report":
        return importlib.import_module("feedline.report").Report
    raise AttributeError(f"module 'feedline' has no attribute {name!r}")
