"""Streams the rows of a Parquet file. A place is the number of a row."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from functools import partial
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.errors import DataLossError
from feedline.failures import unskippable
from feedline.formats.arrow import blocks_between, pa
from feedline.formats.parquet.columns import Converter
from feedline.formats.parquet.folders import partition_values
from feedline.formats.parquet.nulls import needing_values, no_values
from feedline.formats.parquet.reader import Batch, Reader, is_damage, open_parquet
from feedline.formats.parquet.schema import check_cast, check_related, settled_by, widened
from feedline.formats.parquet.survey import footer_of
from feedline.formats.parquet.types import is_nested
from feedline.formats.protocol import Block, PlacedChunk
from feedline.storage.files import stat

if TYPE_CHECKING:
    from feedline.formats.parquet.format import ParquetFormat


def group_bounds(path: str) -> list[int]:
    """The first row of each row group, followed by their total. The footer's own total can be wrong."""
    with open_parquet(path) as reader:
        return [0, *accumulate(reader.sizes)]


def read_table(options: ParquetFormat, path: str, block: Block) -> Generator[PlacedChunk | Exception, None, None]:
    if options.layout and path in options.layout.passed_over:
        return
    with open_parquet(path) as reader:
        bounds = [0, *accumulate(reader.sizes)]
        if block.start or block.stop is not None:
            _check_unchanged(options, path, bounds)
        start, stop = max(block.start, block.place or 0), bounds[-1] if block.stop is None else block.stop
        groups = [
            index for index in range(len(reader.sizes)) if max(start, bounds[index]) < min(stop, bounds[index + 1])
        ]
        if not groups:
            return
        if options.schema is None:
            options = settled_by(options, [footer_of(reader, path, options.columns)])
        rows = _RowMaker(options, reader, path)
        if options.layout and path in options.layout.near and options.layout.near[path] == stat(path):
            reader.trust_nanoseconds()
        reader.select(rows.kinds, groups)
        for index in groups:
            row, end = bounds[index], min(stop, bounds[index + 1])
            try:
                for batch in reader.batches(index, start - row, end - row):
                    if start < row + batch.rows:
                        chunk, reasons = rows.make(batch)
                        count = min(batch.rows, stop - row)
                        faults = {
                            k: ValueError(f"{path}, row {row + k}, {why}") for k, why in reasons.items() if k < count
                        }
                        yield from blocks_between(chunk.slice(0, count), faults, max(0, start - row), partial(add, row))
                    row += batch.rows
                    if row >= stop:
                        break
                if row < end:
                    raise pa.ArrowInvalid("it has fewer rows than the footer says")
            except (pa.ArrowException, OSError) as error:
                if not is_damage(error, path):
                    raise
                if (row := max(row, start)) < end:
                    reason = f"row group {index} is damaged, which loses {end - row} rows: {error}"
                    yield DataLossError(reason, path, reader.metadata.row_group(index).column(0).data_page_offset, row)


def _check_unchanged(options: ParquetFormat, path: str, bounds: list[int]) -> None:
    """Raises if the file's row count has changed, since its blocks were computed from the earlier count."""
    known = options.layout.groups.bounds(path) if options.layout and options.layout.groups else None
    if known and known[-1] != bounds[-1]:
        error = OSError(f"{path} has changed from {known[-1]:,} rows to {bounds[-1]:,}. Make the dataset again.")
        raise unskippable(error, "a file changed while it was being read")


def _check_columns(options: ParquetFormat, present: list[str], path: str) -> None:
    """Raises if a file's columns do not fit the schema. Only a file unknown when the dataset was made can fail."""
    schema, layout = options.schema, options.layout
    assert schema and layout
    check_related(present, [*layout.first_schema.names, *schema.names], path, layout.first)
    if not options.columns and (others := sorted(set(present) - set(schema.names))):
        raise ValueError(
            f"{path}: column {others[0]!r} is in no file that was known when the dataset was made. To read it, pass "
            "the paths as a list, a glob or a folder. To leave it out, name the other columns in columns=."
        )
    absent = {name: layout.kinds[name] for name in set(schema.names).difference(present, layout.partitions)}
    if needed := needing_values(options, absent, layout.dtypes, schema.as_floats):
        _, name = min(needed)
        raise no_values(name, layout.dtypes[name], path)


class _RowMaker:
    """Gives one file's batches the columns and types that were settled, and refuses a file that cannot have them."""

    def __init__(self, options: ParquetFormat, reader: Reader, path: str) -> None:
        schema, layout = options.schema, options.layout
        assert schema and layout
        present, folders = reader.schema.names, partition_values(path) if layout.partitions else {}
        # A dataset of paths may yield a file that was not seen when the schema was chosen.
        self.kinds, declared = layout.kinds, options.dtypes or {}
        if not reader.schema.equals(layout.first_schema):
            _check_columns(options, present, path)
            self.kinds = widened(layout.kinds, reader.schema, path, dict.fromkeys(schema.names, layout.first))
            for leaf in reader.leaves:
                if leaf.column in self.kinds and leaf.name in layout.dtypes:
                    check_cast(leaf, layout.dtypes[leaf.name], leaf.name in declared, path, layout.first)
        self._converter = partial(Converter, schema.as_floats, options.fill or {}, layout.dtypes, declared)
        self._folders = {key: folders.get(key) for key in layout.partitions if key not in present}
        self._absent = set(self.kinds).difference(present, self._folders)
        self._python = [name for name, kind in self.kinds.items() if options.nested == "python" and is_nested(kind)]
        self._keeps_gaps = options.keeps_gaps

    def make(self, batch: Batch) -> tuple[Chunk, Mapping[int, str]]:
        """The rows, and what is wrong with some of them."""
        converter = self._converter(batch.nanos)
        arrays = batch.columns | {name: pa.nulls(batch.rows) for name in self._absent}
        tree: dict[str, Any] = {}
        if self._keeps_gaps:
            folders = {key: pa.repeat(pa.scalar(text, pa.string()), batch.rows) for key, text in self._folders.items()}
            for name, kind in self.kinds.items():
                array, kind = (folders[name], pa.string()) if name in folders else (arrays[name], kind)
                tree[name] = converter.with_gaps(array, name, kind)
            return Columns(tree, batch.rows), converter.faults
        for name, kind in self.kinds.items():
            if name in self._folders:
                tree[name] = self._constant(name, batch.rows, converter)
            elif name not in self._python:
                tree[name] = converter.tree(arrays[name], name, kind)
        if not self._python:
            return Columns(tree, batch.rows), converter.faults
        # Python lists and dicts are returned as rows, not as a column. The consumer may modify one, so none is shared.
        nested = {name: converter.values(arrays[name], name, self.kinds[name]) for name in self._python}
        columns = [nested[name] if name in nested else Columns(tree[name], batch.rows).rows() for name in self.kinds]
        return Rows([dict(zip(self.kinds, row)) for row in zip(*columns)]), converter.faults

    def _constant(self, name: str, count: int, converter: Converter) -> Any:
        one = self._converter()
        value = one.tree(pa.array([self._folders[name]], pa.string()), name)
        for reason in one.faults.values():
            converter.faults = dict.fromkeys(range(count), reason) | converter.faults
        return np.repeat(value, count)
