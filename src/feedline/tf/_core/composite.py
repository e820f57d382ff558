"""`RaggedTensor` and `SparseTensor`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged, splits_of
from feedline.elements.spec import object_array
from feedline.tf._core.dtypes import DType, as_dtype
from feedline.tf._core.missing import missing_member
from feedline.tf._core.operators import Binary, Operators
from feedline.tf._core.shape import TensorShape
from feedline.tf._core.tensor import Array, Tensor, array, tensor_of


def _rows(value: Any) -> Any:
    return RaggedTensor(value) if isinstance(value, Ragged) else tensor_of(value)


class RaggedTensor(Operators):
    """Rows that differ in length. `ragged` is the `fl.Ragged` that holds them."""

    __slots__ = ("ragged",)
    __array_priority__ = 200
    __getattr__ = missing_member("RaggedTensor", "NumPy on its values and row_splits, or on to_tensor()")

    def __init__(self, ragged: Ragged) -> None:
        self.ragged = ragged

    @classmethod
    def from_row_splits(cls, values: Any, row_splits: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        return cls(Ragged(values.ragged if isinstance(values, RaggedTensor) else array(values), array(row_splits)))

    @classmethod
    def from_row_lengths(cls, values: Any, row_lengths: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        return cls.from_row_splits(values, splits_of(array(row_lengths)))

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        rows = array(value_rowids)
        count = int(rows.max(initial=-1) + 1 if nrows is None else nrows)
        if (np.diff(rows, prepend=0, append=count - bool(rows.size)) < 0).any():
            raise ValueError(f"The rows of the values must be sorted, and from 0 to {count - 1}. They are {rows}.")
        return cls.from_row_splits(values, np.searchsorted(rows, np.arange(count + 1)))

    @classmethod
    def from_tensor(cls, tensor: Any, lengths: Any = None, padding: Any = None) -> RaggedTensor:
        """Each row, cut to its length or without the padding at its end."""
        dense = array(tensor)
        if dense.ndim < 2 or not (lengths is None or padding is None):
            raise ValueError("from_tensor takes a tensor of two or more axes, and at most one of lengths and padding.")
        count, width = dense.shape[:2]
        kept = np.full(count, width) if lengths is None else array(lengths).clip(0, width)
        if padding is not None:
            is_value = (dense != array(padding, dense.dtype)).any(tuple(range(2, dense.ndim)))
            kept = (is_value * np.arange(1, width + 1)).max(1, initial=0)
        return cls.from_row_lengths(dense[np.arange(width) < kept[:, None]], kept)

    @classmethod
    def from_sparse(cls, st_input: SparseTensor, name: Any = None) -> RaggedTensor:
        indices, values, shape = st_input.parts()
        ragged = cls.from_value_rowids(values, indices[:, 0], shape[0])
        if not np.array_equal(ragged.to_sparse().parts()[0], indices):
            raise ValueError("Only a sparse matrix whose rows start at column 0 and have no gaps is ragged.")
        return ragged

    @property
    def dtype(self) -> DType:
        return as_dtype(self.ragged.dtype)

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.ragged.shape)

    @property
    def values(self) -> Any:
        return _rows(self.ragged.values)

    @property
    def flat_values(self) -> Tensor:
        values: Tensor = getattr(self.values, "flat_values", self.values)
        return values

    @property
    def ragged_rank(self) -> int:
        return 1 + getattr(self.values, "ragged_rank", 0)

    @property
    def row_splits(self) -> Tensor:
        return Tensor(self.ragged.row_splits)

    def row_lengths(self) -> Tensor:
        return Tensor(self.ragged.row_lengths())

    def nrows(self) -> Tensor:
        return tensor_of(np.int64(len(self.ragged)))

    def value_rowids(self) -> Tensor:
        return Tensor(np.repeat(np.arange(len(self.ragged)), self.ragged.row_lengths()))

    def bounding_shape(self, axis: Any = None, name: Any = None, out_type: Any = "int64") -> Tensor:
        inner = self.values.bounding_shape() if self.ragged_rank > 1 else self.values.shape
        lengths = [len(self.ragged), self.ragged.row_lengths().max(initial=0), *map(int, inner[1:])]
        return tensor_of(np.array(lengths, as_dtype(out_type).dtype)[... if axis is None else array(axis)])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Makes one axis of those from `outer_axis` to `inner_axis`."""
        axes = range(len(self.shape))
        if axes[outer_axis] > axes[inner_axis]:
            raise ValueError(f"The outer axis, {outer_axis}, comes after the inner one, {inner_axis}.")
        return _rows(_merged(self.ragged, axes[outer_axis], axes[inner_axis]))

    def with_values(self, new_values: Any) -> RaggedTensor:
        return RaggedTensor.from_row_splits(new_values, self.ragged.row_splits)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        return self.with_values(self.values.with_flat_values(new_values) if self.ragged_rank > 1 else new_values)

    def to_list(self) -> list[Any]:
        return self.ragged.to_list()

    def numpy(self) -> Array:
        """One array if the rows are alike, and otherwise an object array of them."""
        rows = [row.numpy() for row in self]
        return np.array(rows) if len({row.shape for row in rows}) == 1 else object_array(rows)

    def to_tensor(self, default_value: Any = None, name: Any = None, shape: Any = None) -> Tensor:
        """The rows padded to the longest or, on each axis that `shape` gives, padded or cut to that length."""
        fill = None if default_value is None else array(default_value, self.dtype)[()]
        dense = self.ragged.to_dense(fill)
        if shape is None:
            return Tensor(dense)
        lengths = [have if n is None or n < 0 else int(n) for n, have in zip(shape, dense.shape, strict=True)]
        fitted = np.full(lengths, zero_of(dense) if fill is None else np.array(fill, dense.dtype), dense.dtype)
        shared = tuple(map(slice, np.minimum(lengths, dense.shape)))
        fitted[shared] = dense[shared]
        return Tensor(fitted)

    def to_sparse(self, name: Any = None) -> SparseTensor:
        return sparse_of(self.ragged)

    def _combine(self, function: Binary, other: Any) -> RaggedTensor:
        return self.with_flat_values(function(self.flat_values, self._operand(other)))

    def _operand(self, other: Any) -> Any:
        if isinstance(other, RaggedTensor):
            if not np.array_equal(self.ragged.row_splits, other.ragged.row_splits):
                raise ValueError("Ragged tensors whose rows differ in length cannot be combined.")
            return other.flat_values
        if array(other).ndim >= self.flat_values.ndim:
            raise ValueError("A ragged tensor combines only with its like or with one value. Use to_tensor() first.")
        return other

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(first, slice):
            row = _rows(self.ragged[operator.index(first)])
            return row[tuple(rest)] if rest else row
        rows = self.ragged[first]
        if not rest:
            return RaggedTensor(rows)
        if len(rest) > 1 or not isinstance(rest[0], slice) or rest[0].step not in (None, 1):
            raise ValueError("A ragged axis takes only a plain slice, as in rows[:, :n]. Use to_tensor() first.")
        lengths = rows.row_lengths()
        start, stop = _bound(rest[0].start, 0, lengths), _bound(rest[0].stop, lengths, lengths)
        return RaggedTensor(Ragged.from_runs(rows.values, rows.row_splits[:-1] + start, np.maximum(stop - start, 0)))

    def __iter__(self) -> Iterator[Any]:
        return map(_rows, self.ragged)

    def __reduce__(self) -> Any:
        return RaggedTensor, (self.ragged,)

    def __feedline_fingerprint__(self) -> Ragged:
        return self.ragged

    def __repr__(self) -> str:
        return f"<tf.RaggedTensor {self.to_list()}>"


