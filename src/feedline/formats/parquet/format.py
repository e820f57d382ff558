"""The options for reading Parquet files. Modules that load pyarrow are imported on first use."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from feedline.description import tagged
from feedline.formats.parquet.folders import find_files, leftovers
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.formats.table_options import as_fill, as_names
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline.formats.parquet.schema import Layout, Schema

_TIMES = {"datetime64[D]"} | {
    f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in ("s", "ms", "us", "ns")
}


@tagged("parquet")
@dataclass(frozen=True)
class ParquetFormat(ChunkedFormat):
    """Gives a dict for each row. `fill` and `dtypes` are keyed by column, or `"column.field"` for a struct's field."""

    kind: ClassVar[str] = "ParquetDataset"
    has_schema = has_row_groups = True
    # If set, each value is a list of one item, or of none for a null, so that `feedline convert` can recognize nulls.
    keeps_gaps: ClassVar[bool] = False

    columns: Sequence[str] | None = None
    fill: Mapping[str, Any] | None = field(default=None, hash=False)
    schema: Schema | None = None  # Set by `resolved`, as are `adjustments` and `layout`.
    dtypes: Mapping[str, Any] | None = field(default=None, hash=False)
    nested: str = "columns"
    adjustments: tuple[str, ...] = ()  # How the output differs from what each file holds by itself.
    layout: Layout | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.nested not in ("columns", "python"):
            raise ValueError(f"nested= is 'columns' or 'python', not {self.nested!r}.")
        if not isinstance(self.dtypes, Mapping | None):
            raise TypeError(f"dtypes= takes a dict by column, such as {{'id': 'int32'}}, but is {self.dtypes!r}.")
        dtypes = {name: _dtype_name(dtype, name) for name, dtype in (self.dtypes or {}).items()}
        vars(self).update(columns=as_names(self.columns, "columns"), fill=as_fill(self.fill), dtypes=dtypes or None)

    def find_files(self, patterns: Any) -> list[File]:
        files = find_files(patterns)
        passed_over = leftovers(files)
        return [file for file in files if file.path not in passed_over]

    def resolved(self, files: Sequence[File]) -> ParquetFormat:
        from feedline.formats.parquet.nulls import check_fill
        from feedline.formats.parquet.schema_cache import settled

        found = self if self.schema else settled(self, files)
        check_fill(found, found.layout.dtypes if found.layout else {})
        return found

    def blocks(self, file: File) -> Sequence[Block]:
        """The row groups, as ranges of row numbers."""
        return [Block(start, stop) for start, stop in pairwise(self._bounds(file)) if start < stop]

    def read(self, file: File, block: Block = WHOLE) -> Generator[PlacedChunk | Exception, None, None]:
        from feedline.formats.parquet.table import read_table

        return read_table(self, file.path, block)

    def count(self, file: File) -> int:
        return self._bounds(file)[-1]

    def count_afresh(self, file: File) -> int:
        return self._bounds(file, afresh=True)[-1]

    def index_name(self) -> str:
        return "parquet row groups"

    def _bounds(self, file: File, afresh: bool = False) -> list[int]:
        from feedline.formats.parquet.table import group_bounds

        layout = self.layout
        if layout and file.path in layout.passed_over:
            return [0]
        known = layout.groups.bounds(file.path) if layout and layout.groups and not afresh else None
        return known or group_bounds(file.path)


def _dtype_name(dtype: Any, column: str) -> str:
    try:
        found = np.dtype(
            "str" if isinstance(dtype, str) and dtype == "string" else getattr(dtype, "as_numpy_dtype", dtype)
        )
    except TypeError:
        found = np.dtype(object)
    if found.kind in "SU":
        return "str" if found.kind == "U" else "bytes"
    if dtype is None or not ((found.kind in "biuf" and found.itemsize <= 8) or found.name in _TIMES):
        raise ValueError(
            f"dtypes= gives {dtype!r} for column {column!r}. Use an integer or float type, bool, str, bytes, or a "
            "time with its unit, such as 'datetime64[us]'. For a list, give the type of its items."
        )
    return found.name
