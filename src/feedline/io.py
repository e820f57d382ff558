"""`fl.io`: describing, parsing and writing records."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset import arguments as check
from feedline.dataset.readers import TFRecordDataset
from feedline.engine import passes
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.formats.example.encoding import encode_example, encode_sequence_example
from feedline.formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    Spec,
    VarLenFeature,
)
from feedline.formats.example.parsing import (
    ParseError,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from feedline.formats.example.schema import infer_spec
from feedline.formats.example.tensor import decode_raw, parse_tensor, serialize_tensor
from feedline.formats.tfrecord.shard import TFRecordOptions
from feedline.formats.tfrecord.writer import ShardedWriter, TFRecordWriter
from feedline.iterator import Pass
from feedline.plan.mistakes import warn_if_endless
from feedline.stages.parse import Encode
from feedline.storage.files import read_file
from feedline.storage.patterns import expand

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "ParseError",
    "RaggedFeature",
    "TFRecordOptions",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_raw",
    "encode_example",
    "encode_sequence_example",
    "infer_schema",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "read_file",
    "serialize_tensor",
    "write_tfrecords",
]


def infer_schema(files: Any, *, max_records: int | None = 10_000) -> Spec:
    """Looks at the Examples in TFRecord files, and returns a spec that `parse_example` can parse them with.

    A feature that has the same length in every record becomes a `FixedLenFeature`, and any other a `VarLenFeature`.

    Args:
        files: A path, a glob pattern or a URL, or a list of those.
        max_records: About how many records to look at, taken equally from the start of each file. `None` reads them
            all.

    Examples:
        >>> paths = fl.io.write_tfrecords([{"x": 1}, {"x": 2}], "data.tfrecord")
        >>> list(fl.io.infer_schema(paths))
        ['x']
    """
    paths = expand(files)
    each = -1 if max_records is None else -(-check.whole("max_records", max_records, 1) // max(len(paths), 1))
    return infer_spec(record for path in paths for record in TFRecordDataset([path]).take(each))


def write_tfrecords(
    dataset_or_iterable: Dataset | Iterable[Any],
    path: str | os.PathLike[str],
    *,
    num_shards: int = 1,
    compression: Any = None,
) -> list[str]:
    """Writes a dataset, or any iterable, to TFRecord files, with one record for each element.

    The files appear only when all are complete. They replace what was written to `path` before, even if that had
    another number of shards.

    Args:
        dataset_or_iterable: The elements to write. A dict is stored as a `tf.train.Example`, and `bytes` as they are.
        path: The path or URL to write to. With several shards, each file's name gets an ending such as
            `-00000-of-00004`.
        num_shards: How many files to write. They get one element each in turn.
        compression: `"GZIP"`, `"ZLIB"` or a `TFRecordOptions`. By default the files are not compressed.

    Returns:
        The paths of the files.

    Examples:
        >>> fl.io.write_tfrecords(fl.Dataset.from_tensor_slices({"x": [1, 2, 3]}), "data", num_shards=2)
        ['data-00000-of-00002', 'data-00001-of-00002']
    """
    origin, source = Origin("write_tfrecords"), dataset_or_iterable
    if isinstance(source, (dict, bytes, str)):
        raise TypeError("write_tfrecords takes many elements. For columns, pass Dataset.from_tensor_slices(columns).")
    if isinstance(source, Dataset):
        warn_if_endless(origin, source._stage)
        stage = source._with_step(Encode(origin, parallel=AUTOTUNE))._stage
    else:
        stage = Dataset.from_generator(lambda: source)._with_step(Encode(origin))._stage
    with (
        ShardedWriter(path, check.whole("num_shards", num_shards, 1), compression) as writer,
        Pass(stage, passes.take(stage)) as running,
    ):
        for chunk in running.chunks():
            writer.write_many(chunk.rows())
    return list(writer.paths)
