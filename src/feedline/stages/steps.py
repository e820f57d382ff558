"""The stateless steps that a `Transform` runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, Spans
from feedline.elements.declared import converter
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.structure import map_leaves
from feedline.engine import keys
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Probe, Stage
from feedline.functions.user import UserFunction
from feedline.workers.task import Limit, Progress, Step, apply_at_once, call_each, call_user

if TYPE_CHECKING:
    from feedline.formats.example.parsing import ExampleParser


class Call(Step):
    """Calls a user's function on each element."""

    function: UserFunction
    random: Randomness

    @property
    def calls_user(self) -> bool:
        return True


@tagged("map")
class Map(Call):
    signature: Any = None

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        results, error = call_user(
            self.function,
            chunk.rows(),
            numbers,
            draws,
            limit,
            converter(self.signature),
            random=self.random,
            own=True,
            adapt=lambda function: self.bound(function, numbers, draws),
        )
        return Progress(Rows(results), len(results), error)

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        return function

    def spec(self, input: Stage, probe: Probe) -> Any:
        return self.signature


@tagged("random_map")
class RandomMap(Map):
    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        generators = keys.generators(draws.key(self.random), numbers)
        return lambda *arguments: function(*arguments, next(generators))


@tagged("item")
class Item(Map):
    """Reads a sequence, which stands in place of the function."""

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        def read(index: Any) -> Any:
            item = function(int(index))
            # Any kind of dict becomes a plain one, which a cache can store.
            return dict(item) if isinstance(item, dict) and type(item) is not dict else item

        return read

    @property
    def looks_up(self) -> bool:
        return True


def truth(value: Any) -> bool:
    """A predicate's answer. `None` is refused because it usually means a missing `return`."""
    if value is None or getattr(value, "ndim", 0) > 0:
        shown = "None" if value is None else f"an array of shape {tuple(value.shape)}"
        raise ValueError(f"A predicate must return one boolean, but returned {shown}.")
    return bool(value)


@tagged("filter")
class Filter(Call):
    one_to_one = False

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        answers, error = call_user(self.function, chunk.rows(), numbers, draws, limit, truth, random=self.random)
        kept = np.flatnonzero(np.array(answers, bool))
        return Progress(chunk.take(kept), len(answers), error, kept)

    def spec(self, input: Stage, probe: Probe) -> Any:
        return input.spec(probe)


@tagged("parse")
class Parse(Step):
    """Parses records, or batches of them."""

    parser: ExampleParser

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        if isinstance(chunk, Spans) or (
            isinstance(chunk, Columns) and isinstance(chunk.tree, np.ndarray) and chunk.tree.ndim == 1
        ):
            return apply_at_once(self._parse_records, chunk)
        rows = chunk.rows()
        if set(map(type, rows)) == {bytes}:
            return apply_at_once(self._parse_records, chunk)
        results, error = call_each(self.parse_element, [(row,) for row in rows], limit)
        return Progress(Rows(results), len(results), error)

    def _parse_records(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, Spans):
            return self.parser.parse_chunk(chunk)
        return self.parser.parse_chunk(chunk.tree if isinstance(chunk, Columns) else chunk.rows())

    def parse_element(self, element: Any) -> Any:
        batched = isinstance(element, (list, Spans)) or getattr(element, "ndim", 0) > 0
        return self.parser.parse_batch(element) if batched else self.parser.parse_one(element)

    def spec(self, input: Stage, probe: Probe) -> Any:
        shape = getattr(input.spec(probe), "shape", None)
        signature = None if shape is None else self.parser.signature(batched=bool(shape))
        if signature is None or not shape:
            return signature
        return map_leaves(lambda leaf: ArraySpec((*shape, *leaf.shape[1:]), leaf.dtype, leaf.ragged), signature)

    @property
    def heavy(self) -> bool:
        return True


@tagged("encode")
class Encode(Step):
    """Turns elements into records."""

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        from feedline.formats.example.encoding import encode_chunk

        return apply_at_once(lambda part: Rows(encode_chunk(part)), chunk)

    @property
    def heavy(self) -> bool:
        return True


class Lookup(Step):
    """Gathers from a stage that is `indexed`. One that is `local` holds its data in this process."""

    table: Stage
    local: bool

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        def gather(indices: Chunk) -> Chunk:
            return self.table.gather(indices.tree if isinstance(indices, Columns) else np.array(indices.rows()), draws)

        return apply_at_once(gather, chunk)

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def calls_user(self) -> bool:
        return any(stage.calls_user for stage in self.table.walk())

    @property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(function for stage in self.table.walk() for function in stage.functions)

    @property
    def can_fail(self) -> bool:
        return not self.local or bool(self.table.inputs)

    @property
    def heavy(self) -> bool:
        return not self.local or self.calls_user

    @property
    def may_wait(self) -> bool:
        return self.heavy

    @property
    def portable(self) -> bool:
        return self.heavy
