"""The iterators of a `tf.data.Dataset`."""

from __future__ import annotations

from typing import Any, Self

import feedline as fl
from feedline.elements.structure import map_leaves
from feedline.tf._core import RaggedTensor, Tensor
from feedline.tf._core.elements import stored, tensors
from feedline.tf.errors import OutOfRangeError


class Optional:
    """What `get_next_as_optional` gives."""

    def __init__(self, *value: Any) -> None:
        self._value = value

    def has_value(self) -> Tensor:
        return tensors(bool(self._value))  # type: ignore[no-any-return]

    def get_value(self) -> Any:
        if not self._value:
            raise ValueError("There is no value, since the iterator has ended. Ask has_value() first.")
        return self._value[0]


class Iterator:
    """One pass, as tensors. It also has the methods of `fl.Iterator`, such as `state_dict` and `close`."""

    def __init__(self, inner: fl.Iterator) -> None:
        self._inner = inner

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return tensors(next(self._inner))

    def next(self) -> Any:
        return next(self)

    def get_next(self) -> Any:
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("The iterator has given its last element.") from None

    def get_next_as_optional(self) -> Optional:
        try:
            return Optional(next(self))
        except StopIteration:
            return Optional()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._inner.close()


class NumpyIterator(Iterator):
    """One pass, as NumPy values. Sparse tensors stay as they are."""

    def __next__(self) -> Any:
        return map_leaves(_numpy, super().__next__())


def _numpy(leaf: Any) -> Any:
    return stored(leaf) if type(leaf) is Tensor else leaf.numpy() if type(leaf) is RaggedTensor else leaf
