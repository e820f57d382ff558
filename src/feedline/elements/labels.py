"""How `labels` beside `input_ids` are padded: with the value that a loss leaves out, and never with a real token."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.elements.spec import ArraySpec, rough_array
from feedline.elements.structure import is_branch, map_across

INPUT_IDS, LABELS, POSITION_IDS = "input_ids", "labels", "position_ids"
IGNORED = -100  # The default `ignore_index` of PyTorch's cross entropy.


def label_paths(tree: Any, given: Any, path: str = "") -> set[str]:
    """Returns the paths of the labels in `tree` for which the `given` padding values set nothing.

    A single value for all keys is taken for the padding token, so it applies to labels only if it is negative.
    """
    found: set[str] = set()
    if not is_branch(tree):
        return found
    by_key = dict(enumerate(given)) if isinstance(given, (tuple, list)) else given
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        own = by_key.get(key) if isinstance(by_key, Mapping) else given
        if is_branch(child):
            found |= label_paths(child, own, f"{path}[{key!r}]")
        elif key == LABELS and INPUT_IDS in tree:
            is_token = not isinstance(by_key, Mapping) and isinstance(own, (int, np.integer)) and own >= 0
            found |= {f"{path}[{key!r}]"} if own is None or is_token else set()
    return found


def as_labels(leaves: Sequence[Any], otherwise: Any, batched: bool) -> tuple[Sequence[Any], Any]:
    """Returns the leaves and their padding value: `IGNORED` for sequences of integers, and else `otherwise`."""
    arrays = (leaf if isinstance(leaf, Ragged) else rough_array(leaf) for leaf in leaves)
    first = next((array for array in arrays if array.shape != (0,)), None)
    if first is not None and (first.dtype.kind not in "iu" or len(first.shape) <= batched):
        return leaves, otherwise
    return list(map(_signed, leaves)), IGNORED


def _signed(leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        return Ragged.unchecked(_signed(leaf.values), leaf.row_splits)
    return leaf.astype(np.int64) if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "u" else leaf


def with_signed_labels(spec: Any, given: Any) -> Any:
    paths = label_paths(spec, given)

    def signed(found: Sequence[ArraySpec], path: str) -> ArraySpec:
        (leaf,) = found
        widens = path in paths and leaf.shape != () and np.dtype(leaf.dtype).kind == "u"
        return ArraySpec(leaf.shape, np.int64, leaf.ragged) if widens else leaf

    return map_across(signed, [spec])
