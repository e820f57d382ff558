"""Turns a column of CSV cells into an array. An empty cell arrives as a null."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from feedline.elements.ragged import Array
from feedline.formats.arrow import EXACT_IN_FLOAT, fill_value, pa, pc, to_numpy
from feedline.formats.csv.schema import ColumnType, Style

MISSING, HAS_LEADING_ZERO = "the value is missing", "has a leading zero"
# Where numbers or booleans are expected these mean "missing". In text they are words: NA is Namibia.
NO_NUMBER = r"(?i)^(|na|n/a|#n/a|<na>|nan|null|none|\\n)$"
# The rarer spellings of NaN from C and R also mean "missing", but only once other cells show that a column is not text.
NO_VALUE = NO_NUMBER + r"|^(-nan|#na|-?1\.#(ind|qnan))$"
_USUAL_MARKERS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]
BOOLEAN = r"(?i)^(true|false)$"
LEADING_ZERO = r"^0[0-9]"
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_ZERO, _LOWER_CASE = ord("0"), 0x20


def convert(cells: Any, column: ColumnType, style: Style) -> tuple[Array, dict[int, str]]:
    """Returns a column's values, and an error message with advice for each cell that cannot be converted."""
    if column.dtype in ("str", "bytes"):
        cells = cells.cast(pa.binary()) if column.dtype == "bytes" else cells
        return to_numpy(_filled(cells, column)), {}
    kind = pa.from_numpy_dtype(np.dtype(column.dtype))
    if column.is_number and (values := cast_plain(without_markers(cells), column, style)) is not None:
        return values, {}
    return _cast_carefully(cells, column, style, kind)


def _filled(values: Any, column: ColumnType) -> Any:
    return values if column.fill is None else values.fill_null(fill_value(column.fill, values.type, column.name))


def without_markers(cells: Any) -> Any:
    """Replaces the usual markers of a missing number with nulls, so that the column can take the fast path."""
    text = cells.buffers()[2]
    if not text or not (np.frombuffer(text, np.uint8) | _LOWER_CASE == ord("n")).any():  # Each of them has an N.
        return cells
    return _only(cells, pc.invert(pc.is_in(cells, pa.array(_USUAL_MARKERS))))


def cast_plain(cells: Any, column: ColumnType, style: Style) -> Array | None:
    """Casts cells to numbers quickly, or returns `None` if any is unusual. The results agree with `_cast_carefully`."""
    validity, offsets, text = cells.buffers()
    if not text:
        return None
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    codes = np.frombuffer(text, np.uint8)
    if (_zero_led(codes).take(bounds[:-1], mode="clip") & (bounds[1:] - bounds[:-1] > 1)).any():
        return None
    if style.decimal == ",":
        swapped = pa.py_buffer(text.to_pybytes().translate(_SWAP_MARKS))
        cells = pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, swapped], offset=cells.offset)
    try:
        return plain_numbers(cells.cast(column.dtype), column)
    except pa.ArrowInvalid:
        return None


def plain_numbers(numbers: Any, column: ColumnType) -> Array | None:
    """Converts numbers that Arrow parsed from cells with no leading zero, or returns `None` if any is unusual."""
    empty = numbers.null_count if column.fill is None else 0
    if not pa.types.is_floating(numbers.type):
        return None if empty else to_numpy(_filled(numbers, column))
    values = to_numpy(_filled(numbers, column))
    return values if np.count_nonzero(np.abs(values) < EXACT_IN_FLOAT) + empty == len(values) else None


def _zero_led(codes: Array) -> Array:
    """Marks each zero that could begin text such as 007 or 0x7, both of which Arrow would read as 7."""
    found: Array = codes == _ZERO
    found[:-1] &= codes[1:] >= _ZERO
    return found


def has_leading_zero(text: bytes, separators: bytes) -> bool:
    """Whether any word of `text` begins with a leading zero."""
    codes = np.frombuffer(text, np.uint8)
    found = _zero_led(codes)
    before_word = codes[:-1] <= ord(" ")
    for separator in separators:
        before_word |= codes[:-1] == separator
    return bool(found[0] or (found[1:] & before_word).any())


