"""Counter-based draws: each is a function of a key and a number, so none depends on scheduling.

Checkpoints and `split` rely on these values. They must never change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from feedline._native import argsort_hashes
from feedline.elements.ragged import Array, Indices

_MASK = 2**64 - 1
# The increment and the two multipliers of SplitMix64.
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_U64 = np.uint64
# A Feistel network mixes a small range poorly, so up to this size a permutation is a table.
_LARGEST_TABLE = 2**18
_FEISTEL_ROUNDS = 3


def mix(*parts: int) -> int:
    """A key from integers. Their order matters, and nearby inputs give unrelated keys."""
    key = 0
    for part in parts:
        key = (key + _STEP) & _MASK ^ (part & _MASK)
        key = (key ^ key >> 30) * _FIRST & _MASK
        key = (key ^ key >> 27) * _SECOND & _MASK
        key ^= key >> 31
    return key


def hashes(key: int, numbers: Indices) -> Array:
    """64 random bits for each number."""
    bits: Array = numbers.astype(_U64)
    bits *= _U64(_STEP)
    bits += _U64(key)
    for shift, multiplier in (30, _FIRST), (27, _SECOND):
        bits ^= bits >> _U64(shift)
        bits *= _U64(multiplier)
    bits ^= bits >> _U64(31)
    return bits


def below(key: int, numbers: Indices, bound: int) -> Indices:
    """An integer in `range(bound)` for each number. `bound` is at most 2**32."""
    bits = hashes(key, numbers)
    bits >>= _U64(32)
    bits *= _U64(bound)
    bits >>= _U64(32)
    return bits.view(np.int64)


def uniform(key: int, numbers: Indices) -> Array:
    """A float in [0, 1) for each number."""
    fractions: Array = (hashes(key, numbers) >> _U64(11)) * 2.0**-53
    return fractions


def permutation(key: int, size: int) -> Indices:
    # The hash is a bijection, so there are no ties for a sorting algorithm to break in its own way.
    order = np.arange(size)
    argsort_hashes(hashes(key, order), order)
    return order


_table = lru_cache(maxsize=4)(permutation)


def permute(key: int, numbers: Indices, size: int) -> Indices:
    """Where a random permutation of `range(size)` sends each number, in bounded memory."""
    if size <= _LARGEST_TABLE:
        return _table(key, size).take(numbers)
    height = math.isqrt(size - 1) + 1
    width = -(-size // height)
    row, column = np.divmod(numbers, width)
    for turn in range(_FEISTEL_ROUNDS):
        row += below(mix(key, turn, 0), column, height)
        row -= height * (row >= height)
        column += below(mix(key, turn, 1), row, width)
        column -= width * (column >= width)
    result: Indices = row * width + column
    outside = result >= size
    if outside.any():  # The grid is a little larger than the range, so permute again until the result is in range.
        result[outside] = permute(key, result[outside], size)
    return result


class _ReadyState:
    """Hands a bit generator its state. NumPy's own `SeedSequence` would take ten times as long."""

    def __init__(self, words: Array) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        state: Array = self.words.view(dtype)[:n_words]
        return state


def generators(key: int, numbers: Indices) -> Iterator[np.random.Generator]:
    """An independent generator for each number."""
    np.random.bit_generator.ISeedSequence.register(_ReadyState)
    for words in hashes(key, numbers[:, None] * 4 + np.arange(4)):
        yield np.random.Generator(np.random.PCG64(_ReadyState(words)))  # type: ignore[arg-type]
