"""The copies that ensure that whoever receives an array owns it.

After a user's function, the kernel `call_rows` decides by reference counts what to copy, and calls this module to copy
it.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline.elements.kinds import Kind, dict_of, kind_of, slots_of
from feedline.elements.ragged import Ragged
from feedline.elements.spec import object_array
from feedline.elements.structure import rebuild

_IMMUTABLE_TYPES = frozenset({bytes, str, type(None), bool, int, float, complex})
# Values nested deeper than this are not copied, as in the kernel.
_DEEPEST = 100
# A container that is met again is copied again, up to this many times, since a graph can have countless paths.
_MOST_REPEATS = 1000


def copy_arrays(element: Any) -> Any:
    """The element with its arrays, tensors, lists and branches copied, and the dataclasses and such that hold any.

    Other objects pass by reference. A mapping that is no dict keeps its type, since a function may use its methods.
    """
    if isinstance(element, dict):
        return {
            key: copy_arrays(child) if isinstance(child, (tuple, dict)) else _copy_leaf(child)
            for key, child in element.items()
        }
    return rebuild(element, map(copy_arrays, element)) if isinstance(element, tuple) else _copy_leaf(element)


def _copy_leaf(leaf: Any) -> Any:
    cls = type(leaf)
    if cls in _IMMUTABLE_TYPES:
        return leaf
    if cls is list:
        return leaf.copy() if set(map(type, leaf)) <= _IMMUTABLE_TYPES else list(map(copy_arrays, leaf))
    if cls is np.ndarray and leaf.dtype == object:
        return object_array(_copy_leaf(leaf.ravel().tolist())).reshape(leaf.shape)
    if isinstance(leaf, (np.ndarray, Ragged, bytearray, np.void)):  # A structured scalar is a view of its array.
        return leaf.copy()
    if isinstance(leaf, np.generic):
        return leaf
    kind = kind_of(cls)
    if kind is Kind.VOID:
        return _copy_view(leaf)
    if kind is Kind.RECORD:
        return _Copier(reused=False).copy(leaf)
    return leaf.clone() if kind is Kind.TENSOR else leaf


def copy_shared(value: Any) -> Any:
    """A copy that keeps the type of each container, and shares no container or array with `value`."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    return _Copier(reused=True).copy(value)


