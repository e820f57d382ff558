"""CSV and Parquet. Unlike a batch, a record can leave a value out, so integers with gaps stay integers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from feedline.cli.conversion.encoder import Column
from feedline.cli.conversion.importer import PIECE_BYTES, Piece, Source, SourceOptions, split
from feedline.cli.errors import UsageError
from feedline.cli.records.reading import chunks
from feedline.elements.chunk import Columns
from feedline.formats.csv.format import CsvFormat
from feedline.formats.table_options import check_columns
from feedline.storage.file import File
from feedline.storage.files import open_binary

# Marks the gaps in a column of integers. Unlike the limits of int64, no table has a reason to hold it.
_GAP = -0x6D1C_93A7_4E25_B8F3
_MAX_BATCH_ROWS = 4096


class Csv(Source):
    kind = "csv"
    reader_options = frozenset(option.name for option in fields(CsvFormat))

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        super().__init__(paths, options)
        try:
            given = CsvFormat(**options.reader)
        except (ValueError, TypeError, LookupError) as error:
            raise UsageError(str(error)) from None
        self._format = given.resolved(list(map(File, paths)))
        if schema := self._format.schema:
            # The types that the columns would have if no value were missing.
            filled = {column.name: 0 for column in schema.columns if not column.declared} | dict(given.fill or {})
            gapless = replace(given, fill=filled).resolved(list(map(File, paths))).schema
            assert gapless
            columns = tuple(map(self._with_gaps, schema.columns, gapless.columns))
            self._format = replace(self._format, schema=schema._replace(columns=columns))

    def _with_gaps(self, usual: Any, gapless: Any) -> Any:
        if usual.fill is not None:
            return usual
        if gapless.dtype == "bool":
            self.encoder.note(f"{usual.name!r} is boolean and is stored as 0 and 1.")
            return gapless._replace(dtype="int64", declared=True, fill=_GAP)
        return gapless._replace(fill=_GAP) if gapless.dtype == "int64" else usual

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        for path in paths:
            for chunk in chunks(self._format, path):
                yield from (Piece.of(part, len(part)) for part in split(chunk))

    def encode(self, content: Columns) -> list[bytes]:
        columns = {}
        for name, values in content.tree.items():
            if values.dtype.kind == "f" and name not in self.reader.get("fill", ()):
                present = ~np.isnan(values)
            else:
                present = values != (None if values.dtype == object else np.int64(_GAP))
            columns[name] = Column(values[present], present)
        return self.encoder.encode(columns, len(content))


class Parquet(Source):
    """Read through Arrow, because `ParquetDataset` shows a null as NaN or as an empty list."""

    kind = "parquet"
    reader_options = frozenset({"columns"})

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        from feedline.formats.parquet.format import ParquetFormat

        super().__init__(paths, options)
        ParquetFormat(self.reader.get("columns")).resolved(
            list(map(File, paths))
        )  # Refuses what it cannot read, and says why.
        self._kinds: dict[str, str] = {}

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        import pyarrow.parquet

        for path in paths:
            with open_binary(path) as source:
                try:
                    file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, page_checksum_verification=True)
                    yield from self._pieces_of(file, path)
                except (pyarrow.ArrowException, OSError) as error:
                    raise ValueError(f"{path} cannot be read as Parquet: {error}") from error

    def _pieces_of(self, file: Any, path: str) -> Iterator[Piece]:
        names = self.reader.get("columns") or file.schema_arrow.names
        check_columns(names, file.schema_arrow.names, "columns=", path)
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = min(_MAX_BATCH_ROWS, max(1, PIECE_BYTES * group.num_rows // max(1, group.total_byte_size)))
            for batch in file.iter_batches(rows, [index], list(names), use_threads=False):
                yield Piece.of(batch, len(batch))

    def encode(self, content: Any) -> list[bytes]:
        columns: dict[str, Column] = {}
        for name, array in zip(content.schema.names, content.columns):
            for key, column in _flattened(name, array):
                if columns.setdefault(key, column) is not column:
                    raise ValueError(f"Two columns would both be the feature {key!r}. Leave one out with --columns.")
                kind = column.values.dtype.kind.replace("u", "i")
                if len(column.values) and self._kinds.setdefault(key, kind) != kind:
                    raise ValueError(f"Column {key!r} changes its type between files. Convert them separately.")
        return self.encoder.encode(columns, len(content))


def _flattened(name: str, array: Any) -> Iterator[tuple[str, Column]]:
    from feedline.formats.arrow import pa, to_numpy
    from feedline.formats.parquet.columns import Converter

    if pa.types.is_struct(array.type):
        for child, values in zip(array.type, array.flatten()):
            yield from _flattened(f"{name}.{child.name}", values)
        return
    converter = Converter((), {})
    tree = converter.tree(array.drop_null(), name)
    if converter.faults:
        raise ValueError(f"{name!r} has a null in a list, and an Example cannot. Leave it out with --columns.")
    present = to_numpy(array.is_valid())
    yield from ((key, Column(leaf, present)) for key, leaf in _leaves(name, tree))


def _leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _leaves(f"{name}.{key}", branch)
    else:
        yield name, tree
