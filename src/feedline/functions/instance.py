"""A function or one copy of it, ready to be called: seeded for each element, and checked for what a call changed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from feedline.engine.keys import mix
from feedline.functions import keyed, turns
from feedline.functions.analysis import Analysis
from feedline.functions.generators import Generator
from feedline.functions.kinds import Kind, attributes_of, buffer_bytes, is_plain, kind_of, mapping_of
from feedline.functions.reach import Node
from feedline.functions.watch import Probe, checksum, members, same

_LARGEST_CHECKED_BUFFER = 16 << 20


class Change(NamedTuple):
    """A change that a call made to a node.

    `set_up` means that the call only opened or built something for its own use, so the original need not see it.
    """

    node: Node
    set_up: bool = False


class Instance:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.analysis = Analysis(function)
        self.thread: threading.Thread | None = None  # The thread that has called this instance.
        self.is_new = True  # No call has had the chance to set it up.

    def suits(self, thread: threading.Thread) -> bool:
        """Whether `thread` may call this instance. A connection that a call opens may be tied to one thread."""
        return self.thread in (None, thread) or not self.analysis.opens

    def suspect_buffers(self) -> list[Node]:
        passed = self.analysis.effects.passed
        return [node for node in passed if buffer_bytes(node.value) <= _LARGEST_CHECKED_BUFFER]

    def observe(self, closely: bool) -> Callable[[], Change | None]:
        """Takes a snapshot, and returns a function that reports what has changed since.

        With `closely`, it also watches objects that the code gave no sign of changing.
        """
        analysis = self.analysis
        watched: dict[Node, Probe] = {
            node: partial(members, node, analysis.reach) for node in analysis.effects.assigned
        }
        if closely:
            watched |= {node: partial(checksum, node.value) for node in self.suspect_buffers()}
            watched |= {node: partial(_tallies, node.value) for node in analysis.reach.of(Kind.LIBRARY)}
            tensors = (node for node in analysis.reach.of(Kind.BUFFER) if hasattr(node.value, "_version"))
            watched |= {node: partial(_version, node.value) for node in tensors if node.internal}
        before = {node: probe() for node, probe in watched.items()}
        # A library's object may make its generator in its first call, as a collator does.
        owners = analysis.reach.of(Kind.LIBRARY) if closely or not self.thread else []
        had = [_generators_in(node.value) for node in owners]

        def change() -> Change | None:
            for node, count in zip(owners, had):
                if _generators_in(node.value) > count:
                    return Change(node, set_up=True)
            after = {node: probe() for node, probe in watched.items()}
            changed = [node for node in watched if not same(before[node], after[node])]
            for node in changed:
                if type(after[node]) is list:
                    old = set(map(id, before[node]))
                    new = [value for value in after[node] if id(value) not in old]
                    if not is_plain(new) or any(mapping_of(value) is not None for value in new):
                        return Change(node, set_up=True)
            # Assigning to a library's object only configures it, as with a tokenizer, so that is not reported.
            seen = (node for node in changed if node.kind is not Kind.LIBRARY or type(after[node]) is not list)
            return next(map(Change, seen), None)

        return change


def _generators_in(value: Any) -> int:
    return sum(kind_of(held) is Kind.GENERATOR for held in attributes_of(value).values())


def _tallies(value: Any) -> tuple[Any, ...]:
    """The public numbers and list lengths of a library's object, which would reveal that it tracks its calls.

    The rest of its state is ignored.
    """
    public = [held for name, held in attributes_of(value).items() if not name.startswith("_")]
    return tuple(len(held) if type(held) is list else repr(held) for held in public if type(held) in (list, int, float))


def _version(tensor: Any) -> int | None:
    with suppress(RuntimeError):  # A tensor that was made in inference mode has no version counter.
        return int(tensor._version)
    return None


class Seeded:
    """Seeds generators before each call. For the first `checks` calls it also notes whether they were drawn from."""

    def __init__(
        self,
        function: Callable[..., Any],
        seeds: Sequence[int],
        shared: Sequence[Generator],
        kept: Sequence[Generator],
        turn: turns.Turn | None,
        checks: int,
    ) -> None:
        self.drew_shared = self.drew_kept = False
        self._function, self._shared, self._kept, self._turn, self._checks = function, shared, kept, turn, checks
        self._seeds: Iterator[int] = iter(seeds)

    def __call__(self, *arguments: Any) -> Any:
        if self._turn:
            self._turn.check()
        seed, outer = next(self._seeds), turns.thread.seed
        for generator in self._shared:
            generator.seed(seed)
        for generator in self._kept:
            generator.seed(mix(seed, generator.number))
        self._checks -= 1
        before = (digests(self._shared), digests(self._kept)) if self._checks >= 0 else None
        element, keyed.thread.element = keyed.thread.element, [seed, 0]
        turns.thread.seed = seed
        try:
            return self._function(*arguments)
        finally:
            turns.thread.seed, keyed.thread.element = outer, element
            if before:
                self.drew_shared |= before[0] != digests(self._shared)
                self.drew_kept |= before[1] != digests(self._kept)


def through(ready: Callable[..., Any], choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """Replaces a function with `choose(function)`, and keeps any `Seeded` wrapper around it."""
    if not isinstance(ready, Seeded):
        return choose(ready)
    ready._function = choose(ready._function)
    return ready


def digests(generators: Sequence[Generator]) -> list[bytes]:
    return [generator.digest() for generator in generators]
