"""How version 1 described stages: to caches by the names of classes and modules, and to checkpoints by their text."""

from __future__ import annotations

import copy
import dataclasses
import os
import zlib
from typing import Any

from feedline.description import tag_of
from feedline.engine.frozen import Argument, Frozen
from feedline.engine.stage import Stage, Transparent
from feedline.persist import anatomy
from feedline.persist.anatomy import Parts, unnamed
from feedline.persist.cache_key import files_part
from feedline.persist.fingerprint import Rules, fingerprint
from feedline.persist.old_padding import may_hold_padded_labels
from feedline.storage.files import stat_all

# By tag: the class's name, and its fields in order.
_STAGES = {
    "ignore_errors": "IgnoreErrors",
    "group": "Group sizes drop_remainder",
    "regroup": "Regroup sizes drop_remainder",
    "unbatch": "Unbatch",
    "take": "Take count",
    "skip": "Skip count",
    "shard": "Shard shards index",
    "portion": "Portion random low high",
    "repeat": "Repeat count",
    "enumerate": "Enumerate start",
    "cache": "Cache version",
    "transform": "Transform steps",
    "deal": "Deal ranks remainder",
    "mask": "Mask",
    "interleave": "Interleave function cycle block random",
    "named_files": "NamedFiles format cycle block random",
    "shuffle": "Shuffle buffer_size random",
    "permute": "Permute random low high",
    "scan": "Scan function initial",
    "take_while": "TakeWhile function",
    "resample": "Resample function target initial random",
    "unique": "Unique",
    "buckets": "Buckets length boundaries sizes to_boundary drop_remainder",
    "keyed_windows": "KeyedWindows key_function window_size",
    "token_batches": "TokenBatches length most_tokens",
    "pack": "Pack length pad_value drop_remainder",
    "pack_splitting": "PackSplitting length pad_value drop_remainder",
    "windows": "Windows length shift stride drop_remainder",
    "zip": "Zip structure",
    "concatenate": "Concatenate",
    "choose": "Choose stop_on_empty",
    "range": "Range count start step dtype",
    "random_integers": "RandomIntegers random",
    "weighted_choices": "WeightedChoices weights random",
    "saved": "Saved manifest signature",
    "generator": "Generator function arguments signature",
    "collate": "Collate style function",
    "map": "Map function random signature",
    "random_map": "RandomMap function random signature",
    "item": "Item function random signature",
    "filter": "Filter function random",
    "parse": "Parse parser",
    "pick_by_weights": "PickByWeights random",
}
# By tag: the module and the name of a class whose instances are arguments.
_VALUES = {
    "rows": "core.chunk Rows",
    "columns": "core.chunk Columns",
    "ragged": "core.ragged Ragged",
    "ragged_row": "core.ragged VarLenArray",
    "array_spec": "core.spec ArraySpec",
    "stacked": "stages.stacking Stacked",
    "jagged": "stages.stacking Jagged",
    "padded": "stages.stacking Padded",
    "manifest": "formats.segment_folder Manifest",
    "feature_arguments": "formats.features _Arguments",
    "tfrecord": "formats.tfrecord TFRecordFormat",
    "text": "formats.text TextLineFormat",
    "fixed_length": "formats.fixed_length FixedLengthFormat",
    "tar": "formats.tar TarFormat",
    "csv": "formats.csv CsvFormat",
    "csv_schema": "formats.csv_table Schema",
    "csv_column": "formats.csv_values Column",
    "csv_style": "formats.csv_values Style",
    "parquet": "formats.parquet ParquetFormat",
    "parquet_schema": "formats.parquet_table Schema",
}
# By tag: the fields that version 1 did not have, with their defaults. With another value, no version 1 entry matches.
_ADDED_LATER: dict[str, dict[str, Any]] = {
    "csv": {"multiline": False},
    "csv_schema": {},
    # Parquet
    "parquet": {"dtypes": None, "nested": "columns", "adjustments": ()},
    "parquet_schema": {},
    # Others
    "text": {},
}
_PUBLIC = {
    "core.errors": "CheckpointError DataLossError NoRandomAccessError PipelineWarning WorkerError",
    "core.options": "Options",
    "readers": "CsvDataset FixedLengthRecordDataset ParquetDataset TFRecordDataset TarDataset TextLineDataset",
    "dataset": "Dataset",
    "formats.features": "FixedLenFeature FixedLenSequenceFeature RaggedFeature VarLenFeature",
    "formats.example_errors": "ParseError",
    "formats.tfrecord_writer": "TFRecordOptions TFRecordWriter",
    "formats.tensor": "decode_raw parse_tensor serialize_tensor",
    "formats.example_encoding": "encode_example encode_sequence_example",
    "io": "infer_schema write_tfrecords",
    "formats.example": "parse_example parse_sequence_example parse_single_example parse_single_sequence_example",
    "formats.files": "read_file",
    "image.source": "ImageError",
    "image.geometry": "center_crop resize",
    "image.codecs": "decode decode_and_crop encode_jpeg encode_png jpeg_backend shape",
    "image.folder": "from_directory",
    "image.values": "normalize",
    "image.augment": "random_crop random_flip random_resized_crop",
}
_SOURCES = "range counter random from_tensors from_tensor_slices from_generator from_sequence list_files load"
_COMBINERS = "zip choose_from_datasets sample_from_datasets"
_NAMES = {name: f"{module} {name}" for module, names in _PUBLIC.items() for name in names.split()}
_NAMES |= {f".{name}": f"dataset.sources Sources.{name}" for name in _SOURCES.split()}
_NAMES |= {f".{name}": f"dataset.combining Combining.{name}" for name in _COMBINERS.split()}


