"""Hashing to buckets, with TensorFlow's own hash values."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array
from feedline.tf._ops.common import each, elementwise, strings_of

_MASK, _MULTIPLIER, _SEED = 2**64 - 1, 0xC6A4A7935BD1E995, 0xDECAFCAFFE


def _murmur(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    whole = len(data) // 8
    state = _SEED ^ (len(data) * _MULTIPLIER & _MASK)
    for word in struct.unpack_from(f"<{whole}Q", data):
        word = word * _MULTIPLIER & _MASK
        state = (state ^ (word ^ word >> 47) * _MULTIPLIER) * _MULTIPLIER & _MASK
    if tail := data[8 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * _MULTIPLIER & _MASK
    state = (state ^ state >> 47) * _MULTIPLIER & _MASK
    return state ^ state >> 47


@functools.cache
def fingerprinter() -> Callable[[bytes], int]:
    """FarmHash's Fingerprint64, which comes from an extra."""
    try:
        import farmhash
    except ImportError as error:
        raise ImportError("Hashing to buckets needs pyfarmhash: pip install 'feedline[hashing]'") from error
    return farmhash.fingerprint64  # type: ignore[no-any-return]


def _buckets(function: Callable[[bytes], int], input: Any, num_buckets: Any) -> Array:
    if operator.index(num_buckets) < 1:
        raise ValueError(f"num_buckets is 1 or more, not {num_buckets}.")
    return np.asarray(each(function, strings_of(input), np.uint64) % np.uint64(num_buckets), np.int64)


@elementwise
def to_hash_bucket_fast(input: Any, num_buckets: Any) -> Array:
    return _buckets(fingerprinter(), input, num_buckets)


@elementwise
def to_hash_bucket(input: Any, num_buckets: Any) -> Array:
    return _buckets(_murmur, input, num_buckets)
