"""The kinds of value that an element may hold, and how to look inside them without running their code."""

from __future__ import annotations

import contextlib
import sys
from collections import UserDict, UserList
from collections.abc import MutableMapping
from enum import Enum, IntEnum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.provenance import is_installed_module


class Kind(IntEnum):
    """The values must match `Kind` in native/elements/ownership.cpp."""

    LEAF = 0
    ARRAY = 1
    MEMMAP = 2
    VOID = 3  # A structured scalar or a memoryview, which is always a view.
    BYTEARRAY = 4
    TENSOR = 5
    TUPLE = 6
    LIST = 7
    DICT = 8
    RECORD = 9  # A container that has its contents as attributes.
    OBJECT = 10  # Any other instance of a user's class. It is never copied.


_BASES: tuple[tuple[Any, Kind], ...] = (
    ((Enum, type), Kind.LEAF),
    (np.memmap, Kind.MEMMAP),
    (np.ndarray, Kind.ARRAY),
    ((np.void, memoryview), Kind.VOID),
    (bytearray, Kind.BYTEARRAY),
    (tuple, Kind.TUPLE),
    (list, Kind.LIST),
    (dict, Kind.DICT),
    ((Ragged, SimpleNamespace, UserDict, UserList), Kind.RECORD),
)
_known: WeakKeyDictionary[type, Kind] = WeakKeyDictionary()


def kind_of(cls: type) -> Kind:
    try:
        return _known[cls]
    except KeyError:
        return _known.setdefault(cls, _classify(cls))
    except TypeError:  # A metaclass can make its classes unhashable.
        return _classify(cls)


def _classify(cls: type) -> Kind:
    for bases, kind in _BASES:
        if issubclass(cls, bases):
            return kind
    if issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ())):
        return Kind.TENSOR
    if is_ours(cls):
        return Kind.LEAF
    # A dataclass that can be called is a transform or a model, and not data.
    if hasattr(cls, "__dataclass_fields__") and not any("__call__" in vars(base) for base in cls.__mro__):
        return Kind.RECORD
    module = sys.modules.get(cls.__module__)
    if module and is_installed_module(module):
        return Kind.LEAF
    return Kind.RECORD if MutableMapping in cls.__mro__ else Kind.OBJECT


def is_ours(cls: type) -> bool:
    """Whether feedline defines the class. Its datasets, cursors and the like are handles, and not data."""
    return str(cls.__module__).startswith("feedline.")


def dict_of(value: Any) -> dict[str, Any] | None:
    """The instance's own `__dict__`, if it has one."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def slots_of(value: Any) -> list[tuple[MemberDescriptorType, Any]]:
    """The slots that are set, with their values."""
    found = []
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for member in list(vars(base).values()):
                if type(member) is MemberDescriptorType and member.__objclass__ is base:
                    with contextlib.suppress(AttributeError):
                        found.append((member, member.__get__(value)))
    return found
