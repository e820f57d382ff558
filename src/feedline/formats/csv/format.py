"""The options for reading CSV files."""

from __future__ import annotations

import codecs
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from feedline.description import tagged
from feedline.elements.pace import BULK
from feedline.elements.spec import as_dtype
from feedline.elements.structure import Json
from feedline.formats.protocol import PlacedChunk
from feedline.formats.streamed import INFLATING_COST, StreamedFormat
from feedline.formats.table_options import as_fill, as_names
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline.formats.csv.table import Schema


@tagged("csv")
@dataclass(frozen=True)
class CsvFormat(StreamedFormat):
    """A dict a row. An option left as `None` is worked out from the file; docs/tables.md describes each."""

    kind: ClassVar[str] = "CsvDataset"
    has_schema = True

    delimiter: str | None = None
    column_names: Sequence[str] | None = None
    dtypes: Any = field(default=None, hash=False)
    encoding: str = "utf-8"
    columns: Sequence[str] | None = None
    header: bool | None = None
    skip_rows: int | None = None
    total_row: bool | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: Sequence[str] | None = None
    fill: Mapping[str, Any] | None = field(default=None, hash=False)
    quotechar: str | None = '"'
    strip: bool | None = None
    pad_rows: bool = False
    schema: Schema | None = None  # Set by `resolved`.

    def __post_init__(self) -> None:
        for option in "delimiter", "quotechar":
            value = getattr(self, option)
            if value is not None and (len(value) != 1 or not value.isascii() or value in "\r\n\0"):
                raise ValueError(f"{option}= must be one ASCII character other than a line end, but is {value!r}.")
        if self.delimiter and self.delimiter == self.quotechar:
            raise ValueError("delimiter= and quotechar= must differ.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal= must be '.' or ',', but is {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'") or (self.thousands and self.thousands == self.decimal):
            raise ValueError(
                f"thousands= must be a point, comma, space or apostrophe, and not decimal=: {self.thousands!r}."
            )
        if (self.skip_rows or 0) < 0:
            raise ValueError(f"skip_rows= must not be negative, but is {self.skip_rows}.")
        "".encode(self.encoding)  # Refuses a codec that is not for text, such as "hex".
        markers = [self.na_values] if isinstance(self.na_values, str) else self.na_values or ()
        vars(self).update(
            column_names=as_names(self.column_names, "column_names"),
            columns=as_names(self.columns, "columns"),
            na_values=tuple(sorted(map(str, markers))),
            dtypes=_dtype_names(self.dtypes),
            fill=as_fill(self.fill),
            encoding=codecs.lookup(self.encoding).name.replace("utf-8-sig", "utf-8"),
        )

    def resolved(self, files: Sequence[File]) -> CsvFormat:
        """This format with its columns and their types fixed, by the first of these files that has a row."""
        from feedline.formats.csv.table import first_schema

        return self if self.schema else replace(self, schema=first_schema(self, [file.path for file in files]))

    def is_enterable(self, file: File) -> bool:
        return False

    def resume_cost(self, file: File, done: int) -> float:
        from feedline.formats.csv.table import is_compressed

        return BULK + (done * INFLATING_COST if file.is_pipe or is_compressed(file.path) else 0)

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        from feedline.formats.csv.table import read_table

        return read_table(self.resolved([File(path)]), path, place)


def _dtype_names(dtypes: Any) -> Any:
    """The same dict, sequence or single dtype, by names."""
    if isinstance(dtypes, Mapping):
        return {name: _dtype_name(dtype) for name, dtype in dtypes.items()}
    if isinstance(dtypes, list | tuple):
        return tuple(map(_dtype_name, dtypes))
    return {} if dtypes is None else _dtype_name(dtypes)


def _dtype_name(declared: Any) -> str:
    dtype = as_dtype(declared)
    if dtype.kind == "O":
        return "bytes" if declared is bytes or declared == "bytes" else "str"
    if dtype.kind not in "biu" and dtype.name not in ("float32", "float64"):
        raise TypeError(f"dtypes= takes integers, float32, float64, bool, str and bytes, but not {dtype}.")
    return dtype.name
