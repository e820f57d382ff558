"""Each of these gives `None` if the function must be called for each row. So do errors, which need their row."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, Columns, Spans
from feedline.elements.ragged import Array, Ragged
from feedline.elements.sequences import Sequences, flat_columns, with_plain_rows
from feedline.elements.structure import leaves, map_leaves
from feedline.functions.variables import MISSING
from feedline.stages.columnwise.column import Column, NeedsRows, extreme, integer, length, refuse
from feedline.stages.columnwise.sealing import ReadOnly, sealed

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, functools.partial)
# A refusal can come late, after parsing, so it is not met twice.
_refused: weakref.WeakSet[Any] = weakref.WeakSet()


class ChunkNeedsRows(Exception):
    """This chunk needs its rows, but the next may not."""


def _as_element(chunk: Chunk) -> Any:
    if isinstance(chunk, Spans):
        return Column(chunk)
    columns, plain = flat_columns(chunk) or refuse()
    flags = iter(plain) if plain else repeat(False)
    return map_leaves(lambda leaf: Column(leaf, next(flags)), columns.tree)


def _parse(serialized: Any, features: Any) -> Any:
    from feedline.formats.example.parsing import ParseError, example_parser

    records = serialized._data if isinstance(serialized, Column) else None
    if not (isinstance(records, Spans) or (isinstance(records, np.ndarray) and records.ndim == 1)) or not features:
        raise NeedsRows
    parser = example_parser(features._original if type(features) is ReadOnly else features)
    try:
        return _as_element(parser.parse_chunk(records))
    except ParseError:
        raise ChunkNeedsRows from None


def _asking(name: str) -> Callable[[Any], Any]:
    return lambda value: getattr(value, name) if isinstance(value, Column) else refuse()


_STAND_INS: dict[int, Any] = {
    id(len): length,
    id(int): integer,
    id(min): extreme(min, np.minimum),
    id(max): extreme(max, np.maximum),
    id(np.shape): _asking("shape"),
    id(np.size): _asking("size"),
    **{id(same): same for same in (dict, tuple, zip, bytes, str, float, *np.sctypeDict.values())},
}


def stands_in_for(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Names the column form of one of feedline's own functions."""
    return lambda stand_in: _STAND_INS.setdefault(id(function), stand_in)


def _known(value: Any) -> Any:
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    # Nothing can be one of these while they have not been imported.
    if parsing := sys.modules.get("feedline.formats.example.parsing"):
        from feedline.formats.example.features import Feature

        if value is parsing.parse_single_example or value is parsing.parse_example:
            return _parse
        if isinstance(value, Feature) or (isinstance(value, type) and value.__module__ == Feature.__module__):
            return value
    return MISSING


def _call(function: Any, chunk: Chunk, finish: Callable[[Any], Any], *more: Any) -> Any:
    if type(function) not in _FUNCTIONS or not isinstance(chunk, (Columns, Sequences)) or function in _refused:
        return None
    try:
        ready, element = sealed(function, _known), _as_element(chunk)
        return finish(ready(*element, *more) if type(element) is tuple else ready(element, *more))
    except ChunkNeedsRows:
        return None
    except Exception:
        _refused.add(function)
        return None


def map_by_column(function: Any, chunk: Chunk, *more: Any) -> Chunk | None:
    """`more` are the stand-ins for the arguments that follow the element."""

    def finish(result: Any) -> Chunk:
        seen, found = set[int](), leaves(result)
        if not found or not all(type(leaf) is Column and not leaf._lengths for leaf in found) or _has_stand_in(result):
            raise NeedsRows

        def own(column: Column) -> Any:
            data = column._data.tree if isinstance(column._data, Spans) else column._data
            data = data.copy() if id(data) in seen else data  # No two leaves may share an array.
            seen.add(id(data))
            return data

        if type(result) is Column and isinstance(result._data, Spans):
            return result._data
        return with_plain_rows(Columns(map_leaves(own, result), len(chunk)), tuple(leaf._plain for leaf in found))

    return _call(function, chunk, finish, *more)  # type: ignore[no-any-return]


def _has_stand_in(node: Any) -> bool:
    """Whether a branch is only the stand-in for a list or dict of the user's."""
    if type(node) is Column:
        return False
    if type(node) is not dict and not (type(node) is tuple or hasattr(node, "_fields")):
        return True
    return any(map(_has_stand_in, node.values() if type(node) is dict else node))


def answers_by_column(function: Any, chunk: Chunk, kinds: str) -> Array | None:
    """One number for each element, of one of these kinds of dtype."""

    def finish(result: Any) -> Array:
        if type(result) is int:
            return np.full(len(chunk), result)
        data = result._data if type(result) is Column else None
        return data if isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in kinds else refuse()

    return _call(function, chunk, finish)  # type: ignore[no-any-return]


def lengths_by_column(key: Any, chunk: Chunk) -> Array | None:
    """The lengths of the leaf with this key, or with `None`, of the elements."""
    flat = None if isinstance(chunk, Spans) else flat_columns(chunk)
    column = None if flat is None else flat[0].tree if key is None else flat[0].tree[key]
    return column.row_lengths() if isinstance(column, Ragged) else None
