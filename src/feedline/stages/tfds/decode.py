"""The step that turns a prepared dataset's records into elements."""

from __future__ import annotations

from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe, Stage
from feedline.formats.tfds.decoding import Decoder
from feedline.workers.task import Limit, Progress, Step, apply_at_once


@tagged("tfds_decode")
class Decode(Step):
    decoder: Decoder
    ignores_order = takes_spans = True

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        return apply_at_once(self.decoder.decode, chunk)

    def spec(self, input: Stage, probe: Probe) -> Any:
        return self.decoder.signature()

    @property
    def heavy(self) -> bool:
        return True
