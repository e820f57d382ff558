"""The methods that combine datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe, randomness
from feedline.elements.spec import common_spec
from feedline.elements.structure import StructureError, leaves, map_leaves
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage, declared_spec, stage_of

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def _alike(datasets: Iterable[Any], needed_by: str) -> list[Stage]:
    """Returns the stages of datasets that are to be mixed. Raises if their declared specs do not match."""
    stages = [stage_of(dataset, f"Each input of {needed_by}") for dataset in datasets]
    if not stages:
        raise ValueError(f"{needed_by} needs at least one dataset.")
    specs = [spec for spec in map(declared_spec, stages) if spec is not None]
    try:
        if specs:
            common_spec(specs)
    except StructureError as error:
        raise TypeError(f"{needed_by} needs datasets with like elements. {error}") from None
    return stages


def _shares(name: str, values: Any, length: int | None = None) -> tuple[float, ...]:
    shares = np.asarray(values, float)
    if (
        shares.ndim != 1
        or len(shares) != (length or len(shares))
        or not ((shares >= 0).all() and 0 < shares.sum() < np.inf)
    ):
        raise ValueError(f"{name} must be {length or 'some'} numbers, none below 0 and not all 0, but is {values}.")
    return tuple(shares.tolist())


class Combining(Recipe):
    @classmethod
    def zip(cls, *args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Joins several datasets side by side, like Python's `zip`. It ends when the shortest one does.

        Args:
            *args: The datasets, to get tuples of their elements. Or one tuple or dict of datasets, to get elements with
                that structure.
            datasets: The same tuple or dict, passed by keyword instead.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> letters = fl.Dataset.from_tensor_slices(["a", "b"])
            >>> list(fl.Dataset.zip({"x": letters, "y": letters.skip(1)}))
            [{'x': 'a', 'y': 'b'}]
        """
        from feedline.stages.zip import Zip

        if bool(args) == (datasets is not None):
            raise TypeError("Pass the datasets either as arguments or as datasets=.")
        datasets = datasets if not args else args[0] if len(args) == 1 else args
        datasets = tuple(datasets) if isinstance(datasets, list) else datasets
        stages, numbers = tuple(stage_of(dataset, "Each input of zip") for dataset in leaves(datasets)), count()
        if not stages:
            raise ValueError("zip needs at least one dataset.")
        return cls._wrap(
            Zip(Origin("zip", name, datasets=len(stages)), stages, map_leaves(lambda _: next(numbers), datasets))
        )

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """Gives the elements of this dataset, and then those of another.

        Args:
            dataset: The dataset that comes second. Its elements must have the same structure.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(2).concatenate(fl.Dataset.range(5, 7))))
            [0, 1, 5, 6]
        """
        from feedline.stages.concatenate import Concatenate

        first, second = self._stage, stage_of(dataset, "The argument of concatenate")
        before = first.sources if isinstance(first, Concatenate) else (first,)  # A long chain stays flat.
        _alike([self._wrap(before[-1]), dataset], "concatenate")
        return self._wrap(Concatenate(self._call("concatenate", name, datasets=len(before) + 1), (*before, second)))

    @classmethod
    def choose_from_datasets(
        cls,
        datasets: Sequence[Dataset],
        choice_dataset: Dataset,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """Mixes several datasets in an order that you give.

        Args:
            datasets: The datasets to mix. Their elements must have the same structure.
            choice_dataset: A dataset of integers. Each is the position in `datasets` of the one to take the next
                element from. The result ends when this does.
            stop_on_empty_dataset: Whether to end as soon as a chosen dataset has run out. With `False`, such choices
                are skipped.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> a, b = (fl.Dataset.from_tensors(letter).repeat() for letter in "ab")
            >>> list(fl.Dataset.choose_from_datasets([a, b], fl.Dataset.from_tensor_slices([0, 1, 1])))
            ['a', 'b', 'b']
        """
        from feedline.stages.choose import Choose

        stages, stop = _alike(datasets, "choose_from_datasets"), bool(stop_on_empty_dataset)
        origin = Origin("choose_from_datasets", name, datasets=len(stages), stop_on_empty_dataset=stop)
        return cls._wrap(Choose(origin, (*stages, stage_of(choice_dataset, "choice_dataset")), stop))

    @classmethod
    def sample_from_datasets(
        cls,
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
        *,
        by: Any = None,
    ) -> Dataset:
        """Mixes several datasets at random, by picking one of them for each element.

        Each dataset keeps its own order. To hold the proportions throughout, `repeat()` each one first, or pass
        `stop_on_empty_dataset=True`.

        Args:
            datasets: The datasets to mix. Their elements must have the same structure.
            weights: How often to pick each dataset, such as `[0.9, 0.1]`. They need not add up to 1. By default they
                are equal. To change them over time, pass a dataset of such lists, one for each pick.
            seed: An integer that makes the result the same in every run. By default, feedline picks one.
            stop_on_empty_dataset: Whether to end as soon as a picked dataset has run out. By default, the others go on
                until all have.
            rerandomize_each_iteration: Pass `False` to make the same picks in every epoch. By default each epoch has
                new ones.
            name: A label for this stage in reports and error messages.
            by: The key of a field to measure, or a function that returns an element's length. The weights are then
                shares of the total length, such as the number of tokens, rather than of the number of elements. They
                must be a list.

        Examples:
            >>> a, b = (fl.Dataset.from_tensors(letter).repeat(2) for letter in "ab")
            >>> sorted(fl.Dataset.sample_from_datasets([a, b], [0.9, 0.1], seed=0))
            ['a', 'a', 'b', 'b']
        """
        from feedline.stages.choose import Choose, PickByWeights, WeightedChoices
        from feedline.stages.token_mixture import TokenMixture
        from feedline.stages.transform import Transform

        stages, stop = _alike(datasets, "sample_from_datasets"), bool(stop_on_empty_dataset)
        fresh = rerandomize_each_iteration is not False
        origin = Origin(
            "sample_from_datasets", name, seed=check.seed(seed), stop_on_empty_dataset=stop, fixed=not fresh
        )
        random = randomness("sample_from_datasets", seed, stages, fresh=fresh)
        if isinstance(weights, Recipe) and by is not None:
            raise TypeError("With by=, weights must be a list of numbers, not a dataset.")
        if isinstance(weights, Recipe):
            return cls._wrap(
                Choose(origin, (*stages, Transform.of(weights._stage, PickByWeights(origin, random))), stop)
            )
        shares = _shares("weights", [1] * len(stages) if weights is None else weights, len(stages))
        origin.arguments["weights"] = list(shares)
        # Leave out sources of weight 0. They are never read, so the mixture would never see them end.
        stages = [stage for stage, share in zip(stages, shares) if share]
        if len(stages) == 1:
            return cls._wrap(stages[0])
        shares = tuple(filter(None, shares))
        if by is None:
            return cls._wrap(Choose(origin, (*stages, WeightedChoices(origin, shares, random)), stop))
        origin.arguments["by"] = repr("function" if callable(by) else by)
        length = cls._wrap(stages[0])._function("by", by) if callable(by) else by
        return cls._wrap(TokenMixture(origin, tuple(stages), shares, length, random, stop))

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Balances classes by dropping elements at random. It gives `(class, element)` pairs.

        Args:
            class_func: A function that takes an element and returns its class, an integer counted from 0.
            target_dist: The share that each class should have in the result, such as `[0.5, 0.5]`.
            initial_dist: The share that each class has in the input, if you know it. By default it is estimated from
                the elements seen so far.
            seed: An integer that makes the result the same in every run. By default, feedline picks one.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> ds = fl.Dataset.range(6).rejection_resample(lambda x: x % 2, [0, 1], [0.5, 0.5], seed=0)
            >>> [int(x) for _, x in ds]
            [1, 3, 5]
        """
        from feedline.stages.resample import Resample

        target = _shares("target_dist", target_dist)
        initial = None if initial_dist is None else _shares("initial_dist", initial_dist, len(target))
        origin = self._call("rejection_resample", name, target=target, initial=initial, seed=check.seed(seed))
        random = self._per_element("rejection_resample", seed)
        return self._wrap(
            Resample(origin, self._stage, self._function("class_func", class_func), target, initial, random)
        )
