"""Finds the functions that only parse their record, so that the parser can take whole chunks in their place.

Such a function is called once on a stand-in, as TensorFlow would call it. If it looks at any value, it is an ordinary one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe, Stage
from feedline.formats.example.features import RaggedFeature, Spec, VarLenFeature
from feedline.stages.parse import Parse
from feedline.tf._core import SparseTensor, Tensor
from feedline.tf._core.elements import SparseRows
from feedline.tf.io._parsing import Record
from feedline.workers.task import Limit, Progress


@tagged("parse_into")
class ParseInto(Parse):
    """`template` is the result's structure, with the name of a feature at each leaf."""

    template: Any

    def _filled(self, parsed: Any) -> Any:
        return map_leaves(parsed.__getitem__, self.template)

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        done = super().apply(chunk, numbers, draws, limit)
        if isinstance(done.chunk, Columns):
            return done._replace(chunk=Columns(self._filled(done.chunk.tree), len(done.chunk)))
        return done._replace(chunk=Rows(list(map(self._filled, done.chunk.rows()))))

    def spec(self, input: Stage, probe: Probe) -> Any:
        parsed = super().spec(input, probe)
        return parsed and self._filled(parsed)


class _Looked(BaseException):
    """It passes the function's own `except Exception`."""


def _refuse(self: Any) -> NoReturn:
    raise _Looked


class _Dense(Tensor):
    _array = property(_refuse)  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        self.leaf: Any = name


class _Sparse(SparseTensor):
    rows = _parts = property(_refuse)  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        self.leaf = SparseRows(name)


class _Record(Record):
    _array = property(_refuse)  # type: ignore[assignment]

    def __init__(self) -> None:
        self.spec: Spec | None = None

    def parsed(self, spec: Spec) -> dict[str, Any]:
        if self.spec or any(isinstance(feature, RaggedFeature) for feature in spec.values()):
            raise _Looked
        self.spec = spec
        return {name: (_Sparse if isinstance(each, VarLenFeature) else _Dense)(name) for name, each in spec.items()}


def trace(function: Callable[..., Any]) -> tuple[Spec, Any] | None:
    """The spec and the template, if all that `function` does is to parse and arrange."""
    record = _Record()
    try:
        result = function(record)
    except (_Looked, Exception):  # Its own errors show when it meets a real element.
        return None
    result = tuple(result) if type(result) is list else result
    found = leaves(result)
    if not (record.spec and found and all(isinstance(leaf, (_Dense, _Sparse)) for leaf in found)):
        return None
    # A feature that is returned twice needs a copy.
    return (record.spec, map_leaves(lambda leaf: leaf.leaf, result)) if len(set(map(id, found))) == len(found) else None
