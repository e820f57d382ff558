"""The options for reading CSV files."""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.elements.spec import as_dtype
from feedline.formats.table_options import as_fill, as_names


class LayoutOptions(NamedTuple):
    """The options that decide where a file's rows begin and end."""

    delimiter: str | None
    quotechar: str | None
    multiline: bool
    encoding: str
    skip_rows: int | None
    header: bool | None
    column_names: tuple[str, ...] | None


@dataclass(frozen=True)
class CsvOptions:
    """An option left as `None` is worked out from the file. `fl.CsvDataset` explains each."""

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
    multiline: bool = False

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

    @property
    def for_layout(self) -> LayoutOptions:
        return LayoutOptions(*(getattr(self, name) for name in LayoutOptions._fields))


def _dtype_names(dtypes: Any) -> Any:
    """Replaces each dtype with its name, in a dict, a sequence or alone."""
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
