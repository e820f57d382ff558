"""The outer layers of protocol buffers, where speed does not matter, and the numbers that the kernels share."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline._native import example as kernels

# The two maps of a SequenceExample, by field number. An Example has only the first.
FEATURES, FEATURE_LISTS = 1, 2
# The dtypes that a Feature can hold, in the order of their field numbers.
KINDS: dict[np.dtype[Any], str] = {
    np.dtype(object): "bytes",
    np.dtype(np.float32): "float",
    np.dtype(np.int64): "int64",
}
# An empty array of this dtype stands for a Feature with no kind: joined to any other array, it changes no dtype.
NO_KIND = np.dtype(bool)


def varint(value: int) -> bytes:
    """Encodes a number that is not negative."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number_field(number: int, value: int) -> bytes:
    """A field that holds `value`. A zero is left out, as it is the default."""
    return varint(number << 3) + varint(value) if value else b""


def message_field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def messages_in(message: bytes, number: int) -> list[bytes]:
    """The payload of each length-delimited field `number`."""
    return [payload for found, delimited, payload in kernels.read_fields(message) if delimited and found == number]
