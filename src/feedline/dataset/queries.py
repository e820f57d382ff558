"""The methods that ask about a dataset. Only `reduce` and `get_single_element` use up a pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe
from feedline.elements.ownership import copy_arrays
from feedline.engine import passes
from feedline.engine.origin import Origin
from feedline.engine.position import START
from feedline.engine.stage import INFINITE, Stage
from feedline.functions import turns
from feedline.plan.mistakes import warn_if_endless

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.report import Report


def _first(stage: Stage) -> Any:
    from feedline.iterator import Pass
    from feedline.stages.take import Take

    with Pass(Take(Origin("peek"), stage, 1)) as running:
        piece = running.read(START, 1)
    if piece is None:
        raise ValueError("The dataset is empty, so it has no first element to look at.")
    return piece.chunk.rows()[0]


class _Text(str):
    """A string that an interactive prompt shows without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


class Queries(Recipe):
    def cardinality(self) -> int:
        """Returns the number of elements, if that is known without reading any data.

        To count the records in files, use `len(ds)`.

        Returns:
            The number, `fl.INFINITE_CARDINALITY` for a dataset with no end, or else `fl.UNKNOWN_CARDINALITY`.

        Examples:
            >>> fl.Dataset.range(10).batch(4).cardinality()
            3
        """
        return self._stage.size()

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """Declares the number of elements, so that `len(ds)` works after a stage such as `filter`.

        An epoch that turns out to have another number raises an error.

        Args:
            expected_cardinality: The number of elements, or `fl.INFINITE_CARDINALITY` if there is no end.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> len(fl.Dataset.range(4).filter(lambda x: x % 2).assert_cardinality(2))
            2
        """
        from feedline.stages.assert_cardinality import AssertCardinality

        expected = check.whole("expected_cardinality", expected_cardinality, INFINITE)
        return self._wrap(
            AssertCardinality(self._call("assert_cardinality", name, count=expected), self._stage, expected)
        )

    @property
    def element_spec(self) -> Any:
        """The structure of an element, with an `fl.ArraySpec` that gives the shape and dtype of each array in it.

        Whatever no stage declares is found by computing the first element.

        Examples:
            >>> fl.Dataset.from_tensor_slices({"x": np.zeros((9, 2))}).batch(4).element_spec
            {'x': ArraySpec(shape=(None, 2), dtype=float64)}
        """
        firsts: dict[Stage, Any] = {}
        return self._stage.spec(
            lambda stage: firsts[stage] if stage in firsts else firsts.setdefault(stage, _first(stage))
        )

    def peek(self) -> Any:
        """Returns the first element of the next epoch, without using up that epoch.

        Raises:
            ValueError: The dataset is empty.

        Examples:
            >>> fl.Dataset.range(9).batch(2).peek()
            array([0, 1])
        """
        return _first(self._stage)

    def fingerprint(self) -> np.uint64:
        """Returns a hash of the pipeline's stages, arguments, functions and files, to tell whether it has changed.

        Settings that affect only speed, such as `prefetch`, do not change it.

        Examples:
            >>> bool(fl.Dataset.range(3).fingerprint() == fl.Dataset.range(3).prefetch(1).fingerprint())
            True
        """
        from feedline.persist.cache_key import key_of

        return np.uint64(int(key_of(self._stage).digest, 16))

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None) -> Any:
        """Runs one epoch and combines its elements into a single value, such as a sum, which it returns.

        Args:
            initial_state: The value to start with.
            reduce_func: A function that takes `(state, element)` and returns the new state.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> int(fl.Dataset.range(4).reduce(0, lambda total, x: total + x))
            6
        """
        from feedline.iterator import Iterator

        warn_if_endless(Origin("reduce", name), self._stage)
        state = copy_arrays(initial_state)
        with Iterator(self._stage) as elements:
            for element in elements:
                state = reduce_func(state, element)
        return state

    def get_single_element(self, name: str | None = None) -> Any:
        """Returns the only element of a dataset. For the first of many, use `peek`.

        Args:
            name: A label for this stage in reports and error messages.

        Raises:
            ValueError: The dataset has no elements, or more than one.

        Examples:
            >>> fl.Dataset.range(3).batch(3).get_single_element()
            array([0, 1, 2])
        """
        from feedline.iterator import Iterator
        from feedline.stages.take import Take

        with Iterator(Take(Origin("get_single_element", name), self._stage, 2)) as elements:
            found = list(elements)
        if len(found) != 1:
            raise ValueError(f"The dataset has {'more than one element' if found else 'no elements'}. See also peek().")
        return found[0]

    def explain(self) -> str:
        """Prints how the pipeline will run, and returns the same text.

        There is a line for each stage, or for each group of stages that run together. If a full `shuffle()` needs an
        index of the files or a filled cache, this call builds it, which can take time.

        Examples:
            >>> text = fl.Dataset.from_tensor_slices([1, 2, 3]).shuffle(2).explain()  # doctest: +NORMALIZE_WHITESPACE
            from_tensor_slices(length=3)       on indices
            shuffle(buffer_size=2)             on indices
            read from_tensor_slices(length=3)  tuned: threads
        """
        from feedline.iterator import Pass
        from feedline.plan.explain import explain

        with Pass(self._stage) as running, turns.waiting():
            ctx = running.ctx
            text = explain(ctx.run.plan(self._stage, ctx), ctx.run.options, lambda stage: ctx.run.plan(stage, ctx))
        print(text)
        return _Text(text)

    def profile(self, seconds: float = 5.0, *, max_elements: int | None = None, step_seconds: float = 0.0) -> Report:
        """Runs the pipeline for a while, and returns a report that names the slowest stage and says what to do.

        It does not use up an epoch. It stops at the end of the data, or at the first limit that it reaches.

        Args:
            seconds: How long to run. The time is checked after each element.
            max_elements: How many elements to read at most. By default there is no limit.
            step_seconds: How long to sleep after each element, to imitate your training step.

        Examples:
            >>> fl.Dataset.range(1000).batch(10).profile().elements
            100
        """
        from feedline.iterator import Iterator

        deadline = time.perf_counter() + seconds
        with Iterator(self._stage, draws=passes.upcoming(self._stage)) as elements:
            for _ in islice(elements, max_elements):
                if step_seconds:
                    time.sleep(step_seconds)
                if time.perf_counter() > deadline:
                    break
            return elements.report()
