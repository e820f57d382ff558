"""`parse_example`, and encoding for `write_tfrecords`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, Spans
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.structure import map_leaves
from feedline.elements.tensors import to_numpy
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe, Stage
from feedline.stages.batch import Group, Groups
from feedline.workers.task import Limit, Progress, Step, apply_at_once, call_each

if TYPE_CHECKING:
    from feedline.formats.example.parsing import ExampleParser


@tagged("parse")
class Parse(Step):
    """Parses records, or batches of them."""

    parser: ExampleParser
    ignores_order = takes_spans = True

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        if isinstance(chunk, Spans) or (
            isinstance(chunk, Columns) and isinstance(chunk.tree, np.ndarray) and chunk.tree.ndim == 1
        ):
            return apply_at_once(self._parse_records, chunk)
        if isinstance(chunk, Groups) and self.parser.is_fixed and chunk.are_several_alike:
            with suppress(ValueError):  # A bad record is met again below, in its own batch.
                return Progress(chunk.even(self.parser.parse_batch(chunk.members)), len(chunk))  # type: ignore[arg-type]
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
        element = to_numpy(element)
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

    def tolerant_input(self, input: Stage) -> Stage:
        """Makes a batch before this step screen its records by parsing them, so that only a bad record is dropped."""
        if len(input.inputs) == 1 and isinstance(group := input.inputs[0], Group) and group.screen:
            return input.with_inputs((replace(group, screen=group.screen._replace(parse=self.parse_element)),))
        return input


@tagged("encode")
class Encode(Step):
    """Turns elements into records."""

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        from feedline.formats.example.encoding import encode_chunk

        return apply_at_once(lambda part: Rows(encode_chunk(part)), chunk)

    @property
    def heavy(self) -> bool:
        return True
