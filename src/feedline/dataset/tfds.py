"""`from_tfds`."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from feedline.dataset import Dataset
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin


def from_tfds(folder: Any, split: str, *, columns: Sequence[str] | None = None, name: str | None = None) -> Dataset:
    """Reads a dataset that TensorFlow Datasets has prepared, as dicts in their stored order. It needs no TensorFlow.

    Images and video frames are left as encoded bytes, so decode them with `fl.image`. The steps of an RLDS episode are
    a dict of arrays with a row for each step.

    Args:
        folder: The path or URL of the folder that holds `dataset_info.json`. A folder above it will do, if it holds
            only that one dataset. The data may be in TFRecord files, or in ArrayRecord files, which need the
            `array-record` extra.
        split: Which examples to read, such as `"train"`, `"train[:1000]"`, `"train[80%:]"`, `"train[:2shard]"`,
            `"train+test"` or `"all"`.
        columns: The names of the top-level features to read. By default, all.
        name: A label for this stage in reports and error messages.

    Examples:
        >>> import json
        >>> _ = fl.io.write_tfrecords([{"label": n} for n in range(4)], "toy/toy-train.tfrecord-00000-of-00001")
        >>> info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["4"]}]}
        >>> features = {"featuresDict": {"features": {"label": {"classLabel": {}}}}}
        >>> _ = open("toy/dataset_info.json", "w").write(json.dumps(info))
        >>> _ = open("toy/features.json", "w").write(json.dumps(features))
        >>> fl.from_tfds("toy", "train[50%:]").batch(2).peek()
        {'label': array([2, 3])}
    """
    from feedline.formats.tfds.decoding import Decoder
    from feedline.formats.tfds.features import read_features
    from feedline.formats.tfds.folder import TFRECORD, open_folder
    from feedline.formats.tfds.splits import select
    from feedline.stages.tfds.decode import Decode
    from feedline.stages.tfds.shards import ArrayRecordShards, TFRecordShards
    from feedline.stages.transform import Transform
    from feedline.storage.failures import reading
    from feedline.storage.files import as_path, stat_all

    with reading():  # Inside `interleave` this runs under `ignore_errors`, which must not skip a missing file.
        prepared = open_folder(as_path(folder))
        decoder = Decoder(read_features(prepared.features, columns))
        excerpts = tuple(select(prepared.splits, split))
        stat_all([excerpt.path for excerpt in excerpts])  # A missing shard raises now, and not hours into a job.
        if prepared.file_format != TFRECORD:
            import_module("feedline.formats.array_record")  # A missing package also raises now.
    origin = Origin("from_tfds", name, split=str(split), length=sum(excerpt.size for excerpt in excerpts))
    records = (TFRecordShards if prepared.file_format == TFRECORD else ArrayRecordShards)(origin, excerpts)
    return Dataset(Transform.of(records, Decode(origin, decoder, parallel=AUTOTUNE)))
