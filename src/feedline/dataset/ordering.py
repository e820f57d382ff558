"""The methods that pick and order elements."""

from __future__ import annotations

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe, randomness
from feedline.engine.drawing import agree_on_seeds
from feedline.engine.options import check_executor
from feedline.engine.origin import Origin
from feedline.engine.randomness import Randomness
from feedline.engine.ranks import Ranks
from feedline.engine.stage import INFINITE, UNKNOWN, Stage
from feedline.errors import NoRandomAccessError
from feedline.plan.mistakes import require_fixed_order, require_seeds, warn_if_endless
from feedline.stages.distribute import REMAINDERS, Distribute, Mask
from feedline.stages.keyed_split import KeyedPart
from feedline.stages.partitioning.share import Share
from feedline.stages.partitioning.stage import MOST_PARTITIONS, DistributePartitions, Partition
from feedline.stages.permute import Permute, PermuteBlocks
from feedline.stages.repeat import Repeat
from feedline.stages.shard import Shard
from feedline.stages.shuffle import Shuffle
from feedline.stages.skip import Skip
from feedline.stages.split import Portion
from feedline.stages.take import Take
from feedline.stages.take_while import TakeWhile

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_LARGEST_BUFFER = 2**32
_built: Counter[str] = Counter()


def _check_permutable(stage: Stage) -> None:
    if stage.size() == INFINITE:
        raise NoRandomAccessError("the dataset has no end")
    stage.check_access()


def _in_blocks(origin: Origin, stage: Stage, random: Randomness) -> Stage:
    if found := stage.in_blocks(random):
        return found
    try:
        _check_permutable(stage)
    except NoRandomAccessError:
        raise NoRandomAccessError(
            f"blocks=True needs files or a source with random access, and {stage.origin} or a stage before it must "
            "keep its order. Shuffle straight after the source."
        ) from None
    return PermuteBlocks(origin, stage, random)


def _name_across_ranks() -> str:
    """Ranks run one program, so they build a dataset from the same lines, and as the same one of those built there."""
    frames = [
        (os.path.basename(frame.f_code.co_filename), line) for frame, line in islice(walk_stack(sys._getframe(2)), 3)
    ]
    place = " ".join(f"{file}:{line}" for file, line in frames)
    _built[place] += 1
    return f"{place} #{_built[place]}"


