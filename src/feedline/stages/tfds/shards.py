"""Excerpts of shards whose lengths are known beforehand, as sources of records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices, splits_of
from feedline.elements.spec import ArraySpec
from feedline.engine.cursor import Context
from feedline.engine.randomness import Draws
from feedline.engine.stage import UNKNOWN, Probe, Stage
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.tfds.splits import Excerpt
from feedline.stages.file_portions import DivisibleFiles, blocks_at_once
from feedline.stages.lookup import lookup
from feedline.stages.partitioning.share import Share
from feedline.stages.table import Table
from feedline.stages.tfds.streaming import FORMAT, ExcerptPortions, ReadExcerpts


class _Shards(Stage):
    excerpts: tuple[Excerpt, ...]

    @cached_property
    def _firsts(self) -> Indices:
        return splits_of([excerpt.size for excerpt in self.excerpts])

    def size(self, count_files: bool = False) -> int:
        return int(self._firsts[-1])

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), bytes)

    def files(self) -> Sequence[str]:
        return [excerpt.path for excerpt in self.excerpts]

    def described_arguments(self) -> dict[str, Any]:
        return {"excerpts": tuple(excerpt[1:] for excerpt in self.excerpts)}


class _Indexed(_Shards, Table):
    """`records` has a file for each excerpt."""

    records: Any = field(compare=False)
    reads_files = True

    @cached_property
    def _shifts(self) -> Indices:
        return np.array([excerpt.start for excerpt in self.excerpts], np.int64) - self._firsts[:-1]

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        slots = np.argsort(indices)
        files = self._firsts.searchsorted(indices[slots], "right") - 1
        chunk: Chunk = self.records.gather_sorted(files, indices[slots] + self._shifts[files], slots)
        return chunk


def _check_length(excerpts: Sequence[Excerpt], file: int, found: int) -> None:
    if found != excerpts[file].length:
        raise excerpts[file].miscounted(found)


@tagged("array_record_shards")
class ArrayRecordShards(_Shards, Table):
    """Always read by index, since each file has its own."""

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        return lookup(self.indexed(ctx)), ctx

    def indexed(self, ctx: Context) -> Stage:
        from feedline.formats.array_record import ArrayRecords

        return _Indexed(self.origin, self.excerpts, ArrayRecords(self.files(), partial(_check_length, self.excerpts)))


@tagged("tfrecord_shards")
class TFRecordShards(_Shards, DivisibleFiles):
    """Streamed, unless a later stage needs random access."""

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        portions = ExcerptPortions(self.origin, self.excerpts, self.part, self.random)
        return ReadExcerpts.of(self.origin, portions, FORMAT, blocks_at_once(self.part) if self.random else 1), ctx

    def partitioned(self, share: Share) -> Stage | None:
        share.note_size(self, self.size())
        return None if self.part else replace(self, part=share)

    def size(self, count_files: bool = False) -> int:
        return UNKNOWN if self.part else super().size()

    def described_arguments(self) -> dict[str, Any]:
        return {**super().described_arguments(), "blocks": self.random, "part": self.part}

    def indexed(self, ctx: Context) -> Stage:
        summaries = indexing.summaries(FORMAT, self.files(), for_access=True)
        for file, found in enumerate(summaries):
            _check_length(self.excerpts, file, found.records)
        return _Indexed(self.origin, self.excerpts, RecordTable(FORMAT, self.files(), summaries))
