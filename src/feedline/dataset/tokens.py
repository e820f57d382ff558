"""What language models need beside the methods of a dataset."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.dataset import arguments as check
from feedline.engine.origin import Origin
from feedline.storage.failures import reading


class TokenDataset(Dataset):
    """Windows of `length` tokens from flat files, as 1-D arrays in the files' dtype, with random access.

    `files` are paths, globs, URLs or shard specs of `.npy` files, Megatron's `.bin` files with their `.idx` beside
    them, llm.c's `.bin` files, or raw files such as nanoGPT's. Only raw files need `dtype`. A window begins every
    `stride` tokens, by default every `length`. None spans two files, so a short tail of each is left out. `name` labels
    the stage in reports and errors.

    >>> np.arange(8, dtype=np.uint16).tofile("train.bin")
    >>> [window.tolist() for window in fl.TokenDataset("train.bin", 4, dtype="uint16", stride=3)]
    [[0, 1, 2, 3], [3, 4, 5, 6]]
    """

    def __init__(
        self, files: Any, length: int, *, dtype: Any = None, stride: int | None = None, name: str | None = None
    ) -> None:
        from feedline.formats.tokens.layout import token_files
        from feedline.formats.tokens.windows import WindowTable
        from feedline.stages.tokens import TokenWindows

        if isinstance(files, Dataset):
            raise TypeError("TokenDataset must know its files beforehand. Pass a glob or a list, and then shuffle().")
        length = check.whole("length", length, 1)
        stride = length if stride is None else check.whole("stride", stride, 1)
        dtype = None if dtype is None else np.dtype(dtype)
        if dtype is not None and dtype.kind not in "iu":
            raise TypeError(f"dtype must be an integer type, not {dtype}.")
        with reading():  # Inside `interleave`, this runs behind `ignore_errors`.
            found = token_files(files, dtype)
        origin = Origin("TokenDataset", name, files=len(found), length=length, stride=stride != length and stride)
        super().__init__(TokenWindows(origin, WindowTable(found, length, stride)))


def cu_seqlens(position_ids: Any) -> tuple[Any, int]:
    """The offsets of the sequences in a packed batch, and the longest length, as variable-length attention takes them.

    `position_ids` is one row or a batch of rows, as a NumPy array or a torch tensor. A sequence begins with each row
    and at each position 0, so each token of padding is one. The offsets count through the flattened batch and end with
    its size. They are int32, and for a tensor they are a tensor on its device.

    >>> fl.cu_seqlens([[0, 1, 2, 0], [0, 1, 0, 1]])
    (array([0, 3, 4, 6, 8], dtype=int32), 3)
    """
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(position_ids, torch.Tensor)
    positions = position_ids.numpy(force=True) if is_tensor else np.asarray(position_ids)
    if positions.ndim not in (1, 2) or (positions.size and positions.dtype.kind not in "iu"):
        raise ValueError(
            f"position_ids must be integers with one or two axes, not {positions.dtype} of shape {positions.shape}."
        )
    begins = positions == 0
    begins[..., :1] = True
    offsets = np.append(np.flatnonzero(begins), positions.size).astype(np.int32)
    longest = int(np.diff(offsets).max(initial=0))
    return (torch.from_numpy(offsets).to(position_ids.device) if torch and is_tensor else offsets), longest
