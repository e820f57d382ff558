"""Inspects a function without calling it, to find what threads must not share and why it may not run in a worker."""

from __future__ import annotations

import functools
import numbers
import os
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.functions.bytecode import constants_in
from feedline.functions.effects import Effects
from feedline.functions.generators import Generator, control
from feedline.functions.hidden_generators import generators_behind
from feedline.functions.kinds import Kind, kind_of
from feedline.functions.reach import Node, Reach
from feedline.functions.watch import members

_PRIVATE = (Kind.LIBRARY, Kind.STREAM, Kind.MEMO, Kind.GENERATOR)
_MAKING_GENERATORS = frozenset({"default_rng", "Generator", "RandomState", "Random"})


class Analysis:
    """What inspecting one function found.

    Only one thread at a time may use the `unsafe` nodes. `resources` holds their keys, which a `Turn` locks.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.reach = reach = Reach(function)
        self.effects = effects = Effects(reach)
        self.generators = _numbered(reach.of(Kind.GENERATOR), "spawn" in reach.names)
        self.thread_locals = [node.value for node in reach.of(Kind.SAFE) if isinstance(node.value, threading.local)]
        self.unsafe = list(dict.fromkeys([*effects.changed, *effects.assigned, *reach.of(*_PRIVATE)]))
        self.resources = frozenset(node.key for node in self.unsafe)
        self.opens = bool(effects.assigned or reach.of(Kind.MEMO))  # A call may open something, and keep it.
        self.may_make_generators = (self.opens or bool(self.thread_locals)) and bool(_MAKING_GENERATORS & reach.names)
        self.is_repeatable = not (effects.changed or effects.recorded or reach.of(Kind.STREAM, Kind.SIGNAL))

    def generators_of_thread(self) -> list[Generator]:
        found = (value for holder in self.thread_locals for value in generators_behind(holder))
        return [control(value)._replace(number=~number % 2**32) for number, value in enumerate(found)]

    def count_made_generators(self) -> int:
        """Counts the random generators in the places where a call could store one that it created."""
        nodes = [*self.effects.assigned, *self.reach.of(Kind.MEMO)]
        holders = [node.value.get() if node.kind is Kind.VARIABLE else node.value for node in nodes]
        return sum(
            kind_of(holder) is Kind.GENERATOR or len(generators_behind(holder))
            for holder in (*holders, *self.thread_locals)
        )

    @property
    def hidden_change(self) -> str | None:
        """The reason why workers must not get copies of the function, or `None` if they may."""
        if not self.reach.whole:
            return "its function reaches too many objects to check"
        return changes(next(iter(self.effects.changed))) if self.effects.changed else None

    @property
    def process_refusal(self) -> str | None:
        """The reason why the function must not move to worker processes unless the user asks, or `None`."""
        if self.hidden_change:
            return self.hidden_change
        if self.effects.recorded:
            return changes(next(iter(self.effects.recorded)))
        if "hash" in self.reach.names and not os.environ.get("PYTHONHASHSEED", "").isdigit():
            return "its function calls hash(), which gives other numbers for text in each process"
        if datasets := self.reach.of(Kind.DATASET):
            return f"its function uses {datasets[0]}, whose changes a worker would not see"
        streams = [node for node in self.reach.of(Kind.STREAM) if not node.internal]
        return f"its function uses {streams[0]}, which cannot be copied" if streams else None


def _numbered(nodes: list[Node], spawns: bool) -> list[Generator]:
    """Gives each generator a stable number.

    A generator in a dict is numbered by its key, since the order of creation may depend on the data.
    """
    generators, seen = [], Counter[str]()
    keys_in = functools.cache(_keys_by_value)
    for node in nodes:
        place = "".join(_keys_to(node, keys_in))
        generators.append(control(node.value, spawns)._replace(number=zlib.crc32(place.encode()) + seen[place]))
        seen[place] += 1
    return generators


def _keys_by_value(parent: Node) -> dict[int, str]:
    """The plain keys of a dict, by the id of their value."""
    found = defaultdict[int, str](str)
    for key, value in list(dict.items(parent.value)):
        found[id(value)] += ascii(key) if isinstance(key, (str, bytes, numbers.Integral)) else ""
    return found


def _keys_to(node: Node, keys_in: Callable[[Node], dict[int, str]]) -> Iterator[str]:
    visited = {node}
    while node.parents and (parent := node.parents[0]) not in visited:
        if isinstance(parent.value, dict):
            yield keys_in(parent).get(id(node.value), "")
        visited.add(node := parent)


def changes(node: Node) -> str:
    return f"its function changes {node}, and a worker would change only its own copy"


def with_holders(nodes: Iterable[Node]) -> dict[Node, None]:
    """These nodes, and all that they are reached through."""
    found, pending = dict[Node, None](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += node.parents
    return found


def strings_in(analysis: Analysis) -> Iterator[Any]:
    """Yields the strings and paths that a function's code contains or can reach.

    From a dict, it yields only the values whose keys appear in the code.
    """
    reach = analysis.reach
    written = {text for function, _ in reach.calls for text in constants_in(function.__code__)}
    yield from written
    yield from (
        value for _, bindings in reach.calls for values in bindings.values() for value in values if type(value) is str
    )
    for node in reach.nodes.values():
        if isinstance(node.value, dict) and not node.internal:
            held = [node.value.get(key) for key in written]
        elif isinstance(node.value, tuple) and node.kind is not Kind.VARIABLE:
            held = list(node.value)
        else:
            held = [] if node.internal else members(node, reach)
        yield from (value for value in held if issubclass(type(value), (str, os.PathLike)))
