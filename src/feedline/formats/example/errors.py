"""Says why a record did not parse. The kernels report only where, and the record is read again here."""

from __future__ import annotations

import math
from typing import Any

from feedline._native import example as kernels
from feedline.elements.ragged import Array
from feedline.formats.example.features import DenseFeature, Feature, FixedLenFeature, record_key
from feedline.formats.example.schema import list_record
from feedline.formats.example.wire import FEATURE_LISTS, FEATURES, KINDS, messages_in

_KEYS_SHOWN = 12


class ParseError(ValueError):
    """A record is not an Example, or does not match the spec. `Dataset.ignore_errors` skips such records.

    Args:
        message: What is wrong with the record.
        index: The record's position among those that were parsed in the same call. It is also an attribute.

    Examples:
        >>> record = fl.io.encode_example({"label": 1})
        >>> fl.io.parse_single_example(record, {"lable": fl.io.FixedLenFeature([], "int64")})
        Traceback (most recent call last):
        feedline.formats.example.errors.ParseError: Feature 'lable' is missing ... Did you mean 'label'? ...
    """

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


def unreadable(record: Any, section: int = FEATURES) -> str:
    """Why `record` cannot be parsed under any spec."""
    if not isinstance(record, (bytes, bytearray, memoryview)):
        return f"A serialized record is bytes, not {type(record).__name__}."
    what = "an Example" if section == FEATURES else "a SequenceExample"
    return (
        f"The record is not {what}: its {len(record)} bytes begin {bytes(record[:24])!r}. "
        "See what the file holds with `feedline inspect`."
    )


def misfit(record: bytes, section: int, name: str, feature: Feature) -> str:
    """Explains why `feature` cannot be parsed from a record whose keys are well formed."""
    key = record_key(name, feature)
    subject = f"Feature {key!r}" if section == FEATURES else f"Feature list {key!r}"
    entries = kernels.read_entries(record, section)
    messages = [message for found, message, _ in entries if found == key.encode()]
    if not messages:
        keys = [found.decode(errors="replace") for found, _, _ in entries]
        way_out = "give it a default_value" if section == FEATURES else "set allow_missing=True"
        return (
            f"{subject} is missing from the record, but the spec requires it as {feature!r}. "
            f"{_hint(record, section, key, keys)} If it is optional, {way_out}."
        )
    try:
        if section == FEATURES:
            return _wrong_values(subject, feature, kernels.read_feature(next(filter(None, messages[::-1]), b""))[0])
        steps = (kernels.read_feature(step)[0] for step in messages_in(messages[-1], 1))
        step, values = next((i, values) for i, values in enumerate(steps) if not _fits_step(feature, values))
        return _wrong_values(f"{subject}, at step {step},", feature, values)
    except ValueError:
        return f"{subject} should be {feature!r}, but its bytes in the record are malformed."


def _fits_step(feature: Feature, values: Array | None) -> bool:
    if not isinstance(feature, DenseFeature):
        return values is None or values.dtype == feature.dtype
    return values is not None and values.dtype == feature.dtype and len(values) == math.prod(feature.shape)


def _wrong_values(subject: str, feature: Feature, values: Array | None) -> str:
    expected = KINDS[feature.dtype]
    if isinstance(feature, DenseFeature):
        expected = _counted(math.prod(feature.shape), expected) + (
            "" if isinstance(feature, FixedLenFeature) else " a step"
        )
    if values is None:
        held, advice = "a feature with no kind, which counts as missing", "Use VarLenFeature"
        advice += ", or give it a default_value." if isinstance(feature, FixedLenFeature) else "."
    else:
        shown = [repr(value[:24] if isinstance(value, bytes) else value) for value in values[:4].tolist()]
        held = f"{_counted(len(values), KINDS[values.dtype])}: [{', '.join(shown + ['...'] * (len(values) > 4))}]"
        same_kind = values.dtype == feature.dtype
        advice = (
            "Change the shape, or use VarLenFeature if it varies." if same_kind else "Change the dtype in the spec."
        )
    return f"{subject} should hold {expected}, for {feature!r}, but the record holds {held}. {advice}"


def _counted(count: int, kind: str) -> str:
    return f"{count} {kind} value{'' if count == 1 else 's'}"


def _hint(record: bytes, section: int, key: str, keys: list[str]) -> str:
    import difflib

    listing = list_record(record)
    if listing is None:
        return unreadable(record, section)
    if section == FEATURES and key in listing.feature_lists:
        return "The record is a SequenceExample with a feature list of that name: use parse_sequence_example."
    if section == FEATURE_LISTS and key in listing.features:
        return "The record has a context feature of that name: move it to context_features."
    # Comparing takes quadratic time, so only the start of a very long key takes part.
    by_start = {found[:200].lower(): found for found in keys}
    nearest = difflib.get_close_matches(key[:200].lower(), by_start, n=1)
    guess = f"Did you mean {by_start[nearest[0]]!r}? " if nearest else ""
    more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return f"{guess}The record has the keys {[found[:200] for found in sorted(keys)[:_KEYS_SHOWN]]}{more}."
