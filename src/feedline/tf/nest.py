"""`tf.nest`. Here a list is a branch, and a dict's leaves go in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from typing import Any

from feedline.elements.structure import rebuild
from feedline.tf._core import missing

__all__ = ["flatten", "is_nested", "map_structure", "pack_sequence_as"]
__getattr__ = missing(__name__, "a comprehension")


def is_nested(seq: Any) -> bool:
    return isinstance(seq, (list, tuple, Mapping))


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    if not is_nested(structure):
        return [structure]
    parts = [structure[key] for key in sorted(structure)] if isinstance(structure, Mapping) else structure
    return [leaf for part in parts for leaf in flatten(part)]


def _packed(structure: Any, found: Iterator[Any]) -> Any:
    if isinstance(structure, Mapping):
        parts = {key: _packed(structure[key], found) for key in sorted(structure)}
        return {key: parts[key] for key in structure}
    if not is_nested(structure):
        return next(found)
    items = [_packed(part, found) for part in structure]
    return items if isinstance(structure, list) else rebuild(structure, items)


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    if len(flat_sequence) != (count := len(flatten(structure))):
        raise ValueError(f"The structure has {count} leaves, but {len(flat_sequence)} are given.")
    return _packed(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any, **options: Any) -> Any:
    first, *others = structure
    for other in others:
        if _packed(other, repeat(None)) != _packed(first, repeat(None)):
            raise ValueError("The structures differ in their keys or nesting.")
    return _packed(first, iter([func(*group) for group in zip(*map(flatten, structure))]))
