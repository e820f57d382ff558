"""CSV as a format. The modules that do the work are imported on first use, since they load pyarrow."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from feedline.description import fields_of, tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.schema import Schema
from feedline.formats.csv.text import extends_ascii
from feedline.formats.protocol import PlacedChunk
from feedline.formats.streamed import Records, StreamedFormat
from feedline.storage.file import File


@tagged("csv")
@dataclass(frozen=True)
class CsvFormat(CsvOptions, StreamedFormat):
    """Reads CSV files, and gives a dict for each row."""

    kind: ClassVar[str] = "CsvDataset"
    has_schema = True
    read_cost = 30

    schema: Schema | None = None  # Set by `resolved`.

    def described_arguments(self) -> dict[str, Any]:
        """The options to hash. `multiline` is left out unless it is set, so older cache keys and checkpoints match."""
        return {name: value for name, value in fields_of(self).items() if name != "multiline" or value}

    def resolved(self, files: Sequence[File]) -> CsvFormat:
        """This format with its columns and their types fixed for all these files."""
        from feedline.formats.csv.schema_cache import schema_of

        return self if self.schema else replace(self, schema=schema_of(self, [file.path for file in files]))

    def is_enterable(self, file: File) -> bool:
        return extends_ascii(self.encoding) and not file.is_pipe and not file.is_compressed and file.size >= 0

    def resume_cost(self, file: File, done: int) -> float:
        """Adds a fixed cost, since rows are parsed a whole block at a time."""
        return BULK + super().resume_cost(file, done)

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        from feedline.formats.csv.table import read_table

        return read_table(self, self.resolved([File(path)]).schema, path, place, end)

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        start = super().place_at(file, offset)[0]
        return start, [start, None, 0]

    def index_name(self) -> str:
        return f"csv 1 {tuple(self.for_layout)} {bool(self.total_row)}"

    def index(self, file: File) -> Indices | None:
        from feedline.formats.csv.access import row_bounds

        return row_bounds(self, file.path) if self.is_enterable(file) else None

    def count(self, file: File) -> int:
        from feedline.formats.csv.access import count_rows

        return count_rows(self, file.path)

    def decode(self, records: Records) -> Chunk:
        from feedline.formats.csv.access import decode_rows

        schema = self.schema or self.resolved(list(map(File, records.paths))).schema
        return decode_rows(self, schema, records)
