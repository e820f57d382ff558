"""A quick look through a library's Python code, for draws from the global generators and for what it calls back."""

from __future__ import annotations

import functools
import inspect
import types
from collections import deque
from typing import Any, NamedTuple

from feedline.functions import keyed
from feedline.functions.generators import QUIET_PACKAGES, names_in, uses_globals
from feedline.functions.kinds import package_of

_MOST_FUNCTIONS = 60
# These packages are not scanned. They draw through a few known names, and their code is too large to learn from.
_UNREAD = QUIET_PACKAGES | {"tensorflow", "jax", "keras", "pandas"}


class Scan(NamedTuple):
    draws: bool
    keyed: bool
    names: frozenset[str]


def functions_in(attribute: Any) -> list[types.FunctionType]:
    """The Python functions that run when a class's attribute is used."""
    if isinstance(attribute, property):
        parts = [attribute.fget, attribute.fset]
    elif isinstance(attribute, (functools.cached_property, functools.partialmethod)):
        parts = [attribute.func]
    else:
        parts = [attribute.__func__ if isinstance(attribute, (staticmethod, classmethod)) else attribute]
    return [part for part in parts if isinstance(part, types.FunctionType)]


@functools.lru_cache(maxsize=4096)
def scan(function: types.FunctionType, owner: type | None = None) -> Scan:
    """Scans the function, the methods of `owner` that it names and the functions of its package, nearest first."""
    pending, seen, names = deque([function]), {function}, set[str]()
    found, is_keyed = False, keyed.is_offered(function)
    for _ in range(_MOST_FUNCTIONS):
        if not pending:
            break
        current = pending.popleft()
        current = inspect.unwrap(current, stop=lambda f: not isinstance(vars(f)["__wrapped__"], types.FunctionType))
        package, used = package_of(current), names_in(current.__code__)
        names |= used
        values = [vars(base).get(name) for base in (owner.__mro__ if owner else ()) for name in sorted(used)]
        # torch's modules and datasets are read only for the names of the methods that they call.
        if package not in _UNREAD and package != "torch":
            found = found or uses_globals(current, {})
            is_keyed = is_keyed or any(keyed.is_offered(current.__globals__.get(name), used) for name in used)
            values += _named_in_package(current, sorted(used), package)
        if package not in _UNREAD:
            fresh = dict.fromkeys(part for value in values for part in functions_in(value) if part not in seen)
            seen.update(fresh)
            pending += fresh
    return Scan(found, is_keyed, frozenset(names))


def _named_in_package(function: types.FunctionType, names: list[str], package: str) -> list[Any]:
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    values += [vars(module).get(name) for module in modules for name in names]
    return [value for value in values if isinstance(value, types.FunctionType) and package_of(value) == package]
