"""The functions that parse Examples and SequenceExamples. `name` and `example_names` are accepted and unused."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from feedline._native.example import holds_exactly
from feedline.elements.tensors import to_numpy
from feedline.formats.example.errors import ParseError
from feedline.formats.example.features import as_spec
from feedline.formats.example.parser import ExampleParser, FeatureListParser

__all__ = [
    "ExampleParser",
    "ParseError",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
]

Features = Mapping[str, Any]
Parsed = dict[str, Any]
_Parser = TypeVar("_Parser")
_SPECS_KEPT = 64


class _Parsers(Generic[_Parser]):
    """Compiles each spec once. A dict is recognised by the identity of its items, or failing that by their values."""

    def __init__(self, build: Callable[[Features], _Parser]) -> None:
        self._by_value = lru_cache(_SPECS_KEPT)(lambda items: build(dict(items)))
        self._by_identity: dict[int, tuple[tuple[Any, ...], _Parser]] = {}

    def get(self, features: Features) -> _Parser:
        known = self._by_identity.get(id(features))
        if known and holds_exactly(features, known[0]):
            return known[1]
        snapshot = dict(features) if isinstance(features, Mapping) else features
        parser = self._by_value(tuple(as_spec(snapshot).items()))
        if len(self._by_identity) >= _SPECS_KEPT:
            self._by_identity.clear()
        self._by_identity[id(features)] = tuple(chain.from_iterable(snapshot.items())), parser
        return parser


example_parser = _Parsers(ExampleParser).get
_feature_list_parser = _Parsers(FeatureListParser).get
_NO_SPEC = ExampleParser(None)
_NO_FEATURES: Features = {}


def parse_single_example(
    serialized: Any, features: Features | None = None, example_names: Any = None, name: str | None = None
) -> Parsed:
    """Parses one serialized `tf.train.Example` into a dict. In a pipeline, you can use `Dataset.parse_example`.

    Args:
        serialized: The bytes of the record.
        features: A dict from each feature's name to its description, such as `FixedLenFeature([], "int64")`. By default
            every feature is read, as a 1-D array. One that was stored with no type is then an empty array of bool,
            which takes the dtype of any array that it is joined to.
        example_names: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Raises:
        ParseError: The record is not an Example, or does not match `features`.

    Examples:
        >>> record = fl.io.encode_example({"name": "ada", "scores": [3, 5]})
        >>> spec = {"name": fl.io.FixedLenFeature([], bytes), "scores": fl.io.VarLenFeature("int64")}
        >>> fl.io.parse_single_example(record, spec)
        {'name': b'ada', 'scores': array([3, 5])}
    """
    parser = _NO_SPEC if features is None else example_parser(features)
    return parser.parse_one(serialized if type(serialized) is bytes else _single(serialized, "parse_example"))


def parse_example(
    serialized: Any, features: Features | None = None, example_names: Any = None, name: str | None = None
) -> Parsed:
    """Parses a batch of serialized `tf.train.Example` records into a dict of arrays, with a row for each record.

    Args:
        serialized: A list or 1-D array of records. One record alone is parsed as by `parse_single_example`.
        features: A dict from each feature's name to its description, such as `FixedLenFeature([], "int64")`. By default
            every feature is read, as an `fl.Ragged`.
        example_names: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Raises:
        ParseError: A record is not an Example, or does not match `features`.

    Examples:
        >>> records = [fl.io.encode_example({"x": 1.5}), fl.io.encode_example({})]
        >>> fl.io.parse_example(records, {"x": fl.io.FixedLenFeature([], "float32", default_value=0)})
        {'x': array([1.5, 0. ], dtype=float32)}
    """
    parser = _NO_SPEC if features is None else example_parser(features)
    serialized = _unwrapped(serialized)
    return parser.parse_batch(serialized) if _is_batch(serialized) else parser.parse_one(serialized)


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """Parses a batch of serialized `tf.train.SequenceExample` records.

    Pass `context_features`, `sequence_features` or both.

    Args:
        serialized: A list or 1-D array of records.
        context_features: A dict that describes the features of the whole record, as for `parse_example`.
        sequence_features: A dict from each sequence's name to a `FixedLenSequenceFeature`, `VarLenFeature` or
            `RaggedFeature`.
        example_names: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Returns:
        Three dicts, with the context features, the sequences, and the length before padding of each sequence that was
        padded.

    Examples:
        >>> records = [fl.io.encode_sequence_example({}, {"steps": steps}) for steps in ([1], [2, 3])]
        >>> spec = {"steps": fl.io.FixedLenSequenceFeature([], "int64")}
        >>> context, lists, lengths = fl.io.parse_sequence_example(records, None, spec)
        >>> lists["steps"].tolist(), lengths["steps"].tolist()
        ([[1, 0], [2, 3]], [1, 2])
    """
    if not context_features and not sequence_features:
        raise ValueError("Give context_features, sequence_features or both.")
    context_parser = example_parser(context_features or _NO_FEATURES)
    list_parser = _feature_list_parser(sequence_features or _NO_FEATURES)
    serialized = _unwrapped(serialized)
    if _is_batch(serialized):
        return context_parser.parse_batch(serialized), *list_parser.parse_batch(serialized)
    context = context_parser.parse_one(serialized)
    lists, lengths = ({key: rows[0] for key, rows in part.items()} for part in list_parser.parse_batch([serialized]))
    return context, lists, lengths


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed]:
    """Parses one serialized `tf.train.SequenceExample`.

    Pass `context_features`, `sequence_features` or both.

    Args:
        serialized: The bytes of the record.
        context_features: A dict that describes the features of the whole record, as for `parse_single_example`.
        sequence_features: A dict from each sequence's name to a `FixedLenSequenceFeature`, `VarLenFeature` or
            `RaggedFeature`.
        example_name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Returns:
        Two dicts, with the context features and the sequences. A sequence has a row for each step.

    Examples:
        >>> record = fl.io.encode_sequence_example({"id": "a"}, {"steps": [1, 2]})
        >>> context = {"id": fl.io.FixedLenFeature([], bytes)}
        >>> steps = {"steps": fl.io.FixedLenSequenceFeature([], "int64")}
        >>> fl.io.parse_single_sequence_example(record, context, steps)
        ({'id': b'a'}, {'steps': array([1, 2])})
    """
    return parse_sequence_example(_single(serialized, "parse_sequence_example"), context_features, sequence_features)[
        :2
    ]


def _unwrapped(serialized: Any) -> Any:
    """Converts a tensor to an array, and unwraps an array with no axes to the record in it."""
    serialized = to_numpy(serialized)
    return (
        np.asarray(serialized)[()]
        if hasattr(serialized, "__array__") and not isinstance(serialized, bytes)
        else serialized
    )


def _is_batch(serialized: Any) -> bool:
    return isinstance(serialized, (list, tuple, np.ndarray))


def _single(serialized: Any, batched: str) -> Any:
    serialized = _unwrapped(serialized)
    if _is_batch(serialized):
        raise ValueError(f"Expected one record, but got a batch of {len(serialized)}. Use {batched} after a batch.")
    return serialized
