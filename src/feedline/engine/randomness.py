"""Seeds and pass numbers, and the random keys that are derived from them."""

from __future__ import annotations

import operator
import os
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from feedline.engine.keys import mix
from feedline.engine.ranks import Ranks


def _entropy() -> int:
    return int.from_bytes(os.urandom(6))  # Few enough bits to pass through any JSON reader.


class _Building(threading.local):
    depth = 0


building = _Building()


class Cut(NamedTuple):
    """A `take` or `skip` after a stage that reshuffles. `tokens` identify this cut and the cuts before it."""

    kind: str
    amount: int  # Counted in the shuffling stage's elements, as far as the batch sizes in between are known.
    tokens: tuple[int, ...]
    shown: str
    frozen_by: int | None  # The token of a cache that fixes the order which this cut sees.
    is_a_look: bool


class Randomness:
    """A stage's seed and its count of passes, shared by every dataset built on that stage.

    `purpose` makes stages with the same seed draw differently. A `fresh` stage draws anew on each pass. An `incidental`
    stage is not random itself, and only seeds what a user's function may draw. With `follows`, the draws derive from
    the seeds of the stages with those tokens. An `unseedable` stage has a seed that the user cannot choose, so no other
    stage derives its draws from that seed.
    """

    def __init__(
        self,
        purpose: str,
        seed: int | None,
        *,
        ranks: Ranks | None = None,
        fresh: bool = True,
        incidental: bool = False,
        follows: Iterable[int] | None = None,
        unseedable: bool = False,
    ) -> None:
        self.token = _entropy()  # An identity that survives pickling.
        self.seeded = seed is not None
        self.seed = _entropy() if seed is None else operator.index(seed)
        self.purpose = zlib.crc32(purpose.encode())
        self.ranks = ranks
        self.fresh = fresh
        self.incidental = incidental
        self.follows = None if follows is None else tuple(follows)
        self.unseedable = unseedable or follows is not None
        # A count for each combination of shards and ranks that reads the stage.
        self.passes: dict[tuple[object, ...], int] = {}
        self.agreed = False  # The user gave no seed, but every process has been given the same one.
        self.inner = building.depth > 0  # A user's function built the stage, for one element.
        self.cuts: deque[Cut] = deque(maxlen=32)

    @property
    def is_fixed_outside(self) -> bool:
        """Whether the stage is unseeded, has a fixed order and was built outside any user's function.

        It must then keep that order wherever a function uses its dataset.
        """
        return not (self.seeded or self.fresh or self.inner)

    def __feedline_fingerprint__(self) -> Any:
        return self.purpose, self.seed if self.seeded else None, self.fresh, self.ranks


def distinct(sources: Iterable[Randomness]) -> list[Randomness]:
    return list({source.token: source for source in sources}.values())


class Draws(NamedTuple):
    """All that a running stage needs to make its key. It is small, and goes to workers with each job."""

    passes: dict[int, tuple[int, int]]  # The seed and pass of each stage, by token.
    salt: int = 0  # Derived from the repeat index and the number of the enclosing element.
    inherited_seed: int | None = None  # For unseeded stages that a user's function builds.
    dealt: bool = False  # A `distribute` follows, so every rank must draw alike.
    shard: int = 0  # Keeps the global generators of different ranks and shards apart.
    unseedable: frozenset[int] = frozenset()
    rank: tuple[int, int] | None = None  # This process's rank and the job's size, settled as the pass opens.
    partition: int = 0  # The partition's number plus one, so that each partition draws differently.
    recording: bool = False  # A cache wants to know which files the functions read.

    @classmethod
    def of(cls, sources: Sequence[Randomness], passes: Iterable[tuple[int, int]]) -> Draws:
        """Builds the draws from a seed and a pass number for each source."""
        unseedable = frozenset(source.token for source in sources if source.unseedable)
        return cls({source.token: (seed, k) for source, (seed, k) in zip(sources, passes)}, unseedable=unseedable)

    def seed_and_pass(self, source: Randomness) -> tuple[int, int]:
        if source.token in self.passes:
            return self.passes[source.token]
        if self.dealt and not (source.seeded or source.incidental or source.agreed):
            raise ValueError(
                "A random stage that a function builds before distribute() has no seed, so each rank would deal from "
                "different data. Give it a seed."
            )
        own = source.seeded or source.is_fixed_outside
        return source.seed if own or self.inherited_seed is None else self.inherited_seed, 0

    def key(self, source: Randomness) -> int:
        seed, number = self.seed_and_pass(source)
        rank = source.ranks.resolve(self.rank)[0] if source.ranks else 0
        key = mix(source.purpose, seed, rank, *((number, self.salt) if source.fresh else ()))
        return mix(key, self.partition) if self.partition else key

    def key_for_globals(self, source: Randomness) -> int:
        """Returns the key that seeds the global generators for a user's function.

        It also depends on the seeds of earlier stages, so that runs with other seeds, and identical stages, draw
        differently.
        """
        earlier = takewhile(source.token.__ne__, self.passes) if source.follows is None else source.follows
        seeds = (self.passes[token][0] for token in earlier if token in self.passes and token not in self.unseedable)
        return mix(self.key(source), self.shard, *seeds)

    def repeated(self, index: int) -> Draws:
        """Returns the draws for one repetition of `repeat`. The first draws as the input would without `repeat`."""
        return self._replace(salt=mix(self.salt, index)) if index else self

    def within(self, source: Randomness, element: int) -> Draws:
        """Returns the draws for the inner dataset that a function made from one element."""
        seed, number = self.seed_and_pass(source)
        rank = source.ranks.resolve(self.rank)[0] if source.ranks else 0
        return self._replace(salt=mix(self.salt, number, rank, element), inherited_seed=mix(seed, element))
