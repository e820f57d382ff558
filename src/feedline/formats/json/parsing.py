"""Turning the bytes of rows into dicts. msgspec does it, and Python's parser takes what msgspec refuses."""

from __future__ import annotations

import codecs
import gc
import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from feedline.elements.ragged import Indices
from feedline.formats.json.values import ValueEnds

Row = dict[str, Any]

MAX_DEPTH = 100
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

_FAST = msgspec.json.Decoder()
# It reads NaN, Infinity and lone surrogates, which Python writes, and control characters that are not escaped.
_LENIENT = json.JSONDecoder(strict=False)
_REFUSALS = (ValueError, RecursionError, msgspec.DecodeError)
_CUT_WORD = re.compile(r"[-+.\w]{0,9}")
_NAMES = {list: "an array", str: "a string", int: "a number", float: "a number", bool: "true or false"}
# Both parsers recurse until Python stops them. With a higher limit than this, the stack could overflow first.
_SAFE_RECURSION = 10_000
_PART_BYTES = 1 << 20


class BadRow(ValueError):
    """Says why some bytes are not a row. `lines_in` counts the lines before the fault."""

    def __init__(self, reason: str, lines_in: int = 0, *, is_syntax: bool = False, is_cut: bool = False) -> None:
        super().__init__(reason)
        self.lines_in, self.is_syntax, self.is_cut = lines_in, is_syntax, is_cut


def parse_lines(data: memoryview, ends: Indices) -> list[Row] | None:
    """The rows of all these lines, in one call. `None` unless each is plainly one object."""
    content = np.frombuffer(data, np.uint8)
    if (content[np.append(0, ends[:-1])] != ord("{")).any() or ends[0] < len(b"{}\n"):
        return None
    # msgspec treats a line end as any other whitespace. But no value can hold "}\n{", so such lines cannot merge. Each
    # then gives at least one row, and the count shows if any gave more.
    last = ends - 2 - (content[ends - 2] == ord("\r"))
    if (content[last] != ord("}")).any() or _may_overflow(np.diff(ends, prepend=0)):
        return None
    try:
        rows: list[Row] = _FAST.decode_lines(data[: ends[-1]])
    except _REFUSALS:
        return None
    return rows if len(rows) == len(ends) and not _is_too_deep(rows) else None


def parse_all(texts: Sequence[bytes]) -> list[Row] | None:
    """The row of each text, or `None` unless all are strict JSON objects."""
    if _may_overflow(map(len, texts)):
        return None
    try:
        rows = list(map(_FAST.decode, texts))
    except _REFUSALS:
        return None
    return rows if set(map(type, rows)) <= {dict} and not _is_too_deep(rows) else None


def parse(text: bytes) -> Row | BadRow:
    if _may_overflow([len(text)]) and _nests_too_deeply(text):
        return BadRow(TOO_DEEP)
    try:
        value = _FAST.decode(text)
    except _REFUSALS:
        value = _parse_leniently(text)
    if isinstance(value, BadRow):
        return value
    if not isinstance(value, dict):
        return BadRow(f'a row must be an object, such as {{"x": 1}}, but this is {_NAMES.get(type(value), "null")}')
    return BadRow(TOO_DEEP) if _is_too_deep([value]) else value


def _parse_leniently(text: bytes) -> Any:
    try:
        # Files that were joined with `cat` have a byte order mark at the start of a line.
        return _LENIENT.decode(text.removeprefix(codecs.BOM_UTF8).decode().rstrip(" \t\r\n"))
    except json.JSONDecodeError as error:
        return _syntax_error(error)
    except UnicodeDecodeError as error:
        reason = f"this is not UTF-8 (byte {text[error.start]:#04x}). Save the file as UTF-8"
        return BadRow(reason, text.count(b"\n", 0, error.start), is_cut=error.end == len(text))
    except RecursionError:
        return BadRow(TOO_DEEP)
    except ValueError:
        return BadRow(f"an integer has more than Python's limit of {sys.get_int_max_str_digits():,} digits")


def _syntax_error(error: json.JSONDecodeError) -> BadRow:
    rest = error.doc[error.pos : error.pos + 20]
    if error.msg == "Extra data":
        reason = f"more follows the first value, from {rest!r} on. Give each row a line, with no comma after it"
    else:
        reason = f"this is not valid JSON ({error.msg.removesuffix(' at')} at {repr(rest) if rest else 'its end'})"
    is_cut = error.msg.startswith("Unterminated") or _CUT_WORD.fullmatch(rest) is not None
    return BadRow(reason, error.lineno - 1, is_syntax=True, is_cut=is_cut and error.msg != "Extra data")


def _is_too_deep(rows: list[Any]) -> bool:
    """Whether any row nests deeper than `MAX_DEPTH`. `gc.get_referents` is many times faster here than a loop."""
    level = rows
    for _ in range(MAX_DEPTH):
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(value, (dict, list)) for value in level)


def _may_overflow(lengths: Iterable[int]) -> bool:
    return sys.getrecursionlimit() > _SAFE_RECURSION and max(lengths, default=0) > _SAFE_RECURSION


def _nests_too_deeply(text: bytes) -> bool:
    values = ValueEnds(in_array=False)
    return any(values.deepest(text[at : at + _PART_BYTES]) > MAX_DEPTH for at in range(0, len(text), _PART_BYTES))
