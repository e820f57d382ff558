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
from feedline.iterator import Iterator, Pass
from feedline.plan.explain import explain
from feedline.plan.mistakes import warn_if_endless
from feedline.stages.assert_cardinality import AssertCardinality
from feedline.stages.take import Take

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.report import Report


def _first(stage: Stage) -> Any:
    with Pass(Take(Origin("peek"), stage, 1)) as running:
        piece = running.read(START, 1)
    if piece is None:
        raise ValueError("The dataset is empty, so it has no first element to look at.")
    return piece.chunk.rows()[0]


class _Text(str):
    """Reads as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class Queries(Recipe):
    def cardinality(self) -> int:
        """The number of elements, `fl.INFINITE_CARDINALITY` or `fl.UNKNOWN_CARDINALITY`. It reads no data.

        >>> fl.Dataset.range(10).batch(4).cardinality()
        3
        """
        return self._stage.size()

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """Declares the number of elements. A pass that finds another number raises.

        >>> len(fl.Dataset.range(4).filter(lambda x: x % 2).assert_cardinality(2))
        2
        """
        expected = check.whole("expected_cardinality", expected_cardinality, INFINITE)
        return self._wrap(
            AssertCardinality(self._call("assert_cardinality", name, count=expected), self._stage, expected)
        )

    @property
    def element_spec(self) -> Any:
        """The elements' structure, with an `fl.ArraySpec` for each leaf. What is not declared comes from the first.

        >>> fl.Dataset.from_tensor_slices({"x": np.zeros((9, 2))}).batch(4).element_spec
        {'x': ArraySpec(shape=(None, 2), dtype=float64)}
        """
        firsts: dict[Stage, Any] = {}
        return self._stage.spec(
            lambda stage: firsts[stage] if stage in firsts else firsts.setdefault(stage, _first(stage))
        )

    def peek(self) -> Any:
        """The first element of the next pass.

        >>> fl.Dataset.range(9).batch(2).peek()
        array([0, 1])
        """
        return _first(self._stage)

    def fingerprint(self) -> np.uint64:
        """A hash of the stages, their arguments, functions and files. Speed settings do not change it.

        >>> bool(fl.Dataset.range(3).fingerprint() == fl.Dataset.range(3).prefetch(1).fingerprint())
        True
        """
        from feedline.persist.cache_key import key_of

        return np.uint64(int(key_of(self._stage).digest, 16))

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None) -> Any:
        """Folds a pass into one value, with `reduce_func(state, element)`.

        >>> int(fl.Dataset.range(4).reduce(0, lambda total, x: total + x))
        6
        """
        warn_if_endless(Origin("reduce", name), self._stage)
        state = copy_arrays(initial_state)
        with Iterator(self._stage) as elements:
            for element in elements:
                state = reduce_func(state, element)
        return state

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one.

        >>> fl.Dataset.range(3).batch(3).get_single_element()
        array([0, 1, 2])
        """
        with Iterator(Take(Origin("get_single_element", name), self._stage, 2)) as elements:
            found = list(elements)
        if len(found) != 1:
            raise ValueError(f"The dataset has {'more than one element' if found else 'no elements'}. See also peek().")
        return found[0]

    def explain(self) -> str:
        """Prints the plan as it will run, a line for each stage or fused task, and returns that text.

        Planning builds the index, or fills the cache, that a `shuffle()` needs.

        >>> text = fl.Dataset.from_tensor_slices([1, 2, 3]).shuffle(2).explain()  # doctest: +NORMALIZE_WHITESPACE
        from_tensor_slices(length=3)       on indices
        shuffle(buffer_size=2)             on indices
        read from_tensor_slices(length=3)  tuned: threads
        """
        with Pass(self._stage) as running, turns.waiting():
            ctx = running.ctx
            text = explain(ctx.run.plan(self._stage, ctx), ctx.run.options, lambda stage: ctx.run.plan(stage, ctx))
        print(text)
        return _Text(text)

    def profile(self, seconds: float = 5.0, *, max_elements: int | None = None, step_seconds: float = 0.0) -> Report:
        """Runs the next pass, for at most so long or so many elements, and returns its report.

        `step_seconds` stands in for a training step after each element.

        >>> fl.Dataset.range(1000).batch(10).profile().elements
        100
        """
        deadline = time.perf_counter() + seconds
        with Iterator(self._stage, draws=passes.upcoming(self._stage)) as elements:
            for _ in islice(elements, max_elements):
                if step_seconds:
                    time.sleep(step_seconds)
                if time.perf_counter() > deadline:
                    break
            return elements.report()
