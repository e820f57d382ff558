"""Datasets of files. Each takes paths, globs, URLs, `name@N` and `{000..127}` shard specs, or a dataset of paths.

A file that is missing, unreadable or of another format raises even behind `ignore_errors`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset import arguments as check
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage
from feedline.formats.protocol import ChunkedFormat, Format, FoundFile
from feedline.plan.mistakes import warn_if_dealt_whole
from feedline.stages.files import Files, NamedFiles
from feedline.stages.interleave import AUTOMATIC_CYCLE
from feedline.stages.slices import Slices
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import as_path


def _read(
    files: Any, format: ChunkedFormat, num_parallel_reads: int | None, name: str | None, **arguments: Any
) -> Stage:
    reads = check.workers(num_parallel_reads, "num_parallel_reads")
    cycle = AUTOMATIC_CYCLE if reads == AUTOTUNE else reads or 1
    origin = Origin(format.kind, name, **arguments, num_parallel_reads=cycle > 1 and cycle)
    # A table's columns and types are settled once, so that every file gives the same.
    if isinstance(files, Dataset):
        warn_if_dealt_whole(origin, files._stage)
        if format.has_schema:
            known = _known_files(files)
            with reading():
                format = format.resolved(known)
        return NamedFiles.of(origin, files._stage, format, cycle)
    with reading():  # Inside `interleave`, this runs behind `ignore_errors`.
        found = format.find_files(files)
        format = format.resolved(found)
    paths = [file.path for file in found]
    origin.arguments = {"files": len(paths), **origin.arguments}
    return Files(origin, format, tuple(paths), cycle)


def _known_files(paths: Dataset) -> list[File]:
    """All that a dataset of paths may name, where that shows without running it, or else its first."""
    stages = list(paths._stage.walk())
    if listed := [path for stage in stages if stage.origin.kind == "list_files" for path in stage.files()]:
        return list(map(FoundFile, listed))
    first = as_path(paths.peek())
    held = [] if any(stage.calls_user for stage in stages) else [stage for stage in stages if isinstance(stage, Slices)]
    named = [as_path(row) for stage in held for row in stage.chunk.rows() if isinstance(row, str | bytes | os.PathLike)]
    return list(map(File, named if first in named else [first]))


class FileDataset(Dataset):
    """The elements of files in a format of your own.

    `files` are paths, globs, URLs, shard specs or a dataset of paths. `format` is an instance of an `fl.Format`.
    `num_parallel_reads` takes elements from that many files in turn. `name` labels the stage in reports and errors.

    >>> class Numbers(fl.Format):
    ...     def read(self, file, block):
    ...         with file.open() as lines:
    ...             yield from map(int, lines)
    >>> _ = open("numbers.txt", "w").write("1\\n2\\n")
    >>> list(fl.FileDataset("numbers.txt", Numbers()))
    [1, 2]
    """

    def __init__(
        self, files: Any, format: Format, *, num_parallel_reads: int | None = None, name: str | None = None
    ) -> None:
        from feedline.formats.custom import CustomFormat

        super().__init__(_read(files, CustomFormat.of(format), num_parallel_reads, name))


class TFRecordDataset(Dataset):
    """The records of TFRecord files, as `bytes`. Both checksums are always verified.

    The compression is found from the content unless it is given. `num_parallel_reads` takes records from that many
    files in turn. A record of more than `max_record_bytes` is refused.

    >>> paths = fl.io.write_tfrecords([b"a", b"b"], "data.tfrecord", compression="GZIP")
    >>> list(fl.TFRecordDataset("data.tfrecord"))
    [b'a', b'b']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        max_record_bytes: int = 2**31,
    ) -> None:
        from feedline.formats.tfrecord.format import TFRecordFormat

        format = TFRecordFormat(compression_type, check.whole("max_record_bytes", max_record_bytes, 0), buffer_size)
        super().__init__(_read(filenames, format, num_parallel_reads, name))


