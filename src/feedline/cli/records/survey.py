"""Statistics of the features in some records."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.cli.records.values import as_picture, as_text
from feedline.elements.ragged import Array
from feedline.formats.example.features import Feature, FixedLenFeature, FixedLenSequenceFeature, Spec, VarLenFeature
from feedline.formats.example.schema import ListedFeature, list_record
from feedline.formats.example.wire import KINDS

_DTYPES = {kind: dtype for dtype, kind in KINDS.items()}


@dataclass
class Span:
    """The least and the greatest of what it has seen."""

    low: Any = None
    high: Any = None

    def add(self, low: Any, high: Any) -> None:
        self.low, self.high = (low, high) if self.low is None else (min(self.low, low), max(self.high, high))


@dataclass
class FeatureSurvey:
    """One feature, or one feature list. A feature with no kind is missing, as it is to a parser."""

    present: int = 0
    kinds: set[str] = field(default_factory=set)
    steps: Span = field(default_factory=Span)
    lengths: Span = field(default_factory=Span)
    numbers: Span = field(default_factory=Span)
    nans: int = 0
    value_bytes: Span = field(default_factory=Span)
    contents: Counter[str] = field(default_factory=Counter)  # Of byte strings: "text", "binary" or an image format.
    heights: Span = field(default_factory=Span)
    widths: Span = field(default_factory=Span)
    key_bytes: int = 0
    payload_bytes: int = 0
    total_bytes: int = 0

    def add(self, feature: ListedFeature, is_list: bool) -> None:
        self.key_bytes += feature.key_bytes
        self.payload_bytes += feature.payload_bytes
        self.total_bytes += feature.total_bytes
        if not is_list and feature.steps[0] is None:
            return
        self.present += 1
        self.steps.add(len(feature.steps), len(feature.steps))
        for values in feature.steps:
            length = 0 if values is None else len(values)
            self.lengths.add(length, length)
            if values is not None:
                self.kinds.add(KINDS[values.dtype])
                (self._add_strings if values.dtype == object else self._add_numbers)(values)

    def _add_numbers(self, values: Array) -> None:
        if len(values) == 1 and (value := values.item()) == value:
            self.numbers.add(value, value)
            return
        known = values[~np.isnan(values)]
        self.nans += len(values) - len(known)
        if len(known):
            self.numbers.add(known.min().item(), known.max().item())

    def _add_strings(self, values: Array) -> None:
        for value in values:
            self.value_bytes.add(len(value), len(value))
            if as_text(value) is not None:
                self.contents["text"] += 1
            elif picture := as_picture(value):
                self.contents[picture.format] += 1
                self.heights.add(picture.height, picture.height)
                self.widths.add(picture.width, picture.width)
            else:
                self.contents["binary"] += 1

    @property
    def is_scalar(self) -> bool:
        return bool(self.lengths.low == self.lengths.high == 1)

    def parser(self, records: int, is_list: bool) -> Feature | None:
        """Returns the spec that parses this feature in all `records`, or `None` if it has several kinds or none."""
        if len(self.kinds) != 1:
            return None
        dtype, length, always = _DTYPES[min(self.kinds)], self.lengths.low, self.present == records
        if not length or length != self.lengths.high or not (always or is_list):
            return VarLenFeature(dtype)
        shape = [] if length == 1 else [length]
        return FixedLenSequenceFeature(shape, dtype, not always) if is_list else FixedLenFeature(shape, dtype)


class Survey:
    """`kinds` counts the records that are an "example", a "sequence_example" or "other"."""

    def __init__(self) -> None:
        self.kinds = Counter[str]()
        self.record_bytes = 0
        self.other_bytes = 0
        self.features: dict[str, FeatureSurvey] = defaultdict(FeatureSurvey)
        self.feature_lists: dict[str, FeatureSurvey] = defaultdict(FeatureSurvey)

    def add(self, records: list[bytes]) -> None:
        for record in records:
            self.record_bytes += len(record)
            listing = list_record(record)
            self.kinds[listing.kind if listing else "other"] += 1
            if listing is None:
                self.other_bytes += len(record)
                continue
            for key, feature in listing.features.items():
                self.features[key].add(feature, False)
            for key, feature in listing.feature_lists.items():
                self.feature_lists[key].add(feature, True)

    @property
    def examples(self) -> int:
        return self.kinds.total() - self.kinds["other"]

    def spec(self, of_lists: bool) -> Spec:
        surveyed = self.feature_lists if of_lists else self.features
        return {key: rule for key in sorted(surveyed) if (rule := surveyed[key].parser(self.examples, of_lists))}
