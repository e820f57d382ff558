"""A user's function as a stage holds it."""

from __future__ import annotations

import copy
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from feedline.engine.frozen import Argument
from feedline.engine.randomness import Randomness
from feedline.functions.pinning import Pins
from feedline.functions.tracing import Retracing, traced_once
from feedline.functions.use import IN_ORDER, Each, Findings, Results, Seeds, Use
from feedline.functions.variables import is_users_function

if TYPE_CHECKING:
    from feedline.functions.caller import Caller


_beginning = threading.RLock()
# Code whose trial calls drew no random numbers. Datasets that are built for each element can then skip the trial.
_tried: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


class UserFunction(Argument):
    """Calls `target`, or its `method`. `random` seeds the calls, for a stage that has no randomness of its own."""

    def __init__(
        self, target: Any, use: Use = IN_ORDER, random: Randomness | None = None, method: str = "__call__"
    ) -> None:
        self.target, self.random, self._use = target, random, use
        own: Any = getattr(type(target), method, None)
        if is_users_function(own) and not isinstance(target, type):
            self._entry: Callable[..., Any] = types.MethodType(own, target)
        else:
            self._entry = traced_once(target) if method == "__call__" else getattr(target, method)
        self._pins = Pins(self._entry)
        self._retracing = Retracing(self._pins.values)
        self.findings = Findings()
        self._caller: Caller | None = None
        self._pass_use = use

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_caller": None, "findings": Findings(), "_pass_use": self._use}

    @property
    def is_parallel(self) -> bool:
        return self._use.parallel and not self._use.trusted

    def in_parallel(self) -> UserFunction:
        """The same function, for a stage that is called in order but from many pipelines at once."""
        other = copy.copy(self)
        other._use = other._pass_use = self._use._replace(parallel=True)
        return other

    @property
    def may_draw(self) -> bool:
        """Whether it is known to use a random generator, from its code or from its calls so far."""
        caller = self.caller
        return caller.draws or caller.is_keyed or self.findings.is_random or bool(caller.analysis.generators)

    def seems_to_draw(self) -> bool:
        """`may_draw` for a pass that has not begun."""
        from feedline.functions.analysis import Analysis

        if self.findings.draws or self.findings.is_random:
            return True
        analysis = Analysis(self.current())
        return analysis.reach.draws or analysis.reach.keyed or bool(analysis.generators)

    def current(self) -> Callable[..., Any]:
        """The function, with any variables pinned to the values that they had when the stage was made."""
        return self._pins.function()

    def identity(self) -> Any:
        function = self.current()
        return self.target if function is self._entry else function

    @property
    def caller(self) -> Caller:
        caller = self._caller
        if caller is None:
            from feedline.functions.caller import Caller

            made = Caller(self._pins.function, self._pass_use, self.findings)
            with _beginning:
                caller = self._caller = self._caller or made
        return caller

    def begin(self, *, nested: bool = False, trusted: bool = False, in_worker: bool = False) -> None:
        """Prepares to analyse the function again at the start of an epoch.

        A `nested` dataset, which a function returned, may be opened very often, so it keeps its earlier analysis.
        """
        if nested and self._caller:
            return
        self._pins.note_pass()
        tried = nested and self._code() in _tried
        self._pass_use = self._use._replace(trusted=trusted or self._use.trusted, in_worker=in_worker, tried=tried)
        self._caller = None

    def end(self, *, nested: bool = False) -> None:
        """Drops the copies, and with them the files that they opened."""
        caller, code = self._caller, self._code()
        if not nested:
            self._caller = None
        elif code and caller and not (caller.draws or caller.is_keyed or caller.on_trial):
            _tried.add(code)

    def run(self, each: Each, rows: Sequence[Any], seeds: Seeds) -> Results:
        try:
            results = self.caller.run(each, rows, seeds)
            self._retracing.check()
            return results
        finally:
            self._pins.save_globals()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Holds the function's turn while its result runs, since a result such as a generator uses the same objects."""
        try:
            with self.caller.turn():
                yield
        finally:
            self._pins.save_globals()

    def _code(self) -> types.CodeType | None:
        return self.target.__code__ if isinstance(self.target, types.FunctionType) else None
