"""Chooses the format and the files that a command's arguments stand for."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from feedline._native import framing
from feedline.cli.errors import UsageError
from feedline.cli.scripts import format_from_script
from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.formats.csv.format import CsvFormat
from feedline.formats.custom import CustomFormat
from feedline.formats.json.format import JsonFormat
from feedline.formats.npy import NpyFormat
from feedline.formats.parquet.format import ParquetFormat
from feedline.formats.protocol import Block, ChunkedFormat, PlacedChunk
from feedline.formats.tar.format import TarFormat
from feedline.formats.text import TextLineFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.image.listing import LabelledFiles, list_directory
from feedline.storage import files
from feedline.storage.file import File
from feedline.storage.patterns import expand

COMPRESSED_ENDING = re.compile(r"\.(gz|zst|zstd|xz|bz2)$")


@tagged("whole_file")
@dataclass(frozen=True)
class WholeFileFormat(ChunkedFormat):
    """Each file is one element: its bytes as they are stored."""

    kind: ClassVar[str] = "WholeFileFormat"

    def read(self, file: File, block: Block) -> Generator[PlacedChunk, None, None]:
        yield PlacedChunk(Rows([files.read_file(file.path)]), None)


class _Kind(NamedTuple):
    format: type[ChunkedFormat]
    endings: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # The options that are passed to the format.
    import_options: tuple[str, ...] = ()  # The options that only conversion uses.


KINDS = {
    "tfrecord": _Kind(TFRecordFormat, (), ("compression",)),
    "csv": _Kind(CsvFormat, (".csv", ".tsv"), tuple(option.name for option in fields(CsvFormat))),
    "jsonl": _Kind(JsonFormat, (".jsonl", ".ndjson", ".json"), (), ("columns", "dtypes", "encoding")),
    "text": _Kind(TextLineFormat, (".txt",), ("compression",)),
    "parquet": _Kind(ParquetFormat, (".parquet", ".pq"), ("columns", "dtypes", "fill")),
    "npz": _Kind(NpyFormat, (".npz", ".npy"), ("columns",)),
    "tar": _Kind(TarFormat, (".tar", ".tgz")),
    "images": _Kind(WholeFileFormat, (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp")),
}
_OTHER_NAMES = {"json": "jsonl", "npy": "npz", "txt": "text"}


@dataclass(frozen=True)
class InputOptions:
    """`kind` is a key of `KINDS` or "script.py:name". `reader` holds options by the names that formats give them."""

    kind: str | None = None
    reader: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Input:
    kind: str  # A key of `KINDS`, or "custom".
    format: ChunkedFormat
    files: list[File]
    options: Mapping[str, Any]
    folder: str | None = None  # For a folder of image classes, this and `labels` are set.
    labels: LabelledFiles | None = None

    @cached_property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    def indexing_format(self) -> ChunkedFormat:
        """Returns the format to index with.

        CSV skips type inference, which reads every row and does not affect an index.
        """
        return self.format if self.kind == "csv" else self.resolved_format()

    def resolved_format(self) -> ChunkedFormat:
        if self.kind == "jsonl" and self.options:  # The format is not given these, and would misjudge the files.
            return self.format
        return self.format.resolved(self.files)


def kind_by_name(path: str) -> str:
    """Returns the kind of input that a file name suggests. TFRecord is the default, as its files have any names.

    >>> kind_by_name("rows.jsonl.zst"), kind_by_name("train-00001")
    ('jsonl', 'tfrecord')
    """
    name = COMPRESSED_ENDING.sub("", (path.partition("?")[0] if files.is_remote(path) else path).lower())
    return next((kind for kind, known in KINDS.items() if name.endswith(known.endings)), "tfrecord")


@contextmanager
def open_input(patterns: Sequence[str], options: InputOptions | None = None) -> Iterator[Input]:
    """Opens files of one kind, a folder of Parquet files, or a folder that holds a folder of images for each class.

    >>> _ = open("rows.jsonl", "w").write('{"x": 1}')
    >>> with open_input(["rows.jsonl"]) as found:
    ...     found.kind
    'jsonl'
    """
    options = options or InputOptions()
    script, _, name = (options.kind or "").rpartition(":")
    if not script:
        yield _built_in(patterns, _known_kind(options.kind), options.reader)
        return
    _check_options(options.reader, (), name)
    with format_from_script(script, name) as own:
        format = CustomFormat.of(own)
        yield Input("custom", format, format.find_files(patterns), {})


def _known_kind(given: str | None) -> str | None:
    kind = given and _OTHER_NAMES.get(given, given)
    if kind is not None and kind not in KINDS:
        raise UsageError(f"--from takes {', '.join(KINDS)} or a format as script.py:name, but not {given!r}.")
    return kind


def _built_in(patterns: Sequence[str], kind: str | None, reader: Mapping[str, Any]) -> Input:
    if kind in (None, "images") and len(patterns) == 1 and _is_folder(folder := files.as_path(patterns[0])):
        try:
            listed = list_directory(folder)
        except FileNotFoundError as error:
            if kind or not _table_files(patterns):
                pattern = folder.rstrip("/") + "/*"
                raise UsageError(f"{error} For other files, or images with no class, give {pattern!r}.") from None
        else:
            root = folder.rstrip("/") if files.is_remote(folder) else os.path.abspath(folder)
            return Input("images", _format_of("images", reader), list(map(File, listed.paths)), reader, root, listed)
    if kind is None:
        kind, found = _recognise(patterns)
        return Input(kind, _format_of(kind, reader), found, reader)
    format = _format_of(kind, reader)
    return Input(kind, format, format.find_files(patterns), reader)


def _is_folder(path: str) -> bool:
    return path.endswith("/") if files.is_remote(path) else os.path.isdir(path)


def _recognise(patterns: Sequence[str]) -> tuple[str, list[File]]:
    try:
        paths = expand(patterns)
    except (IsADirectoryError, FileNotFoundError):
        if table := _table_files(patterns):
            return "parquet", table
        raise
    if "parquet" in map(kind_by_name, paths) and (table := _table_files(patterns)):
        return "parquet", table
    return _common_kind(paths), list(map(File, paths))


def _table_files(patterns: Sequence[str]) -> list[File]:
    """The files that Parquet's format would read, without the likes of _SUCCESS, if all are named as Parquet."""
    try:
        found = ParquetFormat().find_files(patterns)
    except FileNotFoundError:
        return []
    return found if all(kind_by_name(file.path) == "parquet" for file in found) else []


def _common_kind(paths: list[str]) -> str:
    kinds = {kind_by_name(path): path for path in paths}
    if len(kinds) > 1:
        listed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
        raise UsageError(f"The inputs must be of one kind, but {listed}. If their names mislead, pass --from.")
    # Any bytes can be read as text, so a TFRecord file named .txt would be split into lines with no error.
    return "tfrecord" if "text" in kinds and _holds_records(File(paths[0])) else min(kinds)


def _holds_records(file: File) -> bool:
    if file.is_pipe:
        return False
    with file.open() as content:
        return framing.announced_length(content.read(framing.HEADER_BYTES)) is not None


def _format_of(kind: str, reader: Mapping[str, Any]) -> ChunkedFormat:
    known = KINDS[kind]
    _check_options(reader, known.options + known.import_options, kind)
    try:
        return known.format(**{name: value for name, value in reader.items() if name in known.options})
    except (ValueError, TypeError, LookupError) as error:
        raise UsageError(str(error)) from None


def _check_options(given: Mapping[str, Any], known: Sequence[str], kind: str) -> None:
    if unknown := set(given) - set(known):
        raise UsageError(f"{min(unknown)}= does not apply to {kind}. If that is not the input's kind, pass --from.")
