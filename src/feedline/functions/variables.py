"""The variables that a function uses, and making a function whose variables are its own."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.functions.bytecode import summarize
from feedline.provenance import is_installed_file

MISSING: Any = object()


class Overlay(dict[str, Any]):
    """A module's globals with some values overridden. The rest are read from the module, so they stay up to date."""

    def __init__(self, base: dict[str, Any]) -> None:
        # The interpreter reads these without asking `__missing__`.
        super().__init__({name: base[name] for name in ("__builtins__", "__name__", "__package__") if name in base})
        self.base = base

    def __missing__(self, name: str) -> Any:
        return self.base[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.base

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Variable(NamedTuple):
    """`holder` is a closure's cell, a module's dict, or a class or function that has it as an attribute."""

    holder: Any
    name: str

    @classmethod
    def of(cls, function: types.FunctionType, name: str) -> Variable:
        names = function.__code__.co_freevars
        if name in names:
            assert function.__closure__
            return cls(function.__closure__[names.index(name)], name)
        holder = function.__globals__
        while isinstance(holder, Overlay) and not dict.__contains__(holder, name) and name in holder.base:
            holder = holder.base
        return cls(holder, name)

    @property
    def key(self) -> tuple[int, str]:
        return id(self.holder), self.name

    def get(self) -> Any:
        if isinstance(self.holder, types.CellType):
            try:
                return self.holder.cell_contents
            except ValueError:
                return MISSING
        return (self.holder if isinstance(self.holder, dict) else vars(self.holder)).get(self.name, MISSING)

    def set(self, value: Any) -> None:
        if isinstance(self.holder, types.CellType):
            self.holder.cell_contents = value
        elif isinstance(self.holder, dict):
            self.holder[self.name] = value
        else:
            setattr(self.holder, self.name, value)


def is_users_function(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and not is_installed_file(function.__code__.co_filename)


def variables_of(function: types.FunctionType) -> Iterator[Variable]:
    """Yields a function's closure variables and, if it is the user's own code, the globals that it names."""
    names = list(function.__code__.co_freevars)
    if is_users_function(function):
        names += dict.fromkeys(chain[0] for chain in summarize(function.__code__).globals)
    return (Variable.of(function, name) for name in names)


class Cloner:
    """Clones functions. The clones get their own variables for `keys`, to be filled by `set`, and share the rest."""

    def __init__(self, keys: set[tuple[int, str]]) -> None:
        self._keys = keys
        self._cells: dict[int, types.CellType] = {}
        self._clones: dict[int, types.FunctionType] = {}
        self.overlays: dict[int, Overlay] = {}

    def clone(self, function: types.FunctionType) -> types.FunctionType:
        if id(function) not in self._clones:
            names = function.__globals__
            if any(self._is_global(variable) for variable in variables_of(function)):
                names = self.overlays.setdefault(id(names), Overlay(names))
            cells = tuple(
                self._cells.setdefault(id(cell), types.CellType()) if (id(cell), name) in self._keys else cell
                for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
            )
            clone = types.FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
            clone.__kwdefaults__, clone.__qualname__ = function.__kwdefaults__, function.__qualname__
            vars(clone).update(vars(function))
            self._clones[id(function)] = clone
        return self._clones[id(function)]

    def set(self, function: types.FunctionType, name: str, value: Any) -> None:
        """Sets a variable of the clone of `function`."""
        clone = self.clone(function)
        variable = Variable.of(clone, name)
        (variable if isinstance(variable.holder, types.CellType) else Variable(clone.__globals__, name)).set(value)

    def _is_global(self, variable: Variable) -> bool:
        return isinstance(variable.holder, dict) and variable.key in self._keys
