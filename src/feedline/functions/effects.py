"""Finds which reachable objects a function's code changes, and how."""

from __future__ import annotations

import collections
import inspect
import types
from typing import Any, NamedTuple

import numpy as np

from feedline.functions.dataflow import GLOBAL, ITEM, RECORDING, SLICE, Call, Path, Paths, Write, dataflow
from feedline.functions.kinds import ATOMS, Kind, is_users_class, items_of, kind_of
from feedline.functions.reach import Bindings, Node, Reach
from feedline.functions.variables import MISSING, Variable, is_users_function
from feedline.provenance import is_installed_module

_MUTATING = RECORDING | frozenset({
    "clear", "pop", "popleft", "popitem", "remove", "discard", "insert", "sort", "reverse", "setdefault", "rotate",
    "move_to_end", "subtract", "fill", "resize", "put", "__setitem__", "__delitem__", "__iadd__", "write",
    "writelines", "writerow", "fit", "partial_fit", "fit_transform", "step", "inc", "increment", "observe",
    "add_tokens", "spawn",
})  # fmt: skip
# Functions that modify an argument, and the index of that argument.
_FILLING = {"readinto": 0, "recv_into": 0, "copyto": 0, "shuffle": 0, "read_direct": 0, "pack_into": 1, "next": 0}
_FILLING |= {"heappush": 0, "heappop": 0, "insort": 0, "putmask": 0, "place": 0, "at": 0, "fill_diagonal": 0}
_ATOMIC = (list, set, dict, collections.deque)
_MUTABLE = (Kind.CONTAINER, Kind.TABLE, Kind.BUFFER, Kind.LIBRARY)
_MOST_ITEMS, _MOST_CALLS = 64, 20_000


class _Found(NamedTuple):
    value: Any
    node: Node  # The value's own node, or that of the table that contains the value.


