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
from feedline.plan.masks import gives_batches
from feedline.plan.mistakes import require_fixed_order, require_seeds, warn_if_endless

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_LARGEST_BUFFER = 2**32
_built: Counter[str] = Counter()


def _check_permutable(stage: Stage) -> None:
    if stage.size() == INFINITE:
        raise NoRandomAccessError("the dataset has no end")
    stage.check_access()


def _in_blocks(origin: Origin, stage: Stage, random: Randomness) -> Stage:
    from feedline.stages.permute import PermuteBlocks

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
    """Returns a name for the dataset being built that is the same on every rank.

    Ranks run one program, so the name is the calling lines and a count of the datasets built from them.
    """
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
        """Puts the elements in a random order, which is new in each epoch.

        Call it with no `buffer_size` for a full shuffle, which moves only indices and so takes little memory. That
        needs random access, which arrays, sequences, caches and most uncompressed files have. For anything else, pass a
        `buffer_size`.

        Args:
            buffer_size: How many elements to hold in memory. Each output is picked at random from those, and replaced
                by the next input. A larger buffer mixes better.
            seed: An integer that makes the result the same in every run. By default, feedline picks one. It is required
                if `distribute` follows.
            reshuffle_each_iteration: Pass `False` to use the same order in every epoch.
            name: A label for this stage in reports and error messages.
            blocks: Whether to also read the source in a new order in each epoch, which helps when the files are sorted.
                The files are shuffled, then large blocks of them, and several blocks are read at once. It needs a
                `buffer_size`.

        Raises:
            NoRandomAccessError: There is no `buffer_size`, and the dataset can only be read in order.

        Examples:
            >>> sorted(map(int, fl.Dataset.range(5).shuffle(seed=0)))
            [0, 1, 2, 3, 4]
        """
        from feedline.stages.permute import Permute
        from feedline.stages.shuffle import Shuffle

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
        """Goes through the dataset several times, or for ever.

        Shuffles and other random stages before it give new results each time. Repeating an empty dataset for ever is an
        error.

        Args:
            count: How many times to go through it. `None` or -1 means for ever.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(2).repeat(2)))
            [0, 1, 0, 1]
        """
        from feedline.stages.repeat import Repeat

        count = -1 if count is None else check.whole("count", count)
        return self._wrap(Repeat(self._call("repeat", name, count=count), self._stage, count))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """Keeps only the first elements.

        To make training and validation sets, use `split`. Using both `take` and `skip` on a dataset that is reshuffled
        in each epoch is an error, because elements would move between the two parts.

        Args:
            count: How many elements to keep at most. -1 keeps all.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.counter().take(2)))
            [0, 1]
        """
        from feedline.stages.take import Take

        count = check.whole("count", count)
        return self._wrap(Take(self._call("take", name, count=count), self._stage, count))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """Leaves out the first elements.

        To make training and validation sets, use `split`. Using both `take` and `skip` on a dataset that is reshuffled
        in each epoch is an error, because elements would move between the two parts.

        Args:
            count: How many elements to leave out. -1 leaves out all.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(4).skip(2)))
            [2, 3]
        """
        from feedline.stages.skip import Skip

        count = check.whole("count", count)
        return self._wrap(Skip(self._call("skip", name, count=count), self._stage, count))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """Gives elements until one fails a test, and ends there.

        Args:
            predicate: A function that takes an element and returns true to keep it and go on.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.counter().take_while(lambda x: x < 2)))
            [0, 1]
        """
        from feedline.stages.take_while import TakeWhile

        return self._wrap(
            TakeWhile(self._call("take_while", name), self._stage, self._function("predicate", predicate))
        )

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Keeps one element in every `num_shards`.

        For the ranks of a training job, prefer `distribute`, which finds the rank and gives each the same number of
        elements. A shuffle with no seed before `shard` gets a fixed one, so that every process divides the same order.

        Args:
            num_shards: How many parts to divide the dataset into.
            index: Which part to keep, from 0 to `num_shards - 1`. It is also the position of the first element that is
                kept.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(7).shard(3, 1)))
            [1, 4]
        """
        from feedline.stages.shard import Shard

        shards, index = check.whole("num_shards", num_shards, 1), check.whole("index", index, 0)
        if index >= shards:
            raise ValueError(f"index must be below num_shards, but they are {index} and {shards}.")
        if shards > 1:
            agree_on_seeds(self._stage)
        return self._wrap(Shard(self._call("shard", name, num_shards=shards, index=index), self._stage, shards, index))

    def split(
        self, fractions: Sequence[float], seed: int = 0, name: str | None = None, *, key: Any = None
    ) -> list[Dataset]:
        """Divides the dataset at random into parts that do not overlap, such as training and validation sets.

        The parts are the same in every epoch and every process. Split before `shuffle` and `repeat`.

        Without `key`, the sizes are exact for data in memory, caches, and uncompressed TFRecord and fixed-length files.
        Otherwise they are close to the fractions.

        Args:
            fractions: The share of the elements in each part, such as `[0.8, 0.2]`. They must add up to 1.
            seed: Change it to get another split.
            name: A label for this stage in reports and error messages.
            key: The name of a field, or a function of an element, that gives a value such as a patient's id. Elements
                with the same value go to the same part, whatever their order and whatever data is added later. By
                default, an element's position decides its part.

        Returns:
            One dataset for each fraction.

        Examples:
            >>> train, validation = fl.Dataset.range(10).split([0.8, 0.2])
            >>> len(train), len(validation), set(train) & set(validation)
            (8, 2, set())
        """
        from feedline.stages.keyed_split import KeyedPart
        from feedline.stages.permute import Permute
        from feedline.stages.split import Portion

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
        """Gives each rank (process) of a training job its own share of the elements.

        Build the same pipeline on every rank, give each random stage before this one a seed, and put `batch` after it.
        The ranks get one element each in turn. Straight after `partition`, they get whole partitions instead.

        Looking at the first element on one rank does not use up an epoch. Where `torch.distributed` or JAX is
        initialised, ranks that are in different epochs, or that built different pipelines, raise `ValueError`.

        Args:
            rank: The number of this process, counted from 0. By default it comes from `torch.distributed` or JAX if one
                is initialised, and otherwise from the launcher's environment variables.
            world_size: The number of ranks. By default it is found in the same way, and is 1 outside any job.
            remainder: What to do when the elements do not divide evenly among the ranks. `"drop"` leaves out the last
                few, which suits training. `"wrap"` fills up with elements from the start. `"pad"` fills up with
                elements that are marked as padding, which suits evaluation and needs elements that are dicts.
                `"uneven"` lets some ranks get fewer.
            mask_key: With `remainder="pad"`, the key that is added to each element. Its value is true for real elements
                and false for padding.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(5).distribute(1, 2, remainder="wrap")))
            [1, 3, 0]
        """
        from feedline.stages.distribute import REMAINDERS, Distribute, Mask
        from feedline.stages.partitioning.stage import DistributePartitions, Partition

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
            deal.size()  # This raises if there are too few partitions.
        if remainder != "pad":
            return self._wrap(deal)
        return self._wrap(Mask(origin, deal, mask_key, kind is Distribute, gives_batches(self._stage)))

    def partition(self, count: int, *, executor: str = "auto", name: str | None = None) -> Dataset:
        """Runs all earlier stages as several independent pipelines, each on its own share of the data.

        The result takes one element from each partition in turn. Its order depends on `count`, and never on the number
        of cores or on `executor`. Put `distribute()` straight after it, and each rank runs only its own partitions.
        Such a job can resume from a checkpoint on any number of ranks up to `count`.

        It is an error if an earlier stage needs to see all the data and has no random access.

        Args:
            count: The number of partitions. It must be at least the largest number of ranks that you will use.
            executor: Where the partitions run: `"thread"`, `"process"`, `"ray"` for a Ray cluster, or `"auto"` to let
                feedline choose.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(7).partition(3)))
            [0, 3, 5, 1, 4, 6, 2]
        """
        from feedline.stages.partitioning.share import Share
        from feedline.stages.partitioning.stage import MOST_PARTITIONS, Partition

        if (count := check.whole("count", count, 1)) > MOST_PARTITIONS:
            raise ValueError(f"count may be up to {MOST_PARTITIONS:,}, and is {count:,}.")
        recipe = self._stage.rewritten(lambda stage: stage.with_functions(lambda function: function.in_parallel()))
        for cache in (stage for stage in recipe.walk() if stage.caches):
            agree_on_seeds(cache)  # The shares that different runs have stored must fit together.
        Share(0, count).of(recipe)
        return self._wrap(
            Partition(self._call("partition", name, count=count), recipe, count, check_executor(executor))
        )
