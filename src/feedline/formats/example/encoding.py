"""Encodes dicts as Examples and SequenceExamples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._native import example as kernels
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices, Ragged, splits_of
from feedline.elements.scalars import stack_scalar_dicts
from feedline.formats.example.values import Values, joined, stored_values
from feedline.formats.example.wire import FEATURE_LISTS, message_field


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Turns a dict into the bytes of a `tf.train.Example`, ready to write to a TFRecord file.

    Integers and bools are stored as int64, floats as float32, and `str` as UTF-8 bytes. Arrays are flattened. An empty
    list has no type to store, so it is parsed as a missing feature.

    Args:
        features: A dict from each feature's name to a number, a string or bytes, or a list or array of those. It cannot
            hold other dicts.

    Examples:
        >>> fl.io.parse_single_example(fl.io.encode_example({"tokens": [4, 7], "text": "hi"}))
        {'tokens': array([4, 7]), 'text': array([b'hi'], dtype=object)}
    """
    items = _mapping(features).items()
    return kernels.encode_examples([(_key(name), _scalar_or_values(value, name), None) for name, value in items], 1)[0]


def encode_sequence_example(
    context: Mapping[str, Any] | None = None, feature_lists: Mapping[str, Any] | None = None
) -> bytes:
    """Returns the bytes of a `tf.train.SequenceExample`, which has values for a whole record and for each step.

    Args:
        context: A dict of the features that describe the whole record, as for `encode_example`.
        feature_lists: A dict from each sequence's name to its steps: a list, an array or an `fl.Ragged` with one row
            for each step.

    Examples:
        >>> record = fl.io.encode_sequence_example({"id": 3}, {"words": [[1], [2, 3]]})
        >>> fl.io.parse_single_sequence_example(record, None, {"words": fl.io.VarLenFeature("int64")})
        ({}, {'words': Ragged([[1], [2, 3]], dtype=int64)})
    """
    entries = []
    for name, steps in _mapping({} if feature_lists is None else feature_lists).items():
        key = message_field(1, _key(name))
        features = b"".join(message_field(1, feature) for feature in _encoded_steps(steps, name))
        entries.append(message_field(1, key + message_field(2, features)))
    return encode_example({} if context is None else context) + message_field(FEATURE_LISTS, b"".join(entries))


def encode_chunk(chunk: Chunk) -> list[bytes]:
    """A record for each element: a dict becomes an Example, and `bytes` are a record already."""
    tree = chunk.tree if isinstance(chunk, Columns) else stack_scalar_dicts(chunk.rows(), rounding=True)
    if len(chunk) and isinstance(tree, dict) and all(isinstance(leaf, (np.ndarray, Ragged)) for leaf in tree.values()):
        return kernels.encode_examples([_column(leaf, name) for name, leaf in tree.items()], len(chunk))
    return [row if isinstance(row, bytes) else encode_example(row) for row in chunk.rows()]


def _mapping(features: Any) -> Mapping[str, Any]:
    if not isinstance(features, Mapping):
        raise TypeError(
            f"An Example is made from a dict of feature names to values, not from a {type(features).__name__}. "
            'Name the parts, as in {"image": image, "label": label}.'
        )
    return features


def _key(name: Any) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"A feature's name is a str, not {name!r}.")
    return name.encode()


def _scalar_or_values(value: Any, name: str) -> Values | np.generic:
    return value if type(value) in (np.int64, np.float32) else stored_values(value, name)


def _column(rows: Any, name: str) -> tuple[bytes, Values, Indices | None]:
    if not isinstance(rows, Ragged):
        return _key(name), stored_values(rows, name), None
    if isinstance(rows.values, Ragged):
        raise TypeError(
            f"Feature {name!r} varies in length along two axes, and a feature is one flat list. "
            "Store its values and its row lengths as separate features."
        )
    return (
        _key(name),
        stored_values(rows.values, name),
        np.asarray(rows.row_splits, np.int64) * int(np.prod(rows.values.shape[1:])),
    )


def _encoded_steps(steps: Any, name: str) -> list[bytes]:
    is_array = hasattr(steps, "__array__") and np.ndim(steps) > 0
    if isinstance(steps, Ragged) or (is_array and steps.dtype != object):
        return kernels.encode_features(_column(steps, name), len(steps))
    if not is_array and not isinstance(steps, (list, tuple, range)):
        raise TypeError(f"Feature list {name!r} needs a list or an array of steps, not a {type(steps).__name__}.")
    parts = [stored_values(step, name) for step in steps]
    splits = splits_of([0 if part is None else len(part) for part in parts])
    return kernels.encode_features((_key(name), joined(parts, name), splits), len(parts))
