"""Takes functions, classes, modules and other objects apart, into the values that decide how they behave."""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import functools
import importlib
import importlib.util
import itertools
import os
import struct
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.functions.bytecode import Chain, Import, summarize
from feedline.functions.tracing import is_traced
from feedline.provenance import (
    installed_name,
    is_installed_file,
    is_installed_module,
    is_installed_package,
    recorded_version,
    versioned,
)

# Each part is a value with the name that the user knows it by. The name is "" if it takes its owner's name.
Parts = list[tuple[str, Any]]

_HEAP_TYPE = 1 << 9
_DISPATCHER_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
# These class attributes are ignored: documentation, source locations, and caches that fill as a class is used.
_CLASS_NOISE = frozenset(
    [
        "__doc__",
        "__module__",
        "__qualname__",
        "__firstlineno__",
        "__dict__",
        "__weakref__",
        "__static_attributes__",
        "__slotnames__",
        "__annotations__",
        "__annotate__",
        "__annotate_func__",
        "__annotations_cache__",
        "__classdictcell__",
        "__orig_bases__",
        "__parameters__",
        "__dataclass_params__",
        "_abc_impl",
        "_value2member_map_",
    ]
)
# Classes that cannot affect a result, by module, so that none has to be imported to be recognised.
_HARMLESS = {
    "_thread": ("LockType", "RLock"),
    "threading": ("Condition", "Semaphore", "Barrier"),
    "multiprocessing.synchronize": ("SemLock", "Condition"),
    "concurrent.futures._base": ("Executor",),
    "logging": ("Logger", "LoggerAdapter", "Handler"),
    "tqdm.std": ("tqdm",),
}
# Wrappers that do not pickle, or that pickle with a docstring, and the attributes that say all about them.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    dataclasses.Field: ("name", "default", "default_factory", "metadata"),
    struct.Struct: ("format",),
    enum.Enum: ("_name_", "_value_"),
    np.vectorize: ("pyfunc", "otypes", "excluded", "signature"),
    types.GetSetDescriptorType: ("__objclass__", "__name__"),
    types.ClassMethodDescriptorType: ("__objclass__", "__name__"),
}


@dataclasses.dataclass(frozen=True)
class Opaque:
    """A placeholder part for a value that cannot be inspected."""

    what: str


def unnamed(*values: Any) -> Parts:
    return [("", value) for value in values]


def parts_of(value: Any) -> Parts:
    """Returns the values that decide how `value` behaves. Raises if the value cannot be taken apart."""
    if isinstance(value, types.ModuleType):
        return _module_parts(value)
    if _reads_environment(value):
        return unnamed(Opaque("environment variables"))
    name = installed_name(value) if callable(value) else None
    if name is not None:
        return unnamed(name)
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, types.BuiltinFunctionType):
        return _builtin_parts(value)
    if _is_harmless(value):
        return []
    return [("", type(value)), *_instance_parts(value)]


def _attributes(names: Mapping[str, Any], skipped: Iterable[str] = ()) -> Parts:
    found = dict(names)
    kept = sorted(found.keys() - skipped)
    return [("", tuple(kept)), *((name, found[name]) for name in kept)]


def _module_parts(module: types.ModuleType) -> Parts:
    if is_installed_module(module):
        return unnamed(versioned(module.__name__))
    names = dict(vars(module))
    return _attributes(names, [name for name in names if name.startswith("__") and name != "__getattr__"])


def _class_parts(kind: type) -> Parts:
    if not kind.__flags__ & _HEAP_TYPE:
        return unnamed(versioned(kind.__module__), kind.__qualname__)
    return unnamed(kind.__name__, type(kind), kind.__bases__) + _attributes(vars(kind), _CLASS_NOISE)


def _function_parts(function: types.FunctionType) -> Parts:
    code, names = function.__code__, function.__globals__
    summary = summarize(code)
    if code is _DISPATCHER_CODE:  # Its closure holds a cache that fills as it is called.
        return unnamed(vars(function)["registry"])
    parts = unnamed(function.__name__, function.__defaults__, function.__kwdefaults__) + _attributes(vars(function))
    parts += _used(summary.cells, dict(_filled_cells(function)))
    if is_installed_file(code.co_filename):
        # An installed package made this function at run time, perhaps around a user's function, so its name is not
        # enough to identify it.
        parts += unnamed(versioned(names.get("__name__", "")), code.co_qualname)
        return parts + (unnamed(summary.behaviour) if code.co_name == "<lambda>" else [])
    parts += unnamed(summary.behaviour) + _used(summary.globals, names)
    for statement in summary.imports:
        parts += _imported(statement, names.get("__package__"))
    lookups = {chain[0] for chain in summary.globals} & {"eval", "exec", "globals"}
    return parts + [(name, Opaque("names looked up as the code runs")) for name in sorted(lookups) if name not in names]