class _Version1(Rules):
    def stand_in(self, value: Any) -> Parts | None:
        if isinstance(value, Frozen):
            return unnamed(_identity(value))
        if isinstance(stage := getattr(value, "_stage", None), Stage):
            return unnamed(parts_of(stage, None, False))
        return None

    def own_parts(self, value: Any) -> Parts | None:
        _, dot, last = value.__qualname__.rpartition(".")
        known = _VALUES.get((isinstance(value, type) and tag_of(value)) or "") or _NAMES.get(dot + last)
        if known is None:
            return None
        module, name = known.split()
        if dot:  # Version 1 also hashed a class method's defaults.
            return anatomy.parts_of(value)[:-2] + unnamed(f"feedline.{module} ", name)
        return unnamed(f"feedline.{module}  {name}")


def _shown(value: Any) -> str:
    """Returns the `repr` that a format had in version 1."""
    if known := _VALUES.get(tag_of(type(value)) or ""):
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value) if field.repr]
        added = _ADDED_LATER.get(tag_of(type(value)) or "", {})
        names = [name for name in names if name not in added or getattr(value, name) != added[name]]
        return f"{known.split()[1]}({', '.join(f'{name}={_shown(getattr(value, name))}' for name in names)})"
    if type(value) is tuple:
        return f"({', '.join(map(_shown, value))}{',' * (len(value) == 1)})"
    return repr(value)


def _as_it_was(value: Any) -> Any:
    """Returns a copy of a format without the fields that version 1 did not have.

    Version 1 hashed a format as an object when it read a dataset of paths.
    """
    added = _ADDED_LATER.get(tag_of(type(value)) or "")
    if added is None:
        return value
    old = copy.copy(value)
    for field in dataclasses.fields(value):
        if not field.repr or (field.name in added and getattr(value, field.name) == added[field.name]):
            vars(old).pop(field.name, None)
    return old


def _identity(part: Any) -> list[Any]:
    tag = tag_of(type(part))
    if tag == "indices_of":
        return [part.size()]
    if tag == "slices":
        return [fingerprint(part.chunk, rules=_Version1()).digest]
    if tag == "files" and not (part.random or part.part):
        return [_shown(part.format), part.cycle]
    name, *fields = _STAGES.get(tag or "", f"{tag}").split()
    values = (_as_it_was(getattr(part, field)) for field in fields)
    return [name, *(value.identity() if isinstance(value, Argument) else value for value in values)]


def parts_of(input: Stage, version: Any, lenient: bool) -> list[list[str]]:
    def digest(value: Any) -> str:
        return fingerprint(value, rules=_Version1()).digest[:16]

    stages = (stage for stage in input.walk() if not isinstance(stage, Transparent))
    parts = [
        [stage.origin.kind, digest((_identity(stage), len(stage.inputs))), files_part(stage, str)] for stage in stages
    ]
    return [*parts, ["cache", digest((version, lenient)), ""]]


def checkpoint_lines(root: Stage) -> list[str]:
    lines = {}
    for stage in root.walk():
        if not isinstance(stage, Transparent) and stage.origin not in lines:
            sizes = [status.size for status in stat_all(stage.checked_files())]
            files = f" with file sizes {sum(sizes)}/{zlib.crc32(repr(sizes).encode()):08x}" if sizes else ""
            lines[stage.origin] = stage.origin.call() + files
    return list(lines.values())


def entry_of(root: str, slot: str, input: Stage, version: Any, lenient: bool) -> str:
    """Returns the path that version 1 used for this cache entry, or "" if what it stored is no longer correct."""
    entry = os.path.join(root, f"{slot}-{fingerprint(parts_of(input, version, lenient)).digest[:16]}")
    return "" if may_hold_padded_labels(input, entry) else entry
