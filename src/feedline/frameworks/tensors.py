"""Finding the tensors of a batch, in whatever containers hold them."""

from __future__ import annotations

import copy
from collections import OrderedDict, UserList
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from feedline.elements.kinds import dict_of, slots_of
from feedline.elements.ragged import Array, Ragged
from feedline.elements.structure import is_branch
from feedline.frameworks.leaves import as_numbers

_PYTHON_VALUES = frozenset({bytes, str, type(None), bool, int, float, complex})
_USUAL = frozenset({np.ndarray, torch.Tensor, dict, tuple})


def map_tensors(function: Callable[[Any], Any], batch: Any, convert: bool = False) -> Any:
    """Applies `function` to the batch's tensors, and to its NumPy numbers as tensors. Containers keep their types.

    With `convert`, Python numbers, lists of them and other libraries' arrays become tensors too.
    """
    return _Mapper(function).visit(batch, convert)


class _Mapper:
    """Applies a function to the tensors of one batch, without changing the original batch."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._met: dict[int, tuple[Any, Any]] = {}  # Holding the original keeps its id from being reused.

    def visit(self, node: Any, convert: bool) -> Any:
        # The training step waits for this on every leaf, so the most common case comes first.
        if type(node) is np.ndarray and not self._met and node.flags.writeable:
            try:
                tensor = torch.from_numpy(node)
            except (TypeError, ValueError):  # torch does not support the array's dtype, byte order or strides.
                pass
            else:
                return self._function(tensor)
        if type(node) in _PYTHON_VALUES:
            return self._from_numbers(node) if convert else node
        if not self._met and type(node) in _USUAL:
            return self._mapped(node, convert)
        # An object may reach a tensor both as an item and as an attribute, and that must move only once.
        if id(node) not in self._met:
            self._met[id(node)] = node, node  # This stops the recursion at a reference cycle.
            self._met[id(node)] = node, self._mapped(node, convert)
        return self._met[id(node)][1]

    def _mapped(self, node: Any, convert: bool) -> Any:
        if isinstance(node, (np.ndarray, np.generic)):
            return self._from_numbers(node)
        if isinstance(node, torch.Tensor):
            return self._function(node)
        if type(node) is dict:
            return {key: self.visit(child, convert) for key, child in node.items()}
        if isinstance(node, Ragged):
            parts = (self.visit(part, False) for part in (node.values, node.row_splits))
            return node if node.dtype == object else Ragged.unchecked(*parts)
        if isinstance(node, PackedSequence):  # torch reads its batch sizes on the host.
            return PackedSequence(*(part if part is node.batch_sizes else self.visit(part, False) for part in node))
        if isinstance(node, list) and convert and _may_be_numbers(node):
            tensor = self._from_numbers(node)
            return self._sequence(node, False) if tensor is node else tensor
        if isinstance(node, (tuple, list)):
            return self._sequence(node, convert)
        if isinstance(node, Mapping):
            return self._mapping(node, convert)
        if isinstance(node, (SimpleNamespace, UserList)) or is_dataclass(type(node)):
            return self._with_attributes(node, False)
        return self._from_numbers(node) if convert else node

    def _from_numbers(self, leaf: Any) -> Any:
        array = as_numbers(leaf)
        return leaf if array is None else self._function(_as_tensor(array))

    def _sequence(self, node: Any, convert: bool) -> Any:
        if not convert and set(map(type, node)) <= _PYTHON_VALUES:
            return node
        items = [self.visit(item, convert) for item in node]
        if all(map(is_, items, node)):
            return node
        if isinstance(node, tuple):
            return node._make(items) if hasattr(node, "_make") else type(node)(items)
        changed = copy.copy(node)
        changed[:] = items
        return changed

    def _mapping(self, node: Mapping[Any, Any], convert: bool) -> Any:
        """Maps the values of a mapping. Its constructor may have any signature, so a copy is changed in place."""
        before = dict(node.items())
        items = {key: self.visit(child, convert) for key, child in before.items()}
        if all(map(is_, items.values(), before.values())):
            return node
        changed = self._with_attributes(node, convert)
        if not isinstance(node, dict):
            return items if changed is node else changed
        changed = copy.copy(node) if changed is node else changed
        base: Any = OrderedDict if isinstance(node, OrderedDict) else dict
        for key, item in items.items():
            base.__setitem__(changed, key, item)
        return changed

    def _with_attributes(self, node: Any, convert: bool) -> Any:
        before = {**(dict_of(node) or {}), **{slot.__name__: value for slot, value in slots_of(node)}}
        # A custom mapping keeps its items in an inner mapping. Other attributes are settings, which stay Python values.
        after = {name: self.visit(value, convert and isinstance(value, Mapping)) for name, value in before.items()}
        if all(map(is_, after.values(), before.values())):
            return node
        changed = copy.copy(node)
        for name, value in after.items():
            object.__setattr__(changed, name, value)  # A dataclass may be frozen.
        return changed


def _may_be_numbers(items: list[Any]) -> bool:
    """Whether a list may become one tensor. Lists of arrays, of elements or of tensors keep their items apart."""
    first: Any = items
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(first, torch.Tensor):
        return False
    return not (items and (is_branch(items[0]) or getattr(items[0], "ndim", 0) > 0))


def _as_tensor(array: Array) -> Any:
    if not array.flags.writeable or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy("K")
    if array.dtype.type.__module__ == "ml_dtypes":  # torch has bfloat16 and the like, but not from NumPy.
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
