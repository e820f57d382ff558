"""JSON files give the rows that Python's `json` finds in them, however they are read."""

import json
from contextlib import suppress

from reading import BAD, Refused, assert_same, read_every_way, run

from feedline.formats import lines
from feedline.formats.json import format, layout, parsing, reader, survey, values


def python_rows(content):
    """The objects of plain JSON Lines or of one array, or `None` for anything else."""
    if content.count(b"[") + content.count(b"{") > parsing.MAX_DEPTH:
        return None
    for parse in lambda text: [json.loads(line) for line in text.split("\n") if line.strip(" \t\r")], json.loads:
        with suppress(ValueError):
            rows = parse(content.decode("utf-8-sig"))
            if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
                return rows
    return None


def check(folder, content, choice, way):
    path, expected = folder / "rows.json", python_rows(content)
    path.write_bytes(content)
    try:
        rows = read_every_way(format.JsonFormat(), path, way)
    except Refused as refusal:
        # A lone object may be refused, since it looks like a wrapper around the rows.
        if expected is not None and len(expected) != 1:
            raise AssertionError("a sound file was refused") from refusal
        return
    if expected is not None:
        assert_same(rows, expected)
    assert all(row is BAD or isinstance(row, dict) for row in rows)


if __name__ == "__main__":
    run(check, [format, layout, lines, parsing, reader, survey, values])
