"""`Dataset`, the fluent API. Its methods, a group to a file, check their arguments and add a stage."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset import arguments as check
from feedline.dataset.adapters import Adapters
from feedline.dataset.batching import Batching
from feedline.dataset.combining import Combining
from feedline.dataset.ordering import Ordering
from feedline.dataset.performance import Performance
from feedline.dataset.queries import Queries
from feedline.dataset.sources import Sources
from feedline.dataset.transforming import Transforming
from feedline.elements.structure import Json
from feedline.engine import passes
from feedline.engine.depth import make_room
from feedline.engine.settling import settled
from feedline.engine.stage import INFINITE, UNKNOWN, Stage
from feedline.errors import NoRandomAccessError
from feedline.functions import turns
from feedline.plan.ranks import with_rank
from feedline.plan.redealing import refuse_second_dealing

if TYPE_CHECKING:
    from feedline.iterator import Iterator


def _call_site() -> tuple[int, int]:
    frame = sys._getframe(1)
    return (id(frame.f_back), frame.f_back.f_lasti) if frame.f_back else (0, 0)


class Dataset(Sources, Transforming, Ordering, Batching, Combining, Performance, Queries, Adapters):
    """A sequence of elements, and the steps that produce them. Loop over it to get one epoch.

    Start with a source, such as `Dataset.from_tensor_slices` or `fl.TFRecordDataset`, rather than by calling
    `Dataset()`. Then add stages with methods such as `map` and `batch`. Each returns a new dataset and leaves the old
    one as it was. A dataset can be pickled, and looped over many times, also by several loops at once.

    `len(ds)` gives the number of elements, where that is known. `ds[i]` computes one element alone, if the dataset has
    random access: that is, if an element can be found without going through those before it.

    Examples:
        >>> ds = fl.Dataset.range(6).map(lambda x: x * x).batch(3)
        >>> ds
        <Dataset range(stop=6) -> map() -> batch(batch_size=3)>
        >>> list(ds)
        [array([0, 1, 4]), array([ 9, 16, 25])]
    """

    _iterated_at: tuple[int, int] | None = None
    _table: Stage | None = None
    _table_rank: tuple[int, int] | None = None

    def __init__(self, stage: Stage) -> None:
        if not isinstance(stage, Stage):
            raise TypeError("A Dataset is made by a source, such as Dataset.from_tensor_slices or fl.TFRecordDataset.")
        make_room(stage)
        self._stage = stage

    @staticmethod
    def _wrap(stage: Stage) -> Dataset:
        return Dataset(stage)

    def __iter__(self) -> Iterator:
        from feedline.iterator import Iterator

        self._iterated_at = _call_site()
        return Iterator(self._stage)

    def as_numpy_iterator(self) -> Iterator:
        """Returns an iterator over the next epoch. It is the same as `iter(ds)`, since elements are NumPy values.

        Examples:
            >>> next(fl.Dataset.range(9).batch(2).as_numpy_iterator())
            array([0, 1])
        """
        from feedline.iterator import Iterator

        return Iterator(self._stage)

    def iterate(self, *, epoch: int | None = None, state: Json = None) -> Iterator:
        """Returns an iterator that starts at a chosen epoch, or resumes from a checkpoint.

        Pass `epoch` or `state`, but not both. With neither, this is the same as `iter(ds)`.

        Args:
            epoch: The number of the epoch to run, counted from 0. It decides the order of shuffles and the results of
                other random stages.
            state: What `Iterator.state_dict` returned. The new iterator gives the rest of that epoch.

        Raises:
            CheckpointError: The state was saved by a pipeline with other stages, arguments or data. Large data is
                compared by samples, so a small edit may go unnoticed.

        Examples:
            >>> ds = fl.Dataset.range(9).shuffle(seed=0)
            >>> list(ds.iterate(epoch=0)) == list(ds)
            True
        """
        from feedline.iterator import Iterator
        from feedline.persist import checkpoint

        if state is not None:
            if epoch is not None:
                raise ValueError("A state has its own epoch. Pass one of the two.")
            return Iterator(self._stage, *checkpoint.restore(self._stage, state))
        if epoch is None:
            return Iterator(self._stage)
        number = check.whole("epoch", epoch, 0)
        return Iterator(self._stage, passes.numbered(self._stage, number))

    def __len__(self) -> int:
        """The number of elements. For files this builds their index, which is kept for later runs."""
        # `list(ds)` asks for a length right after it calls `iter`, as a hint. That is not worth reading every file for.
        hinted, self._iterated_at = self._iterated_at == _call_site(), None
        refuse_second_dealing(self._stage)  # A sampler asks for the length before it deals the indices.
        size = self._stage.size(count_files=not hinted)
        if size == INFINITE:
            raise TypeError("The dataset has no end, so it has no length. Add take(n).")
        if size == UNKNOWN:
            raise TypeError(
                "The dataset's length is not known without a pass. If you know it, add assert_cardinality(n)."
            )
        return size

    def __getitem__(self, index: int) -> Any:
        """One element of the next pass, computed alone."""
        from feedline.iterator import Pass

        draws = with_rank(passes.upcoming(self._stage), self._stage)
        if self._table is None or self._table_rank != draws.rank:
            try:
                self._stage.check_access()
            except NoRandomAccessError as error:
                raise NoRandomAccessError(f"ds[i] needs random access, but {error}. Put cache() before it.") from None
            with Pass(self._stage) as running, turns.waiting():
                self._table, self._table_rank = settled(self._stage, draws.rank).indexed(running.ctx), draws.rank
        number, size = operator.index(index), self._table.size()
        if not (number >= 0 if size == INFINITE else -size <= number < size):
            raise IndexError(
                f"Index {number} is out of range for {'an endless dataset' if size < 0 else f'{size} elements'}."
            )
        sources = self._stage.all_randomness()
        from_loader = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.utils.data")
        if from_loader and any(source.fresh and not source.incidental for source in sources):
            raise TypeError(
                "A DataLoader reads this dataset by index, so its shuffles and random draws would be the same in every "
                "epoch. Use to_torch() in place of the DataLoader.",
            )
        return self._table.gather(np.array([number + size * (number < 0)]), draws).rows()[0]

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_table", "_iterated_at")}

    def __feedline_fingerprint__(self) -> Any:
        from feedline.persist.cache_key import key_of

        return key_of(self._stage).parts

    def __repr__(self) -> str:
        from feedline.plan.explain import chain

        return f"<Dataset {chain(self._stage)}>"
