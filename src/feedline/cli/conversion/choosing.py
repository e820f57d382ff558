"""The kinds of file that become records, and how each is recognised."""

from __future__ import annotations

import os
from collections.abc import Sequence

from feedline.cli.conversion.arrays import Arrays
from feedline.cli.conversion.blobs import ImageFiles, ImageFolder, Records, Tar
from feedline.cli.conversion.importer import Source, SourceOptions
from feedline.cli.conversion.json_lines import JsonLines
from feedline.cli.conversion.tables import Csv, Parquet
from feedline.cli.errors import UsageError
from feedline.cli.records.reading import rereadable
from feedline.storage import files

__all__ = ["SOURCES", "Source", "SourceOptions", "kind_by_name", "open_source"]

SOURCES: dict[str, type[Source]] = {
    source.kind: source for source in (Records, Csv, JsonLines, Parquet, Arrays, Tar, ImageFiles)
}
_ENDINGS = {
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "npz": (".npz", ".npy"),
    "tar": (".tar", ".tgz"),
    "images": (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp"),
}


def kind_by_name(path: str) -> str:
    """TFRecord files have names of every sort, so they are what is left."""
    name = (path.partition("?")[0] if files.is_remote(path) else path).lower().removesuffix(".gz")
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), "tfrecord")


def open_source(patterns: Sequence[str], options: SourceOptions | None = None) -> Source:
    """Files of one kind, or one folder that holds a folder of images for each class.

    >>> _ = open("rows.jsonl", "w").write('{"x": 1}')
    >>> open_source(["rows.jsonl"]).kind
    'jsonl'
    """
    options = options or SourceOptions()
    first = files.as_path(patterns[0])
    is_folder = first.endswith("/") if files.is_remote(first) else os.path.isdir(first)
    source: type[Source]
    if is_folder and len(patterns) == 1 and options.kind in (None, "images"):
        source, paths = ImageFolder, [first]
    else:
        paths = rereadable(patterns)
        kinds = {options.kind or kind_by_name(path): path for path in paths}
        if len(kinds) > 1:
            listed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
            raise UsageError(f"The inputs must be of one kind, but {listed}. If their names mislead, pass --from.")
        source = SOURCES[min(kinds)]
    if unknown := set(options.reader) - source.reader_options:
        raise UsageError(
            f"{min(unknown)}= does not apply to {source.kind}. If that is not the input's kind, pass --from."
        )
    return source(paths, options)
