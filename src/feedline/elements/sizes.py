"""Estimates of the memory that elements hold, for the budget."""

from __future__ import annotations

import sys
from collections.abc import Collection
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from feedline.elements.kinds import Kind, dict_of, is_ours, kind_of, slots_of
from feedline.elements.ragged import Ragged
from feedline.elements.structure import is_branch
from feedline.elements.tensors import form_of, parts_of, size_of_numbers

# A list's size is estimated from this many of its items, so that the cost does not grow with the chunk.
_SAMPLES = 8
# A dict inside an object may be a vocabulary, so only this many entries are measured.
_ENTRIES = 64
_DEEPEST = 32
_MOST_CONTAINERS = 4096
# Chunks and their slices each refer to an element. What has more references than this is shared between elements.
_FEW_REFERENCES = 6
_REFERENCE = 8
_NUMBER = 32
_NUMBER_TYPES = frozenset({int, float, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")})


def size_of(value: Any) -> int:
    """An estimate of the bytes that an element, or a tree of columns, holds.

    An object that something else keeps alive, such as a tokenizer in each element, counts as a reference.
    """
    return _NUMBER if type(value) in _NUMBER_TYPES else _Meter().size(value, 1, 0, False)


def sampled_size(items: list[Any]) -> int:
    return _Meter().sampled(items, 0, False)


class _Meter:
    """Measures one value. `references` is a value's reference count, and `inside` says that an object holds it."""

    __slots__ = ("_left", "_open")

    def __init__(self) -> None:
        self._left = _MOST_CONTAINERS
        self._open: list[int] = []

    def size(self, value: Any, references: int, depth: int, inside: bool) -> int:
        if inside and references > _FEW_REFERENCES:
            return _REFERENCE
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            return value.nbytes
        if isinstance(value, (bytes, str)):
            return len(value) + 48
        if isinstance(value, (int, float, np.generic)):
            return _NUMBER
        if depth > _DEEPEST or not self._left or id(value) in self._open:
            return _REFERENCE
        self._left -= 1
        self._open.append(id(value))
        size = self._contents(value, references, depth + 1, inside)
        self._open.pop()
        return size

    def _contents(self, value: Any, references: int, depth: int, inside: bool) -> int:
        # Other mappings are not walked, since they may read their values from a file.
        if isinstance(value, (tuple, dict)):
            children = value.values() if isinstance(value, dict) else value
            if not inside:
                return 64 + self._total(children, 0, depth, False)
            some = list(islice(children, _ENTRIES))  # Another thread may be changing the object.
            return 64 + self._total(some, 1, depth, True) * len(children) // max(1, len(some))
        if isinstance(value, np.ndarray):
            return self.sampled(value.reshape(-1), depth, inside)
        if isinstance(value, list):
            return self.sampled(value, depth, inside)
        if isinstance(value, Ragged):
            return self._total((value.values, value.row_splits), 1, depth, False)
        kind = kind_of(type(value))
        if kind is Kind.TENSOR:
            return _tensor_size(value)
        if form_of(value):
            return size_of_numbers(value) or self._total(parts_of(value), 1, depth, False)
        size = _stated_size(value)
        if size is not None:
            return size
        # An object in a branch or an attribute has one reference, unless something else holds it too.
        shared = references > (_FEW_REFERENCES if kind is Kind.RECORD else 1)
        if shared or is_ours(type(value)) or isinstance(value, (type, ModuleType, FunctionType)):
            return sys.getsizeof(value)
        attributes = [*(dict_of(value) or {}).values(), *(item for _, item in slots_of(value))]
        return sys.getsizeof(value) + self._total(attributes, 1, depth, True)

    def _total(self, children: Collection[Any], spare: int, depth: int, inside: bool) -> int:
        """Sums the children's sizes. `spare` is how many references to each child the measuring itself accounts for."""
        counts = list(map(sys.getrefcount, children))
        total, array = 0, None if inside else np.ndarray
        for child, count in zip(children, counts):
            cls = type(child)
            if cls in _NUMBER_TYPES:  # The usual leaves are not worth a call.
                total += _NUMBER
            elif cls is array and not child.dtype.hasobject:
                total += child.nbytes
            else:
                total += self.size(child, count - 1 - spare, depth, inside)
        return total

    def sampled(self, items: Any, depth: int, inside: bool) -> int:
        count = len(items)
        if not count:
            return 0
        # Branches are slow to measure, and vary less in size than strings do.
        samples = 2 if is_branch(items[0]) else _SAMPLES
        sample = items[:: -(-count // samples)]
        # The list may be one of several chunks that have these elements.
        return self._total(sample, 1 if inside else _FEW_REFERENCES, depth, inside) * count // len(sample)


def _stated_size(value: Any) -> int | None:
    try:
        size = getattr(value, "nbytes", None)
        if isinstance(size, int):
            return size
        if hasattr(type(value), "getbands"):  # A Pillow image keeps its pixels where `getsizeof` does not look.
            return int(value.width * value.height * 4)
    except Exception:  # A user's `__getattr__` may raise anything, and an estimate must not fail the pipeline.
        pass
    return None


def _tensor_size(tensor: Any) -> int:
    size = _stated_size(tensor)
    if size is not None:
        return size
    try:  # A sparse tensor has up to one index on each axis for each value.
        values = tensor._values() if tensor.is_sparse else tensor.values()
        return int(values.nbytes + 8 * tensor.ndim * len(values))
    except Exception:
        return sys.getsizeof(tensor)
