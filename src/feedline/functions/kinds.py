"""Classifies values by how they can be shared among threads."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from feedline.provenance import is_installed_module

ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range, slice, object})
_ITEMS_SAMPLED, _LEVELS_SAMPLED = 2000, 12


class Kind(enum.Enum):
    SAFE = enum.auto()  # Immutable, or made for threads.
    LOCK = enum.auto()
    SIGNAL = enum.auto()  # Safe, but a call may wait on it for another thread.
    DATASET = enum.auto()  # Safe, since its own stages look after their functions.
    CONTAINER = enum.auto()
    TABLE = enum.auto()  # A large container of plain data, which is not taken apart.
    BUFFER = enum.auto()
    GENERATOR = enum.auto()  # A random number generator.
    STREAM = enum.auto()  # An iterator or an open file. Copies of one would all give the same items.
    FUNCTION = enum.auto()
    WRAPPER = enum.auto()  # A bound method or a partial.
    MEMO = enum.auto()  # A function under `functools.cache`, which may be keeping anything.
    CLASS = enum.auto()
    MODULE = enum.auto()
    VARIABLE = enum.auto()
    OBJECT = enum.auto()  # Only the user's own code uses it, and that code can be inspected.
    LIBRARY = enum.auto()  # A library's code works on it, and may change it in any call.


# Classes by package and name, so that none has to be imported to be recognised.
_KNOWN = {
    Kind.LOCK: {"_thread": "lock RLock", "threading": "_RLock", "multiprocessing": "Lock RLock"},
    Kind.SIGNAL: {
        "threading": "Event Barrier Condition Semaphore",
        "queue": "Queue",
        "_queue": "SimpleQueue",
        "concurrent": "Executor Future",
        "multiprocessing": "Event Barrier Condition Semaphore Queue SimpleQueue Pool",
    },
    Kind.SAFE: {
        "builtins": "bool int float complex str bytes code getset_descriptor member_descriptor method_descriptor "
        "wrapper_descriptor classmethod_descriptor",
        "types": "GenericAlias UnionType",
        "typing": "_Final",
        "_thread": "_local",
        "_contextvars": "ContextVar",
        "_struct": "Struct",
        "enum": "Enum",
        "re": "Pattern",
        "pathlib": "PurePath",
        "datetime": "date time timedelta tzinfo",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "uuid": "UUID",
        "operator": "itemgetter attrgetter methodcaller",
        "os": "_Environ",
        "random": "SystemRandom",
        "logging": "Logger LoggerAdapter Handler",
        "multiprocessing": "SynchronizedBase BaseProxy",
        "numpy": "dtype ufunc number bool bool_ datetime64 _ArrayFunctionDispatcher",
        "torch": "dtype device layout memory_format",
        "tensorflow": "DType EagerTensor RaggedTensor SparseTensor Function ConcreteFunction",
        "jaxlib": "ArrayImpl PjitFunction",
        "pyarrow": "Table RecordBatch Array ChunkedArray Schema DataType Buffer",
        "h5py": "HLObject",
        "botocore": "BaseClient",
        "urllib3": "PoolManager",
        "fsspec": "AsyncFileSystem LocalFileSystem",
        "tqdm": "tqdm",
    },
    Kind.DATASET: {"feedline": "Dataset"},
    Kind.GENERATOR: {"numpy": "Generator BitGenerator RandomState", "random": "Random", "torch": "Generator"},
    Kind.BUFFER: {"builtins": "bytearray memoryview", "array": "array", "numpy": "ndarray", "torch": "Tensor"},
    Kind.CONTAINER: {"builtins": "list tuple dict set frozenset mappingproxy", "collections": "deque"},
    Kind.FUNCTION: {"builtins": "function"},
    Kind.WRAPPER: {"builtins": "method builtin_function_or_method method-wrapper", "functools": "partial"},
    Kind.MEMO: {"functools": "_lru_cache_wrapper"},
    Kind.CLASS: {"builtins": "type"},
    Kind.MODULE: {"builtins": "module"},
    Kind.OBJECT: {"types": "SimpleNamespace", "argparse": "Namespace", "feedline": "Ragged"},
}
_BY_NAME = {
    (package, name): kind
    for kind, packages in _KNOWN.items()
    for package, names in packages.items()
    for name in names.split()
}


def package_of(value: Any) -> str:
    module = getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or not is_installed_module(module)


def kind_of(value: Any) -> Kind:
    kind: Any = type(value)
    return _kind_of_instances(kind)


@functools.lru_cache(maxsize=1024)
def _kind_of_instances(kind: Any) -> Kind:
    if kind in ATOMS:
        return Kind.SAFE
    for base in kind.__mro__:
        if known := _BY_NAME.get((package_of(base), base.__name__)):
            return known
    if is_users_class(kind) and not has_native_state(kind):
        return Kind.OBJECT
    if hasattr(kind, "__next__") or (package_of(kind) == "feedline" and hasattr(kind, "close")):
        return Kind.STREAM
    if package_of(kind) == "feedline" or kind.__name__ == "cython_function_or_method":
        return Kind.SAFE
    return Kind.LIBRARY


def singleton_of(memo: Any) -> list[Any]:
    """Returns a list of the data that a cached function without arguments has returned, or else an empty list.

    Such a singleton often holds settings, which the user may have changed since.
    """
    code = getattr(memo.__wrapped__, "__code__", None)
    if code is None or inspect.signature(memo.__wrapped__).parameters or not memo.cache_info().currsize:
        return []
    held = memo()
    is_data = kind_of(held) in (Kind.CONTAINER, Kind.BUFFER) or is_users_class(type(held))
    return [held] if (is_data and not has_native_state(type(held))) or is_plain([held]) else []


def has_native_state(kind: type) -> bool:
    return any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in kind.__mro__[:-1])


def items_of(container: Any) -> list[Any]:
    """The keys and values, or the members, copied in one step since other threads may be changing them."""
    if isinstance(container, dict):
        return [*dict.keys(container), *dict.values(container)]
    if isinstance(container, Mapping):
        return [*container.keys(), *container.values()]
    base = next(base for base in (list, tuple, set, frozenset, deque) if isinstance(container, base))
    return list(base.__iter__(container))


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object holds, without running any of its code."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        found = {}
    kind: Any = type(value)
    for name, slot in _slots_of(kind):
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: Any) -> list[tuple[str, Any]]:
    slotted = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [pair for names in slotted for pair in names.items() if isinstance(pair[1], types.MemberDescriptorType)]


def is_plain(values: list[Any], objects: list[Any] | None = None) -> bool:
    """Whether these hold only data. Deeper levels are sampled, so that millions of rows take no time.

    With a list for `objects`, instances of the user's classes count as data, and one of each class is added to it.
    """
    for _ in range(_LEVELS_SAMPLED):
        types_found = set(map(type, values)) - ATOMS
        kinds = {found: _kind_of_instances(found) for found in types_found}
        branches = {found for found, kind in kinds.items() if kind is Kind.CONTAINER}
        owners = {found for found, kind in kinds.items() if kind is Kind.OBJECT and objects is not None}
        if any(kinds[found] not in (Kind.SAFE, Kind.BUFFER) for found in types_found - branches - owners):
            return False
        if not branches and not owners:
            return True
        if objects is not None:
            objects += [next(value for value in values if type(value) is owner) for owner in owners]
        sample = values[:: max(1, len(values) // _ITEMS_SAMPLED)]
        parts: Iterable[Iterable[Any]] = (
            items_of(value) if type(value) in branches else attributes_of(value).values()
            for value in sample
            if type(value) in branches or type(value) in owners
        )
        values = list(islice(chain.from_iterable(parts), 50 * _ITEMS_SAMPLED))
    return False


def mapping_of(array: Any) -> np.memmap[Any, Any] | None:
    """The memmap that an array is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.base is not None and not isinstance(array.base, np.ndarray):
            return array
        array = array.base
    return None


def buffer_bytes(buffer: Any) -> int:
    if hasattr(buffer, "element_size"):  # A sparse tensor has no `nbytes`.
        return int(buffer.numel() * buffer.element_size())
    return int(buffer.nbytes if isinstance(buffer, np.ndarray) else memoryview(buffer).nbytes)
