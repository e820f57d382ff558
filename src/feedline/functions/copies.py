"""Copies a function for one thread. The copy has its own unsafe objects, and shares the rest with the original."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

from feedline.functions.analysis import Analysis, changes, with_holders
from feedline.functions.kinds import ATOMS, Kind, attributes_of, buffer_bytes, kind_of
from feedline.functions.memos import reduce_memo
from feedline.functions.reach import Node
from feedline.functions.variables import MISSING, Cloner

LARGEST_COPY = 128 << 20
# Larger arrays inside a library's object are assumed to be read-only weights or tables, and are shared.
_LARGEST_PRIVATE_BUFFER = 256 << 10
_ALWAYS_SHARED = (Kind.SAFE, Kind.LOCK, Kind.SIGNAL, Kind.DATASET, Kind.CLASS, Kind.MODULE, Kind.FUNCTION)


class CannotCopy(Exception):
    """The function cannot be copied. The message is a clause that can follow "because"."""


class Copier:
    """Makes copies of a function. It pickles the unsafe objects once, so they are copied as for a worker process.

    If some unsafe object must stay shared, `stuck` says why, and the copies must take turns.
    """

    def __init__(self, analysis: Analysis) -> None:
        reach = analysis.reach
        self.stuck: str | None = None
        fixed = _held_by([node for node in reach.nodes.values() if node.fixed], reach.nodes.values())
        loose = []
        for node in analysis.unsafe:
            if node in fixed:
                self.stuck = self.stuck or f"its function uses {node} through a class or module, which threads share"
            else:
                loose.append(node)
        self.nodes = with_holders(loose)
        if hidden := [node for node in analysis.effects.recorded if node in self.nodes]:
            raise CannotCopy(changes(hidden[0]))
        self._functions = [node.value for node in self.nodes if node.kind is Kind.FUNCTION]
        self._keys = {node.value.key for node in self.nodes if node.kind is Kind.VARIABLE}
        self._shared: list[Any] = []
        self._places = [
            (parent.value, node.value.name, node.value.get())
            for node in self.nodes
            if node.kind is Kind.VARIABLE
            for parent in node.parents
        ]
        defaults = [(function.__defaults__, function.__kwdefaults__) for function in self._functions]
        self._pickled = self._dump(analysis, (analysis.function, [value for *_, value in self._places], defaults))
        self.nbytes = len(self._pickled)

    def copy(self) -> Callable[..., Any]:
        cloner = Cloner(self._keys)

        def load(number: int) -> Any:
            return self._shared[number] if number >= 0 else cloner.clone(self._functions[~number])

        try:
            function, values, defaults = _Unpickler(self._pickled, load).load()
        except Exception as error:
            raise CannotCopy(f"what its function uses cannot be copied ({error!r})") from error
        for (owner, name, _), value in zip(self._places, values):
            if value is not MISSING:
                cloner.set(owner, name, value)
        for clone, own in zip(map(cloner.clone, self._functions), defaults):
            clone.__defaults__, clone.__kwdefaults__ = own
        return function  # type: ignore[no-any-return]

    def _dump(self, analysis: Analysis, value: Any) -> bytes:
        nodes, numbers = analysis.reach.nodes, {id(function): ~k for k, function in enumerate(self._functions)}
        # Attributes that no code names are shared instead of copied.
        owners = (node.value for node in self.nodes if node.kind is Kind.OBJECT)
        unused = {id(held) for owner in owners for held in attributes_of(owner).values() if id(held) not in nodes}

        def is_shared(part: Any) -> bool:
            node, kind = nodes.get(id(part)), kind_of(part)
            if node in self.nodes and kind is not Kind.STREAM:
                return False
            if part is MISSING or kind in _ALWAYS_SHARED or id(part) in unused or (node and not node.internal):
                if node in self.nodes:
                    raise CannotCopy(f"its function uses {node}, which cannot be copied")
                return True
            if kind is Kind.STREAM:
                raise CannotCopy(f"its function uses {node or 'an open file'}, which cannot be copied")
            return kind is Kind.BUFFER and buffer_bytes(part) > _LARGEST_PRIVATE_BUFFER

        def number_of(part: Any) -> int | None:
            if id(part) not in numbers and (type(part) not in ATOMS or type(part) is object) and is_shared(part):
                numbers[id(part)] = len(self._shared)
                self._shared.append(part)
            return numbers.get(id(part))

        pickler = _Pickler(number_of)
        try:
            pickler.dump(value)
        except CannotCopy:
            raise
        except Exception as error:  # Objects refuse to be pickled with exceptions of every type.
            raise CannotCopy(f"what its function uses cannot be copied ({error})") from error
        return pickler.stream.getvalue()


def _held_by(holders: list[Node], nodes: Any) -> set[Node]:
    """The holders, and all that is reached through them."""
    children: dict[Node, list[Node]] = {}
    for node in nodes:
        for parent in node.parents:
            children.setdefault(parent, []).append(node)
    found: set[Node] = set()
    while holders:
        if (node := holders.pop()) not in found:
            found.add(node)
            holders += children.get(node, ())
    return found


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST_COPY:
            raise CannotCopy(f"a copy of what its function uses would take more than {LARGEST_COPY >> 20} MB")
        return super().write(data)


class _Pickler(pickle.Pickler):
    def __init__(self, number_of: Callable[[Any], int | None]) -> None:
        self.stream, self._number_of = _Bounded(), number_of
        super().__init__(self.stream, protocol=5)

    def persistent_id(self, value: Any) -> int | None:
        return self._number_of(value)

    def reducer_override(self, value: Any) -> Any:
        """Pickles bound methods and cached functions by value. By default they would refer to the originals."""
        if isinstance(value, types.MethodType):
            return types.MethodType, (value.__func__, value.__self__)
        if kind_of(value) is Kind.MEMO:
            return reduce_memo(value)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, load: Callable[[int], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._load = load

    def persistent_load(self, number: int) -> Any:
        return self._load(number)
