"""Global state that a function may depend on: the environment, and the settings of libraries."""

from __future__ import annotations

import dis
import importlib.util
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from feedline.functions.variables import MISSING, Variable
from feedline.functions.watch import Probe
from feedline.provenance import is_installed_module

_NUMBERS = (bool, int, float, type(None))
# The module variables of these packages describe their own process, so they are not sent to workers.
_FRAMEWORKS = frozenset({
    "torch", "tensorflow", "jax", "jaxlib", "keras", "ray", "numpy", "scipy", "sympy", "feedline", "pytest", "pip",
    "setuptools",
})  # fmt: skip
_OF_A_PROCESS = re.compile("thread|cuda|gpu|pid|^RAY_", re.IGNORECASE)
_SETTERS = ("set", "enable", "disable", "use")
# Settings that are not plain variables, by module: how to read each, and how to set it.
_SETTINGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "torch": (
        lambda torch: str(torch.get_default_dtype()),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name.removeprefix("torch."))),
    ),
    "torchvision": (lambda vision: vision.get_image_backend(), lambda vision, name: vision.set_image_backend(name)),
    "feedline.functions.keyed": (lambda keyed: keyed.get_seed(), lambda keyed, seed: keyed.set_seed(seed)),
    "csv": (lambda csv: csv.field_size_limit(), lambda csv, limit: csv.field_size_limit(limit)),
    "socket": (lambda socket: socket.getdefaulttimeout(), lambda socket, seconds: socket.setdefaulttimeout(seconds)),
    "sys": (lambda _: sys.getrecursionlimit(), lambda _, limit: sys.setrecursionlimit(limit)),
}


class Surroundings(NamedTuple):
    folder: str
    path: list[str]
    environment: dict[str, str | None]
    # By module, the public variables of libraries that hold a number, a string or None.
    switches: dict[str, dict[str, Any]]
    settings: dict[str, Any]

    @classmethod
    def here(cls, other_host: bool) -> Surroundings:
        """Captures this process's surroundings.

        Another host has its own paths and environment, so it gets no string switches, and only the environment
        variables that this process has changed.
        """
        kinds = _NUMBERS if other_host else (*_NUMBERS, str)
        switches = {
            name: {key: value for key, value in vars(module).copy().items() if type(value) in kinds and _is_switch(key)}
            for name, module in sorted(sys.modules.copy().items(), key=lambda entry: not entry[0].startswith("PIL"))
            if _is_library(name, module)
        }
        environment: dict[str, str | None] = dict(os.environ)
        if other_host:
            first = _first_environment()
            changed = (name for name in first.keys() | environment.keys() if first.get(name) != environment.get(name))
            environment = {name: environment.get(name) for name in changed if not _OF_A_PROCESS.search(name)}
        path = [os.path.abspath(folder) for folder in sys.path] if other_host else list(sys.path)
        return cls(os.getcwd(), path, environment, {k: v for k, v in switches.items() if v}, _settings())

    def probes(self) -> Iterator[Probe]:
        # Decoding the environment would take longer than all other checks of a small function.
        yield lambda: (os.getcwd(), tuple(sys.path), vars(os.environ)["_data"].copy(), _settings(), len(sys.modules))
        for name, values in self.switches.items():
            yield partial(_values, vars(sys.modules.get(name, sys)), list(values))


def _values(variables: dict[str, Any], names: list[str]) -> list[Any]:
    return list(map(variables.get, names))


def _is_switch(name: str) -> bool:
    return not name.startswith("_") and not _OF_A_PROCESS.search(name)


def _is_library(name: str, module: Any) -> bool:
    package = name.partition(".")[0]
    known = package in _FRAMEWORKS or package in sys.stdlib_module_names or package.startswith("_")
    return not known and type(module) is types.ModuleType and is_installed_module(module)


def _settings() -> dict[str, Any]:
    modules = ((name, sys.modules.get(name)) for name in _SETTINGS)
    ready = ((name, module) for name, module in modules if module and not _is_loading(module))
    return {name: _SETTINGS[name][0](module) for name, module in ready}


def _is_loading(module: types.ModuleType) -> bool:
    return bool(getattr(module.__spec__, "_initializing", False))


@cache
def _first_environment() -> dict[str, str]:
    import psutil

    return dict(psutil.Process().environ())


def _is_managed(module: types.ModuleType, name: str) -> bool:
    """Whether the library sets this variable itself, as it might a flag that says what it has loaded."""
    functions = (value for value in vars(module).values() if isinstance(value, types.FunctionType))
    return any(
        step.opname == "STORE_GLOBAL" and step.argval == name
        for function in functions
        if name in function.__code__.co_names and not function.__name__.startswith(_SETTERS)
        for step in dis.get_instructions(function)
    )


def _set_environment(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


class Overrides:
    """A context manager of changes. Each applies when it is added, is undone on exit, and applies again on entry."""

    def __init__(self) -> None:
        self._changes: list[tuple[Callable[[], Any], Callable[[Any], Any], Any]] = []
        self._undoing: list[Callable[[], Any]] = []

    def __enter__(self) -> None:
        for change in self._changes:
            self._make(*change)

    def __exit__(self, *error: object) -> None:
        while self._undoing:
            self._undoing.pop()()

    def add(self, get: Callable[[], Any], set_: Callable[[Any], Any], value: Any) -> None:
        self._changes.append((get, set_, value))
        self._make(get, set_, value)

    def _make(self, get: Callable[[], Any], set_: Callable[[Any], Any], value: Any) -> None:
        if (old := get()) is not MISSING:
            self._undoing.append(partial(set_, old))
        set_(value)


class Imitation(Overrides):
    """Gives a worker the trainer's surroundings while it is entered, also in libraries that are imported meanwhile."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__()
        self._surroundings = surroundings
        self._unseen = surroundings.switches.keys() | surroundings.settings.keys()
        self._finding: set[str] = set()
        for name, value in surroundings.environment.items():
            self._changes.append((partial(os.environ.get, name), partial(_set_environment, name), value))

    def __enter__(self) -> None:
        super().__enter__()
        for name in self._unseen & sys.modules.keys():
            self._imitate(sys.modules[name], name)
        sys.meta_path.insert(0, self)

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        super().__exit__()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._unseen or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # The loader serves only this module, so it is safe to patch.
            execute = loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                del loader.exec_module
                execute(module)
                self._imitate(module, name)

            loader.exec_module = exec_module
        return spec

    def _imitate(self, module: types.ModuleType, name: str) -> None:
        self._unseen.discard(name)
        if name in self._surroundings.settings:
            get, set_ = _SETTINGS[name]
            self.add(partial(get, module), partial(set_, module), self._surroundings.settings[name])
        for key, value in self._surroundings.switches.get(name, {}).items():
            own = vars(module).get(key, MISSING)
            if type(own) in (*_NUMBERS, str) and repr(own) != repr(value) and not _is_managed(module, key):
                variable = Variable(vars(module), key)
                self.add(variable.get, variable.set, value)
