"""Elements of either library in one form that `==` compares."""

import numpy as np

from feedline.elements.structure import map_leaves


def plain(element):
    def describe(leaf):
        if hasattr(leaf, "row_splits"):
            return ["ragged", np.asarray(leaf.values).dtype.name, leaf.to_list()]
        value = leaf.numpy() if hasattr(leaf, "numpy") else leaf
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        return [array.dtype.name, array.shape, array.tolist()]

    return map_leaves(describe, element)
