"""A hash of any value, the user's functions included, that is the same in every process."""

from __future__ import annotations

import marshal
import math
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.description import describe, tag_of
from feedline.elements.ragged import Array
from feedline.engine.frozen import Argument
from feedline.functions.bytecode import summarize
from feedline.persist.anatomy import Opaque, Parts, parts_of, unnamed
from feedline.provenance import is_installed_file, is_installed_module

_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
# Later marshal versions write objects differently when they are shared or interned.
_MARSHAL_VERSION = 2
_ATOMS_AT_ONCE = 256
_BYTES_AT_ONCE = 1 << 22
# The members of a set are sorted by a hash of only this many of their parts.
_GLANCE_STEPS = 200
_ATTEMPTS = 100


class TooLargeError(ValueError):
    """A value holds more than the caller was willing to have hashed."""


class Fingerprint(NamedTuple):
    """A value's hash. `unknown` names the parts that could not be inspected, whose changes do not affect `digest`."""

    digest: str
    unknown: tuple[str, ...]


class Rules:
    """How feedline's own objects are hashed."""

    def stand_in(self, value: Any) -> Parts | None:
        """Returns the parts to hash in place of an instance, or `None` to hash it as usual."""
        return None

    def own_parts(self, value: Any) -> Parts | None:
        """Returns the parts to hash for one of feedline's classes or functions, or `None` to hash it as usual."""
        return None

    def see(self, value: Any) -> None:
        """Is called for each object that is taken apart, so that a subclass can record it."""


class Current(Rules):
    """The current rules, under which no hash depends on a class's module or on a private name.

    `packages` collects the installed packages that the hashed value uses.
    """

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def stand_in(self, value: Any) -> Parts | None:
        if tag_of(type(value)) is None or isinstance(value, np.ndarray):
            return None
        tag, version, arguments = describe(value)
        names = sorted(arguments)
        return unnamed(tag, version, tuple(names), *(self.argument(name, arguments[name]) for name in names))

    def argument(self, name: str, value: Any) -> Any:
        return value.identity() if isinstance(value, Argument) else value

    def own_parts(self, value: Any) -> Parts | None:
        return unnamed("feedline", (isinstance(value, type) and tag_of(value)) or value.__name__)

    def see(self, value: Any) -> None:
        if isinstance(value, types.FunctionType) and not is_installed_file(value.__code__.co_filename):
            self.packages.update(statement.module.partition(".")[0] for statement in summarize(value.__code__).imports)
        elif isinstance(value, (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)):
            name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            if (module := sys.modules.get(name or "")) and is_installed_module(module):
                self.packages.add(name.partition(".")[0])


def fingerprint(value: Any, max_bytes: int | None = None, rules: Rules | None = None) -> Fingerprint:
    """Hashes data by content, the user's code by what it does and captures, and installed code by name and version.

    An object with a method `__feedline_fingerprint__()` counts as what that returns. Raises `TooLargeError` rather than
    hash more than `max_bytes`.

    >>> def scaler(factor):
    ...     return lambda x: x * factor
    >>> fingerprint(scaler(2)) == fingerprint(scaler(2)) != fingerprint(scaler(3))
    True
    >>> fingerprint(scaler(n for n in [2])).unknown
    ('`factor` (a generator)',)
    """
    walk = _Walk(math.inf if max_bytes is None else max_bytes, rules or Current())
    return Fingerprint(walk.digest(value), tuple(walk.unknown))


