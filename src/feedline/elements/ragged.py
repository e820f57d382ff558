"""Batches whose rows differ in length, held as one array of values plus offsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline._native import copy_runs as copy_byte_runs
from feedline.description import tagged
from feedline.elements.exact import LossError, cast, common_dtype, exact_array

Array = NDArray[Any]
Indices = NDArray[np.int64]


_SIZED_BY_ARGUMENT = frozenset({np.broadcast_to, np.bincount, np.searchsorted, np.digitize, np.choose})


@tagged("ragged_row")
class VarLenArray(np.ndarray[Any, Any]):
    """One row of a variable-length feature: an ordinary array, except that `batch` gathers such rows as a `Ragged`.

    What is computed or sliced from it is a plain array, so a row cut or padded to a fixed size batches densely.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else plain

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        is_sized = type(result) is VarLenArray and (options.get("shape") is not None or function in _SIZED_BY_ARGUMENT)
        return result.view(np.ndarray) if is_sized else result

    def take(self, *arguments: Any, **options: Any) -> Any:
        return self.view(np.ndarray).take(*arguments, **options)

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


def copy_runs(source: Array, starts: Indices, target: Array, places: Indices, lengths: Indices) -> None:
    """Copies runs of rows into `target`, which must be contiguous, with the dtype and row shape of `source`."""
    if not (source.size and target.size):
        return
    if source.dtype.hasobject or not source.flags.c_contiguous:
        splits = splits_of(lengths)
        target[expand_ranges(places, splits)] = source[expand_ranges(starts, splits)]
    else:
        source_bytes, target_bytes = source.reshape(-1).view(np.uint8), target.reshape(-1).view(np.uint8)
        copy_byte_runs(source_bytes, starts, target_bytes, places, lengths, source.nbytes // len(source))


@tagged("ragged")
class Ragged:
    """A batch whose rows differ in length, stored without padding.

    Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. You can index it, slice it and loop over its rows. Both
    arguments are also attributes.

    Args:
        values: The values of all the rows, one row after another. It is an array, or another `Ragged` if a second axis
            varies too.
        row_splits: The position in `values` where each row starts, followed by the length of `values`.

    Examples:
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
        self.values = values if isinstance(values, Ragged) else exact_array(values)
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
    def from_runs(cls, values: Any, starts: Indices, lengths: Indices) -> Ragged:
        """Copies runs of `values` into a new `Ragged`, with one row for each run."""
        splits = splits_of(lengths)
        if isinstance(values, Ragged):
            return cls.unchecked(values.take(expand_ranges(starts, splits)), splits)
        gathered = np.empty((splits[-1], *values.shape[1:]), values.dtype)
        copy_runs(values, starts, gathered, splits[:-1], lengths)
        return cls.unchecked(gathered, splits)

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        """Joins several `Ragged` batches into one.

        Args:
            parts: The batches, in the order that their rows should have.
        """
        lengths = np.concatenate([part.row_lengths() for part in parts])
        return cls.unchecked(join([part.values for part in parts]), splits_of(lengths))

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self.values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then `None` for each axis that varies, then the fixed axes."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def nbytes(self) -> int:
        """The size of the values and the row splits together, in bytes."""
        return int(self.values.nbytes + self.row_splits.nbytes)

    def described_arguments(self) -> dict[str, Any]:
        return {"values": self.values, "row_splits": self.row_splits}

    def row_lengths(self) -> Indices:
        """Returns the length of each row, as an array."""
        lengths: Indices = self.row_splits[1:] - self.row_splits[:-1]
        return lengths

    def copy(self) -> Ragged:
        """Returns a copy that shares no arrays with this batch."""
        return Ragged.unchecked(self.values.copy(), self.row_splits.copy())

    def take(self, indices: Indices, axis: int = 0) -> Ragged:
        """Returns a copy of some of the rows.

        Args:
            indices: A NumPy array with the numbers of the rows to take. They must not be negative.
            axis: Leave it at 0. It is there so that the call looks the same as for a NumPy array.
        """
        starts = self.row_splits.take(indices)
        return Ragged.from_runs(self.values, starts, self.row_splits.take(indices + 1) - starts)

    def to_list(self) -> list[Any]:
        """Returns the rows as nested Python lists."""
        values = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        splits = self.row_splits.tolist()
        return list(map(values.__getitem__, map(slice, splits, splits[1:])))

    def to_dense(self, default_value: Any = None, width: int | None = None) -> Array:
        """Returns an ordinary array, in which each row is padded at its end to the same length.

        Args:
            default_value: The value to pad with. By default, 0 or an empty string.
            width: The length to pad to. By default, that of the longest row. A row that is longer is an error.
        """
        values = self.values.to_dense(default_value) if isinstance(self.values, Ragged) else self.values
        lengths = self.row_lengths()
        longest = int(lengths.max(initial=0))
        if width is not None and width < longest:
            raise ValueError(f"A row of {longest} values does not fit a width of {width}.")
        dense = padding((len(self), longest if width is None else width, *values.shape[1:]), values, default_value)
        flat = dense.reshape(dense.shape[0] * dense.shape[1], *dense.shape[2:])
        copy_runs(values, self.row_splits[:-1], flat, np.arange(len(self)) * dense.shape[1], lengths)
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


def join(parts: Sequence[Any]) -> Any:
    """Arrays or `Ragged`, end to end. Unlike NumPy's default, this keeps a dtype's byte order and padding."""
    if isinstance(parts[0], Ragged):
        return Ragged.concatenate(parts)
    if all(part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts, dtype=parts[0].dtype).view(np.ndarray)
    dtype = common_dtype(parts) if any(part.size for part in parts) else parts[0].dtype
    return np.concatenate(parts, dtype=dtype, casting="unsafe").view(np.ndarray)


def padding(shape: tuple[int, ...], like: Array, value: Any) -> Array:
    """An array of `value`, which by default is the zero or the empty string of the kind that `like` holds."""
    if value is None:
        if like.dtype != object:
            return np.zeros(shape, like.dtype)
        value = "" if like.size and isinstance(like.flat[0], str) else b""
    elif like.dtype.kind in "iu":
        try:
            value = cast(value, like.dtype)
        except LossError:
            raise TypeError(f"The padding value {value!r} does not fit {like.dtype}.") from None
    filled = np.empty(shape, like.dtype)
    filled.fill(value)
    return filled
