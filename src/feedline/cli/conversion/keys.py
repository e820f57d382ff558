"""Flattens dicts, and finds what feature each of their keys makes."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.cli.conversion.encoder import Column
from feedline.cli.records.values import BASE64_KEY
from feedline.elements.ragged import Array, Ragged, splits_of
from feedline.elements.spec import object_array

_INT64 = range(-(2**63), 2**63)
_STORABLE = {int, float, bool, str, bytes, list}


def as_bytes(value: Any) -> bytes | None:
    """The bytes that this value spells in base64, if it does."""
    if isinstance(value, dict) and len(value) == 1 and isinstance(text := value.get(BASE64_KEY), str):
        return base64.b64decode(text, validate=True)
    return None


def as_json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def way_out(key: str) -> str:
    return f"Pass dtypes={{{key!r}: str}} to store it as JSON text, or leave it out with columns=."


def flattened(key: str, value: Any, as_text: set[str]) -> Iterator[tuple[str, Any]]:
    """Dotted keys with values or lists of values. A list of objects becomes a list for each of their keys."""
    if value is None:
        return
    if key in as_text:
        yield key, as_json_text(value)
    elif (data := as_bytes(value)) is not None:
        yield key, data
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from flattened(f"{key}.{name}", inner, as_text)
    elif isinstance(value, list) and not set(map(type, value)) <= {int, float, str, bool, bytes}:
        items = [dict(flattened(key, item, as_text)) for item in value]
        if not items[0] or any(item.keys() != items[0].keys() for item in items):
            raise ValueError(f"the items of {key!r} are null or differ in their keys. {way_out(key)}")
        yield from ((name, [item[name] for item in items]) for name in items[0])
    else:
        yield key, value


def _items(value: Any) -> tuple[list[Any], int, tuple[int, ...] | None]:
    """The leaves of nested lists, their depth, and their shape if they have one."""
    leaves, depth, shape, even = [value], 0, [], True
    while leaves and all(type(leaf) is list for leaf in leaves):
        even = even and len(set(map(len, leaves))) == 1
        shape.append(len(leaves[0]))
        leaves, depth = [item for leaf in leaves for item in leaf], depth + 1
    return leaves, depth, tuple(shape) if even else None


@dataclass
class KeyType:
    """What the values of one key have in common."""

    key: str
    is_list: bool = False  # Known to be a feature list.
    types: set[type] = field(default_factory=set)
    depths: set[int] = field(default_factory=set)
    shapes: set[tuple[int, ...] | None] = field(default_factory=set)  # Two are enough to know that they vary.

    def learn(self, value: Any) -> None:
        leaves, depth, shape = _items(value) if type(value) is list else ([value], 0, ())
        types = set(map(type, leaves))
        if odd := types - _STORABLE:
            raise ValueError(f"{self.key!r} is a {odd.pop().__name__}, but an Example holds only numbers and strings.")
        self.types |= types
        if leaves or depth > 1:
            self.depths.add(depth)
        if len(self.shapes) < 2:
            self.shapes.add(shape)
        if list in types or (len(self.depths) > 1 and max(self.depths) > 1):
            raise ValueError(f"{self.key!r} has lists of different depths. {way_out(self.key)}")
        if self.types & {str, bytes} and self.types - {str, bytes}:
            raise ValueError(f"{self.key!r} is text in one place and a number in another. {way_out(self.key)}")
        if int in types and not all(leaf in _INT64 for leaf in leaves if type(leaf) is int):
            raise ValueError(f"{self.key!r} has an integer beyond the range of int64. {way_out(self.key)}")
        if max(self.depths, default=0) > 2 and not self._has_shape:
            raise ValueError(f"{self.key!r} has lists three deep that vary in length. {way_out(self.key)}")
        if self.is_list and (self.depths - {2} or type(value) is not list):
            raise ValueError(f"the feature list {self.key!r} must be a list of lists.")
        if str in types:
            "".join(leaf for leaf in leaves if type(leaf) is str).encode()  # JSON can spell half a surrogate pair.

    @property
    def _has_shape(self) -> bool:
        return len(self.shapes) == 1 and None not in self.shapes

    def column(self, rows: list[dict[str, Any]]) -> Column:
        present = np.array([self.key in row for row in rows])
        values = [row[self.key] for row in rows if self.key in row]
        nested = max(self.depths, default=0) > 1
        if self.is_list or (nested and not self._has_shape):
            steps = self._ragged([step for value in values for step in value])
            return Column(Ragged(steps, splits_of(list(map(len, values)))), present)
        if nested:
            flat = self._array([leaf for value in values for leaf in _items(value)[0]])
            return Column(flat.reshape(len(values), *next(iter(self.shapes)) or ()), present)
        if self.shapes == {()}:
            return Column(self._array(values), present)
        return Column(self._ragged([value if type(value) is list else [value] for value in values]), present)

    def _ragged(self, lists: list[list[Any]]) -> Ragged:
        return Ragged(self._array([leaf for row in lists for leaf in row]), splits_of(list(map(len, lists))))

    def _array(self, leaves: list[Any]) -> Array:
        if self.types & {str, bytes}:
            return object_array(leaves)
        if self.types <= {bool}:
            return np.array(leaves, bool) if leaves or not self.types else np.empty(0, np.int64)
        return np.array(leaves, np.float64 if float in self.types else np.int64)


@dataclass
class ArrayType:
    """What the NumPy numbers of one key have in common. They keep their dtype, for `--raw`."""

    key: str
    dtype: np.dtype
    shapes: set[tuple[int, ...] | None] = field(default_factory=set)  # Two are enough to know that they vary.

    def learn(self, value: Any) -> None:
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            raise ValueError(f"{self.key!r} is text in one place and a number in another.")
        first = next(iter(self.shapes), None)
        if first is not None and (len(first), first[1:]) != (array.ndim, array.shape[1:]):
            raise ValueError(
                f"{self.key!r} has the shapes {first} and {array.shape}, but only the first axis may vary. "
                "Yield it flat, with its shape under another key."
            )
        if len(self.shapes) < 2:
            self.shapes.add(array.shape)
        if array.size:
            self.dtype = np.result_type(self.dtype, array.dtype)

    def column(self, rows: list[dict[str, Any]]) -> Column:
        present = np.array([self.key in row for row in rows])
        values = [np.asarray(row[self.key], self.dtype) for row in rows if self.key in row]
        if len(self.shapes) == 1:
            return Column(np.stack(values), present)
        return Column(Ragged(np.concatenate(values), splits_of(list(map(len, values)))), present)


def type_for(key: str, value: Any, is_list: bool) -> KeyType | ArrayType:
    """Chooses the kind of type for a key from its first value."""
    return ArrayType(key, value.dtype) if isinstance(value, np.ndarray | np.generic) else KeyType(key, is_list)