def matches(cells: Any, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def tidied(cells: Any) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells.fill_null("")), "\N{MINUS SIGN}", "-")


def respelled(numbers: Any, style: Style) -> Any:
    """Numbers in this style, spelled as Arrow reads them."""
    kept = rf"^\+|[^0-9a-zA-Z+{re.escape(style.decimal)}-]"
    return pc.replace_substring(pc.replace_substring_regex(numbers, kept, ""), style.decimal, ".")


def _only(cells: Any, wanted: Any) -> Any:
    return pc.if_else(wanted, cells, pa.scalar(None, cells.type))


def _cast_carefully(cells: Any, column: ColumnType, style: Style, kind: Any) -> tuple[Array, dict[int, str]]:
    text = tidied(cells)
    name, dtype = column.name, np.dtype(column.dtype)
    as_text = f"dtypes={{{name!r}: str}} to read the column as text"
    as_float = f"dtypes={{{name!r}: float}}"
    faults: dict[int, str] = {}
    missing = matches(text, NO_VALUE)
    sound = ~missing

    def refuse(bad: Array, reason: str) -> None:
        rows = np.flatnonzero(bad & sound)
        for row, cell in zip(rows.tolist(), cells.take(rows).to_pylist()):
            faults[row] = f"{cell[:60]!r} {reason}"
        sound[rows] = False

    if dtype.kind == "b" or column.declared:
        for word, digit in ("true", "1"), ("false", "0"):
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    if dtype.kind == "b":
        refuse(~matches(text, "^[01]$"), f"is neither true nor false. Pass {as_text}.")
    else:
        refuse(
            ~matches(text, style.number()),
            f"is not a number, but the column is {dtype}. Pass {as_text}, na_values= if this means missing, "
            "or decimal= and thousands= if it is a number.",
        )
        if not column.declared:
            refuse(matches(text, LEADING_ZERO), f"{HAS_LEADING_ZERO}, which {dtype} would lose. Pass {as_text}.")
        text = respelled(text, style)
    if dtype.kind in "iu":
        text = pc.replace_substring_regex(text, r"^([-0-9]+)\.0*$", r"\1")
        refuse(~matches(text, "^-?[0-9]+$"), f"is not a whole number, but the column is {dtype}. Pass {as_float}.")
        refuse(out_of_range(text, sound, dtype), f"does not fit {dtype}. Pass {as_text}.")
        text = pc.replace_substring_regex(text, "^-0+$", "0")
    if dtype.kind == "f":
        size = np.abs(to_numpy(_only(text, sound).cast(kind)))
        refuse(np.isinf(size) & matches(text, "[0-9]"), f"does not fit {dtype}. Pass {as_text}.")
        if not column.declared:
            rounded = (size >= EXACT_IN_FLOAT) & matches(text, "^-?[0-9]+$")
            refuse(rounded, f"would lose digits as {dtype}. Pass {as_text}, or {as_float} to round it.")
    values = _filled(_only(text, sound).cast(kind), column)
    if dtype.kind != "f" and column.fill is None:
        reason = f"{MISSING}, which {dtype} cannot show. Pass {as_float} for NaN, or fill={{{name!r}: ...}}."
        faults.update(dict.fromkeys(np.flatnonzero(missing).tolist(), reason))
        values = values.fill_null(pa.scalar(0).cast(kind))  # Never seen: these rows are all faults.
    return to_numpy(values), faults


def out_of_range(text: Any, sound: Array, dtype: np.dtype[Any]) -> Array:
    limits = np.iinfo(dtype)
    # Floats find the few numbers near a limit, and Python's integers judge those.
    rough = to_numpy(_only(text, sound).cast(pa.float64()))
    outside: Array = (rough < limits.min) | (rough > limits.max)
    near = np.flatnonzero(~outside & (np.abs(rough) >= EXACT_IN_FLOAT))
    outside[near] = [not limits.min <= int(cell) <= limits.max for cell in text.take(near).to_pylist()]
    return outside
