"""A prepared folder's metadata: its shards, their lengths and its features."""

from __future__ import annotations

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from feedline.redaction import redacted
from feedline.storage.files import read_file
from feedline.storage.patterns import expand

TFRECORD, ARRAY_RECORD = "tfrecord", "array_record"
# What Python raises when a JSON value is not of the expected form.
MISSTATEMENTS = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_INFO, _FEATURES = "dataset_info.json", "features.json"
_USUAL_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_PREPARE_AGAIN = "Prepare the dataset again with a current tensorflow-datasets."


class Split(NamedTuple):
    paths: list[str]
    lengths: list[int]


class Folder(NamedTuple):
    file_format: str
    splits: dict[str, Split]
    features: Any  # As in features.json.


def open_folder(path: str) -> Folder:
    """Reads a dataset's metadata. `path` is the folder of one version, or a parent that contains only one version."""
    folder = path.rstrip("/") if path else "."
    try:
        info = _json(f"{folder}/{_INFO}")
    except FileNotFoundError:
        folder = _only_version(folder)
        info = _json(f"{folder}/{_INFO}")
    try:
        features = _json(f"{folder}/{_FEATURES}")
    except FileNotFoundError:
        raise FileNotFoundError(f"{redacted(folder)} has no {_FEATURES}. {_PREPARE_AGAIN}") from None
    with _as_misstated(folder):
        formats = [info.get("fileFormat") or TFRECORD, *info.get("alternativeFileFormats", [])]
    file_format = next((each for each in formats if each in (TFRECORD, ARRAY_RECORD)), None)
    if file_format is None:
        raise ValueError(
            f"{redacted(folder)} is stored as {formats[0]}, which from_tfds does not read. "
            f"Prepare it with file_format={TFRECORD!r} or {ARRAY_RECORD!r}."
        )
    with _as_misstated(folder):
        splits = {split["name"]: _split(folder, info["name"], file_format, split) for split in info.get("splits", [])}
    return Folder(file_format, splits, features)


@contextmanager
def _as_misstated(folder: str) -> Iterator[None]:
    try:
        yield
    except MISSTATEMENTS as error:
        raise ValueError(f"{redacted(folder)}/{_INFO} lacks or misstates {error}. {_PREPARE_AGAIN}") from None


def _json(path: str) -> dict[str, Any]:
    content = read_file(path)
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(content), dict):
            return found
    raise ValueError(f"{redacted(path)} is not a JSON object. Copy it again, or prepare the dataset again.")


def _only_version(folder: str) -> str:
    """Finds the only prepared version below `folder`. Versions lie at name/version or name/config/version."""
    found = []
    for depth in 1, 2, 3:
        with suppress(FileNotFoundError, ValueError):
            found += [path.rpartition("/")[0] for path in expand(f"{glob.escape(folder)}/{'*/' * depth}{_INFO}")]
    found = [path for path in found if "incomplete" not in path.rpartition("/")[2]]
    if len(found) > 1:
        shown = ", ".join(map(redacted, found[:5])) + (", ..." if len(found) > 5 else "")
        raise ValueError(f"{redacted(folder)} holds {len(found)} prepared datasets. Name one of them: {shown}")
    if not found:
        raise FileNotFoundError(
            f"There is no {_INFO} in {redacted(folder)!r}. Name a folder that TensorFlow Datasets has prepared, such "
            "as '~/tensorflow_datasets/mnist/3.0.1'. from_tfds prepares nothing itself."
        ) from None
    return found[0]


def _split(folder: str, dataset: str, file_format: str, split: dict[str, Any]) -> Split:
    has_data = int(split.get("numBytes", 0)) or int(split.get("numShards", 0))
    stated = split["shardLengths"] if has_data else split.get("shardLengths", [])
    lengths = list(map(int, stated))
    if not isinstance(stated, list) or min(lengths, default=0) < 0 or sum(lengths) >= 2**63:
        raise ValueError("'shardLengths'")
    total = f"{len(lengths):05}"
    names = (
        (split.get("filepathTemplate") or _USUAL_NAMES).format(
            DATASET=dataset,
            SPLIT=split["name"],
            FILEFORMAT=file_format,
            SHARD_INDEX=index,
            NUM_SHARDS=total,
            SHARD_X_OF_Y=f"{index}-of-{total}",
        )
        for index in (str(number).zfill(len(total)) for number in range(len(lengths)))
    )
    return Split([f"{folder}/{name}" for name in names], lengths)