def _merged(rows: Any, outer: int, inner: int) -> Any:
    if outer == inner:
        return rows
    if not isinstance(rows, Ragged):
        return rows.reshape(*rows.shape[:outer], math.prod(rows.shape[outer : inner + 1]), *rows.shape[inner + 1 :])
    if outer == 0:
        return _merged(rows.values, 0, inner - 1)
    if outer > 1:
        return Ragged(_merged(rows.values, outer - 1, inner - 1), rows.row_splits)
    values, splits = rows.values, rows.row_splits
    splits = values.row_splits[splits] if isinstance(values, Ragged) else splits * values.shape[1]
    return _merged(Ragged(_merged(values, 0, 1), splits), 1, inner - 1)


def _bound(index: Any, default: Any, lengths: Array) -> Any:
    if index is None:
        return default
    index = operator.index(index)
    return np.maximum(lengths + index, 0) if index < 0 else np.minimum(index, lengths)


def zero_of(values: Array) -> Array:
    """Returns the default padding for these values: 0, or the empty string."""
    return np.array(b"" if values.dtype == object else 0, values.dtype)


class SparseTensor:
    """`values` at `indices` of an array of `dense_shape`.

    One that a parser made keeps its `rows`, a 1-D array or a `fl.Ragged`, and works out its indices only if asked.
    """

    __slots__ = ("_parts", "rows")
    __getattr__ = missing_member("SparseTensor", "NumPy on its values and indices, or on tf.sparse.to_dense of it")

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.rows: Any = None
        self._parts: tuple[Array, Array, Array] | None
        where, held, shape = self._parts = array(indices, np.int64), array(values), array(dense_shape, np.int64)
        if held.ndim != 1 or shape.ndim != 1 or where.shape != (len(held), len(shape)):
            raise ValueError(
                f"Indices of shape {where.shape} do not fit values of {held.shape} in an array of {shape}."
            )

    def parts(self) -> tuple[Array, Array, Array]:
        if self._parts is None:
            self._parts = _coordinates(self.rows)
        return self._parts

    @property
    def indices(self) -> Tensor:
        return Tensor(self.parts()[0])

    @property
    def values(self) -> Tensor:
        return Tensor(self.rows if type(self.rows) is np.ndarray and self.rows.ndim == 1 else self.parts()[1])

    @property
    def dense_shape(self) -> Tensor:
        return Tensor(self.parts()[2])

    @property
    def dtype(self) -> DType:
        return as_dtype((self.parts()[1] if self.rows is None else self.rows).dtype)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.parts()[2])

    def get_shape(self) -> TensorShape:
        return self.shape

    def with_values(self, new_values: Any) -> SparseTensor:
        return SparseTensor(self.indices, new_values, self.dense_shape)

    def __reduce__(self) -> Any:
        return (SparseTensor, self.parts()) if self.rows is None else (sparse_of, (self.rows,))

    def __feedline_fingerprint__(self) -> Any:
        return self.parts()

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"


def sparse_of(rows: Any) -> SparseTensor:
    """The sparse tensor that has a value wherever this array or `fl.Ragged` has one."""
    sparse = SparseTensor.__new__(SparseTensor)
    sparse.rows, sparse._parts = rows, None
    return sparse


def _coordinates(rows: Any) -> tuple[Array, Array, Array]:
    if not isinstance(rows, Ragged):
        indices = np.indices(rows.shape).reshape(rows.ndim, rows.size).T
        return indices, rows.ravel(), np.array(rows.shape, np.int64)
    inner, values, shape = _coordinates(rows.values)
    lengths = rows.row_lengths()
    row = np.repeat(np.arange(len(rows)), lengths)[inner[:, 0]]
    indices = np.column_stack([row, inner[:, 0] - rows.row_splits[row], inner[:, 1:]])
    return indices, values, np.array([len(rows), lengths.max(initial=0), *shape[1:]], np.int64)
