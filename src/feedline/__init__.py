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

if TYPE_CHECKING:
    from feedline import image, io, testing
    from feedline.formats.protocol import Block, Format
    from feedline.iterator import Iterator
    from feedline.persist.checkpoint import merge_states
    from feedline.report import Report
    from feedline.storage.file import File

__version__ = "0.2.0"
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


# These load on first use, as each operator and format does, to keep `import feedline` quick.
_SUBPACKAGES = "image", "io", "testing"
_DEFINED_IN = {
    "Block": "formats.protocol",
    "File": "storage.file",
    "Format": "formats.protocol",
    "Iterator": "iterator",
    "Report": "report",
    "merge_states": "persist.checkpoint",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"feedline.{name}")
    if name in _DEFINED_IN:
        return getattr(importlib.import_module(f"feedline.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"module 'feedline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
