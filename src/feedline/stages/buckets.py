"""`bucket_by_sequence_length`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.shelf import Shelf
from feedline.functions.user import UserFunction
from feedline.stages.batch import Groups
from feedline.stages.columnwise.calls import answers_by_column, lengths_by_column
from feedline.stages.keyed import Keyed
from feedline.stages.sequential import Judge, by_calling, by_element
from feedline.workers.task import Job, Limit


def lengths_by(length: Any) -> Judge:
    """Returns a judge that measures elements.

    `length` is a function of an element, the key of the leaf to measure, or `None` for the element itself.
    """
    if isinstance(length, UserFunction):
        each = by_calling(length, operator.index)
    else:
        each = by_element(lambda element: len(element if length is None else element[length]))

    def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
        if isinstance(length, UserFunction):
            lengths = answers_by_column(length.current(), job.chunk, "iu")
        else:
            lengths = lengths_by_column(length, job.chunk)
        return each(job, limit) if lengths is None else (lengths.tolist(), None)

    return judge


@tagged("buckets")
class Buckets(Keyed):
    length: Any
    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    to_boundary: bool
    drop_remainder: bool

    def judge(self) -> Judge:
        measure = lengths_by(self.length)

        def bounded(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            lengths, error = measure(job, limit)
            for index, length in enumerate(lengths):
                if length >= self.boundaries[-1]:
                    reason = f"With pad_to_bucket_boundary, lengths must be below {self.boundaries[-1]}, not {length}."
                    return lengths[:index], ValueError(f"{reason} Add a boundary, or cut the element.")
            return lengths, error

        return bounded if self.to_boundary else measure

    def store(self) -> Shelf:
        return Shelf()

    def keys(self, answers: Indices) -> Indices:
        return np.searchsorted(self.boundaries, answers, "right")

    def group_size(self, key: int) -> int:
        return self.sizes[key]

    def output(self, keys: list[int], groups: Groups) -> Chunk:
        if self.to_boundary:
            groups.widths = np.take(self.boundaries, keys) - 1
        return groups

    def keeps_remainders(self) -> bool:
        return not self.drop_remainder
