"""CSV and Parquet. Unlike a batch, a record can leave a value out, so integers with gaps stay integers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.cli.conversion.encoder import Column
from feedline.cli.conversion.importer import Importer
from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.formats.csv.format import CsvFormat
from feedline.formats.csv.schema import ColumnType
from feedline.formats.parquet.format import ParquetFormat

# This marks missing values in an integer column. Unlike the limits of int64, it is unlikely to occur in real data.
_GAP = -0x6D1C_93A7_4E25_B8F3


class CsvImporter(Importer):
    def settled_format(self) -> CsvFormat:
        given = self.input.format
        assert isinstance(given, CsvFormat)
        # As text, the columns are known from the first rows. With a fill, they get the types that they would have if
        # no value were missing.
        if not (as_text := replace(given, dtypes="str", fill=None).resolved(self.input.files).schema):
            return given
        undeclared = (
            [column.name for column in as_text.columns if column.name not in given.dtypes]
            if isinstance(given.dtypes, dict)
            else []
        )
        gapless = replace(given, fill=dict.fromkeys(undeclared, 0) | dict(given.fill or {}))
        schema = gapless.resolved(self.input.files).schema
        assert schema
        return replace(given, schema=schema._replace(columns=tuple(map(self._with_gaps, schema.columns))))

    def _with_gaps(self, column: ColumnType) -> ColumnType:
        if column.name in self.input.options.get("fill", ()):
            return column
        if column.dtype == "bool":
            self.encoder.note(f"{column.name!r} is boolean and is stored as 0 and 1.")
            return column._replace(dtype="int64", declared=True, fill=_GAP)
        return column._replace(fill=_GAP if column.dtype == "int64" else None)

    def encode(self, content: Columns) -> list[bytes]:
        columns = {}
        for name, values in content.tree.items():
            if values.dtype.kind == "f" and name not in self.input.options.get("fill", ()):
                present = ~np.isnan(values)
            else:
                present = values != (None if values.dtype == object else np.int64(_GAP))
            columns[name] = Column(values[present], present)
        return self.encoder.encode(columns, len(content))


@tagged("parquet_with_gaps")
class _ParquetWithGaps(ParquetFormat):
    """Keeps nulls distinct. `ParquetDataset` turns a null into NaN or an empty list, which may also be real values."""

    keeps_gaps = True


class ParquetImporter(Importer):
    def settled_format(self) -> ParquetFormat:
        format = _ParquetWithGaps(**self.input.options).resolved(self.input.files)
        return replace(format, schema=format.schema and format.schema._replace(as_floats=()))

    def encode(self, content: Columns) -> list[bytes]:
        columns: dict[str, Column] = {}
        for name, tree in content.tree.items():
            for key, leaf in _leaves(name, tree):
                if key in columns:
                    raise ValueError(f"Two columns would both be the feature {key!r}. Leave one out with --columns.")
                columns[key] = Column(leaf.values, np.diff(leaf.row_splits) > 0)
        return self.encoder.encode(columns, len(content))


def _leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _leaves(f"{name}.{key}", branch)
    else:
        yield name, tree
