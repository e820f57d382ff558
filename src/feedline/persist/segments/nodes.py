"""Reads values out of a segment's payload. Every size is checked before anything is allocated for it."""

from __future__ import annotations

import functools
import math
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, cast

import numpy as np

from feedline.elements.chunk import Columns
from feedline.elements.ragged import Array, Indices, Ragged, expand_ranges, splits_of
from feedline.elements.spec import object_array
from feedline.elements.structure import Json
from feedline.elements.tensors import FORMS, from_parts
from feedline.persist.segments.dtypes import parse_dtype

ALIGNMENT = 16
INTEGER_WIDTHS = (0, 1, 2, 4, 8, 16, 32, 64)
MAX_DEPTH = 32
# Values such as None take no space, so without a limit a tiny file could claim to hold any number of them.
FREE_VALUES = 1 << 20
VALUES_PER_BYTE = 8
# From this many items on, copying a run as a slice is faster than indexing each item.
_LONG_RUN = 64


class Selection:
    """Runs of rows. Without `stops`, each run is one row."""

    def __init__(self, starts: Indices, stops: Indices | None = None) -> None:
        self.starts, self.stops = starts, stops
        self.size = len(starts) if stops is None else int((stops - starts).sum())

    @classmethod
    def span(cls, start: int, stop: int) -> Selection:
        return cls(np.array([start], np.int64), np.array([stop], np.int64))

    @functools.cached_property
    def indices(self) -> Indices:
        return self.starts if self.stops is None else expand_ranges(self.starts, splits_of(self.stops - self.starts))

    def copy_from(self, array: Array) -> Array:
        if self.stops is not None and len(self.starts) == 1:
            return array[self.starts[0] : self.stops[0]].copy()
        if self.stops is not None and self.size > _LONG_RUN * len(self.starts):
            return np.concatenate(list(_slices(array, self.starts, self.stops)), dtype=array.dtype)
        return array.take(self.indices, axis=0)

    def inner(self, position_of: Callable[[Indices], Indices]) -> Selection:
        """The items that make up these rows, given where the items of each row begin."""
        return Selection(position_of(self.starts), position_of(self.starts + 1 if self.stops is None else self.stops))


def _slices(sequence: Any, starts: Indices, stops: Indices) -> Iterator[Any]:
    return map(sequence.__getitem__, map(slice, starts.tolist(), stops.tolist()))


def _split(sequence: Any, lengths: Indices) -> Iterator[Any]:
    splits = splits_of(lengths)
    return _slices(sequence, splits[:-1], splits[1:])


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _shape(description: Json) -> tuple[int, ...]:
    shape = tuple(description["shape"])
    _require(len(shape) < 64 and all(type(size) is int and 0 <= size < 2**63 for size in shape), "a shape is invalid")
    return shape


class Payload:
    """Hands out buffers one after another, so no byte serves two nodes."""

    def __init__(self, data: Array) -> None:
        self._data = data
        self._used = 0
        self._values_left = FREE_VALUES + VALUES_PER_BYTE * len(data)

    def buffer(self, size: int) -> Array:
        start = self._used
        _require(size <= len(self._data) - start, "a buffer runs past the end")
        self._used += size + -size % ALIGNMENT
        return self._data[start : start + size]

    def node(self, description: Json, count: int, *allowed: type[Node]) -> Any:
        self._values_left -= count
        _require(self._values_left >= 0, "it claims more values than its size allows")
        kind = _KINDS[description["kind"]]
        _require(not allowed or kind in allowed, "a node is of the wrong kind")
        return kind(description, count, self)

    def sizes(self, description: Json, count: int) -> Indices:
        sizes: Indices = self.node(description, count, _Integers).array(Selection.span(0, count))
        _require(sizes.min(initial=0) >= 0, "a length is negative")
        return sizes


class Node:
    """Values of one kind. A subclass gives `column` if it is `columnar`, and otherwise `values`. Both return copies."""

    columnar = False

    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        pass

    def column(self, rows: Selection) -> Any:
        raise NotImplementedError

    def values(self, rows: Selection) -> list[Any]:
        return Columns(self.column(rows), rows.size).rows()

    def mapped(self) -> Any:
        """Returns the columns as views of the mapped file, with `None` for each that is not stored as a plain array."""
        return None


class _Offsets:
    """Where the items of each row begin. This is all that an open segment keeps on the heap."""

    def __init__(self, lengths: Array) -> None:
        _require(lengths.sum(dtype=np.float64) < 2**53, "its lengths overflow")
        splits = splits_of(lengths)
        self.total = int(splits[-1])
        self._splits = splits.astype(np.uint32) if self.total < 2**32 else splits

    def __call__(self, rows: Indices) -> Indices:
        return self._splits.take(rows).astype(np.int64)

    def lengths(self, rows: Selection) -> Indices:
        return self(rows.indices + 1) - self(rows.indices)


