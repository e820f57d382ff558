"""`tf.ragged`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import RaggedTensor, array, missing, op

__all__ = ["boolean_mask", "constant", "map_flat_values"]
__getattr__ = missing(__name__, "a ragged tensor's values and row_splits, or to_tensor()")


def _is_row(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or np.ndim(value) > 0


@op
def constant(pylist: Any, dtype: Any = None, ragged_rank: int | None = None) -> Any:
    if ragged_rank == 0 or not (_is_row(pylist) and any(map(_is_row, pylist))):
        return array(pylist, dtype)
    values = constant([value for row in pylist for value in row], dtype, ragged_rank and ragged_rank - 1)
    return RaggedTensor.from_row_lengths(values, list(map(len, pylist)))


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def flat(value: Any) -> Any:
        return getattr(value, "flat_values", value)

    result = op(*map(flat, args), **{key: flat(value) for key, value in kwargs.items()})
    rows = [value for value in (*args, *kwargs.values()) if isinstance(value, RaggedTensor)]
    return rows[0].with_flat_values(result) if rows else result


@op
def boolean_mask(data: Any, mask: Any) -> Any:
    """Keeps the values where `mask` is true. With a mask of two or more axes, every row stays, even if it is empty."""
    if len(mask.shape if isinstance(mask, RaggedTensor) else array(mask).shape) > 1:
        rows = [boolean_mask(*pair) for pair in zip(data, mask, strict=True)]
        return RaggedTensor.from_row_lengths(np.concatenate(list(map(array, rows))), list(map(len, rows)))
    return (data.ragged if isinstance(data, RaggedTensor) else array(data))[array(mask, "bool")]
