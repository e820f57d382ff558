"""Encodes columns with missing values as Examples, and records every change that it makes to a value."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from feedline.cli.errors import UsageError
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Array, Ragged
from feedline.elements.spec import object_array
from feedline.formats.example.encoding import encode_chunk, encode_sequence_example
from feedline.formats.example.wire import FEATURE_LISTS, FEATURES, message_field, messages_in


class Column(NamedTuple):
    """A column that may lack values.

    `values` has a row for each true item of `present`. A `Ragged` of `Ragged` is a feature list.
    """

    values: Any
    present: Array | None = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.values, Ragged) and isinstance(self.values.values, Ragged)

    @property
    def is_plain(self) -> bool:
        return not self.is_list and (self.present is None or bool(self.present.all()))


@dataclass
class _Rounding:
    values: int = 0
    changed: int = 0
    worst: float = 0.0
    example: str = ""


class Encoder:
    """Encodes columns as Examples. The numeric columns named in `raw` are stored as little-endian bytes."""

    def __init__(self, raw: Collection[str] = ()) -> None:
        self.raw = set(raw)
        self._names: set[str] = set()
        self._notes: dict[str, None] = {}
        self._rounding: dict[str, _Rounding] = {}

    def note(self, text: str) -> None:
        self._notes[text] = None

    def notes(self) -> list[str]:
        rounded = [
            f"{name!r} was narrowed to float32, which rounded {seen.changed:,} of {seen.values:,} values, at worst "
            f"{seen.example}. To keep every digit, pass --raw with its name."
            for name, seen in self._rounding.items()
            if seen.changed
        ]
        return [*rounded, *self._notes]

    def check_raw_was_used(self) -> None:
        if unknown := self.raw - self._names:
            raise UsageError(f"--raw names {min(unknown)!r}, which is no column of numbers.")

    def encode(self, columns: Mapping[str, Column], rows: int) -> list[bytes]:
        """Returns one Example for each row. A missing value's key is left out."""
        stored = {name: Column(self._stored(name, values), present) for name, (values, present) in columns.items()}
        if stored and all(column.is_plain for column in stored.values()):
            return encode_chunk(Columns({name: column.values for name, column in stored.items()}, rows))
        entries: dict[int, list[list[bytes]]] = {FEATURES: [[b""] * rows], FEATURE_LISTS: []}
        for plain, run in groupby(stored.items(), lambda item: item[1].is_plain):
            if plain:
                records = encode_chunk(Columns({name: column.values for name, column in run}, rows))
                entries[FEATURES].append([messages_in(record, FEATURES)[0] for record in records])
                continue
            for name, column in run:
                entries[FEATURE_LISTS if column.is_list else FEATURES].append(_entries(name, column, rows))
        sections = [
            [message_field(section, b"".join(row)) for row in zip(*parts)]
            for section, parts in entries.items()
            if parts
        ]
        return list(map(b"".join, zip(*sections)))

    def _stored(self, name: str, values: Any) -> Any:
        if values.dtype.kind in "biufcmM":
            self._names.add(name)
            if name in self.raw:
                return self._as_bytes(name, values)
        if not isinstance(values, Ragged):
            return self._leaf(name, values, list(values.shape[1:]))
        if not isinstance(inner := values.values, Ragged):
            return Ragged.unchecked(self._leaf(name, inner, [-1, *inner.shape[1:]]), values.row_splits)
        if isinstance(inner.values, Ragged):
            raise ValueError(f"{name!r} has lists three deep, and records hold two. Leave it out with --columns.")
        self.note(f"{name!r} holds lists of lists, so it is a feature list and the records are SequenceExamples.")
        return Ragged.unchecked(self._stored(name, inner), values.row_splits)

    def _as_bytes(self, name: str, values: Any) -> Any:
        if isinstance(values, Ragged) and isinstance(values.values, Ragged):
            return Ragged.unchecked(self._as_bytes(name, values.values), values.row_splits)
        shape = [-1 if size is None else size for size in values.shape[1:]]
        self.note(f"{name!r} is stored as the bytes of {values.dtype.name}, shape {shape}. Use fl.io.decode_raw.")
        little = values.dtype.newbyteorder("<")
        return object_array([np.asarray(row, little).tobytes() for row in values])

    def _leaf(self, name: str, values: Array, shape: list[int]) -> Array:
        kind = values.dtype.kind
        if len(shape) > 1:
            self.note(f"{name!r} has shape {shape} and is stored flat. Give that shape when parsing.")
        if kind == "b":
            if values.size:
                self.note(f"{name!r} is boolean and is stored as 0 and 1.")
                return values.astype(np.int64)
        elif kind in "mM":
            self.note(f"{name!r} is {values.dtype.name} and is stored as int64 in that unit.")
            return values.astype(np.int64)
        elif kind == "f" and values.itemsize > 4:
            return self._narrowed(name, values)
        elif kind in "cV" or (kind == "u" and values.size and int(values.max()) >= 2**63):
            raise ValueError(f"{name!r} has {values.dtype.name} values that an Example cannot hold. {_keep(name)}")
        elif kind == "O" and any(value is None for value in values.flat):
            raise ValueError(f"{name!r} has a null in a list, and an Example cannot. Leave it out with --columns.")
        return values

    def _narrowed(self, name: str, values: Array) -> Array:
        with np.errstate(all="ignore"):
            narrow = values.astype(np.float32)
            changed = (narrow != values) & ~np.isnan(values)
        before, after = values[changed], narrow[changed]
        if np.isinf(after).any():
            raise ValueError(f"{name!r} holds {before[np.isinf(after)][0]}, which is beyond float32. {_keep(name)}")
        seen = self._rounding.setdefault(name, _Rounding())
        seen.values += values.size
        seen.changed += len(before)
        if len(before):
            errors = np.abs((after - before) / before)
            if errors[worst := errors.argmax()] > seen.worst:
                seen.worst, seen.example = float(errors[worst]), f"{before[worst]} to {float(after[worst]):.10g}"
        return narrow


def _keep(name: str) -> str:
    return f"Pass --raw {name!r} to store its bytes."


def _entries(name: str, column: Column, rows: int) -> list[bytes]:
    """For each row, this column's entry in the map of features or of feature lists, or nothing."""
    values, present = column
    if column.is_list:
        section, records = FEATURE_LISTS, [encode_sequence_example(None, {name: steps}) for steps in values]
    else:
        section, records = FEATURES, encode_chunk(Columns({name: values}, len(values)))
    entries = [b""] * rows
    for row, record in zip(range(rows) if present is None else np.flatnonzero(present).tolist(), records):
        entries[row] = messages_in(record, section)[0]
    return entries
