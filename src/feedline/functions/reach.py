"""Everything that a function can reach: its variables, their objects, and the methods that it may call on those."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
import types
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.functions import generators, keyed, libraries
from feedline.functions.bytecode import summarize
from feedline.functions.hidden_generators import generators_behind
from feedline.functions.kinds import (
    ATOMS,
    Kind,
    attributes_of,
    is_plain,
    is_users_class,
    items_of,
    kind_of,
    package_of,
    singleton_of,
)
from feedline.functions.variables import MISSING, Variable, is_users_function, variables_of
from feedline.provenance import installed_name, is_installed_module

_LARGE, _MOST_OBJECTS, _MOST_NODES = 64, 10_000, 100_000
_CALLS = frozenset({"__call__", "__getitem__", "__getattr__"})
_LOOKUPS = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "eval"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
# Special methods that a call does not run on the objects that it finds, and what Python keeps on a class.
_UNUSED = _CONSTRUCTORS | frozenset({
    "__del__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__deepcopy__", "__repr__",
    "__init_subclass__", "__class_getitem__", "__feedline_fingerprint__", "__feedline_data__",
})  # fmt: skip


@dataclass(eq=False, slots=True)
class Node:
    value: Any
    name: str  # What the user calls it.
    kind: Kind
    internal: bool  # The value is part of a library's object.
    parents: list[Node] = field(default_factory=list)
    fixed: bool = False  # A class or a module holds it, so it cannot be replaced for one thread.

    @property
    def key(self) -> Hashable:
        return self.value.key if self.kind is Kind.VARIABLE else id(self.value)

    def __str__(self) -> str:
        return f"`{self.name}`" if self.kind is Kind.VARIABLE else f"`{self.name}` (a {type(self.value).__name__})"


Bindings = dict[str, list[Any]]  # The objects that a function's arguments are known to be.


class Reach:
    """The graph of objects that a function can reach. Only attributes and methods that reached code names are followed.

    `nodes` come in the same order for a function and for its copy.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.nodes: dict[Hashable, Node] = {}
        self.names: set[str] = set()
        self.calls: list[tuple[types.FunctionType, Bindings]] = []
        self.imports: list[str] = []  # The user's modules that are imported as the code runs.
        self.draws = False  # The code names a way to draw from a global generator.
        self.keyed = False  # The code names a function that draws from the element's seed.
        self.may_draw = False  # The code calls a library, so only a call can show whether it draws.
        self.whole = True
        self.library_names: set[str] = set()
        self._pending: deque[Node] = deque()
        self._internal: deque[Node] = deque()
        self._members: list[tuple[Node, set[str]]] = []
        self.root = self._add(function, "self" if kind_of(function) is not Kind.FUNCTION else "function", None)
        while self._pending or self._internal:
            while self._pending or self._internal:
                self._expand((self._pending or self._internal).popleft())
            if len(self.nodes) > _MOST_NODES:
                self.whole = False
                break
            before = None
            while before != (before := len(self.library_names)):
                for node, followed in self._members:
                    self._follow_members(node, followed)
        for node in self.of(Kind.LIBRARY) if "spawn" in self.names else ():
            if isinstance(node.value, np.random.SeedSequence) and not node.internal:
                node.kind = Kind.GENERATOR
        self.draws |= any(generators.object_draws(node.value, self.names) for node in self.of(Kind.LIBRARY))

    @property
    def looks_up(self) -> bool:
        """Whether some code gets attributes by names that it computes."""
        return not _LOOKUPS.isdisjoint(self.names)

    def of(self, *kinds: Kind) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind in kinds]

    def _add(self, value: Any, name: str, parent: Node | None, fixed: bool = False) -> Node | None:
        if type(value) in ATOMS or len(self.nodes) > _MOST_NODES:
            return None
        kind = Kind.VARIABLE if type(value) is Variable else kind_of(value)
        if kind is Kind.STREAM and any(value is out for out in (sys.stdout, sys.stderr)):
            kind = Kind.SAFE
        node = self.nodes.get(value.key if kind is Kind.VARIABLE else id(value))
        if node is None:
            users = kind in (Kind.OBJECT, Kind.VARIABLE) or is_users_function(value)
            internal = bool(parent and (parent.internal or parent.kind is Kind.LIBRARY) and not users)
            node = Node(value, parent.name if internal and parent else name, kind, internal)
            self.nodes[node.key] = node
            (self._internal if internal else self._pending).append(node)
        node.fixed |= fixed
        if parent:
            node.parents.append(parent)
        return node

    def _expand(self, node: Node) -> None:
        value, kind = node.value, node.kind
        if kind is Kind.VARIABLE:
            if (held := value.get()) is not MISSING:
                self._add(held, node.name, node)
        elif kind is Kind.FUNCTION:
            self._function(node)
        elif kind is Kind.WRAPPER:
            self._wrapper(node)
        elif kind is Kind.MEMO and is_users_function(value.__wrapped__):
            for held in value.__wrapped__, *singleton_of(value), *generators_behind(value):
                self._add(held, node.name, node)
        elif kind is Kind.STREAM:
            for held in generators_behind(value):
                self._add(held, node.name, node)
        elif kind is Kind.MEMO:
            node.kind = Kind.SAFE
        elif kind is Kind.CONTAINER:
            self._container(node, items_of(value))
        elif kind is Kind.BUFFER and isinstance(value, np.ndarray) and value.dtype == object:
            self._container(node, value.ravel().tolist())
        elif kind is Kind.GENERATOR and generators.is_global(value):
            node.kind, self.draws = Kind.SAFE, True
        elif kind is Kind.MODULE and is_installed_module(value):
            self.draws |= generators.draws(value) and node.parents[0].kind is not Kind.VARIABLE
            self._library(value.__name__.partition(".")[0])
        elif kind is Kind.CLASS and not is_users_class(value):
            self._library(package_of(value))
        users_container = kind is Kind.CONTAINER and is_users_class(type(value))
        if kind in (Kind.OBJECT, Kind.LIBRARY, Kind.CLASS, Kind.MODULE) or users_container:
            self._members.append((node, set()))
            self._follow_members(*self._members[-1])

    def _library(self, package: str) -> None:
        self.may_draw |= package not in generators.QUIET_PACKAGES

    def _scan(self, function: types.FunctionType, owner: type | None = None) -> None:
        self._library(package_of(function))
        found = libraries.scan(function, owner)
        self.draws |= found.draws
        self.keyed |= found.keyed
        self.library_names |= found.names

    def _container(self, node: Node, items: list[Any]) -> None:
        examples: list[Any] = []
        if len(items) > _LARGE and is_plain(items, examples if len(items) > _MOST_OBJECTS else None):
            node.kind, items = Kind.TABLE, examples
        for item in items:
            self._add(item, f"{node.name}[...]", node, fixed=node.kind is Kind.TABLE)
        self._add(getattr(node.value, "default_factory", None) if isinstance(node.value, dict) else None, "", node)

    def _function(self, node: Node) -> None:
        function = node.value
        users = is_users_function(function)
        if not users:
            self.draws |= generators.draws(function)
            self._scan(function)
            if installed_name(function):
                node.kind = Kind.SAFE
                return
        variables = list(variables_of(function))
        for variable in variables:
            self._add(variable, variable.name, node)
        if not users:
            return
        code = function.__code__
        self.names |= generators.names_in(code)
        closure = {variable.name: variable.get() for variable in variables[: len(code.co_freevars)]}
        self.draws |= generators.uses_globals(function, closure)
        defaults = dict(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]))
        defaults |= function.__kwdefaults__ or {}
        for name, value in defaults.items():
            self._add(value, name, node)
        for name in list(vars(function)):
            if not name.startswith("__"):
                self._add(Variable(function, name), f"{function.__name__}.{name}", node, fixed=True)
        self.calls.append((function, {name: [value] for name, value in defaults.items()}))
        for statement in summarize(code).imports:
            with suppress(ImportError):
                self._import(
                    importlib.util.resolve_name(statement.module, function.__globals__.get("__package__")), node
                )

    def _import(self, name: str, parent: Node) -> None:
        package = name.partition(".")[0]
        self._library(package)
        for each in dict.fromkeys((package, name)):
            if (module := sys.modules.get(each)) and each not in ("random", "numpy.random"):
                self._add(module, each, parent)
                self.imports += [] if is_installed_module(module) else [each]

    def _wrapper(self, node: Node) -> None:
        value = node.value
        function: Any
        if isinstance(value, functools.partial):
            function, arguments, keywords = value.func, value.args, value.keywords
        else:
            self.draws |= generators.draws(value)
            self.names.add(getattr(value, "__name__", ""))
            owner = getattr(value, "__self__", None)
            function, arguments, keywords = getattr(value, "__func__", None), (owner,), {}
            if isinstance(owner, types.ModuleType):
                self._library(package_of(value))
                return
            if type(owner) in (list, tuple) and value.__name__ == "__getitem__":  # It runs none of the items' code.
                if held := self._add(owner, node.name, node):
                    held.kind = Kind.TABLE
                return
        self._add(function, node.name, node)
        known = self._bind(function, arguments, keywords)
        for name, argument in [*zip([*known, *[node.name] * len(arguments)], arguments), *keywords.items()]:
            self._add(argument, name, node)

    def _bind(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[str]:
        """Records a call with these arguments, and returns the names of the function's positional parameters."""
        if isinstance(function, types.FunctionType) and is_users_function(function := inspect.unwrap(function)):
            names = list(function.__code__.co_varnames[: function.__code__.co_argcount])
            self.calls.append(
                (function, {name: [value] for name, value in [*zip(names, arguments), *keywords.items()]})
            )
            return names
        return []

    def _follow_members(self, node: Node, followed: set[str]) -> None:
        """Adds the node's members that reached code names. This runs again whenever more names are found."""
        value = node.value
        if node.kind is Kind.MODULE:
            self._follow_module(node, followed)
            return
        kind = value if node.kind is Kind.CLASS else type(value)
        called_back = node.kind is Kind.LIBRARY or any(p.internal or p.kind is Kind.LIBRARY for p in node.parents)
        if node.kind is Kind.CLASS and not is_users_class(kind):
            return
        names = self.names | self.library_names if called_back else self.names
        for base in kind.__mro__[:-1]:
            users = is_users_class(base)
            for name in sorted(vars(base) if users else vars(base).keys() & (names | _CALLS)):
                if (mark := f"{id(base)} {name}") not in followed and self._is_used(name, names, node, users):
                    followed.add(mark)
                    (self._users_member if users else self._library_member)(node, base, name)
        if node.kind is not Kind.CLASS:
            everything = node.kind is Kind.LIBRARY or self.looks_up
            for name, held in attributes_of(value).items():
                if name not in followed and (everything or name in names):
                    followed.add(name)
                    self._add(held, f"{node.name}.{name}", node)

    def _is_used(self, name: str, names: set[str], node: Node, users: bool) -> bool:
        if name in _UNUSED:
            return users and node.kind is Kind.CLASS and name in _CONSTRUCTORS
        return name in names or name.startswith("__")

    def _users_member(self, node: Node, base: type, name: str) -> None:
        attribute = vars(base)[name]
        functions = libraries.functions_in(attribute)
        if name.startswith("__") and not functions:
            return
        holder = self._add(Variable(base, name), f"{base.__name__}.{name}", node, fixed=True)
        if holder and (functions or inspect.isdatadescriptor(attribute)) and holder in self._pending:
            self._pending.remove(holder)  # A descriptor is not a library's object.
        for function in functions:
            self._add(function, name, holder)
            if isinstance(attribute, classmethod):
                self._bind(function, (base,), {})
            elif node.kind is not Kind.CLASS and not isinstance(attribute, staticmethod):
                self._bind(function, (node.value,), {})

    def _library_member(self, node: Node, base: type, name: str) -> None:
        self._library(package_of(base))
        if node.kind is Kind.CLASS:
            return
        kind = type(node.value)
        overridden = next(each for each in kind.__mro__ if name in vars(each)) is not base
        if overridden and is_users_class(kind) and "super" not in self.names:
            return
        for function in libraries.functions_in(vars(base)[name]):
            self._scan(function, kind)
            if node.kind is Kind.OBJECT and package_of(base) not in generators.QUIET_PACKAGES:
                node.kind = Kind.LIBRARY

    def _follow_module(self, node: Node, followed: set[str]) -> None:
        members = vars(node.value)
        installed = is_installed_module(node.value)
        if installed and node.value.__name__.partition(".")[0] in generators.QUIET_PACKAGES:
            self.keyed |= keyed.is_offered(node.value, None if self.looks_up else self.names)
            return
        everything = not installed and self.looks_up
        for name in sorted((members.keys() if everything else members.keys() & self.names) - followed):
            followed.add(name)
            if not installed and not name.startswith("__"):
                self._add(Variable(members, name), f"{node.name}.{name}", node, fixed=True)
            elif isinstance(members[name], types.FunctionType):
                self._scan(members[name])
            elif isinstance(members[name], types.ModuleType) and not generators.draws(members[name]):
                self._add(members[name], name, node)
