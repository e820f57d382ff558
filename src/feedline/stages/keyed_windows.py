"""The windows of `group_by_window`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Rows
from feedline.elements.spec import spec_of
from feedline.engine.stage import Probe, Stage
from feedline.functions.user import UserFunction
from feedline.stages.batch import Groups
from feedline.stages.keyed import Keyed
from feedline.stages.sequential import Judge, by_calling
from feedline.stages.slices import Slices


@tagged("keyed_windows")
class KeyedWindows(Keyed):
    """Elements are `(key, dataset)`."""

    key_function: UserFunction
    window_size: int | Callable[[Any], Any]
    wrap: Callable[[Stage], Any] = field(compare=False)

    def judge(self) -> Judge:
        return by_calling(self.key_function, operator.index)

    def group_size(self, key: int) -> int:
        size = operator.index(self.window_size(np.int64(key)) if callable(self.window_size) else self.window_size)
        if size < 1:
            raise ValueError(f"A window must hold at least one element, but its size for key {key} is {size}.")
        return size

    def output(self, keys: list[int], groups: Groups) -> Chunk:
        # Copy each window, since a slice would keep the other windows alive.
        windows = (rows.take(np.arange(len(rows))) for rows in groups.rows())
        return Rows([(np.int64(key), self.wrap(Slices(self.origin, rows))) for key, rows in zip(keys, windows)])

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))