def _filled_cells(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            continue


def _used(chains: Iterable[Chain], names: Mapping[str, Any]) -> Parts:
    """Returns the variables that `chains` start from. For a user's module, only the accessed attributes count."""
    found = {}
    for name, *attributes in chains:
        if name not in names:
            continue
        value = names[name]
        for attribute in attributes:
            if not isinstance(value, types.ModuleType) or attribute not in vars(value):
                break
            if is_installed_module(value) and not _reads_environment(vars(value)[attribute]):
                break
            name, value = f"{name}.{attribute}", vars(value)[attribute]
        found[name] = value
    return _attributes(found)


def _reads_environment(value: Any) -> bool:
    """Whether the value is `os.environ` or `os.getenv`.

    The environment differs between runs in ways that do not matter, so its use is recorded and its content is not
    hashed.
    """
    return value is os.environ or value is os.getenv


def _imported(statement: Import, package: str | None) -> Parts:
    """What an import inside a function brings in. The user's modules have to be imported to be looked at."""
    try:
        name = importlib.util.resolve_name(statement.module, package)
        top = name.partition(".")[0]
        if is_installed_package(top):
            return unnamed(recorded_version(top))
        module = importlib.__import__(name, fromlist=statement.names)
    except ImportError:
        return unnamed(None)
    return [(attribute, getattr(module, attribute, None)) for attribute in statement.names] or [(name, module)]


def _builtin_parts(function: types.BuiltinFunctionType) -> Parts:
    owner = function.__self__
    home = sys.modules.get(function.__module__ or "")
    if home is not None and not is_installed_module(home):
        return unnamed(function.__qualname__, Opaque("compiled code"))
    return unnamed(function.__qualname__, home or owner)


def _is_harmless(value: Any) -> bool:
    if any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return True
    # The process-wide generators count as part of their modules, however the user spelled the import.
    for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
        if value is getattr(sys.modules.get(module), name, None):
            return True
    loaded = [(sys.modules[module], names) for module, names in _HARMLESS.items() if module in sys.modules]
    return isinstance(value, tuple(getattr(module, name, ()) for module, names in loaded for name in names))


def _instance_parts(value: Any) -> Parts:
    for kind, names in _WRAPPERS.items():
        if isinstance(value, kind):
            return unnamed(*(getattr(value, name) for name in names))
    if isinstance(value, types.CodeType):
        return unnamed(summarize(value).behaviour)
    if isinstance(value, types.MappingProxyType):
        return unnamed(value.copy())
    if isinstance(value, weakref.ref):
        return unnamed(value())
    if isinstance(value, itertools.count):  # It stops pickling in Python 3.14.
        return unnamed(repr(value))
    if isinstance(value, (bytearray, memoryview)):
        return unnamed(np.asarray(value))
    if isinstance(value, (set, frozenset)):  # A subclass would pickle its members in hash order.
        return unnamed(set(value)) + _attributes(getattr(value, "__dict__", {}))
    if isinstance(value, np.ufunc):
        hides_function = value.__name__.endswith("(vectorized)")
        return unnamed(Opaque("a function inside np.frompyfunc") if hides_function else value.__name__)
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _tensor_parts(value)
    if is_traced(value):  # Its graphs pile up as it is called.
        return unnamed(value.python_function, repr(value.input_signature))
    return _reduced_parts(value)


def _tensor_parts(tensor: Any) -> Parts:
    """Returns a tensor's dtype, shape and bytes. Pickling is avoided, since it includes the storage's address."""
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    content = flat.as_strided(flat.shape, (1,)).view(sys.modules["torch"].uint8).numpy()
    return unnamed(str(tensor.dtype), tuple(tensor.shape), content)


def _reduced_parts(value: Any) -> Parts:
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # It pickles as a reference to a global, which says nothing of what that holds.
        if hasattr(value, "__wrapped__"):
            return unnamed(value.__wrapped__)
        if callable(value):
            return unnamed(reduced, Opaque("compiled code"))
        return unnamed(reduced) + _attributes(getattr(value, "__dict__", {}))
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    parts = unnamed(maker, arguments, list(items or ()), list(itertools.chain.from_iterable(pairs or ())))
    if type(state) is dict and all(type(key) is str for key in list(state)):
        # `functools.update_wrapper` leaves these on a callable object.
        return parts + _attributes(state, ("__doc__", "__module__", "__annotations__"))
    return parts + unnamed(state)
