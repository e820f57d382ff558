"""Features, and the functions that parse Examples and SequenceExamples."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.formats.example import features as ours
from feedline.formats.example import parsing
from feedline.tf._core import array
from feedline.tf._core.columns import Column, NeedsOne, SparseColumn
from feedline.tf._core.composite import sparse_of
from feedline.tf._core.elements import tensors

Features = Mapping[str, Any]
_SPECS_KEPT = 64


class FixedLenFeature(NamedTuple):
    """Exactly the values of `shape`, or `default_value` if the record lacks the feature."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of `shape`, which a batch pads with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a `SparseTensor`."""

    dtype: Any


class RaggedFeature(NamedTuple):
    """Any number of values: a tensor for one record, and a `RaggedTensor` for a batch."""

    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = "int32"
    validate: bool = False


class _Compiled:
    def __init__(self, given: dict[str, Any], spec: ours.Spec) -> None:
        self.given, self.spec = given, spec
        self.sparse = {name for name, feature in spec.items() if type(feature) is ours.VarLenFeature}

    @cached_property
    def parser(self) -> parsing.ExampleParser:
        return parsing.ExampleParser(self.spec)

    def tensors(self, parsed: dict[str, Any]) -> dict[str, Any]:
        if not self.sparse:
            return {name: tensors(value) for name, value in parsed.items()}
        return {name: _sparse(value) if name in self.sparse else tensors(value) for name, value in parsed.items()}

    def columns(self, records: Column) -> dict[str, Any]:
        """Parses a whole column of records at once.

        Only `FixedLenFeature` and `VarLenFeature` allow that, since the others parse differently in a batch.
        """
        if records.ndim or not set(map(type, self.spec.values())) <= {ours.FixedLenFeature, ours.VarLenFeature}:
            raise NeedsOne
        parsed = self.parser.parse_batch(records.rows)
        return {name: SparseColumn(rows) if name in self.sparse else Column(rows) for name, rows in parsed.items()}


def _sparse(rows: Any) -> Any:
    return sparse_of(rows if type(rows) is Ragged else np.asarray(rows))


_compiled: dict[tuple[str, ...], _Compiled] = {}
_ORDER = {ours.VarLenFeature: 0, ours.FixedLenFeature: 1, ours.FixedLenSequenceFeature: 1, ours.RaggedFeature: 2}


def _compile(features: Features | None) -> _Compiled:
    """Returns the compiled spec from a cache.

    Most functions rebuild their spec on each call, so it is compared by value.
    """
    features = features or {}
    known = _compiled.get(names := tuple(features))
    try:
        if known and known.given == features:
            return known
    except (TypeError, ValueError):  # Defaults that are arrays have no plain answer to `==`.
        pass
    spec = ours.as_spec(features)
    spec = dict(sorted(spec.items(), key=lambda item: (_ORDER[type(item[1])], item[0])))  # TensorFlow's order of keys.
    if known and known.spec == spec:
        return known
    if len(_compiled) >= _SPECS_KEPT:
        _compiled.clear()
    known = _compiled[names] = _Compiled(dict(features), spec)
    return known


def _parse(parser: Any, serialized: Any, features: Features) -> dict[str, Any]:
    if not features:
        raise ValueError("features must name at least one feature.")
    compiled = _compile(features)
    if type(serialized) is Column:
        return compiled.columns(serialized)
    return compiled.tensors(parser(array(serialized)[()], compiled.spec))


def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    return _parse(parsing.parse_single_example, serialized, features)


def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    return _parse(parsing.parse_example, serialized, features)


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    context, lists = _compile(context_features), _compile(sequence_features)
    found = parsing.parse_sequence_example(array(serialized)[()], context.spec, lists.spec)
    return context.tensors(found[0]), lists.tensors(found[1]), tensors(found[2])


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    context, lists = _compile(context_features), _compile(sequence_features)
    found = parsing.parse_single_sequence_example(array(serialized)[()], context.spec, lists.spec)
    return context.tensors(found[0]), lists.tensors(found[1])