class _Copier:
    """Copies containers without calling their constructors, which may take any arguments.

    A record with nothing to copy in it passes by reference, unless it can change and may be `reused`.
    """

    def __init__(self, reused: bool) -> None:
        self._reused = reused
        self._copies: dict[int, tuple[Any, Any]] = {}  # The original is held, so that its id stays its own.
        self._open: set[int] = set()
        self._repeats = 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        if type(value) in _IMMUTABLE_TYPES or depth > _DEEPEST:
            return value
        kind = kind_of(type(value))
        if kind in (Kind.LEAF, Kind.OBJECT):
            return value
        if kind is Kind.TENSOR:
            return _clone(value)
        if kind is Kind.MEMMAP:
            return np.array(value, order="K")
        if kind is Kind.VOID:
            return _copy_view(value)
        if kind is Kind.BYTEARRAY:
            return type(value)(value)
        if kind is Kind.ARRAY and value.dtype != object:
            return value.copy(order="K")
        key = id(value)
        if key in self._copies:
            self._repeats += 1
            if key in self._open or self._repeats > _MOST_REPEATS:
                return self._copies[key][1]
        if kind is Kind.TUPLE:
            self._copies[key] = value, self._copy_tuple(value, depth + 1)
        elif (blank := _blank(value, kind)) is None:
            return value
        else:
            self._copies[key] = value, blank
            self._open.add(key)
            self._copies[key] = value, self._fill(blank, value, kind, depth + 1)
            self._open.remove(key)
        return self._copies[key][1]

    def _copy_all(self, items: list[Any], depth: int) -> list[Any]:
        return items if set(map(type, items)) <= _IMMUTABLE_TYPES else [self.copy(item, depth) for item in items]

    def _copy_tuple(self, value: Any, depth: int) -> Any:
        items = list(tuple.__iter__(value))
        copies = self._copy_all(items, depth)
        if all(map(is_, items, copies)):
            return value
        try:
            copy = tuple.__new__(type(value), copies)
        except TypeError:  # A struct sequence, such as what `torch.max` returns.
            return type(value)(copies)
        self._copy_attributes(copy, value, depth, {})
        return copy

    def _fill(self, copy: Any, value: Any, kind: Kind, depth: int) -> Any:
        mirrored: dict[int, Any] = {}
        if kind is Kind.ARRAY:
            plain = np.asarray(copy)
            plain[...] = object_array(self._copy_all(plain.ravel().tolist(), depth)).reshape(plain.shape)
            return copy
        if kind is Kind.LIST:
            list.extend(copy, self._copy_all(list.copy(value), depth))
        elif kind is Kind.DICT:
            base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
            for key, item in list(base.items(value)):
                mirrored[id(item)] = self.copy(item, depth)
                base.__setitem__(copy, key, mirrored[id(item)])
            if isinstance(value, defaultdict):
                object.__setattr__(copy, "default_factory", value.default_factory)
        if type(value) in (list, dict) or self._copy_attributes(copy, value, depth, mirrored):
            return copy
        frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
        return value if kind is Kind.RECORD and (frozen or not self._reused) else copy

    def _copy_attributes(self, copy: Any, value: Any, depth: int, mirrored: dict[int, Any]) -> bool:
        """Copies the attributes of `value` to `copy`, and returns whether any of them needed a copy.

        Some dicts keep their items as attributes too. `mirrored` has the copies already made of those.
        """
        changed = False
        attributes, target = dict_of(value), dict_of(copy)
        if attributes is value:
            object.__setattr__(copy, "__dict__", copy)
        elif attributes and target is not None:
            for name, item in list(attributes.items()):
                target[name] = mirrored[id(item)] if id(item) in mirrored else self.copy(item, depth)
                changed |= target[name] is not item
        for slot, item in slots_of(value):
            slot.__set__(copy, new := self.copy(item, depth))
            changed |= new is not item
        return changed


def _blank(value: Any, kind: Kind) -> Any:
    """An instance of the same type to fill, or `None` if it has native state that cannot be copied."""
    if kind is Kind.ARRAY:
        return value.copy(order="K")
    bases: tuple[Any, ...] = (OrderedDict, defaultdict, dict, list, SimpleNamespace, object)
    try:
        return next(base for base in bases if issubclass(type(value), base)).__new__(type(value))
    except TypeError:
        return None


def _copy_view(view: Any) -> Any:
    if not isinstance(view, memoryview):
        return view.copy()
    return view if isinstance(view.obj, bytes) else np.array(view).data


def _clone(tensor: Any) -> Any:
    try:
        return tensor.clone()
    except (NotImplementedError, TypeError, ValueError):  # Some subclasses and backends have no data to copy.
        return tensor


def owns_storage(tensor: Any) -> bool:
    """Whether a tensor that no other Python object refers to can be passed on without a copy.

    Only a dense tensor on the CPU is checked. Any other can always be passed on.
    """
    torch = sys.modules["torch"]
    try:
        if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
            return True
        storage = tensor.untyped_storage()
        # Memory that was borrowed, as from NumPy, cannot be resized. The use count of 2 includes our own `storage`.
        return bool(
            storage.resizable()
            and 2 * tensor.numel() * tensor.element_size() >= storage.nbytes()
            and torch._C._storage_Use_Count(storage._cdata) <= 2
            and tensor._use_count() == 1
        )
    except AttributeError:  # The counts are private, so a release may lack them.
        return False
    except (RuntimeError, TypeError, ValueError):
        return True


HOOKS = (kind_of, copy_shared, owns_storage)
