"""JSON Lines. A first pass fixes each key's type, so that 1 in one row and 1.5 in another are both floats."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from feedline.formats.example.wire import FEATURE_LISTS, message_field, messages_in
from feedline.formats.table_options import check_columns
from feedline.storage.detection import by_magic_number
from feedline.storage.files import open_binary
from feedline.tools.errors import UsageError
from feedline.tools.records import Advance
from feedline.tools.sources.base import Piece, Source, SourceOptions, runs
from feedline.tools.sources.json_rows import KeyType, as_bytes, flattened

MAX_LINE_CHARACTERS = 256 << 20


class _Line(NamedTuple):
    path: str
    number: int
    value: Any


class _Row(NamedTuple):
    values: dict[str, Any]
    lists: dict[str, Any] | None  # Of a SequenceExample.


class JsonLines(Source):
    kind = "jsonl"
    reader_options = frozenset({"columns", "dtypes", "encoding"})
    has_fixed_columns = False

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        super().__init__(paths, options)
        dtypes = self.reader.get("dtypes", {})
        if not isinstance(dtypes, dict) or not set(dtypes.values()) <= {"str", "float64"}:
            raise UsageError("For JSON Lines, --dtype takes KEY=str or KEY=float.")
        try:
            self._encoding = codecs.lookup(self.reader.get("encoding", "utf-8")).name
            "".encode(self._encoding)  # Refuses a codec that is not for text.
        except LookupError as error:
            raise UsageError(str(error)) from None
        self._as_text = {key for key, dtype in dtypes.items() if dtype == "str"}
        self._types = {key: KeyType(key, types={float}) for key in dtypes if key not in self._as_text}
        self._list_types: dict[str, KeyType] = {}
        self._names: dict[str, None] = {}
        self._prepared = False

    def prepare(self, advance: Advance) -> None:
        for piece in self.pieces(self.paths):
            self._rows(piece.load())
            advance(piece.rows)
        self._prepared = True
        check_columns(self.reader.get("columns", ()), self._names, "columns=", self.paths[0])
        found = [key for key, seen in self._types.items() if seen.shapes]
        check_columns(self.reader.get("dtypes", ()), [*self._names, *found], "dtypes=", self.paths[0])

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        for run, size in runs(line for path in paths for line in self._lines(path)):
            yield Piece.of(run, size)

    def _lines(self, path: str) -> Iterator[tuple[_Line, int]]:
        with open_binary(path) as file:
            stream = gzip.GzipFile(fileobj=file) if by_magic_number(file.peek()) == "GZIP" else file
            text, number = io.TextIOWrapper(stream, self._encoding), 0
            try:
                while line := text.readline(MAX_LINE_CHARACTERS):
                    number += 1
                    if stripped := line.lstrip("\N{BYTE ORDER MARK}").strip():
                        yield _Line(path, number, _parsed(stripped, f"{path}, line {number}")), len(line)
            except UnicodeError:
                raise ValueError(
                    f"{path}: the text is not valid {self._encoding}. Pass encoding= with the file's own."
                ) from None
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise ValueError(f"{path}, after line {number}: the GZIP stream is damaged ({error}).") from None

    def _rows(self, lines: list[_Line]) -> list[_Row | bytes]:
        rows = []
        for line in lines:
            try:
                rows.append(self._row(line.value))
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{line.path}, line {line.number}: {error}") from None
        return rows

    def _row(self, value: dict[str, Any]) -> _Row | bytes:
        if (record := as_bytes(value)) is not None:
            return record
        if value.keys() == {"context", "feature_lists"} and all(isinstance(part, dict) for part in value.values()):
            return _Row(self._flat(value["context"], False), self._flat(value["feature_lists"], True))
        return _Row(self._flat(value, False), None)

    def _flat(self, value: dict[str, Any], is_list: bool) -> dict[str, Any]:
        self._names.update(dict.fromkeys(value))
        names = self.reader.get("columns") or value
        pairs = [pair for name in names for pair in flattened(name, value.get(name), self._as_text)]
        flat, types = _without_repeats(pairs), self._list_types if is_list else self._types
        for key, item in () if self._prepared else pairs:
            (types.get(key) or types.setdefault(key, KeyType(key, is_list))).learn(item)
        return flat

    def encode(self, content: list[_Line]) -> list[bytes]:
        everything = self._rows(content)
        rows = [row for row in everything if isinstance(row, _Row)]
        records = self._encoded([row.values for row in rows], self._types)
        if any(row.lists is not None for row in rows):
            for index, lists in enumerate(self._encoded([row.lists or {} for row in rows], self._list_types)):
                if rows[index].lists is not None:
                    records[index] += message_field(FEATURE_LISTS, b"".join(messages_in(lists, FEATURE_LISTS)))
        in_turn = iter(records)
        return [next(in_turn) if isinstance(row, _Row) else row for row in everything]

    def _encoded(self, rows: list[dict[str, Any]], types: dict[str, KeyType]) -> list[bytes]:
        used = {key for row in rows for key in row}
        return self.encoder.encode({key: types[key].column(rows) for key in types if key in used}, len(rows))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r} appears twice. Rename one.")
    return unique


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _parsed(line: str, where: str) -> Any:
    advice = (
        "Each line must be one JSON object; `jq -c '.[]'` makes that of an array, and `jq -c .` of indented objects."
    )
    try:
        value = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        if len(line) >= MAX_LINE_CHARACTERS - 1:
            raise ValueError(f"{where}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters.") from None
        if "\0" in line:
            raise ValueError(f"{where}: the text seems to be UTF-16. Pass encoding= with the file's own.") from None
        raise ValueError(f"{where}, column {error.colno}: this is not JSON ({error.msg}). {advice}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where}: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{where}: this is not an object. {advice}")
    return value
