"""`map` and `filter` for functions of tensors.

A function that only parses, arranges and works value by value is called once for a whole chunk, on `Column`s. That
changes only the speed: as soon as it does anything else, it gets single elements.
"""

from __future__ import annotations

import types
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Spans
from feedline.elements.ragged import Indices
from feedline.elements.spec import object_array
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.origin import State
from feedline.engine.randomness import Draws
from feedline.functions.analysis import Analysis
from feedline.functions.kinds import Kind, is_users_class, package_of
from feedline.provenance import is_installed_module
from feedline.stages.filter import Filter
from feedline.stages.map import Call, Map
from feedline.tf._core import Tensor, array
from feedline.tf._core.columns import Column, NeedsOne, SparseColumn, refusals
from feedline.tf._core.elements import tensors
from feedline.tf.data._traced import CALLS_PYTHON
from feedline.workers.task import Limit, Progress, call_user

_SHOWS_CALLS = CALLS_PYTHON | {"print", "open"}


def is_pure(analysis: Analysis) -> bool:
    """Whether a function has no side effects or random draws: it uses only data, its own code and feedline's."""
    reach = analysis.reach
    if analysis.unsafe or analysis.process_refusal or reach.draws or reach.keyed or reach.names & _SHOWS_CALLS:
        return False
    code = reach.of(Kind.MODULE, Kind.CLASS, Kind.WRAPPER, Kind.SAFE, Kind.LOCK, Kind.SIGNAL)
    return not reach.may_draw and not any(_is_foreign(node.value, node.kind) for node in code)


def _is_foreign(value: Any, kind: Kind) -> bool:
    if kind is Kind.MODULE:
        return is_installed_module(value) and not value.__name__.startswith("feedline")
    if kind is Kind.WRAPPER:
        return isinstance(value, types.BuiltinFunctionType)
    if kind is Kind.CLASS:
        return not is_users_class(value) and package_of(value) != "feedline"
    return package_of(value) != "feedline" and not isinstance(value, (np.generic, np.dtype))


@dataclass
class _Refused(State):
    for_good: bool = False


def _column(leaf: Any) -> Column:
    whole = tensors(leaf)
    if type(whole) is not Tensor:
        raise NeedsOne
    return Column(array(whole))


def _as_one(chunk: Chunk) -> Any:
    if isinstance(chunk, Spans):
        return Column(chunk)
    if isinstance(chunk, Columns):
        return map_leaves(_column, chunk.tree)
    if set(map(type, rows := chunk.rows())) != {bytes}:
        raise NeedsOne
    return Column(object_array(rows))


class _OnColumns(Call):
    pure: bool = field(default=False, compare=False, kw_only=True)

    def _at_once(self, chunk: Chunk, numbers: Indices, draws: Draws) -> Any:
        """Calls the function once for the chunk, and returns its result with an array or a `Ragged` for each leaf.

        Returns `None` if the function must be called on single elements.
        """
        if not self.pure or len(chunk) == 1 or (refused := self.origin.state(_Refused)).for_good:
            return None
        try:
            element = _as_one(chunk)
        except NeedsOne:
            return None
        before = refusals.count
        with suppress(NeedsOne):
            results, error = call_user(self.function, [element], numbers[:1], draws, None, random=self.random)
        if refusals.count != before:
            refused.for_good = True
            return None
        if error:  # Calling it on single elements will find the one that failed.
            return None
        found = leaves(results[0])
        if not (found and all(isinstance(leaf, (Column, SparseColumn)) for leaf in found)):
            refused.for_good = True
            return None
        given: set[int] = set()

        def own(leaf: Any) -> Any:
            rows = leaf.column if isinstance(leaf, SparseColumn) else array(leaf.whole)
            if id(rows) in given:
                return rows.copy()
            given.add(id(rows))
            return rows

        return map_leaves(own, results[0])


@tagged("tensor_map")
class TensorMap(_OnColumns, Map):
    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        tree = self._at_once(chunk, numbers, draws)
        if tree is None:
            return super().apply(chunk, numbers, draws, limit)
        return Progress(Columns(tree, len(chunk)), len(chunk))


@tagged("tensor_filter")
class TensorFilter(_OnColumns, Filter):
    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        answers = self._at_once(chunk, numbers, draws)
        if not (isinstance(answers, np.ndarray) and answers.ndim == 1):
            return super().apply(chunk, numbers, draws, limit)
        kept = np.flatnonzero(answers)
        return Progress(chunk.take(kept), len(chunk), None, kept)
