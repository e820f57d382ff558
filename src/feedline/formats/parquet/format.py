"""The options for reading Parquet files."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from feedline.description import tagged
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.formats.table_options import as_fill, as_names
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline.formats.parquet.table import Schema


@tagged("parquet")
@dataclass(frozen=True)
class ParquetFormat(ChunkedFormat):
    """A dict a row. `fill` replaces nulls, by column; a field of a struct is called `"column.field"`."""

    kind: ClassVar[str] = "ParquetDataset"
    has_schema = True

    columns: Sequence[str] | None = None
    fill: Mapping[str, Any] | None = field(default=None, hash=False)
    schema: Schema | None = None  # Set by `resolved`.

    def __post_init__(self) -> None:
        vars(self).update(columns=as_names(self.columns, "columns"), fill=as_fill(self.fill))

    def resolved(self, files: Sequence[File]) -> ParquetFormat:
        """This format with its columns and their types fixed, by the first of these files that has a row."""
        from feedline.formats.parquet.table import first_schema

        return self if self.schema else replace(self, schema=first_schema(self, [file.path for file in files]))

    def read(self, file: File, block: Block = WHOLE) -> Generator[PlacedChunk | Exception, None, None]:
        from feedline.formats.parquet.table import read_table

        return read_table(self, file.path, block.place or 0)

    def count(self, file: File) -> int:
        from feedline.formats.parquet.table import count_rows

        return count_rows(file.path)