class TextLineDataset(Dataset):
    """The lines of text files, as `bytes` without their line ends. Files that are not compressed have random access.

    `filenames` names the files. The compression is found from the content unless `compression_type` gives it.
    `buffer_size` is the bytes to read at once. `num_parallel_reads` takes lines from that many files in turn. `name`
    labels the stage in reports and errors.

    >>> _ = open("poem.txt", "w").write("one\\ntwo\\n")
    >>> list(fl.TextLineDataset("poem.txt"))
    [b'one', b'two']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from feedline.formats.text import TextLineFormat

        super().__init__(_read(filenames, TextLineFormat(compression_type, buffer_size), num_parallel_reads, name))


class JsonDataset(Dataset):
    """The rows of JSON Lines files, or of files with one array of objects, as dicts of Python's own values.

    `files` names the files, which may be compressed. Those that are not have random access. `columns` lists the keys
    to keep: a row that lacks one gets `None`, and a key that is found in no row is an error. `num_parallel_reads` takes
    rows from that many files in turn. `name` labels the stage in reports and errors.

    >>> _ = open("pets.jsonl", "w").write('{"name": "Rex", "toys": ["ball"]}\\n{"name": "Tom", "age": 3}\\n')
    >>> list(fl.JsonDataset("pets.jsonl", ["name", "toys"]))
    [{'name': 'Rex', 'toys': ['ball']}, {'name': 'Tom', 'toys': None}]
    """

    def __init__(
        self,
        files: Any,
        columns: Sequence[str] | None = None,
        *,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from feedline.formats.json.format import JsonFormat

        super().__init__(_read(files, JsonFormat(columns), num_parallel_reads, name))


class FixedLengthRecordDataset(Dataset):
    """Records of `record_bytes` each, between a header and a footer.

    >>> _ = open("data.bin", "wb").write(b"#abcd")
    >>> list(fl.FixedLengthRecordDataset("data.bin", 2, header_bytes=1))
    [b'ab', b'cd']
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from feedline.formats.fixed_length import FixedLengthFormat

        sizes = {
            "record_bytes": check.whole("record_bytes", record_bytes, 1),
            "header_bytes": check.whole("header_bytes", header_bytes or 0, 0),
            "footer_bytes": check.whole("footer_bytes", footer_bytes or 0, 0),
        }
        format = FixedLengthFormat(compression=compression_type, buffer_size=buffer_size, **sizes)
        super().__init__(_read(filenames, format, num_parallel_reads, name, **sizes))


