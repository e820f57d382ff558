"""Writes records as JSON Lines or Parquet. A first pass finds each feature's type, and whether it is a list."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from feedline.cli.errors import UsageError
from feedline.cli.records.output import Output
from feedline.cli.records.reading import Advance, read_batches
from feedline.cli.records.survey import FeatureSurvey, Survey
from feedline.cli.records.values import BASE64_KEY, as_base64, json_values
from feedline.elements.ragged import Array
from feedline.formats.example.schema import ListedFeature, list_record
from feedline.formats.tfrecord import drafts

_ROW_GROUP_BYTES = 32 << 20


def surveyed(paths: Sequence[str], advance: Advance) -> Survey:
    survey = Survey()
    for batch in read_batches(paths, advance):
        survey.add(batch)
    return survey


def as_json(record: bytes, survey: Survey) -> dict[str, Any]:
    """A record that `survey` has seen, as JSON values.

    A feature that always has one value is that value, or null where it has no kind. Any other is a list.
    """
    listing = list_record(record)
    if listing is None:
        return as_base64(record)
    features = {key: _json_feature(feature, survey.features[key]) for key, feature in listing.features.items()}
    if listing.kind == "example":
        if features.keys() == {BASE64_KEY} and isinstance(features[BASE64_KEY], str):
            return {BASE64_KEY: [features[BASE64_KEY]]}  # As one value, it would read back as a record's bytes.
        return features
    lists = {
        key: [[] if values is None else json_values(values) for values in feature.steps]
        for key, feature in listing.feature_lists.items()
    }
    return {"context": features, "feature_lists": lists}


def _json_feature(feature: ListedFeature, seen: FeatureSurvey) -> Any:
    if feature.values is None:
        return None if seen.kinds else []
    values = json_values(feature.values)
    return values[0] if seen.is_scalar else values


def write_json_lines(paths: Sequence[str], output: Output, advance: Advance) -> int:
    import gzip

    survey = surveyed(paths, advance)
    with (
        drafts.publishing(output.path) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if output.compression else nullcontext(file) as sink,
    ):
        for batch in read_batches(paths, advance):
            lines = (json.dumps(as_json(record, survey), ensure_ascii=False) + "\n" for record in batch)
            sink.write("".join(lines).encode())
    return survey.kinds.total()


def write_parquet(paths: Sequence[str], output: Output, advance: Advance) -> int:
    from feedline.formats.arrow import pa

    survey = surveyed(paths, advance)
    schema = _schema(survey)
    import pyarrow.parquet

    options = {"compression": output.compression or "snappy", "write_page_checksum": True}
    with drafts.publishing(output.path) as file, pyarrow.parquet.ParquetWriter(file, schema, **options) as writer:
        held, size = [], 0
        for batch in read_batches(paths, advance):
            held.append(pa.RecordBatch.from_pylist([_row(record, survey) for record in batch], schema))
            size += held[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.Table.from_batches(held))
    return survey.examples


def _schema(survey: Survey) -> Any:
    from feedline.formats.arrow import pa

    def item_type(key: str, seen: FeatureSurvey) -> Any:
        if len(seen.kinds) > 1:
            raise ValueError(f"Feature {key!r} is {' and '.join(sorted(seen.kinds))} by turns. {instead}")
        strings = pa.string() if set(seen.contents) <= {"text"} else pa.binary()
        return {"bytes": strings, "float": pa.float32(), "int64": pa.int64(), "": pa.null()}["".join(seen.kinds)]

    instead = "A Parquet table cannot hold that: convert to JSON Lines."
    if others := survey.kinds["other"]:
        raise ValueError(f"{others:,} of the records are not Examples. {instead}")
    if both := set(survey.features) & set(survey.feature_lists):
        raise ValueError(f"{min(both)!r} is both a feature and a feature list. {instead}")
    if survey.examples and not survey.features and not survey.feature_lists:
        raise ValueError(f"The records have no features. {instead}")
    columns = [
        (key, item_type(key, seen) if seen.is_scalar or not seen.kinds else pa.list_(item_type(key, seen)))
        for key, seen in survey.features.items()
    ]
    columns += [(key, pa.list_(pa.list_(item_type(key, seen)))) for key, seen in survey.feature_lists.items()]
    return pa.schema(columns)


def _row(record: bytes, survey: Survey) -> dict[str, Any]:
    listing = list_record(record)
    assert listing, "The survey found only Examples."
    row: dict[str, Any] = {
        key: feature.values.item() if survey.features[key].is_scalar else _listed(feature.values)
        for key, feature in listing.features.items()
        if feature.values is not None
    }
    return row | {key: list(map(_listed, feature.steps)) for key, feature in listing.feature_lists.items()}


def _listed(values: Array | None) -> Any:
    return [] if values is None else values.tolist()


def check_exportable(output: Output) -> None:
    if output.is_sharded or output.shuffle_seed is not None or output.compression == "ZLIB":
        raise UsageError("--shards, --shard-size, --shuffle and --compression zlib are only for TFRecord output.")
