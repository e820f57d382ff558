"""`tf.compat.v1.strings`."""

from __future__ import annotations

from typing import Any

from feedline.tf import strings as newer
from feedline.tf._core import RaggedTensor, array, missing
from feedline.tf.strings import *  # noqa: F403

__all__: list[str] = []
__all__ += newer.__all__
__getattr__ = missing(__name__, "the methods of bytes and str, or np.char")


def split(  # type: ignore[no-redef]
    input: Any = None, sep: Any = None, maxsplit: int = -1, result_type: str = "SparseTensor", source: Any = None
) -> Any:
    """Splits strings at `sep`, into a sparse tensor or, if `result_type` asks for it, a ragged one.

    A single string counts as a vector of one.
    """
    given = array(source if input is None else input, "string")
    rows: RaggedTensor = newer.split(given if given.ndim else given[None], sep, maxsplit)
    return rows if result_type == "RaggedTensor" else rows.to_sparse()
