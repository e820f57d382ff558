"""Makes a function see the values that its variables had when its stage was added, as TensorFlow's tracing does."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from feedline.functions.bytecode import summarize
from feedline.functions.pinning import Pins
from feedline.functions.user import UserFunction
from feedline.functions.variables import Variable

CALLS_PYTHON = frozenset({"py_function", "numpy_function", "py_func"})


class _FirstValues(Pins):
    """Pins a variable to its first value only once it has changed, so that the others reach workers as usual."""

    def function(self) -> Callable[..., Any]:
        self._pin_changed()
        return super().function()

    def __getstate__(self) -> dict[str, Any]:
        self._pin_changed()
        return super().__getstate__()

    def _pin_changed(self) -> None:
        changed = {place for place, value in self._values.items() if Variable.of(*place).get() is not value}
        if not changed <= self._kept and not self._calls_python():
            self._kept = self._kept | changed

    def _calls_python(self) -> bool:
        """Whether the code uses `py_function` or the like.

        TensorFlow does not trace that, so it must see later values.
        """
        summaries = [summarize(function.__code__) for function in self._functions]
        spelled = (name for each in summaries for chain in (*each.globals, *each.cells) for name in chain)
        held = (value.__name__ for value in self._values.values() if isinstance(value, FunctionType))
        return not CALLS_PYTHON.isdisjoint([*spelled, *held])


class TracedFunction(UserFunction):
    def __init__(self, function: UserFunction) -> None:
        vars(self).update(vars(function))
        self._pins = _FirstValues(self._entry)
