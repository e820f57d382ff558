"""Where random operations get their bits.

Each is written once, as a function of a key. Its stateful form takes the key from the element, and its stateless form
from the `seed` alone.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from feedline.engine.keys import mix
from feedline.functions import keyed
from feedline.tf._ops.common import ints


def fresh_key(seed: Any) -> int:
    return keyed.next_key(None if seed is None else operator.index(seed))


def stateless_key(seed: Any) -> int:
    parts = ints(seed)
    if len(parts) != 2:
        raise ValueError(f"The seed of a stateless operation is two integers, not {parts}.")
    return mix(*parts)


def generator(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(key))


def fraction(key: int) -> float:
    """Turns a key into a number in [0, 1) that stays below 1 as a float32. This is far cheaper than a generator."""
    return (key >> 40) * 2.0**-24


def between(key: int, low: Any, high: Any) -> float:
    return float(low) + fraction(key) * (float(high) - float(low))


def below(key: int, bound: int) -> int:
    return key * bound >> 64
