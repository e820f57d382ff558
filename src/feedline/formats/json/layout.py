"""Telling from the start of a file how its rows are laid out."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

from feedline.formats.json.parsing import BadRow, parse
from feedline.formats.json.values import SEPARATORS, ValueEnds, split_values
from feedline.formats.lines import mark_length
from feedline.formats.stream import Stream
from feedline.storage.failures import unreadable

_GLANCE_BYTES = 32 << 10
_SAMPLE_BYTES = 1 << 20
_FEW_LINES = 10
_MOST_LINES = 1000
_INDENTED = re.compile(rb'\{[ \t\r]*\n\s*"')
_COMMAS_AFTER_LINES = re.compile(rb"(\{[^\n]*\},\s*\n){2}")
_OBJECT_START = re.compile(rb'\s*\{\s*"')


class Layout(Enum):
    LINES = "an object a line"
    ARRAY = "one array of objects"
    OBJECTS = "objects one after another, whatever the lines"


class Start(NamedTuple):
    layout: Layout
    offset: int  # Where the rows begin.
    lines: int  # The number of lines before that offset.


def find_start(stream: Stream) -> Start:
    """Finds the layout and the first row of a new stream. Raises if it holds no JSON objects."""
    layout, offset = _find_layout(stream)
    return Start(layout, offset, bytes(stream.data[:offset]).count(b"\n"))


def _find_layout(stream: Stream) -> tuple[Layout, int]:
    mark = mark_length(stream)
    for size in _GLANCE_BYTES, _SAMPLE_BYTES:
        stream.fill(size)
        head = bytes(stream.data[mark:size])
        sample = head.lstrip()
        first_line, line_end, _ = sample.partition(b"\n")
        if line_end and _is_object(first_line):
            return Layout.LINES, 0
    is_whole = mark + len(head) < _SAMPLE_BYTES
    if sample.startswith(b"[") and _is_array_of_objects(sample[1:]):
        return Layout.ARRAY, mark + len(head) - len(sample) + 1
    if layout := _layout_of(sample, is_whole):
        return layout, 0 if layout is Layout.LINES else mark
    if is_whole:
        stream.check_end()
    line = head.count(b"\n", 0, len(head) - len(sample)) + 1
    raise unreadable(
        ValueError(
            f"{stream.path}, line {line}: {_why_not(sample)}. The file is not JSON Lines or an array of objects."
        )
    )


def _is_object(text: bytes) -> bool:
    return isinstance(parse(text), dict)


def _is_array_of_objects(inside: bytes) -> bool:
    """Whether the text after a `[` is an array of objects. `[1, 2]` or `[INFO] start` may be just a bad first line."""
    find_ends = ValueEnds(in_array=True)
    ends = find_ends(inside)
    rest = inside[ends[-1] if len(ends) else 0 :]
    if find_ends.is_closed and rest[1:].strip() and b"\n" not in inside[: ends[-1]]:
        return False
    values = [value for value in [*split_values(inside, ends), b"" if find_ends.is_closed else rest.strip()] if value]
    return not values or any(value.startswith(b"{") for value in values)


def _layout_of(sample: bytes, is_whole: bool) -> Layout | None:
    """Finds the layout of a file whose first line is not an object, or returns `None`.

    JSON Lines with a bad first line must not be taken for indented JSON.
    """
    if not sample:
        return Layout.LINES
    if _INDENTED.match(sample) or _COMMAS_AFTER_LINES.match(sample):
        return Layout.OBJECTS
    ends = ValueEnds(in_array=False)(sample)
    starts_with_object = len(ends) > 0 and _is_object(sample[: ends[0]].rstrip(SEPARATORS))
    later_lines = sample[ends[0] if starts_with_object else 0 :].split(b"\n", _MOST_LINES)[1:]
    # The last row of an array is a valid line too, but the other rows end in a comma.
    in_array = sum(line.rstrip().endswith(b"},") for line in later_lines)
    if sum(map(_is_object, later_lines)) >= max(in_array, 1):
        return Layout.LINES
    if starts_with_object:
        return Layout.LINES if _is_object(sample) and b"\n" not in sample else Layout.OBJECTS
    # The first row may go on beyond the sample, or the file may be cut within it.
    lines = sample.rstrip().split(b"\n", _FEW_LINES)
    if len(lines) <= (1 if is_whole else _FEW_LINES) and _OBJECT_START.match(lines[-1]):
        return Layout.LINES
    return None


def _why_not(sample: bytes) -> str:
    if b"\0" in sample[:_GLANCE_BYTES]:
        return "it has NUL bytes, as binary data and UTF-16 text do. JSON must be UTF-8"
    if sample.startswith(b"[") and not isinstance(bad := parse(sample), dict) and not bad.is_syntax:
        return str(bad).replace("this is an array", "this array holds other values")
    first_line = parse(sample.partition(b"\n")[0])
    if isinstance(first_line, BadRow) and first_line.is_cut and sample.startswith(b"["):
        return 'a row must be an object, such as {"x": 1}, but this array holds other values'
    return str(first_line)