class _Nones(Node):
    def values(self, rows: Selection) -> list[Any]:
        return [None] * rows.size


def _check_text(array: Array) -> None:
    """Raises if text has a code point beyond Unicode, from which NumPy would make a corrupt `str`."""
    for name in array.dtype.names or ():
        _check_text(array[name])
    if array.dtype.kind == "U" and array.nbytes:
        code_points = array[..., None].view(f"{array.dtype.str[0]}u4")
        _require(code_points.max() <= sys.maxunicode, "its text is not Unicode")


class _Dense(Node):
    columnar = True

    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        dtype, shape = parse_dtype(description["dtype"]), (count, *_shape(description))
        self._array: Array = np.ndarray(shape, dtype, payload.buffer(math.prod(shape) * dtype.itemsize))
        _check_text(self._array)

    def column(self, rows: Selection) -> Any:
        return rows.copy_from(self._array)

    def mapped(self) -> Any:
        return self._array


class _Integers(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._base, self._bits = np.int64(int(description["base"])), int(description["bits"])
        _require(self._bits in INTEGER_WIDTHS, "an integer width is invalid")
        self._packed = payload.buffer(-(-count * self._bits // 8)).view(f"<u{max(self._bits // 8, 1)}")

    def array(self, rows: Selection) -> Indices:
        if not self._bits:
            return np.full(rows.size, self._base)
        if self._bits >= 8:
            return rows.copy_from(self._packed).astype(np.int64) + self._base
        first_bits = rows.indices * self._bits
        distances: Indices = (self._packed.take(first_bits >> 3) >> (first_bits & 7)) & ((1 << self._bits) - 1)
        return distances + self._base

    def values(self, rows: Selection) -> list[Any]:
        values: list[Any] = self.array(rows).tolist()
        return values


class _Booleans(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._numbers = payload.node(description["values"], count, _Integers)

    def values(self, rows: Selection) -> list[Any]:
        return list(map(bool, self._numbers.values(rows)))


class _PythonNumbers(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        inner = description["values"]
        _require(not _shape(inner) and parse_dtype(inner["dtype"]).kind in "fc", "Python numbers are not numbers")
        self._numbers = payload.node(inner, count, _Dense)

    def values(self, rows: Selection) -> list[Any]:
        values: list[Any] = self._numbers.column(rows).tolist()
        return values


def _decode_text(buffers: Iterable[Any]) -> Iterable[Any]:
    return map(str, buffers, repeat("utf-8"), repeat("surrogatepass"))


_STRING_DECODERS: dict[str, Callable[[Iterable[Any]], Iterable[Any]]] = {
    "bytes": lambda buffers: map(memoryview.tobytes, buffers),
    "bytearray": lambda buffers: map(bytearray, buffers),
    "numpy_bytes": lambda buffers: map(np.bytes_, map(bytes, buffers)),
    "str": _decode_text,
    "numpy_str": lambda buffers: map(np.str_, _decode_text(buffers)),
    "int": lambda buffers: (int.from_bytes(buffer, "little", signed=True) for buffer in buffers),
}


class _Strings(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._decode = _STRING_DECODERS[description["type"]]
        self._offsets = _Offsets(payload.sizes(description["lengths"], count))
        self._data = payload.buffer(self._offsets.total).data

    def values(self, rows: Selection) -> list[Any]:
        return list(self._decode(_slices(self._data, self._offsets(rows.indices), self._offsets(rows.indices + 1))))


class _Objects(Node):
    columnar = True

    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._shape = _shape(description)
        self._size = math.prod(self._shape)
        self._items = payload.node(description["values"], count * self._size)

    def column(self, rows: Selection) -> Any:
        items = self._items.values(rows.inner(lambda row: row * self._size) if self._shape else rows)
        return object_array(items).reshape(rows.size, *self._shape)


class _Ragged(Node):
    columnar = True

    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._offsets = _Offsets(payload.sizes(description["lengths"], count))
        self._items = payload.node(description["values"], self._offsets.total, _Dense, _Objects, _Ragged)

    def column(self, rows: Selection) -> Any:
        return Ragged.unchecked(self._items.column(rows.inner(self._offsets)), splits_of(self._offsets.lengths(rows)))


class _Arrays(Node):
    """Arrays that differ in shape, or have no axes."""

    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        axes = [payload.sizes(axis, count) for axis in description["axes"]]
        self._shapes = np.array(axes, np.int64).reshape(len(axes), count).T.copy()
        _require(self._shapes.shape[1] <= 64 and self._shapes.max(initial=0) < 2**53, "a shape is invalid")
        with np.errstate(all="ignore"):  # `_Offsets` refuses a product that overflows.
            self._offsets = _Offsets(self._shapes.prod(axis=1, dtype=np.float64))
        _require(not _shape(description["values"]), "the items of arrays have a shape")
        self._items = payload.node(description["values"], self._offsets.total, _Dense, _Objects)

    def values(self, rows: Selection) -> list[Any]:
        flat = _split(self._items.column(rows.inner(self._offsets)), self._offsets.lengths(rows))
        return list(map(np.ndarray.reshape, flat, rows.copy_from(self._shapes).tolist()))


_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "dict": dict, "OrderedDict": OrderedDict}


class _Sequences(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._make = _CONTAINERS[description["type"]]
        self._offsets = _Offsets(payload.sizes(description["lengths"], count))
        self._items = payload.node(description["values"], self._offsets.total)

    def values(self, rows: Selection) -> list[Any]:
        items = self._items.values(rows.inner(self._offsets))
        return list(map(self._make, _split(items, self._offsets.lengths(rows))))


@functools.cache
def _named_tuple_type(name: str, fields: tuple[str, ...]) -> Any:
    """One class for each name and fields, so that the columns of different segments can be joined."""
    kind: Any = cast(Any, namedtuple)("Stored", fields, rename=True)
    kind.__name__ = kind.__qualname__ = name

    def reduce(self: tuple[Any, ...]) -> Any:
        return _named_tuple, (name, fields, tuple(self))

    kind.__reduce__ = reduce
    return kind


def _named_tuple(name: str, fields: tuple[str, ...], items: Iterable[Any]) -> Any:
    return _named_tuple_type(name, fields)._make(items)


class _Branch(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._children = [payload.node(child, count) for child in description["children"]]
        kind = description["type"]
        self.columnar = kind != "OrderedDict" and all(child.columnar for child in self._children)
        self._make: Callable[[Any], Any] = tuple
        if kind == "tuple":
            return
        keys = tuple(description["keys"])
        _require(len(keys) == len(set(keys)) == len(self._children), "keys and values do not match")
        if kind == "namedtuple":
            self._make = _named_tuple_type(description["name"], keys)._make
        else:
            make = {"dict": dict, "OrderedDict": OrderedDict}[kind]
            self._make = lambda items: make(zip(keys, items))

    def column(self, rows: Selection) -> Any:
        return self._make([child.column(rows) for child in self._children])

    def mapped(self) -> Any:
        return self._make([child.mapped() for child in self._children]) if self.columnar else None

    def values(self, rows: Selection) -> list[Any]:
        items = zip(*[child.values(rows) for child in self._children]) if self._children else repeat((), rows.size)
        return list(map(self._make, items))


class _Union(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        variants = description["variants"]
        tags = payload.sizes(description["tags"], count)
        _require(tags.max(initial=0) < len(variants), "a tag names no variant")
        counts = np.bincount(tags, minlength=len(variants))
        self._variants = [payload.node(variant, size) for variant, size in zip(variants, counts.tolist())]
        # Each row's place among the values of all the variants, taken in order.
        self._firsts = splits_of(counts)
        self._places = np.empty(count, np.min_scalar_type(count))
        self._places[np.argsort(tags, kind="stable")] = np.arange(count)

    def values(self, rows: Selection) -> list[Any]:
        places = rows.copy_from(self._places).astype(np.int64)
        order = np.argsort(places)
        places = places[order]
        bounds = np.searchsorted(places, self._firsts)
        values: list[Any] = []
        for tag in np.flatnonzero(np.diff(bounds)):
            values += self._variants[tag].values(Selection(places[bounds[tag] : bounds[tag + 1]] - self._firsts[tag]))
        return list(map(values.__getitem__, np.argsort(order).tolist()))


class _Tensors(Node):
    def __init__(self, description: Json, count: int, payload: Payload) -> None:
        self._form = description["type"]
        _require(self._form in FORMS, "a kind of tensor is unknown")
        self._parts = payload.node(description["values"], count)

    def values(self, rows: Selection) -> list[Any]:
        return [from_parts(self._form, parts) for parts in self._parts.values(rows)]


_KINDS: dict[str, type[Node]] = {
    "none": _Nones,
    "dense": _Dense,
    "int": _Integers,
    "bool": _Booleans,
    "python": _PythonNumbers,
    "strings": _Strings,
    "objects": _Objects,
    "ragged": _Ragged,
    "arrays": _Arrays,
    "sequences": _Sequences,
    "branch": _Branch,
    "union": _Union,
    "tensorflow": _Tensors,
}
