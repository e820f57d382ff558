"""Noticing that something which a function reaches has changed."""

from __future__ import annotations

import operator
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from feedline.functions.kinds import ATOMS, Kind, attributes_of, has_native_state, items_of, mapping_of, singleton_of
from feedline.functions.reach import Node, Reach

# A probe returns either a list, whose items are compared by identity, or a value that is compared by equality.
Probe = Callable[[], Any]

_ALWAYS_SECONDS = 0.0005
_PAUSE = 40  # After a slow check, wait this many times as long as it took.


def same(old: Any, new: Any) -> bool:
    if type(old) is list and type(new) is list:
        return len(old) == len(new) and all(map(operator.is_, old, new))
    return bool(old == new)


class Watch:
    """Detects changes by running probes again and comparing their results.

    The quickest probes run at every check. The rest are grouped by cost, and together take 2.5% of the time.
    """

    def __init__(self, probes: Iterable[Probe]) -> None:
        timed = []
        for probe in probes:
            start = perf_counter()
            value = probe()
            timed.append((perf_counter() - start, probe, value))
        self._groups: list[list[tuple[Probe, Any]]] = [[]]
        self._costs = [0.0]
        # Cheap probes keep their order, since the user's own settings come first.
        for cost, probe, value in sorted(timed, key=lambda entry: max(entry[0], _ALWAYS_SECONDS / 4)):
            if self._costs[-1] + cost > _ALWAYS_SECONDS * 10 ** (len(self._groups) - 1):
                self._groups.append([])
                self._costs.append(0.0)
            self._groups[-1].append((probe, value))
            self._costs[-1] += cost
        self._looked = [perf_counter()] * len(self._groups)

    def changed(self, everything: bool = False) -> bool:
        pause = _PAUSE * (len(self._groups) - 1)
        for number, group in enumerate(self._groups):
            if number and not everything and perf_counter() < self._looked[number] + pause * self._costs[number]:
                continue
            if not all(same(value, probe()) for probe, value in group):
                return True
            self._looked[number] = perf_counter()
        return False


def members(node: Node, reach: Reach) -> list[Any]:
    """What a node holds directly."""
    value = node.value
    if node.kind is Kind.VARIABLE:
        return [value.get()]
    if node.kind is Kind.MEMO:
        return singleton_of(value)
    if node.kind in (Kind.OBJECT, Kind.LIBRARY):
        attributes = attributes_of(value).items()
        whole = node.kind is Kind.LIBRARY or reach.looks_up
        return [held for name, held in attributes if whole or name in reach.names or name in reach.library_names]
    if node.kind not in (Kind.CONTAINER, Kind.TABLE) or isinstance(value, (tuple, frozenset)):
        return []
    return value.ravel().tolist() if isinstance(value, np.ndarray) else items_of(value)


def objects_in(node: Node, reach: Reach) -> list[Any]:
    return [member for member in members(node, reach) if type(member) not in ATOMS]


def probes(reach: Reach, nodes: Iterable[Node]) -> Iterator[Probe]:
    """Yields probes that detect any change to these nodes."""
    for node in sorted(nodes, key=lambda node: node.internal):
        if node.kind in (Kind.VARIABLE, Kind.OBJECT, Kind.LIBRARY, Kind.CONTAINER, Kind.TABLE, Kind.MEMO):
            yield partial(members, node, reach)
        if node.kind is Kind.BUFFER:
            yield partial(checksum, node.value)
        elif (node.kind is Kind.LIBRARY and has_native_state(type(node.value))) or (
            node.kind is Kind.TABLE and not set(map(type, members(node, reach) or node.value)) <= ATOMS
        ):
            yield partial(_pickled_checksum, node.value)


def checksum(buffer: Any) -> Any:
    if hasattr(type(buffer), "element_size"):
        try:
            buffer = buffer.detach().numpy()
        except (TypeError, RuntimeError):  # It is on a device, sparse, or of a dtype that NumPy lacks.
            return None if buffer.is_inference() else buffer._version
    array = np.asarray(buffer)
    if (mapped := mapping_of(buffer)) is not None:  # It may be far larger than memory.
        return mapped.filename and os.path.exists(mapped.filename) and os.stat(mapped.filename).st_mtime_ns
    if array.dtype.hasobject:
        return array.ravel().tolist()
    return array.shape, crc32(array.ravel("K").view(np.uint8))


class _Checksummer(pickle.Pickler):
    """Computes the checksum of a pickle without holding the pickle in memory."""

    def __init__(self) -> None:
        self.value = 0
        super().__init__(self, protocol=5, buffer_callback=lambda buffer: self.write(buffer.raw()))

    def write(self, data: Any) -> None:
        self.value = crc32(data, self.value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value is not str:  # It may not be importable.
            return NotImplemented if "<locals>" not in value.__qualname__ else (str, (value.__qualname__,))
        if isinstance(value, np.ndarray) or hasattr(type(value), "element_size"):
            return str, (checksum(value),)
        return NotImplemented


def _pickled_checksum(value: Any) -> int | None:
    pickler = _Checksummer()
    try:
        pickler.dump(value)
    except Exception:  # Objects refuse to be pickled with exceptions of every type.
        return None
    return pickler.value
