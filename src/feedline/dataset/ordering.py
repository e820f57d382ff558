"""The methods that pick and order elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from feedline.core.errors import NoRandomAccessError
from feedline.core.randomness import Randomness
from feedline.core.ranks import Ranks
from feedline.core.stage import INFINITE, UNKNOWN, Stage
from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe, randomness
from feedline.plan.mistakes import require_fixed_order, require_seeds, warn_if_endless
from feedline.stages.distribute import REMAINDERS, Deal, Mask
from feedline.stages.sequential import TakeWhile
from feedline.stages.shuffle import Permute, Shuffle
from feedline.stages.slicing import Portion, Repeat, Shard, Skip, Take

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_LARGEST_BUFFER = 2**32


def _check_permutable(stage: Stage) -> None:
    if stage.size() == INFINITE:
        raise NoRandomAccessError("the dataset has no end")
    stage.check_access()


class Ordering(Recipe):
    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Shuffles through a buffer or, with no `buffer_size`, permutes the whole dataset by index.

        >>> sorted(map(int, fl.Dataset.range(5).shuffle(seed=0)))
        [0, 1, 2, 3, 4]
        """
        fresh = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        if isinstance(buffer_size, bool):
            raise TypeError(f"buffer_size is a number of elements, not {buffer_size}. To shuffle all, call shuffle().")
        size = None if buffer_size is None else check.whole("buffer_size", buffer_size)
        origin = self._call("shuffle", name, buffer_size=size, seed=check.seed(seed), fixed=not fresh)
        random = randomness("shuffle", seed, [self._stage], fresh=fresh)
        if size is None:
            try:
                _check_permutable(self._stage)
            except NoRandomAccessError as error:
                reason = str(error).rstrip(".")
                ways = "" if "shuffle(n)" in reason else " Give it a buffer size, or put cache(path) before it."
                raise NoRandomAccessError(f"shuffle() needs random access, but {reason}.{ways}") from None
            return self._wrap(Permute(origin, self._stage, random))
        if size in (INFINITE, UNKNOWN):  # As from `shuffle(ds.cardinality())`: the buffer is to hold everything.
            warn_if_endless(origin, self._stage)
            size = _LARGEST_BUFFER
        return self._wrap(
            Shuffle(origin, self._stage, min(check.whole("buffer_size", size, 1), _LARGEST_BUFFER), random)
        )

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Repeats `count` times, or for ever. Random stages before it draw afresh each time.

        >>> list(map(int, fl.Dataset.range(2).repeat(2)))
        [0, 1, 0, 1]
        """
        count = -1 if count is None else check.whole("count", count)
        return self._wrap(Repeat(self._call("repeat", name, count=count), self._stage, count))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements, or all for -1.

        >>> list(map(int, fl.Dataset.counter().take(2)))
        [0, 1]
        """
        count = check.whole("count", count)
        return self._wrap(Take(self._call("take", name, count=count), self._stage, count))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements, or none for -1.

        >>> list(map(int, fl.Dataset.range(4).skip(2)))
        [2, 3]
        """
        count = check.whole("count", count)
        return self._wrap(Skip(self._call("skip", name, count=count), self._stage, count))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` is false.

        >>> list(map(int, fl.Dataset.counter().take_while(lambda x: x < 2)))
        [0, 1]
        """
        return self._wrap(
            TakeWhile(self._call("take_while", name), self._stage, self._function("predicate", predicate))
        )

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element from `index` on. For the ranks of a job, `distribute` keeps them even.

        >>> list(map(int, fl.Dataset.range(7).shard(3, 1)))
        [1, 4]
        """
        shards, index = check.whole("num_shards", num_shards, 1), check.whole("index", index, 0)
        if index >= shards:
            raise ValueError(f"index must be below num_shards, but they are {index} and {shards}.")
        return self._wrap(Shard(self._call("shard", name, num_shards=shards, index=index), self._stage, shards, index))

    def split(self, fractions: Sequence[float], seed: int = 0, name: str | None = None) -> list[Dataset]:
        """Disjoint random parts, the same in every pass and process.

        With random access their sizes are exact. Without, an element's number decides its part, and they are close.

        >>> train, validation = fl.Dataset.range(10).split([0.8, 0.2])
        >>> len(train), len(validation), set(train) & set(validation)
        (8, 2, set())
        """
        fractions = [float(fraction) for fraction in fractions]
        if not fractions or min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise ValueError(f"The fractions of a split must add up to 1, such as [0.8, 0.2], not {fractions}.")
        if self._stage.size() == INFINITE:
            raise ValueError("An endless dataset would put its repeats in every part. Split before repeat().")
        require_fixed_order(self._stage)
        random = Randomness("split", check.whole("seed", seed), fresh=False)
        kind: type[Permute | Portion] = Permute
        try:
            self._stage.check_access()
        except NoRandomAccessError:
            kind = Portion
        edges = [0.0, *(min(edge, 1.0) for edge in accumulate(fractions[:-1])), 1.0]
        origins = [
            self._call("split", name, fractions=fractions, seed=seed, part=part, streamed=kind is Portion)
            for part in range(len(fractions))
        ]
        return [
            self._wrap(kind(origin, self._stage, random, *ends)) for origin, *ends in zip(origins, edges, edges[1:])
        ]

    def distribute(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        remainder: str = "drop",
        name: str | None = None,
    ) -> Dataset:
        """Deals the elements to the ranks of a job in turn, and gives this rank's.

        Rank and world size default to `RANK` and `WORLD_SIZE`, or to an initialised torch or JAX. The last, short round
        is dropped (`"drop"`), filled from the start (`"wrap"`), left as it is (`"uneven"`), or filled with elements
        whose new `"mask"` key is false (`"pad"`).

        >>> list(map(int, fl.Dataset.range(5).distribute(1, 2, remainder="wrap")))
        [1, 3, 0]
        """
        if remainder not in REMAINDERS:
            raise ValueError(f"remainder must be one of {', '.join(map(repr, REMAINDERS))}, not {remainder!r}.")
        require_seeds(self._stage)
        ranks = Ranks(
            *(None if value is None else check.whole("rank and world_size", value) for value in (rank, world_size))
        )
        if rank is not None and world_size is not None:
            ranks.resolve()
        origin = self._call("distribute", name, remainder=remainder)
        deal = Deal(origin, self._stage, ranks, remainder)
        return self._wrap(Mask(origin, deal) if remainder == "pad" else deal)
