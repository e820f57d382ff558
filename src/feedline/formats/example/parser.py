"""Specs compiled for the parsing kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline._native import example as kernels
from feedline.elements.chunk import Chunk, Columns, Rows, Spans
from feedline.elements.ragged import Array, Indices, Ragged, VarLenArray
from feedline.elements.sequences import with_plain_rows
from feedline.elements.spec import ArraySpec
from feedline.formats.example.errors import ParseError, misfit, unreadable
from feedline.formats.example.features import (
    DenseFeature,
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    Spec,
    VarLenFeature,
    as_spec,
    record_key,
)
from feedline.formats.example.wire import FEATURE_LISTS, FEATURES, KINDS, NO_KIND

Records = Sequence[bytes] | Array | Spans

_FIXED, _RAGGED, _STEPPED = range(3)  # The kernel's layouts.


class _Compiled:
    """A compiled spec for either the features or the feature lists of a record."""

    def __init__(self, spec: Spec, section: int) -> None:
        self._spec = spec
        self._section = section
        self._kernel = kernels.Parser([_rule(name, feature) for name, feature in spec.items()], section, VarLenArray)

    def _run(self, records: Records) -> dict[str, Any]:
        try:
            if isinstance(records, Spans):
                return self._kernel.parse_spans(records.blocks, records.table)
            records = _as_list(records)
            return self._kernel.parse_batch(records)
        except kernels.Mismatch as mismatch:
            raise self._explain(mismatch, _as_list(records)) from None

    def _explain(self, mismatch: kernels.Mismatch, records: list[Any]) -> ParseError:
        index, rule = mismatch.args
        if rule is None:
            return ParseError(unreadable(records[index], self._section), index)
        return ParseError(misfit(bytes(records[index]), self._section, *list(self._spec.items())[rule]), index)


def _rule(name: str, feature: Feature) -> tuple[str, bytes, int, int, tuple[int, ...], bytes | None]:
    key, kind = record_key(name, feature).encode(), list(KINDS).index(feature.dtype) + 1
    if isinstance(feature, FixedLenFeature):
        return name, key, kind, _FIXED, feature.shape, feature.encoded_default
    if isinstance(feature, FixedLenSequenceFeature):
        return name, key, kind, _STEPPED, feature.shape, b"" if feature.allow_missing else None
    return name, key, kind, _RAGGED, (), b""


def _as_list(records: Records) -> list[Any]:
    if isinstance(records, Spans):
        return records.rows()
    if isinstance(records, np.ndarray):
        if records.ndim != 1:
            raise ValueError(f"Records come one at a time or in a 1-D batch, not in an array of shape {records.shape}.")
        if records.dtype.kind == "S":
            raise TypeError(
                "An array of dtype S has lost the trailing NULs of its records. Use a list, or dtype=object."
            )
        return records.tolist()  # type: ignore[no-any-return]
    return records if type(records) is list else list(records)


def _padded(feature: FixedLenSequenceFeature, values: Array, step_splits: Indices) -> Array:
    return Ragged.unchecked(values.reshape(-1, *feature.shape), step_splits).to_dense(feature.default_value)


class ExampleParser(_Compiled):
    """Parses Examples by a spec. With none, every feature is parsed as one of variable length.

    It pickles, and threads may share it.

    >>> parser = ExampleParser({"x": fl.io.FixedLenFeature([], "int64")})
    >>> parser.parse_batch([fl.io.encode_example({"x": 1}), fl.io.encode_example({"x": 2})])
    {'x': array([1, 2])}
    """

    def __init__(self, spec: Mapping[str, Any] | None) -> None:
        self.spec = None if spec is None else as_spec(spec)
        super().__init__(self.spec or {}, FEATURES)
        self._varying = {name: item for name, item in self._spec.items() if not isinstance(item, FixedLenFeature)}
        self.is_fixed = bool(self.spec) and not self._varying
        self._plain = tuple(isinstance(feature, FixedLenSequenceFeature) for feature in self._spec.values())
        for name, feature in self._varying.items():
            if isinstance(feature, FixedLenSequenceFeature) and not feature.allow_missing:
                raise ValueError(
                    f"Feature {name!r}: in an Example, a FixedLenSequenceFeature needs allow_missing=True. "
                    "For the feature lists of a SequenceExample, use parse_sequence_example."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec,)

    def parse_one(self, record: bytes) -> dict[str, Any]:
        if self.spec is None:
            return _every_feature(record, 0)
        try:
            return self._kernel.parse_one(record)
        except kernels.Mismatch as mismatch:
            raise self._explain(mismatch, [record]) from None

    def parse_batch(self, records: Records) -> dict[str, Any]:
        if self.spec is None:
            return _every_column(_as_list(records))
        columns = self._unpadded(records)
        for name, feature in self._varying.items():
            if isinstance(feature, FixedLenSequenceFeature):
                columns[name] = columns[name].to_dense(feature.default_value)
        return columns

    def _unpadded(self, records: Records) -> dict[str, Any]:
        columns = self._run(records)
        for name, feature in self._varying.items():
            values, splits, _ = columns[name]
            if isinstance(feature, FixedLenSequenceFeature):
                values, splits = values.reshape(-1, *feature.shape), splits // math.prod(feature.shape)
            columns[name] = Ragged.unchecked(values, splits)
        return columns

    def parse_chunk(self, records: Records) -> Chunk:
        """A chunk whose rows are `parse_one` of each record."""
        if self.spec is not None:
            return with_plain_rows(Columns(self._unpadded(records), len(records)), self._plain)
        rows: list[Any] = []
        try:
            for record in _as_list(records):
                rows.append(self.parse_one(record))
        except ParseError as error:
            error.index = len(rows)
            raise
        return Rows(rows)

    def signature(self, batched: bool) -> dict[str, ArraySpec] | None:
        if self.spec is None:
            return None
        leading = (None,) * batched
        signature = {}
        for name, feature in self.spec.items():
            steps = (None,) * (name in self._varying)
            shape = feature.shape if isinstance(feature, DenseFeature) else ()
            signature[name] = ArraySpec(leading + steps + shape, feature.dtype, not isinstance(feature, DenseFeature))
        return signature

    def describe(self) -> str:
        """The spec as text, which is the same in every process and for any order of keys."""
        return repr(self.spec and dict(sorted(self.spec.items())))

    def __feedline_fingerprint__(self) -> str:
        return self.describe()


def _every_feature(record: Any, index: int) -> dict[str, Any]:
    try:
        return kernels.read_example(record, VarLenArray)
    except ValueError:
        raise ParseError(unreadable(record), index) from None


def _every_column(records: list[Any]) -> dict[str, Any]:
    dtypes: dict[str, Any] = {}
    for index, record in enumerate(records):
        for key, values in _every_feature(record, index).items():
            if dtypes.get(key, NO_KIND) == NO_KIND:
                dtypes[key] = values.dtype
    spec = {key: VarLenFeature(dtype) for key, dtype in dtypes.items() if dtype != NO_KIND}
    columns = ExampleParser(spec).parse_batch(records)
    no_values = Ragged.unchecked(np.empty(0, NO_KIND), np.zeros(len(records) + 1, np.int64))
    return {key: columns[key] if key in spec else no_values.copy() for key in dtypes}


class FeatureListParser(_Compiled):
    """Parses the feature lists of SequenceExamples."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        checked = as_spec(spec)
        for name, feature in checked.items():
            if isinstance(feature, FixedLenFeature):
                raise ValueError(
                    f"Feature list {name!r} has steps, so use FixedLenSequenceFeature, not FixedLenFeature."
                )
        super().__init__(checked, FEATURE_LISTS)

    def parse_batch(self, records: Records) -> tuple[dict[str, Any], dict[str, Indices]]:
        """The feature lists, and how many steps each record has in those that were padded."""
        columns = self._run(records)
        lengths = {}
        for name, feature in self._spec.items():
            values, splits, step_splits = columns[name]
            if isinstance(feature, FixedLenSequenceFeature):
                columns[name] = _padded(feature, values, step_splits)
                lengths[name] = np.diff(step_splits)
            else:
                columns[name] = Ragged.unchecked(Ragged.unchecked(values, splits), step_splits)
        return columns, lengths
