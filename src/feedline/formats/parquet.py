"""The options for reading Parquet files."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from feedline.core.description import tagged
from feedline.core.structure import Json
from feedline.formats.protocol import Block, FileFormat
from feedline.formats.table_options import as_fill, as_names

if TYPE_CHECKING:
    from feedline.formats.parquet_table import Schema


@tagged("parquet")
@dataclass(frozen=True)
class ParquetFormat(FileFormat):
    """A dict a row. `fill` replaces nulls, by column; a field of a struct is called `"column.field"`."""

    kind: ClassVar[str] = "ParquetDataset"

    columns: Sequence[str] | None = None
    fill: Mapping[str, Any] | None = field(default=None, hash=False)
    schema: Schema | None = None  # Set by `resolved`.

    def __post_init__(self) -> None:
        vars(self).update(columns=as_names(self.columns, "columns"), fill=as_fill(self.fill))

    def resolved(self, *paths: str) -> ParquetFormat:
        """This format with its columns and their types fixed, by the first of these files that has a row."""
        from feedline.formats.parquet_table import first_schema

        return self if self.schema else replace(self, schema=first_schema(self, paths))

    def read(self, path: str, place: Json = None) -> Generator[Block | Exception, None, None]:
        from feedline.formats.parquet_table import read_table

        return read_table(self, path, place or 0)

    def count(self, paths: Sequence[str]) -> int:
        from feedline.formats.parquet_table import count_rows

        return sum(map(count_rows, paths))
