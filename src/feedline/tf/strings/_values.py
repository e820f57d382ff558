"""Operations that give one value for each string."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, array, as_dtype, op
from feedline.tf._ops.common import each, elementwise, indices_of, strings_of


def _recased(input: Any, encoding: str, ascii: Callable[[bytes], bytes], unicode: Callable[[str], str]) -> Array:
    if encoding not in ("", "utf-8"):
        raise ValueError(f"encoding is 'utf-8', or '' for ASCII, not {encoding!r}.")
    return each(
        (lambda data: unicode(data.decode(errors="replace")).encode()) if encoding else ascii, strings_of(input)
    )


@elementwise
def lower(input: Any, encoding: str = "") -> Array:
    return _recased(input, encoding, bytes.lower, str.lower)


@elementwise
def upper(input: Any, encoding: str = "") -> Array:
    return _recased(input, encoding, bytes.upper, str.upper)


@elementwise
def strip(input: Any) -> Array:
    return each(bytes.strip, strings_of(input))


def _in_units(unit: str) -> Callable[[bytes], Any]:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f"unit is 'BYTE' or 'UTF8_CHAR', not {unit!r}.")
    return bytes if unit == "BYTE" else lambda data: data.decode(errors="surrogateescape")


@elementwise
def length(input: Any, unit: str = "BYTE") -> Array:
    units = _in_units(unit)
    return each(lambda data: len(units(data)), strings_of(input), np.int32)


@elementwise
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE") -> Array:
    """Returns `len` units of each string, from position `pos`. A negative `len` reaches the end."""
    parts = np.broadcast(strings_of(input), indices_of(pos), indices_of(len))
    units = _in_units(unit)
    return np.fromiter((_part(units(data), start, count) for data, start, count in parts), object).reshape(parts.shape)


def _part(text: Any, start: int, count: int) -> Any:
    if abs(start) > len(text):
        raise ValueError(f"The position {start} is outside {text!r:.60}.")
    part = text[start:] if count < 0 else text[start:][:count]
    return part.encode(errors="surrogateescape") if isinstance(part, str) else part


@elementwise
def to_number(input: Any, out_type: Any = "float32") -> Array:
    target = as_dtype(out_type)

    def parse(data: bytes) -> Any:
        number = float(data) if target.is_floating else int(data)
        if b"_" in data or (target.is_integer and not target.min <= number <= target.max):
            raise ValueError(f"{data!r:.60} is not a number of {target!r}.")
        return number

    with np.errstate(over="ignore"):
        return each(parse, strings_of(input), target.dtype)


@elementwise
def as_string(
    input: Any, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = ""
) -> Array:
    values = array(input)
    if values.dtype.kind in "bO":
        return each(lambda value: (value if type(value) is bytes else str(value).lower().encode()).rjust(width), values)
    letter = "d" if values.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = f"%{fill.strip()}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}"
    return each(form.encode().__mod__, values)


def _shown(values: Array, summarize: int, depth: int = 0) -> str:
    if not values.ndim:
        value = values.item()
        if isinstance(value, bytes):
            return f'"{value.decode(errors="replace")}"'
        return f"{value:g}" if isinstance(value, float) else f"{value:d}"
    rows: list[int | None] = list(range(len(values)))
    if 0 <= 2 * summarize < len(rows):
        rows[summarize : len(rows) - summarize] = [None]
    gap = "\n" * (values.ndim - 1) + " " * (depth + 1) if values.ndim > 1 else " "
    return f"[{gap.join('...' if row is None else _shown(values[row, ...], summarize, depth + 1) for row in rows)}]"


@op
def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3) -> bytes:
    first, *rest = template.split(placeholder)
    values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    if len(values) != len(rest):
        raise ValueError(f"The template has {len(rest)} placeholders for {len(values)} tensors.")
    return (first + "".join(_shown(array(value), summarize) + text for value, text in zip(values, rest))).encode()
