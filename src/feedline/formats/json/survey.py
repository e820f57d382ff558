"""Checks of the first rows of some files, for mistakes that no single row shows."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from feedline.errors import DataLossError
from feedline.formats.json.parsing import Row
from feedline.formats.protocol import PlacedChunk
from feedline.storage.file import File

Scan = Callable[[str], Generator[PlacedChunk | Exception, None, None]]

SURVEY_BYTES = 64 << 20
_MOST_FILES = 64
_MOST_BAD_ROWS = 1000
_MOST_KEYS_SHOWN = 30
_NAME_OF_LINES = re.compile(r"\.(jsonl|ndjson|ldjson)[^/]*$", re.IGNORECASE)


class KeysSeen:
    """Watches rows until each of `columns` has come up."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.missing = list(columns)
        self._shown: dict[str, None] = {}
        self._rows = 0

    def add(self, rows: list[Row]) -> None:
        self.missing = [name for name in self.missing if not any(name in row for row in rows)]
        self._rows += len(rows)
        for row in rows[:_MOST_KEYS_SHOWN] if len(self._shown) < _MOST_KEYS_SHOWN else ():
            self._shown.update(dict.fromkeys(islice(row, _MOST_KEYS_SHOWN)))

    def check(self, path: str) -> None:
        if self.missing and self._rows:
            keys = ", ".join(repr(key[:40]) for key in islice(self._shown, _MOST_KEYS_SHOWN))
            raise ValueError(
                f"{path}: there is no column {self.missing[0]!r}, which columns= names, in the {self._rows:,} rows "
                f"that were searched. They have {keys or 'no keys'}. For a rare or nested key, use map instead."
            )


def check_columns(scan: Scan, paths: Sequence[str], columns: Sequence[str]) -> None:
    """Raises for a name that no row has. It usually stops at the first row."""
    seen, paths, left = KeysSeen(columns), paths[:: -(-len(paths) // _MOST_FILES)], SURVEY_BYTES
    for number, path in enumerate(paths):
        share, offset = left // (len(paths) - number), 0
        for rows, offset in _good_rows(scan, path):
            seen.add(rows)
            if not seen.missing:
                return
            if offset >= share:
                break
        left -= min(offset, share)
    seen.check(paths[0])


def check_not_wrapped(scan: Scan, paths: Sequence[str]) -> None:
    """Raises if each file is one object that seems to hold the rows, unless the names say that these are JSON Lines."""
    ways_out = []
    for path in paths[:_MOST_FILES]:
        if _NAME_OF_LINES.search(path.partition("?")[0]):
            return
        rows = list(islice((row for rows, _ in _good_rows(scan, path) for row in rows), 2))
        if len(rows) != 1 or not (way_out := _way_to_unwrap(rows[0])):
            return
        ways_out.append(way_out)
    raise ValueError(
        f"{paths[0]} is one object that seems to hold the rows {ways_out[0]} "
        "If the object is itself the row, name its keys in columns=, or call the file *.jsonl."
    )


def _way_to_unwrap(row: Row) -> str | None:
    for key, value in row.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            return (
                f"under {key!r}. To read those, pass columns=[{key!r}] and add "
                f".flat_map(lambda whole: fl.Dataset.from_sequence(whole[{key!r}]))."
            )
    shapes = {frozenset(value) if isinstance(value, dict) else None for value in row.values()}
    if (len(row) > 1 and len(shapes) == 1 and all(shapes)) or {"columns", "data"} <= row.keys():
        return 'as a table. Write it with an object a row, in pandas by to_json(orient="records", lines=True).'
    return None


def _good_rows(scan: Scan, path: str) -> Iterator[tuple[list[Row], int]]:
    """Yields each run of good rows and the offset after it. Faults are left for the pipeline to report."""
    if File(path).is_pipe:
        return
    bad = 0
    with suppress(ValueError, DataLossError), closing(scan(path)) as parts:
        for part in parts:
            if not isinstance(part, Exception):
                assert part.place_after
                yield part.chunk.rows(), part.place_after(len(part.chunk))[0]
            elif (bad := bad + 1) > _MOST_BAD_ROWS:
                return
