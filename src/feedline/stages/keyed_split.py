"""One part of a split by key."""

from __future__ import annotations

import hashlib
import os
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.tensors import to_numpy
from feedline.engine import keys
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Probe, Stage
from feedline.failures import unskippable
from feedline.functions.user import UserFunction
from feedline.workers.task import Limit, Progress, Step, call_each, call_user


def _canonical(key: Any) -> bytes:
    """Encodes a key as bytes, so that its type does not matter: text equals its bytes, and a number any dtype of it."""
    if hasattr(key := to_numpy(key), "tolist"):
        key = key.tolist()
    if isinstance(key, (tuple, list)):
        parts = list(map(_canonical, key))
        return parts[0] if len(parts) == 1 else b"".join(b"%d:%b" % (len(part), part) for part in parts)
    if isinstance(key, float):
        key = int(key) if key.is_integer() else repr(key)
    if isinstance(key, int):
        return b"%d" % key
    if isinstance(key, (bytes, str, os.PathLike)):
        name = os.fspath(key)
        return name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    reason = f"A split's key must be text, bytes, a number or a tuple of those, not {key!r:.80}."
    raise unskippable(TypeError(f"{reason} Filter such elements out first, or pass a function that gives one."))


def _hash(key: Any) -> int:
    """Hashes a key. Users' splits depend on this value, so it must never change."""
    return int.from_bytes(hashlib.blake2b(_canonical(key), digest_size=8).digest(), "little", signed=True)


@tagged("keyed_part")
class KeyedPart(Step):
    """Keeps the elements whose key hashes to between two fractions. `key` is a function, or the name of a leaf."""

    key: Any
    random: Randomness
    low: float
    high: float
    one_to_one = False

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        if isinstance(self.key, UserFunction):
            hashes, error = call_user(self.key, chunk.rows(), numbers, draws, limit, _hash)
        else:
            hashes, error = call_each(self._field, [(row,) for row in chunk.rows()], limit, _hash)
        # A key must fall into the same part in every partition, and also without partitions.
        places = keys.uniform(draws._replace(partition=0).key(self.random), np.array(hashes, np.int64))
        kept = np.flatnonzero((self.low <= places) & (places < self.high))
        return Progress(chunk.take(kept), len(hashes), error, kept)

    def _field(self, element: Any) -> Any:
        try:
            return element[self.key]
        except KeyError:
            raise KeyError(
                f"The element has no field {self.key!r}, only {list(element)}. "
                "For a nested field, or for several, pass a function as key."
            ) from None

    def spec(self, input: Stage, probe: Probe) -> Any:
        return input.spec(probe)

    @property
    def calls_user(self) -> bool:
        return isinstance(self.key, UserFunction)
