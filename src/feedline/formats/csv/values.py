"""Turns a column of CSV cells into an array, and chooses the type for it. An empty cell arrives as a null."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.description import tagged
from feedline.elements.ragged import Array
from feedline.formats.arrow import EXACT_IN_FLOAT, fill_value, pa, pc, to_numpy

MISSING = "the value is missing"
# Where numbers or booleans are expected these mean "missing". In text they are words: NA is Namibia.
_NO_NUMBER = r"(?i)^(|na|n/a|#n/a|<na>|nan|null|none|\\n)$"
_BOOLEAN = r"(?i)^(true|false)$"
_LEADING_ZERO = r"^0[0-9]"
_NO_BREAK = "\xa0"
# A plain space joins digits only when asked to: "12 345" may be two tokens.
_SPACES: dict[str | None, str] = {" ": "[ \xa0\u202f]", _NO_BREAK: "[\xa0\u202f]"}
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_ZERO = ord("0")


@tagged("csv_style")
class Style(NamedTuple):
    """How numbers are written."""

    decimal: str
    thousands: str | None

    def whole(self) -> str:
        mark = _SPACES.get(self.thousands) or re.escape(self.thousands or "")
        return rf"[+-]?([0-9]+|[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+)" if mark else "[+-]?[0-9]+"

    def number(self) -> str:
        point = re.escape(self.decimal)
        return rf"^(({self.whole()}({point}[0-9]*)?|[+-]?{point}[0-9]+)([eE][+-]?[0-9]+)?|(?i:[+-]?inf(inity)?))$"

    def plain(self, numbers: Any) -> Any:
        """Numbers in this style, spelled as Arrow reads them."""
        kept = rf"^\+|[^0-9a-zA-Z+{re.escape(self.decimal)}-]"
        return pc.replace_substring(pc.replace_substring_regex(numbers, kept, ""), self.decimal, ".")


@tagged("csv_column")
class Column(NamedTuple):
    name: str
    dtype: str  # A NumPy name, "str" or "bytes".
    declared: bool  # A declared type takes what would have made a guess go another way, such as leading zeros.
    fill: Any

    @property
    def is_number(self) -> bool:
        return self.dtype not in ("str", "bytes", "bool")


def convert(cells: Any, column: Column, style: Style) -> tuple[Array, dict[int, str]]:
    """The values, and for each cell that has none, what is wrong and what would settle it."""
    if column.dtype in ("str", "bytes"):
        cells = cells.cast(pa.binary()) if column.dtype == "bytes" else cells
        return to_numpy(_filled(cells, column)), {}
    kind = pa.from_numpy_dtype(np.dtype(column.dtype))
    if column.is_number and (values := _cast_plain(cells, column, style, kind)) is not None:
        return values, {}
    return _cast_carefully(cells, column, style, kind)


def _filled(values: Any, column: Column) -> Any:
    return values if column.fill is None else values.fill_null(fill_value(column.fill, values.type, column.name))


def _cast_plain(cells: Any, column: Column, style: Style, kind: Any) -> Array | None:
    """The numbers, if no cell is in any way unusual. Where this answers, it agrees with `_cast_carefully`."""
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
        return plain_numbers(cells.cast(kind), column)
    except pa.ArrowInvalid:
        return None


def plain_numbers(numbers: Any, column: Column) -> Array | None:
    """What Arrow made of cells with no leading zero, unless some value calls for a closer look."""
    empty = numbers.null_count if column.fill is None else 0
    if not pa.types.is_floating(numbers.type):
        return None if empty else to_numpy(_filled(numbers, column))
    values = to_numpy(_filled(numbers, column))
    return values if np.count_nonzero(np.abs(values) < EXACT_IN_FLOAT) + empty == len(values) else None


def _zero_led(codes: Array) -> Array:
    """Where text begins as 007 and 0x7 do, both of which Arrow would read as 7."""
    found: Array = codes == _ZERO
    found[:-1] &= codes[1:] >= _ZERO
    return found


def has_leading_zero(text: bytes, separators: bytes) -> bool:
    """Whether any word of `text` has one."""
    codes = np.frombuffer(text, np.uint8)
    found = _zero_led(codes)
    before_word = codes[:-1] <= ord(" ")
    for separator in separators:
        before_word |= codes[:-1] == separator
    return bool(found[0] or (found[1:] & before_word).any())


def _matches(cells: Any, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def _tidied(cells: Any) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells.fill_null("")), "\N{MINUS SIGN}", "-")


def _only(cells: Any, wanted: Array) -> Any:
    return pc.if_else(wanted, cells, pa.scalar(None, cells.type))


def _cast_carefully(cells: Any, column: Column, style: Style, kind: Any) -> tuple[Array, dict[int, str]]:
    text = _tidied(cells)
    name, dtype = column.name, np.dtype(column.dtype)
    as_text = f"dtypes={{{name!r}: str}} to read the column as text"
    as_float = f"dtypes={{{name!r}: float}}"
    faults: dict[int, str] = {}
    missing = _matches(text, _NO_NUMBER)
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
        refuse(~_matches(text, "^[01]$"), f"is neither true nor false. Pass {as_text}.")
    else:
        refuse(
            ~_matches(text, style.number()),
            f"is not a number, but the column is {dtype}. Pass {as_text}, na_values= if this means missing, "
            "or decimal= and thousands= if it is a number.",
        )
        if not column.declared:
            refuse(_matches(text, _LEADING_ZERO), f"has a leading zero, which {dtype} would lose. Pass {as_text}.")
        text = style.plain(text)
    if dtype.kind in "iu":
        text = pc.replace_substring_regex(text, r"^([-0-9]+)\.0*$", r"\1")
        refuse(~_matches(text, "^-?[0-9]+$"), f"is not a whole number, but the column is {dtype}. Pass {as_float}.")
        refuse(_out_of_range(text, sound, dtype), f"does not fit {dtype}. Pass {as_text}.")
        text = pc.replace_substring_regex(text, "^-0+$", "0")
    if dtype.kind == "f":
        size = np.abs(to_numpy(_only(text, sound).cast(kind)))
        refuse(np.isinf(size) & _matches(text, "[0-9]"), f"does not fit {dtype}. Pass {as_text}.")
        if not column.declared:
            rounded = (size >= EXACT_IN_FLOAT) & _matches(text, "^-?[0-9]+$")
            refuse(rounded, f"would lose digits as {dtype}. Pass {as_text}, or {as_float} to round it.")
    values = _filled(_only(text, sound).cast(kind), column)
    if dtype.kind != "f" and column.fill is None:
        reason = f"{MISSING}, which {dtype} cannot show. Pass {as_float} for NaN, or fill={{{name!r}: ...}}."
        faults.update(dict.fromkeys(np.flatnonzero(missing).tolist(), reason))
        values = values.fill_null(pa.scalar(0).cast(kind))  # Never seen: these rows are all faults.
    return to_numpy(values), faults


def _out_of_range(text: Any, sound: Array, dtype: np.dtype[Any]) -> Array:
    limits = np.iinfo(dtype)
    # Floats find the few numbers near a limit, and Python's integers judge those.
    rough = to_numpy(_only(text, sound).cast(pa.float64()))
    outside: Array = (rough < limits.min) | (rough > limits.max)
    near = np.flatnonzero(~outside & (np.abs(rough) >= EXACT_IN_FLOAT))
    outside[near] = [not limits.min <= int(cell) <= limits.max for cell in text.take(near).to_pylist()]
    return outside


class Sample:
    """The first cells of a column, from which its type is chosen."""

    def __init__(self, cells: Any) -> None:
        text = _tidied(cells)
        self.rows = np.flatnonzero(~_matches(text, _NO_NUMBER))
        self.present = text.take(self.rows)
        self.gaps = len(self.rows) < len(cells)
        self.digits_only = bool(_matches(self.present, "^-?[0-9]+$").all())

    def numbers(self, style: Style) -> int:
        """How many cells are numbers, or 0 if too few are for a column of numbers with mistakes in it."""
        if self.digits_only:
            return len(self.rows)
        count = int(_matches(self.present, style.number()).sum())
        odd = len(self.rows) - count
        return count if 2 * odd <= count and odd <= max(1, len(self.rows) // 10) else 0

    def styles(self, candidates: list[Style], usual: Style | None) -> list[Style]:
        """Those under which the most cells are numbers, or just the `usual` one if it is among them."""
        if usual and self.numbers(usual) == len(self.rows):
            return [usual]
        counts = [self.numbers(style) for style in candidates]
        best = [style for style, count in zip(candidates, counts) if count and count == max(counts)]
        return [usual] if usual and usual in best else best

    def first_with_mark(self) -> tuple[int, str] | None:
        if self.digits_only:
            return None
        marked = np.flatnonzero(_matches(self.present, f"^[-+]?[0-9]*([.,]|{_SPACES[_NO_BREAK]})[0-9]"))
        return (int(self.rows[marked[0]]), self.present[int(marked[0])].as_py()) if len(marked) else None

    def dtype(self, style: Style, fill: Any) -> str:
        gaps = self.gaps and fill is None
        if not len(self.rows):  # Should text come later, a number column says so; the reverse would pass unseen.
            return "str" if isinstance(fill, str) else "float64"
        if _matches(self.present, _BOOLEAN).all():
            return "str" if gaps else "bool"
        if not self.numbers(style):
            return "str"
        numbers = self.present
        if not self.digits_only:
            numbers = style.plain(numbers.filter(pc.match_substring_regex(numbers, style.number())))
        if _matches(numbers, _LEADING_ZERO).any():
            return "str"
        whole = _matches(numbers, "^-?[0-9]+$")
        if whole.all() and not gaps and not isinstance(fill, float):
            return "str" if _out_of_range(numbers, whole, np.dtype(np.int64)).any() else "int64"
        large = np.abs(to_numpy(numbers.cast(pa.float64()))) >= EXACT_IN_FLOAT
        return "str" if (large & whole).any() else "float64"


def choose_style(
    samples: Mapping[str, Sample],
    decimal: str | None,
    thousands: str | None,
    delimiter: bytes,
    where: Callable[[int, str], str],
) -> Style:
    """The way in which a table writes its numbers. Raises where the values leave that open."""
    candidates = [
        Style(point, group)
        for point, other in (".,", ",.")
        if decimal in (None, point) and thousands != point
        for group in ([thousands] if thousands else [None, other, _NO_BREAK])
    ]
    # Only where semicolons hint at decimal commas can 1.234 be a thousand.
    usual = None if delimiter == b";" or candidates[0].decimal == "," else candidates[0]
    marked = {name: cell for name, sample in samples.items() if (cell := sample.first_with_mark())}
    fitting = {name: styles for name in marked if (styles := samples[name].styles(candidates, usual))}
    points = {style.decimal for style in candidates}
    left_open = len(points) > 1
    for name, styles in fitting.items():
        points &= {style.decimal for style in styles}
        if not points:
            fitting = {name: styles}
            break
    # Between commas, "1,5" may as well be a list.
    doubtful = [name for name in fitting if len(points) < 2 or re.search("[.,]", marked[name][1])]
    if doubtful and left_open and (len(points) != 1 or (points == {","} and delimiter == b",")):
        name = doubtful[0]
        row, text = marked[name]
        raise ValueError(
            f"{where(row, name)}: the file does not show what the mark in {text[:60]!r} means. "
            f"Pass decimal=',' or decimal='.', or dtypes={{{name!r}: str}} to read the column as text."
        )
    # The first of equals wins, so thousands are grouped only where a column shows it.
    left = [style for style in candidates if style.decimal == max(points)]
    return max(left, key=lambda style: sum(style in styles or usual in styles for styles in fitting.values()))