class Ordering(Recipe):
    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
        *,
        blocks: bool = False,
    ) -> Dataset:
        """Shuffles through a buffer or, with no `buffer_size`, permutes the whole dataset by index.

        With `blocks=True` the source is also read in a new order on each pass: its files are permuted, and then large
        blocks of them, of which several are read at once.

        >>> sorted(map(int, fl.Dataset.range(5).shuffle(seed=0)))
        [0, 1, 2, 3, 4]
        """
        fresh = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        if isinstance(buffer_size, bool):
            raise TypeError(f"buffer_size is a number of elements, not {buffer_size}. To shuffle all, call shuffle().")
        size = None if buffer_size is None else check.whole("buffer_size", buffer_size)
        origin = self._call(
            "shuffle", name, buffer_size=size, seed=check.seed(seed), fixed=not fresh, blocks=bool(blocks)
        )
        random = randomness("shuffle", seed, [self._stage], fresh=fresh)
        if blocks and size is None:
            raise ValueError("blocks=True needs a buffer size, as in shuffle(100_000, blocks=True).")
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
        input = _in_blocks(origin, self._stage, random) if blocks else self._stage
        return self._wrap(Shuffle(origin, input, min(check.whole("buffer_size", size, 1), _LARGEST_BUFFER), random))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Repeats `count` times, or for ever. Random stages before it draw afresh each time.

        Repeating an empty dataset for ever raises.

        >>> list(map(int, fl.Dataset.range(2).repeat(2)))
        [0, 1, 0, 1]
        """
        count = -1 if count is None else check.whole("count", count)
        return self._wrap(Repeat(self._call("repeat", name, count=count), self._stage, count))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements, or all for -1.

        A `take` and a `skip` of one reshuffling dataset raise, since the parts would leak. Use `split`.

        >>> list(map(int, fl.Dataset.counter().take(2)))
        [0, 1]
        """
        count = check.whole("count", count)
        return self._wrap(Take(self._call("take", name, count=count), self._stage, count))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements, or none for -1.

        A `take` and a `skip` of one reshuffling dataset raise, since the parts would leak. Use `split`.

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

        An unseeded order before it gets a fixed seed, so that every process shards the same order.

        >>> list(map(int, fl.Dataset.range(7).shard(3, 1)))
        [1, 4]
        """
        shards, index = check.whole("num_shards", num_shards, 1), check.whole("index", index, 0)
        if index >= shards:
            raise ValueError(f"index must be below num_shards, but they are {index} and {shards}.")
        if shards > 1:
            agree_on_seeds(self._stage)
        return self._wrap(Shard(self._call("shard", name, num_shards=shards, index=index), self._stage, shards, index))

    def split(
        self, fractions: Sequence[float], seed: int = 0, name: str | None = None, *, key: Any = None
    ) -> list[Dataset]:
        """Disjoint random parts, the same in every pass and process.

        For data in memory, plain TFRecord and fixed-length files, and caches, their sizes are exact. Otherwise an
        element's number decides its part, and they are close.
        With `key`, the name of a leaf or a function, a hash of the key decides: elements that share one stay together,
        in whatever order they come and whatever is added later.

        >>> train, validation = fl.Dataset.range(10).split([0.8, 0.2])
        >>> len(train), len(validation), set(train) & set(validation)
        (8, 2, set())
        """
        fractions = [float(fraction) for fraction in fractions]
        if not fractions or min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise ValueError(f"The fractions of a split must add up to 1, such as [0.8, 0.2], not {fractions}.")
        random = Randomness("split", check.whole("seed", seed), fresh=False)
        edges = [0.0, *(min(edge, 1.0) for edge in accumulate(fractions[:-1])), 1.0]
        if key is not None:
            chooser = self._function("key", key) if callable(key) else key
            origins = [self._call("split", name, fractions=fractions, seed=seed, part=k) for k in range(len(fractions))]
            steps = (KeyedPart(origin, chooser, random, *ends) for origin, *ends in zip(origins, edges, edges[1:]))
            return list(map(self._with_step, steps))
        if self._stage.size() == INFINITE:
            raise ValueError("An endless dataset would put its repeats in every part. Split before repeat().")
        require_fixed_order(self._stage)
        kind: type[Permute | Portion] = Permute
        try:
            self._stage.check_access(for_split=True)
        except NoRandomAccessError:
            kind = Portion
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
        mask_key: Any = "mask",
        name: str | None = None,
    ) -> Dataset:
        """Deals the elements to the ranks of a job in turn, and gives this rank's.

        Rank and world size default to the launcher's, or to those of an initialised torch or JAX. The last, short round
        is dropped (`"drop"`), filled from the start (`"wrap"`), left as it is (`"uneven"`), or filled with elements
        whose new `mask_key` is false (`"pad"`). Straight after `partition`, it deals the partitions instead.

        Random stages before it need a seed. A look at the first element uses up no pass. With a process group, ranks
        that are on different passes, or that built different pipelines, raise.

        >>> list(map(int, fl.Dataset.range(5).distribute(1, 2, remainder="wrap")))
        [1, 3, 0]
        """
        if remainder not in REMAINDERS:
            raise ValueError(f"remainder must be one of {', '.join(map(repr, REMAINDERS))}, not {remainder!r}.")
        require_seeds(self._stage)
        agree_on_seeds(self._stage)
        ranks = Ranks(
            *(None if value is None else check.whole("rank and world_size", value) for value in (rank, world_size))
        )
        if rank is not None and world_size is not None:
            ranks.resolve()
        origin = self._call("distribute", name, remainder=remainder)
        kind: type[Distribute] = DistributePartitions if isinstance(self._stage, Partition) else Distribute
        deal = kind(origin, self._stage, ranks, remainder, _name_across_ranks(), mask_key)
        if rank is not None and world_size is not None:
            deal.size()  # It refuses too few partitions.
        return self._wrap(Mask(origin, deal, mask_key, kind is Distribute) if remainder == "pad" else deal)

    def partition(self, count: int, *, executor: str = "auto", name: str | None = None) -> Dataset:
        """Runs everything before it as `count` independent pipelines, each on a share of the data, and takes their
        elements in turn.

        The output depends on `count`, and never on cores or `executor`, which is `"auto"`, `"thread"`, `"process"` or
        `"ray"`. With `distribute()` straight after it, a rank runs only its own partitions, and a job can resume on any
        number of ranks up to `count`. A stage that needs the whole stream and has no random access raises.

        >>> list(map(int, fl.Dataset.range(7).partition(3)))
        [0, 3, 5, 1, 4, 6, 2]
        """
        if (count := check.whole("count", count, 1)) > MOST_PARTITIONS:
            raise ValueError(f"count may be up to {MOST_PARTITIONS:,}, and is {count:,}.")
        recipe = self._stage.rewritten(lambda stage: stage.with_functions(lambda function: function.in_parallel()))
        for cache in (stage for stage in recipe.walk() if stage.caches):
            agree_on_seeds(cache)  # The shares that different runs have stored must fit together.
        Share(0, count).of(recipe)
        return self._wrap(
            Partition(self._call("partition", name, count=count), recipe, count, check_executor(executor))
        )
