"""Elements as trees: tuples and mappings are branches, and everything else, lists included, is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from feedline._native import example as kernels

Json = Any

# Asking whether a value is a `Mapping` is slow, so the usual leaves are not asked.
_LEAVES = frozenset({np.ndarray, bytes, str, int, float, bool, list, type(None), *np.sctypeDict.values()})
_BRANCHES = (dict, tuple, Mapping)


class StructureError(ValueError):
    """Elements that must share a structure do not."""


def is_branch(node: Any) -> bool:
    return type(node) not in _LEAVES and isinstance(node, _BRANCHES)


def rebuild(branch: Any, children: Iterable[Any]) -> Any:
    """A branch like `branch` that holds `children`. Any mapping comes back as a plain dict."""
    if not isinstance(branch, tuple):
        return dict(zip(branch, children))
    return type(branch)(*children) if hasattr(branch, "_fields") else tuple(children)


def leaves(tree: Any) -> list[Any]:
    if not is_branch(tree):
        return [tree]
    found: list[Any] = []
    for child in tree if isinstance(tree, tuple) else tree.values():
        if type(child) not in _LEAVES and isinstance(child, _BRANCHES):
            found += leaves(child)
        else:
            found.append(child)
    return found


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in _LEAVES:
        return function(tree)
    if isinstance(tree, (dict, Mapping)):
        return {
            key: function(child) if type(child) in _LEAVES else map_leaves(function, child)
            for key, child in tree.items()
        }
    if isinstance(tree, tuple):
        return rebuild(tree, [map_leaves(function, child) for child in tree])
    return function(tree)


def map_across(function: Callable[[Sequence[Any], str], Any], trees: Sequence[Any], path: str = "") -> Any:
    """Calls `function(leaves, path)` on the matching leaves of `trees`, and returns the results as one such tree."""
    first = trees[0]
    if not is_branch(first):
        return function(trees, path)
    family = tuple if isinstance(first, tuple) else Mapping
    if not all(issubclass(kind, family) for kind in set(map(type, trees))) or len(set(map(len, trees))) > 1:
        raise mismatch(trees, path)
    if isinstance(first, tuple):
        return rebuild(first, [map_across(function, group, f"{path}[{i}]") for i, group in enumerate(zip(*trees))])
    try:
        groups = {key: [tree[key] for tree in trees] for key in first}
    except KeyError:
        raise mismatch(trees, path) from None
    return {key: map_across(function, group, f"{path}[{key!r}]") for key, group in groups.items()}


def mismatch(trees: Sequence[Any], path: str) -> StructureError:
    first = _outline(trees[0])
    other = next(outline for outline in map(_outline, trees) if outline != first)
    return StructureError(
        f"Elements differ in structure{located(path)}: one is {first} and another is {other}. "
        "Give every element the same keys and nesting."
    )


def located(path: str) -> str:
    return f" at element{path}" if path else ""


def _outline(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"a dict with keys {sorted(node, key=repr)}"
    return f"a tuple of {len(node)}" if isinstance(node, tuple) else "a single value"


def transpose(tree: Any, count: int, split: Callable[[Any], Iterable[Any]]) -> Iterable[Any]:
    """Turns a tree of sequences into `count` trees. `split` yields the items of one leaf."""
    if not is_branch(tree):
        return split(tree)
    if not isinstance(tree, tuple):
        return kernels.unstack_dicts({key: transpose(child, count, split) for key, child in tree.items()}, count)
    children = [transpose(child, count, split) for child in tree]
    rows: Iterable[tuple[Any, ...]] = zip(*children) if children else repeat((), count)
    return map(tree._make, rows) if hasattr(tree, "_make") else rows
