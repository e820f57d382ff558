"""`TokenDataset` and `cu_seqlens`, for language models."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.dataset import arguments as check
from feedline.engine.origin import Origin


class TokenDataset(Dataset):
    """Reads files of token ids as windows of a fixed length, for training a language model.

    Each window is a 1-D array in the files' dtype. There is random access, so `ds[i]` and a full `shuffle()` work. No
    window spans two files, so a few tokens at the end of each file may be left out.

    Args:
        files: A path, a glob pattern or a URL, or a list of those. Numbered shards can be written as for the other
            readers. The files may be `.npy` files, Megatron's `.bin` files with their `.idx` files beside them, llm.c's
            `.bin` files, or raw files of tokens such as nanoGPT's.
        length: The number of tokens in each window.
        dtype: The integer type of the tokens, such as `"uint16"`. Only raw files need it, since the others record it.
        stride: How many tokens to move forward from one window to the next. By default, `length`, so that windows do
            not overlap.
        name: A label for this stage in reports and error messages.

    Examples:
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
        from feedline.storage.failures import reading

        if isinstance(files, Dataset):
            raise TypeError("TokenDataset must know its files beforehand. Pass a glob or a list, and then shuffle().")
        length = check.whole("length", length, 1)
        stride = length if stride is None else check.whole("stride", stride, 1)
        dtype = None if dtype is None else np.dtype(dtype)
        if dtype is not None and dtype.kind not in "iu":
            raise TypeError(f"dtype must be an integer type, not {dtype}.")
        with reading():  # Inside `interleave` this runs under `ignore_errors`, which must not skip a missing file.
            found = token_files(files, dtype)
        origin = Origin("TokenDataset", name, files=len(found), length=length, stride=stride != length and stride)
        super().__init__(TokenWindows(origin, WindowTable(found, length, stride)))


def cu_seqlens(position_ids: Any) -> tuple[Any, int]:
    """Finds where the sequences in a packed batch begin, in the form that variable-length attention kernels take.

    Args:
        position_ids: The positions that `pack` made, for one row or a batch of rows, as a NumPy array or a PyTorch
            tensor. A sequence begins with each row and at each position 0, so each padding token counts as a sequence.

    Returns:
        The offsets of the sequences in the flattened batch, followed by its total size, and the length of the longest
        sequence. The offsets are int32. If you passed a tensor, they are a tensor on the same device.

    Examples:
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
