"""`distribute`: dealing a dataset's elements to the ranks of a job, in turn."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import field, replace
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, concatenate
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.structure import leaves
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Piece, Position, constant
from feedline.engine.randomness import Draws
from feedline.engine.ranks import Ranks
from feedline.engine.stage import INFINITE, UNKNOWN, Dealing, Output, Probe, Stage, Unary
from feedline.failures import unskippable
from feedline.workers.task import Limit, Progress, Step

_FEWEST_NUMBERS = 1024  # A smaller chunk of indices would cost as much to compute.
REMAINDERS = ("drop", "wrap", "uneven", "pad")


@tagged("deal")
class Distribute(Unary):
    """Gives each rank one element of every round of `world_size` elements, once the whole round has been read.

    The detail has the input's position after that round, which is the same on every rank and holds for any world size,
    and whether the element was a filler. After a short last round, the ranks that got an element of it add the world
    size and where that round began. Then all ranks can go on from there if the input grows.
    """

    ranks: Ranks
    remainder: str
    name: str = field(compare=False)  # The same on every rank.
    mask_key: Any = field(default="mask", compare=False)
    reorders = True
    has_access = True

    def run(self, ctx: Context, at: Position) -> Output:
        world = self.ranks.resolve()[1]
        start, _, *short = at.detail or (Position(at.done * world), False)
        repeats_one = bool(short) and short[0] == world
        with closing(self._deal(ctx, Position(*(short[1] if repeats_one else start)))) as dealt:
            if repeats_one and (first := next(dealt, None)):
                chunk, mark = Piece(first[0], Mark(0, first[1])).split(1)[1]
                yield chunk, mark.detail
            yield from dealt

    def _deal(self, ctx: Context, start: Position) -> Output:
        rank, world = self.ranks.resolve()
        ctx.ordered = True  # Every rank must deal from one stream.
        ctx.draws = ctx.draws._replace(dealt=True, shard=keys.mix(*self.input.shares()))
        if world > 1 and _only_numbers(self.input) and (size := self.input.size()) != UNKNOWN:
            start = yield from self._own_numbers(ctx, start, size)
        settled = end = Mark(start.done, constant(start.detail))
        mine: list[Chunk] = []
        with ctx.open(self.input, start) as source:
            while piece := source.read(min(ctx.want * world, LARGEST_CHUNK)):
                chunk, mark = piece
                seen, end = mark.first - start.done, mark.shift(len(chunk))
                own = np.arange((rank - seen) % world, len(chunk), world)
                if len(own):
                    mine.append(chunk.take(own))
                round_ends = range(world - seen % world, len(chunk) + 1, world)
                if round_ends:
                    ready = concatenate(mine)
                    mine = [ready.slice(len(round_ends), len(ready))] if len(ready) > len(round_ends) else []
                    yield ready.slice(0, len(round_ends)), _after_rounds(settled, mark, round_ends)
                    settled = mark.shift(round_ends[-1])
        ctx.run.dealt[self.name] = ctx.draws.salt, end.first
        left = end.first - settled.first
        if left and left == end.first and self.remainder == "drop":
            raise unskippable(
                ValueError(
                    f"distribute() has {left} elements for {world} ranks, so it would drop them all. If they are file "
                    'names, move it after the reading. Otherwise pass remainder="wrap".'
                )
            )
        if left and self.remainder == "drop" and mine:
            ctx.meter(self.origin).add("dropped")
        if not left or self.remainder == "drop" or (self.remainder == "uneven" and not mine):
            return
        last = mine[0] if mine else self._filler(ctx, (rank - left) % end.first)
        short = [world, settled.position(0)] if self.remainder == "uneven" else []
        yield last, lambda k: [end.position(0), not mine, *short] if k else [settled.position(0), False]

    def _own_numbers(self, ctx: Context, start: Position, size: int) -> Generator[tuple[Chunk, Detail], None, Position]:
        """Yields this rank's elements of the full rounds by index, and returns the position of the short last round."""
        (rank, world), ctx.tolerance = self.ranks.resolve(), None  # Nothing here can fail, so the input can seek.
        done, shift = divmod(start.done, world)  # A state saved with another world size may lie within a round.
        while (count := LARGEST_CHUNK if size == INFINITE else min((size - shift) // world - done, LARGEST_CHUNK)) > 0:
            count = min(count, max(ctx.want, _FEWEST_NUMBERS))
            own = np.arange(done, done + count) * world + shift + rank
            yield self.input.gather(own, ctx.draws), _whole_rounds(done * world + shift, world)
            done += count
        return Position(done * world + shift)

    def _filler(self, ctx: Context, number: int) -> Chunk:
        with ctx.open(self.input, Position(number) if number else START) as source:
            piece = source.read(1)
        if piece is None:
            raise RuntimeError("The input was shorter when read again. A generator must start afresh on each call.")
        return piece.chunk

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return self._share_of(self.input.size(count_files))

    def remaining(self, at: Position) -> int:
        if not at.detail or (size := self.input.size()) < 0:
            return super().remaining(at)
        return self._share_of(size - Position(*at.detail[0]).done)

    def _share_of(self, size: int) -> int:
        rank, world = self.ranks.resolve()
        first = {"drop": world - 1, "uneven": rank}.get(self.remainder, 0)
        return size if size < 0 else len(range(first, size, world))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        (rank, world), size = self.ranks.resolve(), self.input.size()
        indices = indices * world + rank
        return self.input.gather(indices % size if size > 0 else indices, draws)

    @property
    def share(self) -> int:
        return self.ranks.resolve()[0]

    @property
    def pick(self) -> object:
        return self.ranks

    @property
    def keeps_one_in(self) -> int:
        return self.ranks.resolve()[1]

    @property
    def dealing(self) -> Dealing:
        return Dealing(self.ranks, self.remainder, self.name, False, self.mask_key)

    def with_rank(self, rank: tuple[int, int] | None) -> Stage:
        is_settled = None not in (self.ranks.rank, self.ranks.world_size)
        return self if is_settled else replace(self, ranks=Ranks(*self.ranks.resolve(rank)))


def _only_numbers(stage: Stage) -> bool:
    """Whether any of its elements can be computed alone, at almost no cost."""
    return all(each.has_access and (each.reorders or each.gives_indices) for each in stage.walk())


def _whole_rounds(first: int, world: int) -> Detail:
    return lambda k: [Position(first + k * world), False]


def _after_rounds(settled: Mark, mark: Mark, round_ends: range) -> Detail:
    return lambda k: [mark.position(round_ends[k - 1]) if k else settled.position(0), False]


@tagged("mask")
class Mask(Unary):
    """Adds a key that is false for a `Distribute`'s filler.

    It reads that from the position, which any stage that the planner puts in between passes on.
    """

    key: Any = "mask"
    has_fillers: bool = True
    # If the elements are batches, each of their rows has its own flag.
    of_batches: bool = field(default=False, compare=False)

    carries_position = True
    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at) as source:
            for chunk, mark in source:
                mask = np.ones(len(chunk), bool)
                mask[-1] = not (self.has_fillers and mark.detail(len(chunk))[1])
                if self.of_batches:
                    batches = chunk.rows()
                    flags = (np.full(_leading_shape(batch), flag)[()] for batch, flag in zip(batches, mask))
                    yield Rows(list(map(self._masked, batches, flags))), mark.detail
                elif isinstance(chunk, Columns):
                    yield Columns(self._masked(chunk.tree, mask), len(chunk)), mark.detail
                else:
                    yield Rows(list(map(self._masked, chunk.rows(), mask))), mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def spec(self, probe: Probe) -> Any:
        spec = self.input.spec(probe)
        return self._masked(spec, ArraySpec(_leading_shape(spec) if self.of_batches else (), bool))

    def _masked(self, element: Any, mask: Any) -> dict[Any, Any]:
        adds = f'remainder="pad" adds a "{self.key}" key'
        if not isinstance(element, Mapping):
            raise TypeError(f"{adds}, so elements must be dicts. Map them to dicts first.")
        if self.key in element:
            raise ValueError(f"{adds}, but the elements already have one. Pass another mask_key=.")
        return {**element, self.key: mask}


def _leading_shape(batch: Any) -> tuple[Any, ...]:
    """Returns the first axis that the arrays of a batch, or of its spec, have in common, or `()` if there is none."""
    axes = {tuple(getattr(leaf, "shape", ())[:1]) for leaf in leaves(batch)} - {()}
    return axes.pop() if len(axes) == 1 else ()


@tagged("unmask")
class Unmask(Step):
    """Drops the fillers and the mask, for a stage that joins elements. The loaders then pad with whole batches."""

    key: Any
    one_to_one = False

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        rows = chunk.rows()
        if not all(isinstance(row, Mapping) and self.key in row for row in rows):
            reason = f'The elements have lost their "{self.key}" key, which tells the fillers of remainder="pad".'
            return Progress(Rows([]), 0, unskippable(ValueError(f"{reason} Keep it up to {self.origin.kind}.")))
        kept = np.flatnonzero([row[self.key] for row in rows])
        bare = [{key: value for key, value in rows[place].items() if key != self.key} for place in kept.tolist()]
        return Progress(Rows(bare), len(rows), None, kept)

    def spec(self, input: Stage, probe: Probe) -> Any:
        return {key: leaf for key, leaf in input.spec(probe).items() if key != self.key}