class Effects:
    """Groups nodes by what the code does to them. A node may be in several groups.

    - `changed` nodes depend on earlier calls, as a counter does.
    - `assigned` nodes get new attributes or items. That may be one-time setup, such as opening a file, which only a
      call can show.
    - `recorded` nodes are written in a thread-safe way: they are only added to, or are written under a lock.
    - `passed` nodes are buffers that are passed to a library's function, which might write to them.
    """

    def __init__(self, reach: Reach) -> None:
        self.changed: dict[Node, None] = {}
        self.assigned: dict[Node, None] = {}
        self.recorded: dict[Node, None] = {}
        self.passed: dict[Node, None] = {}
        self._reach = reach
        self._added: dict[Node, bool] = {}  # True if a method adds to the node, False if items are only assigned.
        self._read: set[int] = set()
        self._pending = list(reach.calls)
        self._function: Any = None
        self._bindings: Bindings = {}
        seen: set[tuple[Any, ...]] = set()
        while self._pending and len(seen) < _MOST_CALLS:
            self._function, self._bindings = function, bindings = self._pending.pop()
            key = id(function), *((name, *map(id, values)) for name, values in bindings.items())
            if key not in seen:
                seen.add(key)
                self._apply()
        self._add_implicit()
        for node, by_method in self._added.items():
            if id(node.value) not in self._read:
                self.recorded[node] = None
            else:
                (self.assigned if isinstance(node.value, dict) and not by_method else self.changed)[node] = None

    def _add_implicit(self) -> None:
        """Adds the changes that do not appear in the user's own code."""
        for node in self._reach.nodes.values():
            value = node.value
            if node.internal:
                continue
            if isinstance(value, collections.defaultdict) and not isinstance(value.default_factory, type | None):
                self.changed[node] = None  # Reading a new key may give it the next ID, as in a vocabulary.
            elif node.kind is Kind.WRAPPER and not is_users_function(getattr(value, "__func__", None)):
                owner = self._reach.nodes.get(id(getattr(value, "__self__", None)))
                if owner:
                    self._method(_Found(owner.value, owner), getattr(value, "__name__", ""), locked=False)
            elif node.kind is Kind.OBJECT and any(
                type(getattr(type(value), name, None)).__name__ == "cached_property" for name in self._reach.names
            ):
                self.assigned[node] = None

    def _apply(self) -> None:
        flow = dataflow(self._function.__code__)
        self._read.update(id(found.value) for found in self._find_all(flow.reads))
        for write in flow.writes:
            self._write(write, self._is_locked(write.within))
        for call in flow.calls:
            self._call(call, self._is_locked(call.within))

    def _is_locked(self, within: Paths) -> bool:
        return any(found.node.kind in (Kind.LOCK, Kind.SIGNAL) for found in self._find_all(within))

    def _note(self, node: Node, locked: bool) -> None:
        (self.recorded if locked else self.changed)[node] = None

    def _write(self, write: Write, locked: bool) -> None:
        path, how, _ = write
        if how == "mutate":
            for found in self._find(path):
                if kind_of(found.value) in (Kind.CONTAINER, Kind.BUFFER) and not isinstance(found.value, tuple):
                    self._note(found.node, locked)
        elif len(path) == 1:
            if node := self._reach.nodes.get(self._variable(path[0]).key):
                self._assign(node, how, locked, node.value.get())
        else:
            for found in self._find(path[:-1]):
                if path[-1] == ITEM:
                    self._store_item(found, how, locked)
                else:
                    self._store_attribute(found, path[-1], how, locked)

    def _assign(self, node: Node, how: str, locked: bool, current: Any) -> None:
        # A lock around opening a file does not guard the reading of it.
        if how == "update" or (locked and current is not None and current is not MISSING):
            self._note(node, locked)
        else:
            self.assigned[node] = None

    def _store_attribute(self, found: _Found, name: str, how: str, locked: bool) -> None:
        value, node = found
        if node.kind in (Kind.CLASS, Kind.MODULE, Kind.FUNCTION):
            holder = vars(value) if node.kind is Kind.MODULE else value
            if variable := self._reach.nodes.get(Variable(holder, name).key):
                self._assign(variable, how, locked, variable.value.get())
            elif _is_users(node):  # A new attribute, which all copies would share.
                self._note(node, locked=False)
        elif node.kind is Kind.TABLE:
            self._note(node, locked)
        elif node.kind in (Kind.OBJECT, Kind.LIBRARY, Kind.CONTAINER):
            self._assign(node, how, locked, inspect.getattr_static(value, name, MISSING))

    def _store_item(self, found: _Found, how: str, locked: bool) -> None:
        value, node = found
        if self._is_atomic(found) and how == "assign" and not locked:
            self._added.setdefault(node, False)
        elif isinstance(value, dict) and how == "assign" and node.value is value and not (locked and value):
            self.assigned[node] = None
        elif node.kind in _MUTABLE:
            self._note(node, locked)

    def _is_atomic(self, found: _Found) -> bool:
        return type(found.value) in _ATOMIC and found.node.value is found.value

    def _method(self, found: _Found, name: str, locked: bool) -> None:
        is_tensor = hasattr(type(found.value), "element_size")
        mutates = name.endswith("_") and not name.startswith("_") if is_tensor else name in _MUTATING
        if name in RECORDING and self._is_atomic(found) and not locked:
            self._added[found.node] = True
        elif mutates and found.node.kind in _MUTABLE:
            self._note(found.node, locked)

    def _call(self, call: Call, locked: bool) -> None:
        name = call.callee[-1].removeprefix(GLOBAL)
        arguments = [self._find_all(paths) for paths in call.arguments]
        keywords = {keyword: self._find_all(paths) for keyword, paths in call.keywords}
        owners = self._find(call.callee[:-1]) if len(call.callee) > 1 else []
        # A method gets its object as the first argument.
        methods = [(inspect.getattr_static(type(owner.value), name, None), [[owner]]) for owner in owners]
        own = [method for method in methods if is_users_function(method[0])] or [
            (found.value, []) for found in self._find(call.callee) if is_users_function(found.value)
        ]
        for function, first in own:
            given = [*zip(function.__code__.co_varnames[: function.__code__.co_argcount], first + arguments)]
            bindings = {key: [each.value for each in found] for key, found in [*given, *keywords.items()] if found}
            self._pending.append((function, bindings))
        if own:
            return
        for owner in owners:
            self._method(owner, name, locked)
        filled = [*keywords.get("out", ()), *keywords.get("dst", ())]
        filled += arguments[_FILLING[name]] if len(arguments) > _FILLING.get(name, len(arguments)) else []
        if isinstance(ufunc := vars(np).get(name), np.ufunc):
            filled += [found for each in arguments[ufunc.nin :] for found in each]
        # A file descriptor is a plain int, so a seek is recorded as a change to whatever holds the descriptor.
        if name == "lseek" and call.arguments:
            for path in sorted(call.arguments[0]):
                self._write(Write(path, "update", call.within), locked)
        for found in filled:
            if found.node.kind in _MUTABLE:
                self._note(found.node, locked)
        if name == "setattr" and arguments:
            self.assigned.update(dict.fromkeys(found.node for found in arguments[0] if found.node.kind is Kind.OBJECT))
        given_all = (found.node for each in [*arguments, *keywords.values()] for found in each)
        self.passed.update(dict.fromkeys(node for node in given_all if node.kind is Kind.BUFFER))

    def _variable(self, name: str) -> Variable:
        return Variable.of(self._function, name.removeprefix(GLOBAL))

    def _find_all(self, paths: Paths) -> list[_Found]:
        return [found for path in sorted(paths) for found in self._find(path)]

    def _find(self, path: Path) -> list[_Found]:
        root = path[0]
        if root.startswith(GLOBAL) or root in self._function.__code__.co_freevars:
            values = [self._variable(root).get()]
        else:
            values = self._bindings.get(root, [])
        nodes = self._reach.nodes
        found = [_Found(value, nodes[id(value)]) for value in values if id(value) in nodes]
        for step in path[1:]:
            found = [
                _Found(part, nodes.get(id(part), node))
                for value, node in found
                for part in _parts(value, step)
                if type(part) not in ATOMS and (id(part) in nodes or node.kind is Kind.TABLE)
            ][:_MOST_ITEMS]
        return found


def _is_users(node: Node) -> bool:
    if node.kind is Kind.MODULE:
        return not is_installed_module(node.value)
    return is_users_class(node.value) if node.kind is Kind.CLASS else is_users_function(node.value)


def _parts(value: Any, step: str) -> list[Any]:
    kind = kind_of(value)
    if step not in (ITEM, SLICE):
        if isinstance(value, tuple) and step in getattr(value, "_fields", ()):
            return [getattr(value, step)]
        part = inspect.getattr_static(value, step, None)
        if isinstance(part, types.MemberDescriptorType) and kind is Kind.OBJECT:
            return [getattr(value, step, None)]
        return [value] if kind is Kind.BUFFER and step in ("T", "flat", "data") else [part]
    if kind is Kind.BUFFER:  # A buffer's rows and slices are views of the same memory.
        return [value] if (step == SLICE and hasattr(value, "ndim")) or getattr(value, "ndim", 0) > 1 else []
    if kind is Kind.CONTAINER and step == ITEM:
        if isinstance(value, (list, tuple)):
            return list(value[:_MOST_ITEMS])
        return items_of(value)[-_MOST_ITEMS:]
    return []
