"""What can be told of a function without calling it: what it must not share, and what keeps it from a worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.functions.bytecode import constants_in
from feedline.functions.effects import Effects
from feedline.functions.generators import control
from feedline.functions.kinds import Kind
from feedline.functions.reach import Node, Reach
from feedline.functions.watch import members

_PRIVATE = (Kind.LIBRARY, Kind.STREAM, Kind.MEMO, Kind.GENERATOR)


class Analysis:
    """`unsafe` nodes may be used by one thread at a time. `resources` stand for them in a turn."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.reach = reach = Reach(function)
        self.effects = effects = Effects(reach)
        self.generators = [control(node.value, "spawn" in reach.names) for node in reach.of(Kind.GENERATOR)]
        self.unsafe = list(dict.fromkeys([*effects.changed, *effects.assigned, *reach.of(*_PRIVATE)]))
        self.resources = frozenset(node.key for node in self.unsafe)
        self.opens = bool(effects.assigned or reach.of(Kind.MEMO))  # A call may open something, and keep it.

    @property
    def hidden_change(self) -> str | None:
        """Why no worker may have a copy."""
        if not self.reach.whole:
            return "its function reaches too many objects to check"
        return changes(next(iter(self.effects.changed))) if self.effects.changed else None

    @property
    def process_refusal(self) -> str | None:
        """Why it must not be moved to processes unasked."""
        if self.hidden_change:
            return self.hidden_change
        if self.effects.recorded:
            return changes(next(iter(self.effects.recorded)))
        if datasets := self.reach.of(Kind.DATASET):
            return f"its function uses {datasets[0]}, whose changes a worker would not see"
        streams = [node for node in self.reach.of(Kind.STREAM) if not node.internal]
        return f"its function uses {streams[0]}, which cannot be copied" if streams else None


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
    """Those that a function's code holds or can get at. Of a dict, only the values under keys that it names."""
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
