"""Batches whose rows differ in length, held as one array of values plus offsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Indices = NDArray[np.int64]


class VarLenArray(np.ndarray[Any, Any]):
    """One row of a variable-length feature: an ordinary array, except that `batch` gathers such rows as a `Ragged`.

    What is computed or sliced from it is a plain array, so a row that was cut or padded to a fixed size batches densely.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else plain

    def __getitem__(self, key: Any) -> Any:
        return self.view(np.ndarray)[key]

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.view(np.ndarray).reshape(*shape, **options)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def splits_of(lengths: ArrayLike) -> Indices:
    """The offsets of consecutive rows of these lengths, with the end of the last."""
    lengths = np.asarray(lengths, np.int64)
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def expand_ranges(starts: Indices, splits: Indices) -> Indices:
    """Joins the ranges that begin at `starts` and are as long as the rows of `splits`."""
    indices: Indices = np.repeat(starts - splits[:-1], splits[1:] - splits[:-1])
    indices += np.arange(len(indices))
    return indices


class Ragged:
    """A batch whose rows differ in length: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    `values` is an array, or another `Ragged` where a second axis varies too.

    >>> batch = fl.Ragged([1, 2, 3], [0, 1, 3])
    >>> batch.to_list()
    [[1], [2, 3]]
    >>> batch.to_dense().tolist()
    [[1, 0], [2, 3]]
    """

    __slots__ = ("row_splits", "values")
    values: Any
    row_splits: Any

    def __init__(self, values: Any, row_splits: ArrayLike) -> None:
        if isinstance(values, list) and values and isinstance(values[0], (bytes, str)):
            values = np.array(values, object)
        self.values = values if isinstance(values, Ragged) else np.asarray(values)
        self.row_splits = splits = np.asarray(row_splits, np.int64)
        if splits.ndim != 1 or not len(splits) or splits[0] or splits[-1] != len(values) or (np.diff(splits) < 0).any():
            raise ValueError(f"row_splits must rise from 0 to the number of values, {len(values)}, but is {splits}.")

    @classmethod
    def unchecked(cls, values: Any, row_splits: Any) -> Ragged:
        """Wraps parts that are known to fit, as they are. They may be a framework's tensors."""
        ragged = cls.__new__(cls)
        ragged.values, ragged.row_splits = values, row_splits
        return ragged

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        """The rows of all `parts`, in order."""
        values = [part.values for part in parts]
        joined = cls.concatenate(values) if isinstance(values[0], Ragged) else np.concatenate(values)
        return cls.unchecked(joined, splits_of(np.concatenate([part.row_lengths() for part in parts])))

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then `None` for each axis that varies, then the fixed axes."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.row_splits.nbytes)

    def row_lengths(self) -> Indices:
        lengths: Indices = self.row_splits[1:] - self.row_splits[:-1]
        return lengths

    def copy(self) -> Ragged:
        return Ragged.unchecked(self.values.copy(), self.row_splits.copy())

    def take(self, indices: Indices, axis: int = 0) -> Ragged:
        """A copy of the rows at `indices`, which must not be negative. `axis` is there to match arrays, and is 0."""
        starts = self.row_splits.take(indices)
        splits = splits_of(self.row_splits.take(indices + 1) - starts)
        return Ragged.unchecked(self.values.take(expand_ranges(starts, splits), axis=axis), splits)

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        values = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        splits = self.row_splits.tolist()
        return list(map(values.__getitem__, map(slice, splits, splits[1:])))

    def to_dense(self, default_value: Any = None, width: int | None = None) -> Array:
        """The rows padded to `width`, or to the longest. The padding is 0 or an empty string unless it is given."""
        values = self.values.to_dense(default_value) if isinstance(self.values, Ragged) else self.values
        lengths = self.row_lengths()
        longest = int(lengths.max(initial=0))
        if width is not None and width < longest:
            raise ValueError(f"A row of {longest} values does not fit a width of {width}.")
        dense = padding((len(self), longest if width is None else width, *values.shape[1:]), values, default_value)
        dense[np.arange(dense.shape[1], dtype=np.int32) < lengths.astype(np.int32)[:, None]] = values
        return dense

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __iter__(self) -> Iterator[Any]:
        splits = self.row_splits.tolist()
        return map(self.values.__getitem__, map(slice, splits, splits[1:]))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            if step == 1:
                splits = self.row_splits[start : max(start, stop) + 1]
                return Ragged.unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])
        elif isinstance(key, (int, np.integer)):
            row = range(len(self))[key]
            return self.values[self.row_splits[row] : self.row_splits[row + 1]]
        return self.take(np.arange(len(self))[key])

    def __repr__(self) -> str:
        if self.row_splits[-1] <= 100 and len(self) <= 100 and isinstance(self.row_splits, np.ndarray):
            return f"Ragged({self.to_list()}, dtype={self.dtype})"
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"


def padding(shape: tuple[int, ...], like: Array, value: Any) -> Array:
    """An array of `value`, which by default is the zero or the empty string of the kind that `like` holds."""
    if value is None:
        if like.dtype != object:
            return np.zeros(shape, like.dtype)
        value = "" if like.size and isinstance(like.flat[0], str) else b""
    filled = np.empty(shape, like.dtype)
    filled.fill(value)
    return filled
