"""Comparing elements, and resumed streams."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.elements.ragged import Ragged
from feedline.elements.structure import is_branch


def assert_same(actual: Any, expected: Any, where: str = "element") -> None:
    """Raises `AssertionError` unless two values have the same structure, types, dtypes and contents.

    Args:
        actual: The value to check: an element, a list of elements, or a dataset.
        expected: What it should be. Floats must be exactly equal, and NaN counts as equal to NaN.
        where: What to call the value in the error message, which also says which part differs.

    Examples:
        >>> fl.testing.assert_same({"x": np.arange(2)}, {"x": np.array([0, 1])})
    """
    if isinstance(expected, Dataset) and isinstance(actual, Dataset):
        actual, expected = list(actual), list(expected)
    if isinstance(expected, Ragged) and isinstance(actual, Ragged):
        actual, expected = (actual.values, actual.row_splits), (expected.values, expected.row_splits)
    if type(actual) is not type(expected):
        raise AssertionError(f"{where} is a {type(actual).__name__}, not a {type(expected).__name__}.")
    if is_branch(expected) or isinstance(expected, list):
        keys, found = (list(tree if isinstance(tree, dict) else range(len(tree))) for tree in (expected, actual))
        for key in keys[: len(found)] if isinstance(expected, list) else keys if set(keys) == set(found) else ():
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
        if set(keys) != set(found):
            shown = (found, keys) if isinstance(expected, dict) else (len(found), len(keys))
            raise AssertionError(f"{where} has {shown[0]} items, not {shown[1]}.")
    elif hasattr(expected, "__array__") or isinstance(expected, float):
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), f"at {where}", strict=True)
    elif actual != expected:
        raise AssertionError(f"{where} is {actual!r}, not {expected!r}.")


def assert_resumes(
    build: Callable[[], Dataset] | Dataset, *, max_elements: int = 100, steps: Iterable[int] | None = None
) -> None:
    """Tests that a pipeline resumes exactly from its checkpoints, and raises `AssertionError` if it does not.

    Each checkpoint goes through JSON, as it would between processes. A pipeline fails if its results depend on a
    function that keeps state of its own, such as a counter.

    Args:
        build: A function with no arguments that returns the dataset. It is called again for each checkpoint, as a
            restarted job would. You can also pass the dataset itself.
        max_elements: How many elements to look at, from the start.
        steps: The checkpoints to test, each as the number of elements before it. By default, all.

    Examples:
        >>> fl.testing.assert_resumes(lambda: fl.Dataset.range(20).shuffle(5).batch(3))
    """
    make: Callable[[], Dataset] = (lambda: build) if isinstance(build, Dataset) else build
    expected: list[Any] = []
    with make().iterate() as elements:
        states = [json.dumps(elements.state_dict())]
        for element in islice(elements, max_elements):
            expected.append(element)
            states.append(json.dumps(elements.state_dict()))
    for step in range(len(states)) if steps is None else steps:
        with make().iterate(state=json.loads(states[step])) as elements:
            assert_same(
                list(islice(elements, max_elements - step)), expected[step:], f"After resuming at step {step}, the rest"
            )
