"""Copies a function so that it can reach nothing but constants and stand-ins, and so can have no side effect."""

from __future__ import annotations

import builtins
import dis
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.functions.bytecode import summarize
from feedline.functions.variables import MISSING, Variable, is_users_function
from feedline.stages.columnwise.column import Constant, NeedsRows, Opaque, is_numeric

# Left out are stores outside the frame, imports, handlers, and the tests of identity or type, which ask no stand-in.
_OPERATIONS = frozenset(
    """BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SLICE BUILD_TUPLE CALL
    CALL_FUNCTION_EX CALL_KW COMPARE_OP COPY COPY_FREE_VARS DELETE_SUBSCR DICT_MERGE DICT_UPDATE END_FOR EXTENDED_ARG
    FOR_ITER GET_ITER JUMP_BACKWARD JUMP_FORWARD KW_NAMES LIST_APPEND LIST_EXTEND LOAD_ATTR LOAD_CLOSURE LOAD_CONST
    LOAD_DEREF LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST LOAD_GLOBAL LOAD_METHOD
    LOAD_SMALL_INT MAKE_CELL MAKE_FUNCTION MAP_ADD NOP POP_ITER POP_TOP PRECALL PUSH_NULL RESUME RETURN_VALUE
    STORE_DEREF STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_SUBSCR SWAP
    UNARY_NEGATIVE UNPACK_SEQUENCE""".split()  # noqa: SIM905
)
_CONSTANTS = frozenset({type(None), bool, int, float, str, bytes})
_DEEPEST = 6  # Of calls and of containers.
_LONGEST = 4096

# Gives the stand-in for a value that it knows, and `MISSING` for any other.
Known = Callable[[Any], Any]


@functools.lru_cache(maxsize=1024)
def _is_simple(code: types.CodeType) -> bool:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    steps = list(dis.get_instructions(code))
    return (
        all(step.opname in _OPERATIONS for step in steps)
        and not any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps)
        and not any(step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.startswith("_") for step in steps)
        and all(map(_is_simple, inner))
    )


class ReadOnly(Mapping[Any, Any]):
    """Stands for a dict."""

    def __init__(self, original: dict[Any, Any], seal: Callable[[Any], Any]) -> None:
        self._original, self._seal = original, seal

    def __getitem__(self, key: Any) -> Any:
        return self._seal(self._original[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._seal, self._original)

    def __len__(self) -> int:
        return len(self._original)


class _Module(Opaque):
    __slots__ = ("_module", "_seal")

    def __init__(self, module: types.ModuleType, seal: Callable[[Any], Any]) -> None:
        self._module, self._seal = module, seal

    def __getattr__(self, name: str) -> Any:
        return self._seal(getattr(self._module, name))


def sealed(value: Any, known: Known, depth: int = 0) -> Any:
    """The stand-in for a function, or for a value that one uses. Raises `NeedsRows` if there is none."""
    if (
        type(value) in _CONSTANTS
        or isinstance(value, np.dtype)
        or (isinstance(value, np.generic) and is_numeric(value))
    ):
        return value
    if (found := known(value)) is not MISSING:
        return found
    if depth >= _DEEPEST:
        raise NeedsRows
    seal = functools.partial(sealed, known=known, depth=depth + 1)
    if isinstance(value, types.FunctionType) and _is_simple(value.__code__) and is_users_function(value):
        return _sealed_function(value, seal)
    if isinstance(value, types.ModuleType):
        return _Module(value, functools.partial(sealed, known=known, depth=depth))
    if type(value) is functools.partial:
        keywords = {name: seal(held) for name, held in value.keywords.items()}
        return functools.partial(seal(value.func), *map(seal, value.args), **keywords)
    if type(value) in (tuple, list) and len(value) <= _LONGEST:
        return tuple(map(seal, value)) if type(value) is tuple else _List(map(seal, value))
    if type(value) is dict:
        return ReadOnly(value, seal)
    if type(value) is np.ndarray and is_numeric(value):
        return Constant(value)
    raise NeedsRows


class _List(tuple[Any, ...]):
    """Stands for a list. As an index it must not pass for a tuple, and it equals neither."""

    __eq__ = __ne__ = __hash__ = __add__ = __radd__ = __mul__ = __rmul__ = Opaque.__bool__


def _sealed_function(function: types.FunctionType, seal: Callable[[Any], Any]) -> types.FunctionType:
    code, names = function.__code__, {"__builtins__": dict[str, Any]()}
    for name, *_ in summarize(code).globals:
        if name not in names:
            value = Variable(function.__globals__, name).get()
            names[name] = seal(getattr(builtins, name, MISSING) if value is MISSING else value)
    cells = tuple(types.CellType(seal(Variable.of(function, name).get())) for name in code.co_freevars)
    copy = types.FunctionType(code, names, None, seal(function.__defaults__), cells)
    copy.__kwdefaults__ = {name: seal(value) for name, value in (function.__kwdefaults__ or {}).items()}
    return copy
