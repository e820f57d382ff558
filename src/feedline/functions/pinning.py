"""Stages made in a loop keep the values that they were made with.

A function sees its variables as they are when it is called, so `map(lambda x: (x, label))` in a loop would give every
stage the last label. So if two live stages were made from the same code, and a variable changed in between, each stage
keeps its own value of that variable. All other variables stay live. So does a variable that has changed between two
epochs of one stage: it is a setting, such as the epoch number, and later stages must follow it too.
"""

from __future__ import annotations

import functools
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from feedline.functions.dataflow import GLOBAL, dataflow
from feedline.functions.variables import MISSING, Cloner, Overlay, Variable, is_users_function, variables_of

_MOST_FUNCTIONS = 64
_BY_VALUE = (int, float, complex, str, bytes)
Place = tuple[types.FunctionType, str]  # A function, and the name of a variable that it uses.


class _Group:
    """The stages that were made from one piece of code and use one variable."""

    def __init__(self, value: Any) -> None:
        self.value, self.varies, self.followed = value, False, False
        self.members: weakref.WeakSet[Pins] = weakref.WeakSet()


_groups: weakref.WeakValueDictionary[tuple[int, int, str], _Group] = weakref.WeakValueDictionary()
_joining = threading.RLock()


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) in _BY_VALUE and one == other)


def _parts(value: Any) -> list[Any]:
    """The functions that calling this value calls."""
    if isinstance(value, functools.partial):
        return [part for held in (value.func, *value.args, *value.keywords.values()) for part in _parts(held)]
    if isinstance(value, types.MethodType):
        return _parts(value.__func__)
    if isinstance(value, types.FunctionType):
        return [value] if is_users_function(value) or hasattr(value, "__wrapped__") else []
    return []


def _functions_from(function: Any) -> list[types.FunctionType]:
    found = list(dict.fromkeys(_parts(function)))
    for each in found:
        for variable in variables_of(each) if len(found) < _MOST_FUNCTIONS else ():
            found += [part for part in _parts(variable.get()) if part not in found]
    return found


def _stored_by(functions: list[types.FunctionType]) -> list[Variable]:
    writes = ((function, write) for function in functions for write in dataflow(function.__code__).writes)
    return [
        Variable.of(function, path[0].removeprefix(GLOBAL))
        for function, (path, how, _) in writes
        if len(path) == 1 and how != "mutate"
    ]


class Pins:
    """The values that one stage's function was made with, and which of them it keeps."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._functions = _functions_from(function)
        self._values: dict[Place, Any] = {}
        self._kept: set[Place] = set()
        self._groups: dict[_Group, list[Place]] = {}
        self._ran_with: dict[_Group, Any] = {}
        self._built: tuple[int, Callable[..., Any]] = 0, function
        self._unsaved: list[tuple[Overlay, str]] = []
        for each in self._functions:
            for variable in variables_of(each):
                if (value := variable.get()) is not MISSING and not isinstance(value, types.ModuleType):
                    self._values[each, variable.name] = value
                    self._join((id(self._functions[0].__code__), *variable.key), (each, variable.name), value)

    def __getstate__(self) -> dict[str, Any]:
        kept = list(self._kept)
        values = {place: self._values[place] for place in kept}
        return {"_function": self._function, "_functions": self._functions if kept else [], "_values": values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _kept=set(state["_values"]), _groups={}, _built=(0, state["_function"]), _unsaved=[])

    def _join(self, key: tuple[int, int, str], place: Place, value: Any) -> None:
        with _joining:
            group = _groups.setdefault(key, _Group(value))
            self._groups.setdefault(group, []).append(place)
            group.members.add(self)
            if group.varies or not (group.followed or _same(value, group.value)):
                for member in [self] if group.varies else list(group.members):
                    member._kept.update(member._groups[group])
                group.varies, group.value = True, None

    @property
    def values(self) -> Iterable[Any]:
        return self._values.values()

    def note_pass(self) -> None:
        for group, places in self._groups.items():
            if not (group.varies or group.followed):
                value = Variable.of(*places[0]).get()
                group.followed = not _same(value, self._ran_with.setdefault(group, value))

    def function(self) -> Callable[..., Any]:
        if self._built[0] != len(self._kept):
            with _joining:
                self._built = len(self._kept), self._build()
        return self._built[1]

    def save_globals(self) -> None:
        """Moves the globals that a clone has assigned from its overlay to the real module, so that others see them."""
        for overlay, name in self._unsaved:
            if (value := overlay.pop(name, MISSING)) is not MISSING:
                overlay.base[name] = value

    def _build(self) -> Callable[..., Any]:
        stored = _stored_by(self._functions)
        keys = {variable.key for variable in stored}  # The function's own state is never frozen.
        values = {place: self._values[place] for place in self._kept if Variable.of(*place).key not in keys}
        cloned = {function for function, _ in values}
        # A function that calls a cloned one needs a variable of its own to hold the clone.
        places = [(each, variable.name) for each in self._functions for variable in variables_of(each)]
        while callers := {
            place: value
            for place in places
            if place not in values and not cloned.isdisjoint(_parts(value := Variable.of(*place).get()))
        }:
            values |= callers
            cloned |= {function for function, _ in callers}
        cloner = Cloner({Variable.of(*place).key for place in values})

        def replaced(value: Any) -> Any:
            if cloned.isdisjoint(_parts(value)):
                return value
            if isinstance(value, functools.partial):
                keywords = {name: replaced(held) for name, held in value.keywords.items()}
                return functools.partial(replaced(value.func), *map(replaced, value.args), **keywords)
            if isinstance(value, types.MethodType):
                return types.MethodType(replaced(value.__func__), value.__self__)
            return cloner.clone(value)

        for (function, name), value in values.items():
            cloner.set(function, name, replaced(value))
        self._unsaved = [
            (cloner.overlays[id(holder)], name) for holder, name in stored if id(holder) in cloner.overlays
        ]
        return replaced(self._function)  # type: ignore[no-any-return]