class CsvDataset(Dataset):
    """The rows of CSV or TSV files, as dicts. It needs the `tables` extra.

    An option left as `None` is worked out from the files. Where they can be read in two ways, the error names the
    option that settles it. Up to 256 MiB of local files are typed from all their rows, and others from a sample.

    Args:
        files: Paths, globs or URLs, or a dataset of paths. They may be compressed, and may order columns differently.
        delimiter: One ASCII character. A comma, semicolon, tab or bar is found.
        column_names: Names for files with no header. With `header=True`, they replace it.
        dtypes: A dict by name, a list in order, or one type for all: an integer type, `float32`, `float64`, `bool`,
            `str` or `bytes`. A declared number type accepts leading zeros.
        encoding: Any of Python's text encodings. It is never guessed.
        columns: The columns to read, in this order. By default, all.
        header: Whether the first row is a header.
        skip_rows: The number of lines above the header. Titles and lines that begin with `#` are found.
        total_row: `True` leaves out each file's last row, and `False` keeps it. By default, a last row that begins
            with "Total" is an error.
        decimal: The decimal mark, `"."` or `","`.
        thousands: The mark between thousands: `","`, `"."`, `" "` or `"'"`. The last two are not found.
        na_values: More cells that mean missing, in every column.
        fill: Values for missing cells, by column. Without one, whole numbers with gaps become floats.
        quotechar: The quote, or `None` if quotes are ordinary text, as in many tab-separated files.
        multiline: Whether to trust a quoted cell whose lines look like rows. By default its quote counts as a stray
            one, and its first line is a bad row. Other quoted line breaks need no option.
        strip: Whether to remove spaces round text. By default, if a space follows each delimiter.
        pad_rows: Whether a row with too few cells ends in missing values. Otherwise it is a bad row.
        num_parallel_reads: Takes rows from this many files in turn.
        name: The name of this stage in reports and errors.

    >>> _ = open("sales.csv", "w").write("item;price\\ntea;1,5\\n")
    >>> fl.CsvDataset("sales.csv").batch(1).peek()["price"].tolist()
    [1.5]
    """

    def __init__(
        self,
        files: Any,
        *,
        delimiter: str | None = None,
        column_names: Sequence[str] | None = None,
        dtypes: Any = None,
        encoding: str = "utf-8",
        columns: Sequence[str] | None = None,
        header: bool | None = None,
        skip_rows: int | None = None,
        total_row: bool | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        na_values: Sequence[str] | None = None,
        fill: dict[str, Any] | None = None,
        quotechar: str | None = '"',
        multiline: bool = False,
        strip: bool | None = None,
        pad_rows: bool = False,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from feedline.formats.csv.format import CsvFormat

        format = CsvFormat(
            delimiter=delimiter,
            column_names=column_names,
            dtypes=dtypes,
            encoding=encoding,
            columns=columns,
            header=header,
            skip_rows=skip_rows,
            total_row=total_row,
            decimal=decimal,
            thousands=thousands,
            na_values=na_values,
            fill=fill,
            quotechar=quotechar,
            multiline=multiline,
            strip=strip,
            pad_rows=pad_rows,
        )
        super().__init__(_read(files, format, num_parallel_reads, name))


class ParquetDataset(Dataset):
    """The rows of Parquet files, as dicts. It needs the `tables` extra.

    `files` are paths, folders, globs, URLs, shard specs or a dataset of paths. Each `key=value` folder below a named
    folder or a wildcard adds a column. Every footer is read at once, to give each column one type in all the files.

    `columns` are the ones to read, in order; no others are downloaded. `fill` gives a column's value for nulls, and
    `dtypes` its type, or that of a list's items. Both are dicts, in which a field of a struct is `"column.field"`. A
    value that would wrap round, or an integer that would be rounded, is a bad row.

    With `nested="columns"` a list is an array, and a list of structs is a dict of arrays. With `"python"` they are
    Python's lists and dicts, as chat templates take them, which is slower.

    `num_parallel_reads` takes rows from that many files in turn. `name` labels the stage in reports and errors.

    >>> import pyarrow, pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2], "y": ["a", "b"]}), "rows.parquet")
    >>> list(fl.ParquetDataset("rows.parquet", ["y"]))
    [{'y': 'a'}, {'y': 'b'}]
    """

    def __init__(
        self,
        files: Any,
        columns: Sequence[str] | None = None,
        *,
        fill: dict[str, Any] | None = None,
        dtypes: dict[str, Any] | None = None,
        nested: str = "columns",
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from feedline.formats.parquet.format import ParquetFormat

        format = ParquetFormat(columns, fill, dtypes=dtypes, nested=nested)
        super().__init__(_read(files, format, num_parallel_reads, name))


class TarDataset(Dataset):
    """The samples of WebDataset shards, as `{"__key__": str, extension: bytes}`.

    `files` may be compressed, and plain ones have random access. `num_parallel_reads` takes samples from that many
    files in turn. A link gives the content of its target. A shard whose samples' files lie apart is refused.

    >>> import tarfile
    >>> _ = open("cat.cls", "w").write("3")
    >>> with tarfile.open("shard.tar", "w") as shard:
    ...     shard.add("cat.cls")
    >>> list(fl.TarDataset("shard.tar"))
    [{'__key__': 'cat', 'cls': b'3'}]
    """

    def __init__(self, files: Any, *, num_parallel_reads: int | None = None, name: str | None = None) -> None:
        from feedline.formats.tar.format import TarFormat

        super().__init__(_read(files, TarFormat(), num_parallel_reads, name))
