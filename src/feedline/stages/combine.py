"""Stages of several datasets."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.elements.spec import common_spec
from feedline.elements.structure import map_leaves, transpose
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, UNKNOWN, Nary, Output, Probe
from feedline.engine.tolerance import HOLE
from feedline.stages.lanes import Lane, weave
from feedline.stages.slicing import gather_by_part, numbered
from feedline.stages.sources import Table
from feedline.workers.task import Limit, Progress, Step, apply_at_once

_MISALIGNED = (
    "feedline: ignore_errors cannot drop this without putting the inputs of a zip out of step. "
    "Zip first, and batch, filter or read files after it."
)


@tagged("zip")
class Zip(Nary):
    structure: Any  # The elements' structure, with the number of a source at each leaf.

    def run(self, ctx: Context, at: Position) -> Output:
        starts = [Position(*start) for start in at.detail] if at.detail else [Position(at.done)] * len(self.sources)
        lenient = ctx.tolerance is not None
        with ExitStack() as stack:
            cursors = [stack.enter_context(ctx.open(*source, holes=lenient)) for source in zip(self.sources, starts)]
            while True:
                try:
                    if not all(cursor.peek(ctx.want) for cursor in cursors):
                        return
                except Exception as error:
                    if lenient and not any("max_errors" in note for note in getattr(error, "__notes__", ())):
                        error.add_note(_MISALIGNED)
                    raise
                count = min(cursor.buffered for cursor in cursors)
                chunks, marks = zip(*(cursor.read(count) or () for cursor in cursors))
                chunk, kept = self._zipped(chunks), None
                if lenient and isinstance(chunk, Rows):
                    failed = [any(row is HOLE for row in rows) for rows in zip(*(part.rows() for part in chunks))]
                    if ctx.holes:
                        chunk = Rows([HOLE if lost else row for row, lost in zip(chunk.items, failed)])
                    else:
                        kept = np.flatnonzero(np.logical_not(failed))
                        chunk = chunk.take(kept)
                yield chunk, _side_by_side([mark.after(kept) for mark in marks])

    def _zipped(self, chunks: Any) -> Chunk:
        count = len(chunks[0])
        if all(isinstance(chunk, Columns) for chunk in chunks):
            return Columns(map_leaves(lambda number: chunks[number].tree, self.structure), count)
        return Rows(list(transpose(self.structure, count, lambda number: chunks[number].rows())))

    def seeks(self, ctx: Context) -> bool:
        return ctx.tolerance is None or ctx.holes

    def size(self, count_files: bool = False) -> int:
        sizes = [source.size(count_files) for source in self.sources]
        return UNKNOWN if UNKNOWN in sizes else min((size for size in sizes if size != INFINITE), default=INFINITE)

    def spec(self, probe: Probe) -> Any:
        return map_leaves(lambda number: self.sources[number].spec(probe), self.structure)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self._zipped([source.gather(indices, draws) for source in self.sources])

    @property
    def passes_holes(self) -> bool:
        return True


def _side_by_side(details: list[Detail]) -> Detail:
    return lambda k: [detail(k) for detail in details]


@tagged("concatenate")
class Concatenate(Nary):
    def run(self, ctx: Context, at: Position) -> Output:
        first, start = (at.detail[0], Position(*at.detail[1])) if at.detail else (0, at)
        while (
            not at.detail and start.done and first < len(self.sources) and 0 <= self.sources[first].size() <= start.done
        ):
            first, start = first + 1, Position(start.done - self.sources[first].size())
        for index in range(first, len(self.sources)):
            with ctx.open(self.sources[index], start) as source:
                for chunk, mark in source:
                    yield chunk, numbered(index, mark)
            start = START

    def seeks(self, ctx: Context) -> bool:
        return ctx.tolerance is None and all(source.size() != UNKNOWN for source in self.sources[:-1])

    def size(self, count_files: bool = False) -> int:
        sizes = [source.size(count_files) for source in self.sources]
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)

    def spec(self, probe: Probe) -> Any:
        return common_spec(
            [source.spec(probe) for source in self.sources if source.size()] or [self.sources[0].spec(probe)]
        )

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        sizes = [source.size() for source in self.sources]
        starts = np.cumsum([0, *sizes[: sizes.index(INFINITE) if INFINITE in sizes else -1]])
        parts = starts.searchsorted(indices, "right") - 1
        return gather_by_part(
            parts, lambda part, places: self.sources[part].gather(indices[places] - starts[part], draws)
        )

    @property
    def passes_holes(self) -> bool:
        return True


@tagged("choose")
class Choose(Nary):
    """The last source gives the number of the source to take each element from."""

    stop_on_empty: bool

    def run(self, ctx: Context, at: Position) -> Output:
        starts = [Position(*start) for start in at.detail] if at.detail else [START] * len(self.sources)
        with ExitStack() as stack:
            *cursors, choices = (stack.enter_context(ctx.open(*source)) for source in zip(self.sources, starts))
            lanes = list(map(Lane, cursors, starts))
            alive = np.ones(len(lanes), bool)
            for chunk, mark in choices.chunks(BULK):
                numbers = np.array(chunk.tree if isinstance(chunk, Columns) else chunk.rows())
                if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
                    raise TypeError(
                        f"choice_dataset must give integers, not {numbers.dtype} of shape {numbers.shape[1:]}."
                    )
                valid = (numbers >= 0) & (numbers < len(lanes))
                places = np.arange(len(numbers) if valid.all() else valid.argmin())
                while len(places := places[alive[numbers[places]]]):
                    if not lanes[numbers[places[0]]].fill(max(ctx.want, BULK)):
                        alive[numbers[places[0]]] = False
                        if self.stop_on_empty or not alive.any():
                            return
                        continue
                    reach = sum(lane.buffered for lane in lanes)
                    woven, positions = weave(lanes, numbers[places[:reach]].astype(np.int64))
                    yield woven, _chosen(positions, mark, places)
                    places = places[len(woven) :]
                if not valid.all():
                    raise ValueError(
                        f"choice_dataset gave {numbers[valid.argmin()]}, but there are {len(lanes)} datasets."
                    )

    def size(self, count_files: bool = False) -> int:
        return INFINITE if all(source.size() == INFINITE for source in self.sources) else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return common_spec([source.spec(probe) for source in self.sources[:-1]])


def _chosen(positions: Callable[[int], list[Position | None]], mark: Mark, places: Indices) -> Detail:
    return lambda k: [*positions(k), mark.position(int(places[k - 1]) + 1 if k else int(places[0]))]


def _pick(weights: Any, key: int, numbers: Indices) -> Chunk:
    """`weights` has one row, or a row for each number."""
    if weights.ndim != 2 or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=1).all()):
        raise ValueError("Weights must be a number for each dataset, none below 0 and not all 0.")
    edges = weights.cumsum(axis=1)
    return Columns((edges <= keys.uniform(key, numbers)[:, None] * edges[:, -1:]).sum(axis=1), len(numbers))


@tagged("weighted_choices")
class WeightedChoices(Table):
    weights: tuple[float, ...]
    random: Randomness

    def size(self, count_files: bool = False) -> int:
        return INFINITE

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return _pick(np.array([self.weights]), draws.key(self.random), indices)


@tagged("pick_by_weights")
class PickByWeights(Step):
    """For weights that come from a dataset."""

    random: Randomness

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        def pick(pairs: Chunk) -> Chunk:
            weights, chosen = zip(*pairs.rows())
            return _pick(np.array(weights, float), draws.key(self.random), np.array(chosen))

        return apply_at_once(pick, Rows(list(zip(chunk.rows(), numbers))))
