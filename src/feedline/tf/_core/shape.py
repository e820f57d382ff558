"""`TensorShape`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

from feedline.tf._core.missing import missing_member


class TensorShape:
    """The lengths of a tensor's axes. `None` is an unknown length or, in place of them all, an unknown rank."""

    __slots__ = ("_axes",)
    _axes: tuple[int | None, ...] | None
    __getattr__ = missing_member("TensorShape", "its as_list()")

    def __init__(self, dims: Any) -> None:
        if isinstance(dims, TensorShape):
            self._axes = dims._axes
        elif dims is None or getattr(dims, "rank", 0) is None:
            self._axes = None
        else:
            lengths = dims if hasattr(dims, "__iter__") and getattr(dims, "ndim", None) != 0 else [dims]
            self._axes = tuple([None if n is None else operator.index(n) for n in lengths])
            if any(n is not None and n < 0 for n in self._axes):
                raise ValueError(f"A shape cannot have a negative length, as {self} has. An unknown one is None.")

    @classmethod
    def of(cls, axes: tuple[int | None, ...] | None) -> TensorShape:
        """Builds a `TensorShape` from an array's shape, without the usual checks."""
        shape = cls.__new__(cls)
        shape._axes = axes
        return shape

    @property
    def rank(self) -> int | None:
        return None if self._axes is None else len(self._axes)

    ndims = rank

    def _known(self) -> tuple[int | None, ...]:
        if self._axes is None:
            raise ValueError("This shape has an unknown number of axes.")
        return self._axes

    def as_list(self) -> list[int | None]:
        return list(self._known())

    def is_fully_defined(self) -> bool:
        return self._axes is not None and None not in self._axes

    def num_elements(self) -> int | None:
        return math.prod(n or 0 for n in self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        ours, theirs = self._axes, TensorShape(other)._axes
        if ours is None or theirs is None or ours == theirs:
            return True
        return len(ours) == len(theirs) and all(n is None or m is None or n == m for n, m in zip(ours, theirs))

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"The shape is {self}, which does not fit {TensorShape(other)}.")

    def assert_has_rank(self, rank: int | None) -> None:
        if rank is not None:
            self.assert_is_compatible_with([None] * rank)

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self and len(self) < rank:
            raise ValueError(f"The shape is {self}, which has fewer than {rank} axes.")
        return self

    def merge_with(self, other: Any) -> TensorShape:
        other = TensorShape(other)
        self.assert_is_compatible_with(other)
        if self._axes is None or other._axes is None:
            return self or TensorShape(other)
        return TensorShape([m if n is None else n for n, m in zip(self, other)])

    def concatenate(self, other: Any) -> TensorShape:
        other = TensorShape(other)
        return TensorShape.of((*self, *other) if self and other else None)

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return TensorShape.of(None if self._axes is None else self._axes[key])
        return None if self._axes is None else self._axes[key]

    def __iter__(self) -> Iterator[int | None]:
        return iter(self._known())

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return self._axes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._axes == TensorShape(other)._axes
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._axes)

    def __reduce__(self) -> Any:
        return TensorShape, (self._axes,)

    def __feedline_fingerprint__(self) -> Any:
        return self._axes

    def __str__(self) -> str:
        return "<unknown>" if self._axes is None else str(self._axes)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._axes is None else list(self._axes)})"
