"""Datasets of files. Each takes paths, globs, URLs, `name@N` and `{000..127}` shard specs, or a dataset of paths.

A file that is missing, unreadable or of another format raises even behind `ignore_errors`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from feedline.dataset import Dataset
from feedline.dataset import arguments as check
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage
from feedline.plan.mistakes import warn_if_dealt_whole

if TYPE_CHECKING:
    from feedline.formats.protocol import ChunkedFormat, Format
    from feedline.storage.file import File


def _read(
    files: Any, format: ChunkedFormat, num_parallel_reads: int | None, name: str | None, **arguments: Any
) -> Stage:
    from feedline.stages.files import Files, NamedFiles
    from feedline.stages.interleave import AUTOMATIC_CYCLE
    from feedline.storage.failures import reading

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
    with reading():  # Inside `interleave` this runs under `ignore_errors`, which must not skip a missing file.
        found = format.find_files(files)
        format = format.resolved(found)
    paths = [file.path for file in found]
    origin.arguments = {"files": len(paths), **origin.arguments}
    return Files(origin, format, tuple(paths), cycle)


def _known_files(paths: Dataset) -> list[File]:
    """Returns all the files that a dataset of paths may name, if known without running it, or else the first."""
    from feedline.formats.protocol import FoundFile
    from feedline.stages.slices import Slices
    from feedline.storage.file import File
    from feedline.storage.files import as_path

    stages = list(paths._stage.walk())
    if listed := [path for stage in stages if stage.origin.kind == "list_files" for path in stage.files()]:
        return list(map(FoundFile, listed))
    first = as_path(paths.peek())
    held = [] if any(stage.calls_user for stage in stages) else [stage for stage in stages if isinstance(stage, Slices)]
    named = [as_path(row) for stage in held for row in stage.chunk.rows() if isinstance(row, str | bytes | os.PathLike)]
    return list(map(File, named if first in named else [first]))


class FileDataset(Dataset):
    """Reads files in a format of your own.

    Args:
        files: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be written
            as `"train@8"` or `"train-{000..127}"`.
        format: An instance of your subclass of `fl.Format`, which says how to read one file.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads the records of TFRecord files, as `bytes`. To turn Examples into dicts, follow it with `parse_example`.

    Checksums are always verified, and a damaged file raises `fl.DataLossError`. Uncompressed files have random access,
    so `ds[i]` and a full `shuffle()` work on them.

    Args:
        filenames: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be
            written as `"train@8"` or `"train-{000..127}"`.
        compression_type: Leave it out, and the compression is detected from each file's content. To set it yourself,
            pass `"GZIP"`, `"ZLIB"`, `"ZSTD"`, `"XZ"`, `"BZIP2"`, or `""` for none.
        buffer_size: The most bytes to read from a file at a time. It affects only speed and memory, and can be left
            out.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.
        max_record_bytes: The size of the largest record to accept. A larger one is an error.

    Examples:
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
    """Reads the lines of text files, as `bytes` without their line endings.

    Uncompressed files have random access, so `ds[i]` and a full `shuffle()` work on them.

    Args:
        filenames: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be
            written as `"train@8"` or `"train-{000..127}"`.
        compression_type: Leave it out, and the compression is detected from each file's content. To set it yourself,
            pass `"GZIP"`, `"ZLIB"`, `"ZSTD"`, `"XZ"`, `"BZIP2"`, or `""` for none.
        buffer_size: The most bytes to read from a file at a time. It affects only speed and memory, and can be left
            out.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads JSON Lines files, or files that hold one array of objects. Each object becomes a dict of Python values.

    The files may be compressed. Uncompressed ones have random access, so `ds[i]` and a full `shuffle()` work on them.

    Args:
        files: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be written
            as `"train@8"` or `"train-{000..127}"`.
        columns: The keys to keep. By default, all. A row that lacks one gets `None` for it, but a key that no row has
            is an error.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads binary files whose records all have the same size, as `bytes`. `fl.io.decode_raw` makes them numbers.

    Args:
        filenames: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be
            written as `"train@8"` or `"train-{000..127}"`.
        record_bytes: The size of each record, in bytes.
        header_bytes: How many bytes to skip at the start of each file. By default, none.
        footer_bytes: How many bytes to skip at the end of each file. By default, none.
        buffer_size: The most bytes to read from a file at a time. It affects only speed and memory, and can be left
            out.
        compression_type: Leave it out, and the compression is detected from each file's content. To set it yourself,
            pass `"GZIP"`, `"ZLIB"`, `"ZSTD"`, `"XZ"`, `"BZIP2"`, or `""` for none.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads the rows of CSV or TSV files, as dicts from column name to value. It needs the `tables` extra.

    Start by passing only the files: the delimiter, the header and the column types are detected. If a file could be
    read in two ways, the error names the option to set. Types are worked out from every row of up to 256 MiB of local
    files, and otherwise from a sample.

    Args:
        files: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be written
            as `"train@8"` or `"train-{000..127}"`. The files may be compressed, and may have their columns in different
            orders.
        delimiter: The ASCII character between cells. A comma, semicolon, tab or `|` is detected.
        column_names: The names of the columns, for files with no header. With `header=True`, they replace the header's
            names.
        dtypes: The types of the columns: a dict by name, a list in column order, or one type for all. A type is an
            integer type, `"float32"`, `"float64"`, `bool`, `str` or `bytes`. Declare a number type to read cells with
            leading zeros as numbers.
        encoding: The text encoding, by any name that Python knows. It is never guessed.
        columns: The names of the columns to read, in the order that you want. By default, all.
        header: Whether the first row holds the column names. By default this is detected.
        skip_rows: How many lines to skip above the header. By default, titles and lines that begin with `#` are
            detected and skipped.
        total_row: Pass `True` to leave out the last row of each file, or `False` to keep it. By default it is kept, but
            one that begins with "Total" is an error.
        decimal: The decimal mark, `"."` or `","`. By default it is detected.
        thousands: The thousands separator: `","`, `"."`, `" "` or `"'"`. Only the first two are detected.
        na_values: Further texts that mean a missing value, in any column, such as `["?"]`.
        fill: A dict from column name to the value for its missing cells. Without one, a column of integers that has
            missing cells becomes floats.
        quotechar: The character that quotes a cell. Pass `None` if quotes are ordinary text, as in many tab-separated
            files.
        multiline: Pass `True` if quoted cells hold several lines that look like rows of the table. By default such a
            quote is taken for a mistake, and its line is a bad row. Other line breaks inside quotes need no option.
        strip: Whether to remove spaces around text. By default they are removed if a space follows every delimiter.
        pad_rows: Whether to complete a row that has too few cells with missing values. By default such a row is an
            error, which `ignore_errors` can skip.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads the rows of Parquet files, as dicts from column name to value. It needs the `tables` extra.

    The schemas of all the files are read when you create it, so that each column has one type throughout. A column
    that a file lacks is null in that file. There is no random access, so give `shuffle` a buffer size.

    Args:
        files: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be written
            as `"train@8"` or `"train-{000..127}"`. A folder stands for the files in it. Each folder named `key=value`
            below that folder, or below a wildcard, adds a column.
        columns: The names of the columns to read, in the order that you want. No others are downloaded. By default,
            all that any file has.
        fill: A dict from column name to the value for its nulls. Name a field of a struct as `"column.field"`.
        dtypes: A dict from column name to the dtype to convert it to, with names as in `fill`. For a list column it is
            the dtype of the items. A value that would overflow, or an integer that would be rounded, makes its row an
            error.
        nested: How to give lists and structs. With `"columns"`, a list is an array, and a list of structs is a dict of
            arrays. With `"python"` they are Python lists and dicts, which is slower but is what chat templates take.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
    """Reads tar files in the WebDataset layout, where the files of one sample share a name and differ in extension.

    Each sample is a dict with its name under `"__key__"`, and each file's `bytes` under that file's extension. The
    files of a sample must be next to each other in the archive. A link gives the content of its target.

    The archives may be compressed. Uncompressed ones have random access, so `ds[i]` and a full `shuffle()` work on
    them.

    Args:
        files: A path, a glob pattern or a URL, a list of those, or a dataset of paths. Numbered shards can be written
            as `"train@8"` or `"train-{000..127}"`.
        num_parallel_reads: How many files to read at once, taking one element from each in turn. This changes the order
            of the elements. `fl.AUTOTUNE` means 16. By default, the files are read one after another.
        name: A label for this stage in reports and error messages.

    Examples:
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
