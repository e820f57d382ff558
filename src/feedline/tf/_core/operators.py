"""The operators of values that hold a tensor and leave the arithmetic to it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

Binary = Callable[[Any, Any], Any]


def _pair(function: Binary) -> tuple[Binary, Binary]:
    return (
        lambda self, other: self._combine(function, other),
        lambda self, other: self._combine(lambda ours, theirs: function(theirs, ours), other),
    )


class Operators:
    __slots__ = ()

    def _combine(self, function: Binary, other: Any) -> Any:
        """Applies `function` to the wrapped tensor and `other`, and wraps the result in the same way."""
        raise NotImplementedError

    __add__, __radd__ = _pair(operator.add)
    __sub__, __rsub__ = _pair(operator.sub)
    __mul__, __rmul__ = _pair(operator.mul)
    __truediv__, __rtruediv__ = _pair(operator.truediv)
    __floordiv__, __rfloordiv__ = _pair(operator.floordiv)
    __mod__, __rmod__ = _pair(operator.mod)
    __and__, __rand__ = _pair(operator.and_)
    __or__, __ror__ = _pair(operator.or_)
    __lt__, __gt__ = _pair(operator.lt)
    __le__, __ge__ = _pair(operator.le)
    __eq__, __ne__ = _pair(operator.eq)[0], _pair(operator.ne)[0]
    __hash__ = None  # type: ignore[assignment]
