"""CSV files give the cells that Python's `csv` finds in them, and the numbers that `int` and `float` make of those."""

import csv
import io
import re
from contextlib import suppress

import numpy as np
import pyarrow
from reading import BAD, Refused, assert_same, clear_errors, read_every_way, run, stream

from feedline import File
from feedline._native import split_fields
from feedline.formats.csv import access, guessing, head, inference, layout, records, rows, table, values
from feedline.formats.csv.format import CsvFormat

OPTIONS = [{}, {"pad_rows": True}, {"quotechar": None}, {"encoding": "cp1252"}, {"header": False}, {"total_row": True}]
NOTHING_GUESSED = {"delimiter": ",", "header": False, "skip_rows": 0, "total_row": False, "strip": False}
READERS = {"i": int, "f": float, "O": bytes}


def check_kernel(content, choice, way):
    """The kernel may decline any lines. What it accepts, Python must read alike."""
    lines, delimiter = content.split(b"\n"), b",;\t |:"[way % 6 :][:1]
    kinds = ["ifO"[choice // 3**column % 3] for column in range(lines[0].count(delimiter) + 1)]
    defaults = [{"i": 7, "f": 0.5, "O": b"none"}[kind] if way & 64 else None for kind in kinds]
    for some in [lines, *([line] for line in lines[:8])]:
        if columns := split_fields(tuple(some), delimiter[0], "".join(kinds).encode(), tuple(defaults)):
            cells = zip(*(line.split(delimiter) for line in some), strict=True)
            for found, texts, kind, default in zip(columns, cells, kinds, defaults, strict=True):
                expected = [READERS[kind](text) if text else default for text in texts]
                assert_same(found if kind == "O" else found.tolist(), expected)


def check_cells(path, content, way):
    found = read_every_way(CsvFormat(**NOTHING_GUESSED, dtypes=str, multiline=True), path, way)
    # Unlike Python, feedline lets spaces pad a quoted cell.
    if BAD in found or b' "' in content or File(str(path)).is_compressed:
        return
    with suppress(csv.Error, UnicodeDecodeError):
        parsed = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True))
        assert _filled([cell or "" for cell in row.values()] for row in found) == _filled(parsed)


def _filled(table):
    """Without blank rows, or blank cells at the end of a row, which feedline may leave out."""
    kept = []
    for row in map(list, table):
        while row and not row[-1].strip():
            row.pop()
        kept += [row] * bool(row)
    return kept


def check_numbers(path, options, way):
    found = read_every_way(CsvFormat(**options), path, way)
    with suppress(Refused):
        with clear_errors(path):
            as_text = CsvFormat(**options, dtypes=str).resolved([File(str(path))])
        for row, texts in zip(found, stream(as_text, path)[0], strict=True):
            for name in [] if row is BAD or texts is BAD else row:
                value, text = row[name], texts[name] or ""
                # A point before three digits may mark thousands.
                if isinstance(value, np.number) and re.fullmatch(r"-?[0-9]+(\.(?![0-9]{3}$)[0-9]+)?", text):
                    assert value == (int(text) if isinstance(value, np.integer) and "." not in text else float(text))


def check(folder, content, choice, way):
    check_kernel(content, choice, way)
    path = folder / "table.csv"
    path.write_bytes(content)
    if choice % 2:
        check_cells(path, content, way)
    else:
        check_numbers(path, OPTIONS[choice // 2 % len(OPTIONS)], way)


if __name__ == "__main__":
    pyarrow.array([""])  # This imports pandas, which under ASan would count as an input that hangs.
    run(check, [access, guessing, head, inference, layout, records, rows, table, values])
