"""What can be told of a function without calling it: what it must not share, and what keeps it from a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from feedline.functions.effects import Effects
from feedline.functions.generators import control
from feedline.functions.kinds import Kind
from feedline.functions.reach import Node, Reach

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
