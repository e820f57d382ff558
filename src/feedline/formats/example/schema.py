"""What records hold, found without a spec: a listing of one record, and a spec for many."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from feedline._native import example as kernels
from feedline.elements.ragged import Array
from feedline.formats.example.features import FixedLenFeature, Spec, VarLenFeature
from feedline.formats.example.wire import FEATURE_LISTS, FEATURES, KINDS, messages_in


class ListedFeature(NamedTuple):
    """One key of a record. `total_bytes` counts the key, the payload, and protobuf's tags and lengths."""

    # The values of a feature, or of each step of a feature list. None stands for a feature that has no kind.
    steps: list[Array | None]
    key_bytes: int
    payload_bytes: int
    total_bytes: int

    @property
    def values(self) -> Array | None:
        """The first values that have a kind, which for a plain feature are all of them."""
        return next((step for step in self.steps if step is not None), None)

    @property
    def kind(self) -> str | None:
        """`"bytes"`, `"float"`, `"int64"`, or None."""
        return None if (values := self.values) is None else KINDS[values.dtype]


class Listing(NamedTuple):
    """A record's features, which are the context of a SequenceExample, and its feature lists."""

    kind: Literal["example", "sequence_example"]
    features: dict[str, ListedFeature]
    feature_lists: dict[str, ListedFeature]


def list_section(record: bytes, section: int) -> dict[str, ListedFeature]:
    """The features or the feature lists of a record, the last of each key. Raises ValueError if they are malformed."""
    listed = {}
    for key, message, size in kernels.read_entries(record, section):
        read = list(map(kernels.read_feature, [message] if section == FEATURES else messages_in(message, 1)))
        listed[key.decode()] = ListedFeature([step for step, _ in read], len(key), sum(n for _, n in read), size)
    return listed


def list_record(record: bytes) -> Listing | None:
    """Everything in a record, or None if it is neither an Example nor a SequenceExample.

    Almost any protocol buffer is an Example of unknown fields, so a record with only those counts as neither.

    >>> list_record(fl.io.encode_example({"x": 1.5})).features["x"].kind
    'float'
    >>> print(list_record(b"plain text"))
    None
    """
    try:
        fields = {number if delimited else 0 for number, delimited, _ in kernels.read_fields(record)}
        features, feature_lists = list_section(record, FEATURES), list_section(record, FEATURE_LISTS)
    except ValueError:
        return None
    # A real feature list has only field 1, its steps. Other fields mean that this only resembles a SequenceExample.
    if FEATURE_LISTS in fields and any(
        _has_unknown_fields(entry[1]) for entry in kernels.read_entries(record, FEATURE_LISTS)
    ):
        return None
    if not features and not feature_lists:
        maps = messages_in(record, FEATURES) + messages_in(record, FEATURE_LISTS)
        if any(maps) or fields - {FEATURES, FEATURE_LISTS}:
            return None
    return Listing("sequence_example" if FEATURE_LISTS in fields else "example", features, feature_lists)


def _has_unknown_fields(feature_list: bytes) -> bool:
    return any(number != 1 for number, _, _ in kernels.read_fields(feature_list))


@dataclass
class _Seen:
    dtype: np.dtype[Any]
    first_record: int
    records: int = 0
    lengths: set[int] = field(default_factory=set)


def infer_spec(records: Iterable[bytes]) -> Spec:
    """A spec that parses all these Examples, or the contexts of SequenceExamples, sorted by key.

    A feature that every record has at one length is fixed, and any other varies. One that never has a kind is left out.

    >>> infer_spec([fl.io.encode_example({"label": 1, "tokens": tokens}) for tokens in ([5], [6, 7])])
    {'label': FixedLenFeature([], "int64"), 'tokens': VarLenFeature("int64")}
    """
    seen: dict[str, _Seen] = {}
    count = 0
    for record in records:
        listing = list_record(record)
        if listing is None:
            raise ValueError(f"Record {count} is not an Example, so it has no spec. It begins {record[:24]!r}.")
        for key, feature in listing.features.items():
            if (values := feature.values) is None:
                continue
            tally = seen.get(key) or seen.setdefault(key, _Seen(values.dtype, count))
            if values.dtype != tally.dtype:
                raise ValueError(
                    f"Feature {key!r} is {KINDS[tally.dtype]} in record {tally.first_record} but {feature.kind} in "
                    f"record {count}, so no spec can parse it. Write a spec without it, or rewrite it as one type."
                )
            tally.records += 1
            tally.lengths.add(len(values))
        count += 1
    spec: Spec = {}
    for key, tally in sorted(seen.items()):
        length = tally.lengths.pop()
        fixed = tally.records == count and length and not tally.lengths
        spec[key] = (
            FixedLenFeature([] if length == 1 else [length], tally.dtype) if fixed else VarLenFeature(tally.dtype)
        )
    return spec
