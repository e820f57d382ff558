"""Rows of Python objects. A first pass fixes each key's type, so that 1 in one row and 1.5 in another are floats."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.cli.conversion.importer import Importer, Portion, split
from feedline.cli.conversion.keys import ArrayType, KeyType, flattened, type_for
from feedline.cli.errors import UsageError
from feedline.cli.inputs import Input
from feedline.cli.records.reading import Advance, chunks
from feedline.elements.chunk import Chunk
from feedline.formats.example.wire import FEATURE_LISTS, message_field, messages_in
from feedline.formats.table_options import check_columns

_Types = dict[str, KeyType | ArrayType]


class _Run(NamedTuple):
    path: str
    first: int  # The number of the first element in its file.
    elements: list[Any]


class Row(NamedTuple):
    values: dict[str, Any]
    lists: dict[str, Any] | None  # The feature lists, if the row is a SequenceExample.


class ObjectImporter(Importer):
    has_fixed_columns = False

    def __init__(self, input: Input, raw: Sequence[str] = ()) -> None:
        self._columns = input.options.get("columns") or ()
        self._dtypes = dtypes = input.options.get("dtypes", {})
        if not isinstance(dtypes, dict) or not set(dtypes.values()) <= {"str", "float64"}:
            raise UsageError("For JSON, --dtype takes KEY=str or KEY=float.")
        self._as_text = {key for key, dtype in dtypes.items() if dtype == "str"}
        self._types: _Types = {key: KeyType(key, types={float}) for key in dtypes if key not in self._as_text}
        self._list_types: _Types = {}
        self._names: dict[str, None] = {}
        self._prepared = False
        super().__init__(input, raw)

    @abstractmethod
    def _row(self, element: Any) -> Row | bytes:
        """The features of an element, or the record that it is."""

    @abstractmethod
    def _where(self, path: str, number: int) -> str: ...

    def _chunks(self, path: str) -> Iterator[Chunk]:
        return chunks(self.format, path)

    def prepare(self, advance: Advance) -> None:
        for portion in self.portions(self.paths):
            self._rows(portion.load())
            advance(portion.rows)
        self._prepared = True
        check_columns(self._columns, self._names, "columns=", self.paths[0])
        found = [key for key, seen in self._types.items() if seen.shapes]
        check_columns(self._dtypes, [*self._names, *found], "dtypes=", self.paths[0])

    def portions(self, paths: Sequence[str]) -> Iterator[Portion]:
        for path in paths:
            done = 0
            for chunk in self._chunks(path):
                for start, part in split(chunk):
                    yield Portion.of(_Run(path, done + start, part.rows()), len(part), part.nbytes())
                done += len(chunk)

    def _rows(self, run: _Run) -> list[Row | bytes]:
        rows = []
        for number, element in enumerate(run.elements, run.first):
            try:
                rows.append(self._row(element))
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{self._where(run.path, number)}: {error}") from None
        return rows

    def _flat(self, value: dict[str, Any], is_list: bool) -> dict[str, Any]:
        self._names.update(dict.fromkeys(value))
        pairs = [pair for name in self._columns or value for pair in flattened(name, value.get(name), self._as_text)]
        flat, types = dict(pairs), self._list_types if is_list else self._types
        if len(flat) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"the key {repeated!r} appears twice. Rename one.")
        for key, item in () if self._prepared else pairs:
            (types.get(key) or types.setdefault(key, type_for(key, item, is_list))).learn(item)
        return flat

    def encode(self, content: _Run) -> list[bytes]:
        everything = self._rows(content)
        rows = [row for row in everything if isinstance(row, Row)]
        records = self._encoded([row.values for row in rows], self._types)
        if any(row.lists is not None for row in rows):
            for index, lists in enumerate(self._encoded([row.lists or {} for row in rows], self._list_types)):
                if rows[index].lists is not None:
                    records[index] += message_field(FEATURE_LISTS, b"".join(messages_in(lists, FEATURE_LISTS)))
        in_turn = iter(records)
        return [next(in_turn) if isinstance(row, Row) else row for row in everything]

    def _encoded(self, rows: list[dict[str, Any]], types: _Types) -> list[bytes]:
        used = {key for row in rows for key in row}
        return self.encoder.encode({key: types[key].column(rows) for key in types if key in used}, len(rows))


class CustomImporter(ObjectImporter):
    """Imports the elements of a user's format.

    Bytes are taken as a finished record. Each item of a dict or a tuple becomes a feature, and anything else becomes
    one feature named `value`.
    """

    def _row(self, element: Any) -> Row | bytes:
        if isinstance(element, bytes | bytearray | memoryview):
            return bytes(element)
        if isinstance(element, tuple):
            element = dict(zip(getattr(element, "_fields", range(len(element))), element))
        return Row(self._flat(_plain(element if isinstance(element, Mapping) else {"value": element}), False), None)

    def _where(self, path: str, number: int) -> str:
        return f"{path}, element {number}"


def _plain(value: Any, in_list: bool = False) -> Any:
    """Converts a value to the types that JSON has. Bytes, and NumPy numbers outside lists, are kept."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item, in_list) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, True) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if in_list or value.dtype.kind in "OSU" else np.asarray(value)
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