class _Walk:
    """Hashes each value as a tag, its own data, its number of parts and then the parts, so the input is unambiguous."""

    def __init__(self, max_bytes: float, rules: Rules, glancing: bool = False) -> None:
        import hashlib

        self.unknown: dict[str, None] = {}
        self._hash = hashlib.sha256()
        self._max_bytes, self._rules = max_bytes, rules
        self._bytes = 0
        self._glancing = glancing
        # Holding each object keeps its id from passing to another.
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        pending: Parts = [("", value)]
        steps = 0
        while pending and not (self._glancing and steps == _GLANCE_STEPS):
            name, value = pending.pop()
            parts = self._visit(name, value)
            self._write(len(parts))
            pending += [(part_name or name, part) for part_name, part in reversed(parts)]
            steps += 1
        return self._hash.hexdigest()

    def _visit(self, name: str, value: Any) -> Parts:
        kind = type(value)
        if kind is bytes:
            return self._array("bytes", np.frombuffer(value, np.uint8))
        if kind in _ATOMS:
            self._write(("atom", value))
            return []
        if kind is tuple:
            return self._sequence("tuple", value)
        if kind is frozenset:
            return self._sequence("frozenset", self._ordered(value))
        if kind is Opaque:
            self._write("opaque")
            self.unknown[f"`{name}` ({value.what})" if name else value.what] = None
            return []
        if issubclass(kind, np.dtype):
            self._write(("dtype", repr(value)))
            return []
        if issubclass(kind, np.generic) and not issubclass(kind, np.character):
            return self._array("scalar", np.asarray(value))
        # The remaining types are mutable, so it matters whether two references are to the same object.
        if id(value) in self._seen:
            self._write(("again", self._seen[id(value)][0]))
            return []
        self._seen[id(value)] = len(self._seen), value
        return self._mutable(value)

    def _mutable(self, value: Any) -> Parts:
        # Containers are copied in one step, since other threads may be changing them.
        kind = type(value)
        if kind is list:
            return self._sequence("list", value.copy())
        if kind is set:
            return self._sequence("set", self._ordered(value.copy()))
        if kind is dict:
            return self._dict(value.copy())
        if (parts := self._rules.stand_in(value)) is not None:
            self._write("stand-in")
            return parts
        if hasattr(kind, "__feedline_fingerprint__"):
            self._write("stand-in")
            return unnamed(value.__feedline_fingerprint__())
        if kind in (np.ndarray, np.memmap):
            return self._array("array", np.asarray(value))
        if issubclass(kind, np.ndarray):
            self._write("array subclass")
            return unnamed(kind, np.asarray(value), getattr(value, "__dict__", None))
        self._write("object")
        # Walking a class would use up `_GLANCE_STEPS` before the instance's state is reached.
        if self._glancing and issubclass(kind, type):
            return unnamed(value.__name__)
        self._rules.see(value)
        is_own = isinstance(value, (type, types.FunctionType)) and (value.__module__ or "").startswith("feedline.")
        is_own = is_own and not (isinstance(value, types.FunctionType) and value.__closure__)
        return (is_own and self._rules.own_parts(value)) or _parts_or_opaque(value)

    def _sequence(self, tag: str, items: Sequence[Any]) -> Parts:
        self._write((tag, len(items)))
        if not set(map(type, items)) <= _ATOMS:
            return [("", item) for item in items]
        for start in range(0, len(items), _ATOMS_AT_ONCE):
            self._write(items[start : start + _ATOMS_AT_ONCE])
        return []

    def _dict(self, entries: dict[Any, Any]) -> Parts:
        """Hashes a dict in its own order, because a function that loops over the dict can see the order."""
        return self._sequence("keys", list(entries)) + self._sequence("values", list(entries.values()))

    def _ordered(self, members: Any) -> list[Any]:
        if set(map(type, members)) <= _ATOMS:
            return sorted(members, key=lambda member: marshal.dumps(member, _MARSHAL_VERSION))
        if self._glancing:
            return [len(members)]
        return sorted(members, key=lambda member: _Walk(self._max_bytes, self._rules, glancing=True).digest(member))

    def _array(self, tag: str, array: Array) -> Parts:
        self._write((tag, repr(array.dtype.descr) if array.dtype.names else str(array.dtype), array.shape))
        if array.dtype.names:  # The padding between fields may hold arbitrary bytes.
            return unnamed(*(array[field] for field in array.dtype.names))
        if array.dtype.hasobject:
            return self._sequence("objects", array.ravel().tolist())
        self._count(array.nbytes)
        self._write_content(array)
        return []

    def _write_content(self, array: Array) -> None:
        if array.flags.c_contiguous or array.nbytes <= _BYTES_AT_ONCE:
            self._hash.update(array.ravel().view(np.uint8).data)
        elif len(array) == 1:
            self._write_content(array[0])
        else:
            for half in np.array_split(array, 2):
                self._write_content(half)

    def _write(self, atoms: Any) -> None:
        data = marshal.dumps(atoms, _MARSHAL_VERSION)
        self._count(len(data))
        self._hash.update(data)

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise TooLargeError(f"The value holds more than {self._max_bytes:,} bytes.")


def _parts_or_opaque(value: Any) -> Parts:
    for _ in range(_ATTEMPTS):
        try:
            return parts_of(value)
        except Exception as error:  # Objects refuse to be pickled with exceptions of every type.
            changed_by_a_thread = isinstance(error, RuntimeError) and "during iteration" in str(error)
            if not changed_by_a_thread:
                break
    kind = type(value)
    return unnamed(kind, Opaque(f"a {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")))
