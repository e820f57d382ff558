"""`decode_csv`, and the conversion of cells that the CSV datasets share with it."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._native import split_fields
from feedline.elements.spec import object_array
from feedline.tf._core import Array, DType, Tensor, array, columns

Column = tuple[np.dtype[Any], Any]  # Its dtype and its default, which is None if every cell must have a value.
_INT32, _FLOAT32, _OBJECT = map(np.dtype, (np.int32, np.float32, object))
_READERS: dict[str, Any] = {"i": int, "f": float, "O": bytes}


def column_of(default: Any) -> Column:
    """Returns the dtype and the default that an item of `record_defaults` stands for."""
    value = default[0] if type(default) is list and len(default) == 1 else default
    kind = type(value)
    if kind is float:
        return _FLOAT32, value
    if kind is str:
        return _OBJECT, value.encode()
    if kind is int and abs(value) < 2**31:
        return _INT32, value
    held = np.empty(0, default.dtype) if kind is DType else array(default)
    if held.size > 1 or held.dtype.kind not in _READERS:
        raise ValueError(f"A column's default is one number or string, or none if it is required, and not {default!r}.")
    return held.dtype, held.item() if held.size else None


def values_of(cells: Sequence[bytes], column: Column, na_value: bytes, number: Any) -> Array:
    dtype, default = column
    if b"" in cells or (na_value and na_value in cells):
        if default is None:
            raise _required(number)
        cells = [default if not cell or cell == na_value else cell for cell in cells]
    if dtype == _OBJECT:
        return object_array(cells)
    try:
        return np.fromiter(map(_READERS[dtype.kind], cells), dtype, len(cells))
    except (ValueError, OverflowError) as error:
        raise _unreadable(number, dtype, error) from None


def _required(number: Any) -> ValueError:
    return ValueError(f"Column {number} has no value in some row. Give the column a default.")


def _unreadable(number: Any, dtype: np.dtype[Any], error: Exception) -> ValueError:
    return ValueError(f"Column {number} is {dtype}, but a cell is not ({error}). Change the type of its default.")


def rows_of(lines: Iterable[bytes], delimiter: str, quotes: bool) -> Iterator[list[bytes]]:
    """Splits lines into cells. Decoding as Latin-1 carries any bytes through Python's CSV reader unchanged."""
    texts = (line.decode("latin-1") for line in lines)
    try:
        for row in csv.reader(texts, delimiter=delimiter, quoting=0 if quotes else csv.QUOTE_NONE, strict=True):
            yield [cell.encode("latin-1") for cell in row]
    except csv.Error as error:
        raise ValueError(
            f"A row has misplaced quotes ({error}). If they are text, set use_quote_delim=False."
        ) from None


def _cells(line: bytes, delimiter: str, quotes: bool) -> list[bytes]:
    return next(rows_of([line], delimiter, True)) if quotes and b'"' in line else line.split(delimiter.encode())


def _chosen(cells: list[bytes], select_cols: Any, width: int) -> list[bytes]:
    if select_cols is not None:
        cells = [cells[number] for number in select_cols if number < len(cells)]
    if len(cells) != width:
        raise ValueError(f"A row has {len(cells)} fields, but record_defaults has {width}. See also select_cols.")
    return cells


def _one_row(cells: list[bytes], record_defaults: Any, na_value: bytes) -> list[Tensor]:
    found: list[Tensor] = []
    for cell, (dtype, default) in zip(cells, map(column_of, record_defaults)):
        if cell and cell != na_value:
            try:
                found.append(Tensor(np.array(_READERS[dtype.kind](cell), dtype)))
            except (ValueError, OverflowError) as error:
                raise _unreadable(len(found), dtype, error) from None
        elif default is None:
            raise _required(len(found))
        else:
            found.append(Tensor(np.array(default, dtype)))
    return found


def _plain_columns(lines: list[bytes], delimiter: bytes, record_defaults: Any) -> list[Array] | None:
    """Parses the lines into columns with the native splitter. Returns `None` if any line has a quote or an error."""
    if len(delimiter) != 1 or not len(record_defaults):
        return None
    dtypes, defaults = zip(*map(column_of, record_defaults))
    found = split_fields(tuple(lines), delimiter[0], "".join(dtype.kind for dtype in dtypes).encode(), defaults)
    if found is None:
        return None
    typed = [object_array(cells) if dtype == _OBJECT else cells.astype(dtype) for cells, dtype in zip(found, dtypes)]
    return typed if all(own.dtype.kind != "i" or (own == wide).all() for own, wide in zip(typed, found)) else None


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    if type(records) is columns.Column:
        fields = decode_csv(records.whole, record_defaults, field_delim, use_quote_delim, na_value, select_cols)
        return [columns.Column(array(field)) for field in fields]
    given, width, mark = array(records, "string"), len(record_defaults), field_delim.encode()
    if select_cols is not None and (len(select_cols) != width or list(select_cols) != sorted(set(select_cols))):
        raise ValueError("select_cols must rise, and name a column for each of record_defaults.")
    if not given.ndim:
        cells = _chosen(_cells(given.item(), field_delim, use_quote_delim), select_cols, width)
        return _one_row(cells, record_defaults, na_value.encode())
    lines = given.ravel().tolist()
    if select_cols is None and not na_value and (plain := _plain_columns(lines, mark, record_defaults)):
        return [Tensor(values.reshape(given.shape)) for values in plain]
    rows = (_chosen(_cells(line, field_delim, use_quote_delim), select_cols, width) for line in lines)
    cells = [cell for row in rows for cell in row]
    return [
        Tensor(values_of(cells[number::width], column_of(default), na_value.encode(), number).reshape(given.shape))
        for number, default in enumerate(record_defaults)
    ]
