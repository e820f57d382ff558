"""Turning records into elements. The Example kernel parses a chunk, and its flat columns are then given their shapes.

A record holds each feature's values in one flat list. Inside two or more sequences, lists of row lengths lie beside it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from isal import isal_zlib

from feedline.description import tagged
from feedline.elements.batches import as_chunk
from feedline.elements.chunk import Chunk, Spans
from feedline.elements.exact import FLOAT32, INT64, DType
from feedline.elements.ragged import Array, Indices, Ragged, splits_of
from feedline.elements.spec import OBJECT, ArraySpec, as_dtype, object_array
from feedline.elements.structure import leaves, map_leaves
from feedline.formats.example.features import FixedLenFeature, Spec, VarLenFeature
from feedline.formats.example.parser import ExampleParser
from feedline.formats.tfds.features import BFLOAT16, Feature, Shape

_MISFITS: Any = ValueError, isal_zlib.error


@tagged("tfds_decoder")
class Decoder:
    """`features` is a tree of `Feature`."""

    def __init__(self, features: Any) -> None:
        self._features = features
        self._leaves = map_leaves(lambda each: (_Plain if each.encoding == "none" else _Encoded)(each), features)
        self._parser = ExampleParser({key: rule for leaf in leaves(self._leaves) for key, rule in leaf.rules.items()})

    def described_arguments(self) -> dict[str, Any]:
        return {"features": self._features}

    def signature(self) -> Any:
        return map_leaves(lambda leaf: leaf.spec(), self._leaves)

    def decode(self, records: Chunk) -> Chunk:
        parsed = self._parser.parse_batch(records if isinstance(records, Spans) else records.rows())

        def column(leaf: _Plain | _Encoded) -> Any:
            try:
                return leaf.column(parsed)
            except _MISFITS as error:
                raise ValueError(f"Feature {leaf.key!r} is not stored as features.json says: {error}") from None

        return as_chunk(map_leaves(column, self._leaves), len(records))


def _dtype(feature: Feature) -> DType:
    return FLOAT32 if feature.dtype == BFLOAT16 else as_dtype(feature.dtype)


def _missing(dtype: DType) -> Any:
    """What stands for an optional value that is not there, as in TensorFlow Datasets."""
    return np.finfo(dtype).min if dtype.kind == "f" else np.iinfo(dtype).min if dtype.kind in "iu" else 0


def _known(shape: Shape) -> tuple[int, ...]:
    return tuple(size for size in shape if size is not None)


def _in_rows(values: Any, splits: Indices, length: int | None) -> Any:
    """Splits values into rows. Rows of a fixed length become an axis, unless the values are themselves ragged."""
    if length is not None and (np.diff(splits) != length).any():
        raise ValueError(f"a sequence does not have {length} items")
    if length is None or isinstance(values, Ragged):
        return Ragged(values, splits)
    return values.reshape(len(splits) - 1, length, *values.shape[1:])


def _reshaped(values: Any, shape: Shape) -> Any:
    return values.reshape([-1 if size is None else size for size in shape])


class _Plain:
    """A feature whose numbers or strings are stored one by one."""

    def __init__(self, feature: Feature) -> None:
        self.key, self._dtype = feature.key, _dtype(feature)
        self._lengths, self._item, self._shape = feature.lengths, feature.shape, feature.lengths + feature.shape
        stored = OBJECT if self._dtype == OBJECT else FLOAT32 if self._dtype.kind == "f" else INT64
        self._row_lengths = [f"{self.key}/ragged_row_lengths_{level}" for level in range(len(self._lengths) - 1)]
        self._values = f"{self.key}/ragged_flat_values" if self._row_lengths else self.key
        self.rules: Spec = dict.fromkeys(self._row_lengths, VarLenFeature(INT64))
        if self._row_lengths or None in self._shape:
            self.rules[self._values] = VarLenFeature(stored)
            return
        default = None
        if feature.optional:
            with np.errstate(over="ignore"):
                default = np.full(_known(self._shape), b"" if stored == OBJECT else _missing(self._dtype), stored)
        self.rules[self._values] = FixedLenFeature(_known(self._shape), stored, default)

    def spec(self) -> ArraySpec:
        ragged = None in (self._lengths if self._row_lengths else self._shape[:1])
        if not ragged:
            return ArraySpec(self._shape, self._dtype)
        last = max(axis for axis, size in enumerate(self._shape) if size is None)
        return ArraySpec((None,) * last + self._shape[last:], self._dtype, ragged=True)

    def column(self, parsed: dict[str, Any]) -> Any:
        found = parsed[self._values]
        if not isinstance(found, Ragged):
            return found.astype(self._dtype, copy=False)
        values = found.values.astype(self._dtype, copy=False)
        lengths, item = (self._lengths, self._item) if self._row_lengths else (self._shape[:1], self._shape[1:])
        if None in item:
            return [_reshaped(row, self._shape) for row in Ragged.unchecked(values, found.row_splits)]
        splits, left = np.divmod(found.row_splits, math.prod(_known(item)) or 1)
        if left.any():
            raise ValueError(f"its values do not make arrays of shape {item}")
        values = values.reshape(splits[-1], *item)
        for key, length in zip(self._row_lengths[::-1], lengths[::-1]):
            inner = splits_of(parsed[key].values)
            if (inner[parsed[key].row_splits] != splits).any():
                raise ValueError("its row lengths do not add up to its values")
            values, splits = _in_rows(values, inner, length), parsed[key].row_splits
        return _in_rows(values, splits, lengths[0])


class _Encoded:
    """A feature whose arrays are each stored as one string. If several axes vary, their shapes are stored too."""

    def __init__(self, feature: Feature) -> None:
        self.key, self._feature, self._dtype = feature.key, feature, _dtype(feature)
        has_shapes = feature.shape.count(None) > 1
        key = f"{self.key}/value" if has_shapes else self.key
        self._strings = _Plain(Feature(key, feature.lengths, "string", optional=feature.optional))
        self._shapes = None
        self.rules = self._strings.rules
        if has_shapes:
            self._shapes = _Plain(Feature(f"{self.key}/shape", feature.lengths, "int64", (len(feature.shape),)))
            self.rules = self.rules | self._shapes.rules
        self._is_row = not feature.lengths and not has_shapes and feature.shape[:1] == (None,)

    def spec(self) -> ArraySpec:
        outer, shape = self._strings.spec(), self._feature.shape
        ragged = self._is_row or (outer.ragged and (None not in shape or len(self._feature.lengths) > 1))
        return ArraySpec((*(outer.shape or ()), *shape), self._dtype, ragged)

    def column(self, parsed: dict[str, Any]) -> Any:
        strings = self._strings.column(parsed)
        if None not in self._feature.shape:
            return self._arrays(strings, None)
        if self._is_row:
            rows = [self._array(string, self._feature.shape) for string in strings]
            return Ragged.unchecked(np.concatenate(rows), splits_of(list(map(len, rows))))
        shapes = self._shapes.column(parsed) if self._shapes else [None] * len(strings)
        return list(map(self._arrays, strings, shapes))

    def _arrays(self, strings: Any, shapes: Any) -> Any:
        """Decodes each string to an array. The arrays are stacked if they have one shape, or else held as objects."""
        if isinstance(strings, Ragged):
            values = self._arrays(strings.values, None if shapes is None else shapes.values)
            return Ragged.unchecked(values, strings.row_splits)
        strings, declared = np.asarray(strings, OBJECT), self._feature.shape
        sizes = [declared] * strings.size if shapes is None else shapes.reshape(-1, len(declared)).tolist()
        arrays = [self._array(string, shape) for string, shape in zip(strings.flat, sizes, strict=True)]
        if len({array.shape for array in arrays}) > 1:
            return object_array([array.copy() for array in arrays]).reshape(strings.shape)
        shape = arrays[0].shape if arrays else tuple(size or 0 for size in declared)
        return np.array(arrays, self._dtype).reshape(strings.shape + shape)

    def _array(self, string: bytes, shape: Shape) -> Array:
        if self._feature.optional and not string:
            return np.full([size or 0 for size in shape], _missing(self._dtype), self._dtype)
        if self._feature.encoding == "zlib":
            string = isal_zlib.decompress(string)
        if self._feature.dtype == BFLOAT16:
            values = (np.frombuffer(string, np.uint16).astype(np.uint32) << 16).view(FLOAT32)
        else:
            values = np.frombuffer(string, self._dtype)
        array: Array = _reshaped(values, shape)
        return array
