"""What stands in for a null, and the errors for one that nothing can stand in for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.formats.arrow import pa
from feedline.formats.parquet.types import arrow_type, is_list, is_nested, lacks_null, stored

if TYPE_CHECKING:
    from feedline.formats.parquet.format import ParquetFormat

# Arrow takes no NumPy time in these units.
_COARSE_UNITS = ("Y", "M", "W", "D", "h", "m", "generic")


def fill_advice(name: str, dtype: str) -> str:
    """Advice on `fill=` for integers or booleans. It omits NaN, which large integers and declared types cannot take."""
    value = "True or False" if dtype == "bool" else "a whole number"
    return f"Pass fill={{{name!r}: ...}} with {value}."


def fill_scalar(value: Any, dtype: str, name: str) -> Any:
    """Converts a `fill=` value to an Arrow scalar. It depends only on the dtype, so it suits every file."""
    kind = arrow_type(dtype)
    # Text with an offset parses only as a time with a zone, and text without one only as a time without.
    for step in [kind, pa.timestamp(kind.unit, "UTC")] if pa.types.is_timestamp(kind) else [kind]:
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return pa.scalar(_in_seconds(value) if "[" in dtype else value).cast(step).cast(kind)
    raise ValueError(
        f"fill= gives {value!r} for column {name!r}, which holds {dtype} values. Give a value that this type holds, "
        f"or choose another type with dtypes={{{name!r}: ...}}."
    )


def _in_seconds(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64) and np.datetime_data(value.dtype)[0] in _COARSE_UNITS:
        return value.astype(f"{value.dtype.kind}8[s]", casting="same_kind")
    return value


def check_fill(options: ParquetFormat, dtypes: Mapping[str, str]) -> None:
    for name, value in (options.fill or {}).items():
        dtype = dtypes.get(name, "null")
        if lacks_null(dtype) and isinstance(value, float) and name not in (options.dtypes or {}):
            dtype = "float64"
        if dtype != "null":
            fill_scalar(value, dtype, name)


def needing_values(
    options: ParquetFormat, kinds: Mapping[str, Any], dtypes: Mapping[str, str], as_floats: Collection[str]
) -> list[tuple[str, str]]:
    """The column and name of each leaf that cannot be null, so that every row of a file that lacks it would be bad."""
    if options.keeps_gaps:
        return []
    return [
        (column, name)
        for column, kind in kinds.items()
        if options.nested == "columns" or not is_nested(kind) or isinstance(kind, pa.FixedShapeTensorType)
        for name in _in_every_row(kind, column)
        if lacks_null(dtypes.get(name, "null")) and name not in as_floats and name not in (options.fill or {})
    ]


def _in_every_row(kind: Any, name: str) -> Iterator[str]:
    """Yields the leaves that occur in every row, which excludes those inside a list that may be empty."""
    kind = stored(kind)
    if pa.types.is_struct(kind):
        for child in kind:
            yield from _in_every_row(child.type, f"{name}.{child.name}")
    elif not is_list(kind):
        yield name
    elif getattr(kind, "list_size", 0):
        yield from _in_every_row(kind.value_type, name)


def no_values(name: str, dtype: str, path: str) -> ValueError:
    return ValueError(
        f"{path} has no values for column {name!r}, and {dtype} cannot show a null. {fill_advice(name, dtype)} "
        "Or leave the column out with columns=."
    )
