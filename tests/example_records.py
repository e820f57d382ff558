"""Examples written byte by byte, in the forms that other writers use, and strategies that draw them."""

import struct

import numpy as np
from hypothesis import strategies as st

from feedline.elements.ragged import Ragged
from feedline.formats.example.wire import message_field, varint

DTYPES = {"bytes": object, "float": np.float32, "int64": np.int64}
VALUES = {
    "bytes": st.binary(max_size=5) | st.just(b"\0" * 200),
    "float": st.floats(width=32),
    # Every length of varint is as likely as any other.
    "int64": st.integers(0, 63).flatmap(lambda bits: st.integers(2**bits >> 1, 2**bits - 1))
    | st.integers(-(2**63), -1),
}
# Keys of every length class, some alike in their first and last eight bytes.
KEYS = ["a", "label", "8 bytes!", "naïve/key", "feature_0001_embedding", "feature_0002_embedding", "k" * 130]
KIND = st.sampled_from(list(DTYPES))
UNKNOWN_FIELDS = [b"", b"\x18\x96\x01", b"\x22\x02hi", b"\x2d1234", b"\x3112345678"]


def feature(kind, values=(), packed=True):
    if kind is None:
        return b""
    if kind == "bytes":
        return message_field(1, b"".join(message_field(1, value) for value in values))
    number, tag = (2, b"\x0d") if kind == "float" else (3, b"\x08")
    encoded = [struct.pack("<f", value) if kind == "float" else varint(value % 2**64) for value in values]
    if packed and values:
        return message_field(number, message_field(1, b"".join(encoded)))
    return message_field(number, b"".join(tag + value for value in encoded))


def section(number, entries):
    pairs = (message_field(1, key.encode()) + message_field(2, value) for key, value in entries)
    return message_field(number, b"".join(message_field(1, pair) for pair in pairs))


def example(*entries):
    return section(1, entries)


def feature_list(steps):
    return b"".join(message_field(1, step) for step in steps)


@st.composite
def features_of(draw, kind, count):
    """Mostly `count` values of `kind`, or any number if it is None, and now and then something else."""
    accident = draw(st.sampled_from([None] * 20 + ["no kind", "no kind", "kind", "empty", "length"]))
    if accident == "no kind":
        return feature(None)
    kind = draw(KIND) if accident == "kind" else kind
    if count is None or accident == "length":
        count = draw(st.sampled_from([0, 1, 2, 4, 6, 30]))
    count *= accident != "empty"
    # TensorFlow 2.21 writes past its buffer when a fixed feature has too many unpacked floats.
    packed = draw(st.booleans()) or (kind == "float" and accident == "length")
    return feature(kind, draw(st.lists(VALUES[kind], min_size=count, max_size=count)), packed)


@st.composite
def sections_of(draw, number, values):
    """A map with a draw from `values[key]` for each key, in any order, some keys missing and some repeated."""
    keys = [key for key in values for _ in range(draw(st.sampled_from([1] * 8 + [0, 2])))]
    entries = [(key, draw(values[key])) for key in keys] + [("not in the spec", feature("int64", [1]))]
    return section(number, draw(st.permutations(entries))) + draw(st.sampled_from(UNKNOWN_FIELDS))


def plain(value):
    """Nested lists that compare equal only for equal dtypes, shapes and values, with NaN equal to itself."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, Ragged)):
        return [plain(item) for item in value]
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.dtype.type, array.shape, repr(array.tolist())
