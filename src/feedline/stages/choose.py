"""`choose_from_datasets` and `sample_from_datasets`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.pace import BULK, LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.elements.spec import common_spec
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position, constant
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, UNKNOWN, Change, Nary, Output, Probe, Stage
from feedline.engine.statistics import count_by_source
from feedline.stages.lanes import Lane, weave
from feedline.stages.parts import gather_by_part
from feedline.stages.range import Range
from feedline.stages.table import Table
from feedline.stages.weights import Periods, with_former_weights
from feedline.workers.task import Limit, Progress, Step, apply_at_once

if TYPE_CHECKING:
    from feedline.stages.partitioning.share import Share


@tagged("choose")
class Choose(Nary):
    """Mixes datasets. The last source gives, for each element, the number of the source to take it from."""

    stop_on_empty: bool

    def run(self, ctx: Context, at: Position) -> Output:
        starts = [Position(*start) for start in at.detail] if at.detail else [START] * len(self.sources)
        crowd, want = ctx.crowd * (len(self.sources) - 1), BULK // ctx.crowd + 1
        with ExitStack() as stack:
            *cursors, choices = (
                stack.enter_context(ctx.open(*source, crowd=crowd)) for source in zip(self.sources, starts)
            )
            lanes = list(map(Lane, cursors, starts))
            alive = np.ones(len(lanes), bool)
            for chunk, mark in choices.chunks(want):
                numbers = np.array(chunk.tree if isinstance(chunk, Columns) else chunk.rows())
                if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
                    raise TypeError(
                        f"choice_dataset must give integers, not {numbers.dtype} of shape {numbers.shape[1:]}."
                    )
                valid = (numbers >= 0) & (numbers < len(lanes))
                places = np.arange(len(numbers) if valid.all() else valid.argmin())
                while len(places := places[alive[numbers[places]]]):
                    if not lanes[numbers[places[0]]].fill(max(ctx.want, want)):
                        alive[numbers[places[0]]] = False
                        if self.stop_on_empty or not alive.any():
                            return
                        continue
                    reach = sum(lane.buffered for lane in lanes)
                    order = numbers[places[:reach]].astype(np.int64)
                    woven, positions = weave(lanes, order)
                    count_by_source(ctx.meter(self.origin), "elements", np.bincount(order[: len(woven)]))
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

    def partitioned(self, share: Share) -> Stage | None:
        *sources, choices = self.sources
        ends_with_a_source = self.stop_on_empty and any(source.size() != INFINITE for source in sources)
        # A source's partitions are only roughly equal, so one could run out early under a pattern that fits the whole.
        if choices.size() != INFINITE or (ends_with_a_source and not choices.all_randomness()):
            return None
        # Each partition draws its own choices, or follows the same pattern.
        return self.with_inputs((*map(share.of, sources), choices))

    def in_blocks(self, random: Randomness) -> Stage | None:
        sources = [source.in_blocks(random) for source in self.sources[:-1]]
        return self.with_inputs((*filter(None, sources), self.sources[-1])) if all(sources) else None

    @property
    def chosen_from(self) -> tuple[Stage, ...]:
        return self.sources[:-1]

    mixes = chosen_from

    def over_indices(self, tables: tuple[Stage, ...]) -> tuple[Stage, Stage]:
        numbers = (Range(self.origin, table.size(), index, len(tables)) for index, table in enumerate(tables))
        return _InTurn(self.origin, tables), self.with_inputs((*numbers, self.sources[-1]))


class _InTurn(Nary):
    """Element i is number `i // n` of source `i % n`, for n sources."""

    has_access = True

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        numbers, parts = np.divmod(indices, len(self.sources))
        return gather_by_part(parts, lambda part, places: self.sources[part].gather(numbers[places], draws))


def _chosen(positions: Callable[[int], list[Position | None]], mark: Mark, places: Indices) -> Detail:
    return lambda k: [*positions(k), mark.position(int(places[k - 1]) + 1 if k else int(places[0]))]


def _pick(weights: Any, key: int, numbers: Indices) -> Chunk:
    """Draws a source for each of `numbers`. `weights` has one row for all, or a row for each number."""
    if weights.ndim != 2 or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=1).all()):
        raise ValueError("Weights must be a number for each dataset, none below 0 and not all 0.")
    edges = weights.cumsum(axis=1)
    return Columns((edges <= keys.uniform(key, numbers)[:, None] * edges[:, -1:]).sum(axis=1), len(numbers))


@tagged("weighted_choices")
class WeightedChoices(Table):
    weights: tuple[float, ...]
    random: Randomness
    has_weights = True

    def size(self, count_files: bool = False) -> int:
        return INFINITE

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return _pick(np.array([self.weights]), draws.key(self.random), indices)

    def run(self, ctx: Context, at: Position) -> Output:
        periods, done, key = Periods(self.weights, at), at.done, ctx.draws.key(self.random)
        while True:
            end, weights = periods.at(done)
            numbers = np.arange(done, min(done + min(ctx.want, LARGEST_CHUNK), end))
            done += len(numbers)
            yield _pick(np.array([weights]), key, numbers), constant(periods.detail)

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        return with_former_weights(self, arguments)


@tagged("pick_by_weights")
class PickByWeights(Step):
    """Draws a source for each element of a dataset of weights."""

    random: Randomness

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        def pick(pairs: Chunk) -> Chunk:
            weights, chosen = zip(*pairs.rows())
            return _pick(np.array(weights, float), draws.key(self.random), np.array(chosen))

        return apply_at_once(pick, Rows(list(zip(chunk.rows(), numbers))))
