"""What a function's code does and which outside names it uses, apart from how its source was laid out."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_CALLING_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
# These instructions are ignored, since they come and go with line breaks and with the number of earlier constants.
_FILLERS = frozenset({"NOP", "EXTENDED_ARG"})
_CLASS_NOTES = frozenset({"__doc__", "__firstlineno__"})
_GLOBAL_USES = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_USES = frozenset({"LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})

# A variable and the attributes that are taken from it in a row: `a.b.c` is ("a", "b", "c").
Chain = tuple[str, ...]


class Import(NamedTuple):
    module: str  # With leading dots if it is relative.
    names: tuple[str, ...]


class Summary(NamedTuple):
    """A summary of a code object, including its nested functions. `behaviour` is made of tuples of constants."""

    behaviour: tuple[Any, ...]
    globals: tuple[Chain, ...]
    cells: tuple[Chain, ...]
    imports: tuple[Import, ...]


@functools.lru_cache(maxsize=4096)
def summarize(code: CodeType) -> Summary:
    bytecode = dis.Bytecode(code)
    steps = _without_class_notes([step for step in bytecode if step.opname not in _FILLERS])
    place_of = functools.partial(bisect_left, [step.offset for step in steps])
    operands: list[Any] = []
    global_uses: set[Chain] = set()
    cell_uses: set[Chain] = set()
    imports: set[Import] = set()
    for place, step in enumerate(steps):
        operand: Any = step.arg
        if step.opcode in dis.hasconst:
            operand = code.co_consts[operand]
            if isinstance(operand, CodeType):
                inner = summarize(operand)
                operand = inner.behaviour
                global_uses.update(inner.globals)
                cell_uses.update(inner.cells)
                imports.update(inner.imports)
        elif step.opcode in dis.hasjrel:
            operand = place_of(step.argval)
        elif step.opcode in dis.hasname:
            operand = step.argrepr
        operands.append(operand)
        if step.opname in _GLOBAL_USES:
            global_uses.add(_chain(steps, place))
        elif step.opname in _CELL_USES:
            cell_uses.add(_chain(steps, place))
        elif step.opname == "IMPORT_NAME":
            level, names = operands[-3:-1]
            imports.add(Import("." * level + step.argval, names or ()))
    handlers = tuple(
        (place_of(entry.start), place_of(entry.end), place_of(entry.target), entry.depth, entry.lasti)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
    )
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _CALLING_FLAGS)
    operations = " ".join(step.opname for step in steps)
    behaviour = (signature, code.co_varnames, code.co_freevars, operations, tuple(operands), handlers)
    free_uses = [chain for chain in cell_uses if chain[0] in code.co_freevars]
    return Summary(behaviour, tuple(sorted(global_uses)), tuple(sorted(free_uses)), tuple(sorted(imports)))


def _without_class_notes(steps: list[dis.Instruction]) -> list[dis.Instruction]:
    """Drops the instructions with which a class body stores its docstring and line number."""
    stores = {place for place, step in enumerate(steps) if step.opname == "STORE_NAME" and step.argval in _CLASS_NOTES}
    return [step for place, step in enumerate(steps) if place not in stores and place + 1 not in stores]


def _chain(steps: list[dis.Instruction], start: int) -> Chain:
    following = map(steps.__getitem__, range(start + 1, len(steps)))
    loads = takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, following)
    return (steps[start].argval, *(step.argval for step in loads))


def constants_in(code: types.CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from constants_in(constant)
        else:
            yield from (each for each in (constant if type(constant) is tuple else [constant]) if type(each) is str)
