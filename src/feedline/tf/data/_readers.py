"""The datasets of files, which take tensors as arguments."""

from __future__ import annotations

from typing import Any

import feedline as fl
from feedline.tf._core import Tensor
from feedline.tf.data._dataset import Dataset


def plain(argument: Any) -> Any:
    """An argument with Python values in place of its tensors, and `str` for their strings."""
    if isinstance(argument, Tensor):
        held = argument.numpy()
        return held.decode(errors="surrogateescape") if isinstance(held, bytes) else held.tolist()
    return list(map(plain, argument)) if isinstance(argument, (list, tuple)) else argument


class _Reader(Dataset):
    _READER: type[fl.Dataset]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        inner = self._READER(*map(plain, arguments), **{key: plain(value) for key, value in keywords.items()})
        super().__init__(inner._stage)


class TFRecordDataset(_Reader):
    """The records of TFRecord files. The arguments are those of `fl.TFRecordDataset`."""

    _READER = fl.TFRecordDataset


class TextLineDataset(_Reader):
    """The lines of text files. The arguments are those of `fl.TextLineDataset`."""

    _READER = fl.TextLineDataset


class FixedLengthRecordDataset(_Reader):
    """Records of one size. The arguments are those of `fl.FixedLengthRecordDataset`."""

    _READER = fl.FixedLengthRecordDataset
