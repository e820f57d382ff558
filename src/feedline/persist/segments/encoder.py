"""Lays elements out as a tree of typed nodes, each of which holds one value for every row that reaches it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from feedline.elements.chunk import STRING_TYPES
from feedline.elements.columnar import row_layout
from feedline.elements.ragged import Array, Ragged, VarLenArray, join
from feedline.elements.structure import Json
from feedline.elements.tensors import form_of, parts_of
from feedline.persist.segments.dtypes import describe_dtype
from feedline.persist.segments.nodes import ALIGNMENT, INTEGER_WIDTHS, MAX_DEPTH

# Dicts with more sets of keys than this are stored as pairs, or each set would add its own nodes to the header.
_MAX_KEY_SETS = 16
_STRING_ENCODERS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    bytes: ("bytes", bytes),
    bytearray: ("bytearray", bytes),
    np.bytes_: ("numpy_bytes", lambda value: b"".join([value])),
    str: ("str", lambda value: value.encode("utf-8", "surrogatepass")),
    np.str_: ("numpy_str", lambda value: value.encode("utf-8", "surrogatepass")),
    int: ("int", lambda value: value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)),
}


class UnstorableError(TypeError):
    """An element holds something that a segment cannot give back exactly."""


def _unstorable(what: str, place: Sequence[str]) -> UnstorableError:
    return UnstorableError(
        f"Cannot store {what} at element{''.join(place)}. Convert it first to NumPy arrays, bytes, strings, numbers or "
        "None, in lists, tuples, or dicts with str or int keys."
    )


class Encoder:
    """Each method returns a node's description, and adds its buffers to `pieces` in the order that they are read."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0
        self.value_count = 0
        self._place: list[str] = []

    def add_buffer(self, array: Array) -> None:
        if array.nbytes:
            self.pieces.append(array.ravel().view(np.uint8).data)
            gap = -array.nbytes % ALIGNMENT
            if gap:
                self.pieces.append(memoryview(bytes(gap)))
            self.size += array.nbytes + gap

    def column(self, column: Any, count: int) -> Json:
        """Encodes a leaf of `Columns`, or a tree of leaves."""
        if isinstance(column, (tuple, dict)):
            return self._branch(column, count, lambda key: self.column(column[key], count))
        if isinstance(column, Ragged):
            lengths = self._integers(column.row_lengths())
            values = self._within("[...]", lambda: self.column(column.values, len(column.values)))
            return self._node("ragged", count, lengths=lengths, values=values)
        if column.dtype == object:
            return self._node("objects", count, shape=column.shape[1:], values=self._values(column.ravel().tolist()))
        try:
            dtype = describe_dtype(column.dtype)
        except ValueError:
            raise _unstorable(f"an array of {column.dtype}", self._place) from None
        self.add_buffer(np.asarray(column))
        return self._node("dense", count, dtype=dtype, shape=column.shape[1:])

    def rows(self, values: Sequence[Any]) -> Json:
        """Encodes a sequence of any values. They are read back as a column where that loses nothing."""
        if values and set(map(type, values)) <= STRING_TYPES:
            return self._node("objects", len(values), shape=(), values=self._values(values))
        return self._values(values)

    def _node(self, kind: str, count: int, **details: Json) -> Json:
        self.value_count += count
        return {"kind": kind, **details}

    def _within(self, step: str, encode: Callable[[], Json]) -> Json:
        if len(self._place) == MAX_DEPTH:
            raise _unstorable(f"a value nested more than {MAX_DEPTH} deep", self._place)
        self._place.append(step)
        node = encode()
        self._place.pop()
        return node

    def _values(self, values: Sequence[Any]) -> Json:
        if not values:
            return self._node("none", 0)
        variants = _variants(values)
        if len(set(variants)) == 1:
            return self._alike(values)
        groups: dict[Any, list[Any]] = {}
        for variant, value in zip(variants, values):
            groups.setdefault(variant, []).append(value)
        numbers = {variant: number for number, variant in enumerate(groups)}
        tags = self._integers(list(map(numbers.__getitem__, variants)))
        return self._node("union", len(values), tags=tags, variants=list(map(self._alike, groups.values())))

    def _alike(self, values: Sequence[Any]) -> Json:
        first, count = values[0], len(values)
        kind = type(first)
        if first is None:
            return self._node("none", count)
        if kind is int and min(values) >= -(2**63) and max(values) < 2**63:
            return self._integers(values)
        if kind is bool:
            return self._node("bool", count, values=self._integers(values))
        if kind in (float, complex):
            return self._node("python", count, values=self.column(np.array(values, kind), count))
        if kind in _STRING_ENCODERS:
            return self._strings(values, *_STRING_ENCODERS[kind])
        if kind in (np.ndarray, np.memmap):
            return self._within("", lambda: self._arrays(values)) if first.dtype == object else self._arrays(values)
        if kind in (VarLenArray, Ragged) and row_layout(first):
            splits = np.cumsum([0, *map(len, values)])
            return self.column(Ragged.unchecked(join(values), splits), count)
        if isinstance(first, np.generic) and first.dtype.type is kind:
            return self.column(np.array(values, first.dtype), count)
        if kind in (list, tuple, dict, OrderedDict) or (isinstance(first, tuple) and hasattr(kind, "_fields")):
            return self._containers(values)
        if isinstance(first, Mapping) and not isinstance(first, dict):
            return self._containers(list(map(dict, values)))
        if form := form_of(first):
            return self._node("tensorflow", count, type=form, values=self._values(list(map(parts_of, values))))
        raise _unstorable(f"a {kind.__module__}.{kind.__qualname__}".replace("builtins.", ""), self._place)

    def _integers(self, values: Any) -> Json:
        """Encodes integers as offsets from the smallest, in as few bits as hold them all."""
        array = np.asarray(values, np.int64)
        base, most = (int(array.min()), int(array.max())) if len(array) else (0, 0)
        bits = next(width for width in INTEGER_WIDTHS if most - base < 1 << width)
        distances = array - np.int64(base)
        if bits >= 8:
            self.add_buffer(distances.astype(f"<u{bits // 8}"))
        elif bits:
            digits = np.unpackbits(distances.astype(np.uint8)[:, None], axis=1, count=bits, bitorder="little")
            self.add_buffer(np.packbits(digits, bitorder="little"))
        return self._node("int", len(array), base=base, bits=bits)

    def _strings(self, values: Sequence[Any], name: str, encode: Callable[[Any], bytes]) -> Json:
        encoded = list(map(encode, values))
        lengths = self._integers(list(map(len, encoded)))
        self.add_buffer(np.frombuffer(b"".join(encoded), np.uint8))
        return self._node("strings", len(values), type=name, lengths=lengths)

    def _arrays(self, arrays: Sequence[Array]) -> Json:
        count, shapes = len(arrays), list(map(attrgetter("shape"), arrays))
        if shapes[0] and len(set(shapes)) == 1:
            return self.column(join(arrays).reshape(count, *shapes[0]), count)
        axes = list(map(self._integers, np.array(shapes, np.int64).T))
        flat = join([array.ravel() for array in arrays])
        return self._node("arrays", count, axes=axes, values=self.column(flat, len(flat)))

    def _containers(self, values: Sequence[Any]) -> Json:
        first, count = values[0], len(values)
        outlines = set(map(tuple if isinstance(first, dict) else len, values))
        if isinstance(first, dict):
            self._check_keys(chain.from_iterable(values))
        if not isinstance(first, list) and len(outlines) == 1:
            return self._branch(first, count, lambda key: self.rows(list(map(itemgetter(key), values))))
        lengths = self._integers(list(map(len, values)))
        items = list(chain.from_iterable([value.items() for value in values] if isinstance(first, dict) else values))
        inner = self._within("[...]", lambda: self._values(items))
        return self._node("sequences", count, type=type(first).__name__, lengths=lengths, values=inner)

    def _branch(self, branch: Any, count: int, encode_child: Callable[[Any], Json]) -> Json:
        details: Json = {"type": "tuple"}
        keys: Any = range(len(branch))
        if isinstance(branch, dict):
            self._check_keys(branch)
            keys = list(branch)
            details = {"type": "OrderedDict" if type(branch) is OrderedDict else "dict", "keys": keys}
        elif hasattr(branch, "_fields"):
            details = {"type": "namedtuple", "name": type(branch).__name__, "keys": branch._fields}
        children = [self._within(f"[{key!r}]", lambda key=key: encode_child(key)) for key in keys]  # type: ignore[misc]
        return self._node("branch", count, **details, children=children)

    def _check_keys(self, keys: Any) -> None:
        for kind in set(map(type, keys)) - {str, int}:
            raise _unstorable(f"a dict key of type {kind.__name__}", self._place)


def _variants(values: Sequence[Any]) -> Sequence[Any]:
    """Returns a key for each value. Values with equal keys can share a node."""
    kinds = list(map(type, values))
    tellers = {kind: _teller(kind, values) for kind in set(kinds)}
    if not any(tellers.values()):
        return kinds
    if len(tellers) == 1:
        return list(map(tellers[kinds[0]], values))
    return [(kind, tellers[kind] and tellers[kind](value)) for kind, value in zip(kinds, values)]


def _teller(kind: type, values: Sequence[Any]) -> Any:
    """Returns a key function that groups the values of this type by node, or `None` if they can all share one."""
    if kind in (VarLenArray, Ragged):
        return row_layout
    if issubclass(kind, np.ndarray):
        return attrgetter("dtype", "ndim")
    if kind in (np.datetime64, np.timedelta64, np.void, np.record):
        return attrgetter("dtype")
    if issubclass(kind, dict) and len({tuple(value) for value in values if type(value) is kind}) <= _MAX_KEY_SETS:
        return tuple
    return None
