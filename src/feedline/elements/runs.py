"""Rows that still lie in several ragged columns, so that they are copied only once, when they are padded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._native import pad_runs
from feedline.elements.ragged import Array, Indices, Ragged, copy_runs, padding, splits_of


@dataclass(frozen=True)
class Runs:
    """Row i is `lengths[i]` values of `sources[parts[i]]`, from `starts[i]` on. The sources have one kind of value."""

    sources: Sequence[Array]
    parts: Indices
    starts: Indices
    lengths: Indices

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sources[0].dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return len(self.parts), None, *self.sources[0].shape[1:]

    def __getitem__(self, rows: slice) -> Runs:
        return Runs(self.sources, self.parts[rows], self.starts[rows], self.lengths[rows])

    def row_lengths(self) -> Indices:
        return self.lengths

    def to_ragged(self) -> Ragged:
        splits = splits_of(self.lengths)
        values = np.empty((splits[-1], *self.shape[2:]), self.dtype)
        for part, source in enumerate(self.sources):
            own = np.flatnonzero(self.parts == part)
            copy_runs(source, self.starts[own], values, splits[own], self.lengths[own])
        return Ragged.unchecked(values, splits)

    def to_dense(self, default_value: Any, width: int) -> Array:
        if self.dtype.hasobject or not all(source.flags.c_contiguous for source in self.sources):
            return self.to_ragged().to_dense(default_value, width)
        filler = padding(self.shape[2:], self.sources[0], default_value).tobytes()
        dense = np.empty((len(self.parts), width, *self.shape[2:]), self.dtype)
        if dense.size:
            sources = [source.reshape(-1).view(np.uint8) for source in self.sources]
            target = dense.reshape(-1).view(np.uint8)
            pad_runs(sources, self.parts, self.starts, self.lengths, target, width, filler)
        return dense
