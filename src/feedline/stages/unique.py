"""`unique`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.ragged import Ragged
from feedline.elements.tensors import to_numpy
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output, Unary
from feedline.stages.sequential import by_element, judged


@tagged("unique")
class Unique(Unary):
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        seen: set[Any] = set()

        def is_new(element: Any) -> bool:
            before = len(seen)
            seen.add(_hashable(element))
            return len(seen) > before

        with ctx.open(self.input) as source:
            for piece, answers in judged(ctx, self, source, by_element(is_new)):
                yield piece.chunk.take(np.flatnonzero(answers)), None


_PLAIN = frozenset({int, bool, str, bytes, type(None)})


_NAN = object()


def _hashable(node: Any) -> Any:
    """Returns a key that is equal for equal values in the same structure, whatever their dtypes or order of keys."""
    if type(node) in _PLAIN:
        return node
    if isinstance(node, (float, complex, np.number)):
        return node if node == node else _NAN  # A set would tell one NaN from another by its address.
    if isinstance(node, tuple):
        return tuple, *map(_hashable, node)
    if isinstance(node, (list, Ragged)):
        return list, *map(_hashable, node)
    if isinstance(node, (dict, Mapping)):
        return frozenset(zip(node, map(_hashable, node.values()))), dict
    if isinstance(node, np.generic) and not isinstance(node, np.void):
        return node if node == node else _NAN
    if (converted := to_numpy(node)) is not node:
        return _hashable(converted)
    if not (hasattr(node, "__array__") and hasattr(node, "shape")):
        return node
    array = np.asarray(node)
    if array.ndim > 1:
        return (list, *map(_hashable, array)) if len(array) else (array.shape, list)
    if array.ndim and (array.dtype.kind in "biu" or (array.dtype.kind == "f" and not np.isnan(array).any())):
        return list, *array.tolist()
    return _hashable(array.tolist())
