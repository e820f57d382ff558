"""Stages that pick elements by their number."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count as count_from
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, concatenate, merge
from feedline.elements.pace import BULK, LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import START, Detail, Mark, Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, UNKNOWN, Output, Probe, Stage, Unary
from feedline.failures import unskippable
from feedline.stages.sources import Range, read_by_index


@tagged("take")
class Take(Unary):
    count: int  # Below 0, all.
    reorders = True

    def run(self, ctx: Context, at: Position) -> Output:
        left = self.count - at.done if self.count >= 0 else 2**63
        with ctx.open(self.input, at, ordered=True) as source:
            while left > 0 and (piece := source.read(min(ctx.want, left))):
                left -= len(piece.chunk)
                yield piece.chunk, piece.mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        if size == UNKNOWN or self.count < 0:
            return size
        return self.count if size == INFINITE else min(size, self.count)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices, draws)


@tagged("skip")
class Skip(Unary):
    count: int  # Below 0, all.
    reorders = True

    def run(self, ctx: Context, at: Position) -> Output:
        if self.count < 0:
            return
        # A user's function still sees the elements that are skipped, as it may count on that.
        reads = at == START and any(stage.calls_user for stage in self.input.walk())
        left = self.count if reads else 0
        with ctx.open(
            self.input, START if reads else Position(at.done + self.count, at.detail), ordered=True
        ) as source:
            while left and (piece := source.read(min(left, LARGEST_CHUNK))):
                left -= len(piece.chunk)
            for chunk, mark in source:
                yield chunk, mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        return size if size < 0 else max(size - self.count, 0) * (self.count >= 0)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices + self.count, draws)


@tagged("shard")
class Shard(Unary):
    shards: int
    index: int
    reorders = True

    def run(self, ctx: Context, at: Position) -> Output:
        start = Position((at.done - 1) * self.shards + self.index + 1) if at.done and not at.detail else at.inner()
        draws = ctx.draws._replace(shard=keys.mix(*self.input.shares()))  # Every shard must pick from one stream.
        with ctx.open(self.input, start, draws=draws, ordered=ctx.ordered or self.shards > 1) as source:
            while piece := source.read(min(ctx.want * self.shards, LARGEST_CHUNK)):
                kept = np.arange((self.index - piece.mark.first) % self.shards, len(piece.chunk), self.shards)
                yield piece.chunk.take(kept), piece.mark.after(kept)

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files)
        return size if size < 0 else len(range(self.index, size, self.shards))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices * self.shards + self.index, draws)

    @property
    def share(self) -> int:
        return self.index


@tagged("portion")
class Portion(Unary):
    """One part of a `split` with no random access: the elements whose number hashes to between two fractions."""

    random: Randomness
    low: float
    high: float

    def run(self, ctx: Context, at: Position) -> Output:
        key, length = ctx.draws.key(self.random), None
        with ctx.open(self.input, at.inner(), ordered=True) as source:
            for chunk, mark in source.chunks(BULK):
                draws = keys.uniform(key, np.arange(mark.first, mark.first + len(chunk)))
                kept = np.flatnonzero((self.low <= draws) & (draws < self.high))
                yield chunk.take(kept), mark.after(kept)
                length = mark.first + len(chunk)
        if length and (ctx.tolerance or any(stage.origin.kind == "ignore_errors" for stage in self.walk())):
            self._check_length(length)

    def _check_length(self, length: int) -> None:
        """An element that fails only sometimes moves all later ones to other parts."""
        first = self.input.origin.kept.setdefault("split length", length)
        if length != first:
            raise unskippable(
                ValueError(
                    f"{self.origin} had {first} elements and now {length}, since others were skipped, so its parts "
                    "have leaked into each other. Split before the stage that fails, or pass key=."
                )
            )


@tagged("repeat")
class Repeat(Unary):
    count: int  # Below 0, for ever.
    reorders = True

    def run(self, ctx: Context, at: Position) -> Output:
        if isinstance(self.input, Range) and self.input.count > 0:
            # Tiled, so that repeating a few elements does not make for tiny chunks.
            yield from read_by_index(self, ctx, at, LARGEST_CHUNK)
            return
        if at.detail:
            first, start = at.detail[0], Position(*at.detail[1])
        else:
            first, within = divmod(at.done, self.input.size()) if at.done else (0, 0)
            start = Position(within)
        for index in count_from(first) if self.count < 0 else range(first, self.count):
            empty = not start.done
            with ctx.open(self.input, start, draws=ctx.draws.repeated(index)) as source:
                for chunk, mark in source:
                    empty = False
                    yield chunk, numbered(index, mark)
            if empty and self.count < 0:
                raise self._nothing_to_repeat()
            start = START

    def _nothing_to_repeat(self) -> Exception:
        return unskippable(
            ValueError(
                f"{self.origin} is to go on for ever, but its input is empty. Check its files and filters. If it is "
                "sharded by file, there may be fewer files than shards: deal the records with distribute() instead."
            )
        )

    def indexed(self, ctx: Context) -> Stage:
        table = self.input.indexed(ctx)
        if self.count < 0 and not table.size():
            raise self._nothing_to_repeat()
        return self.with_inputs((table,))

    def seeks(self, ctx: Context) -> bool:
        return isinstance(self.input, Range) if ctx.tolerance else self.input.size() > 0

    def size(self, count_files: bool = False) -> int:
        size = self.input.size(count_files and self.count > 0)
        if not self.count or not size:
            return 0
        return INFINITE if self.count < 0 else size if size < 0 else size * self.count

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        size = self.input.size()
        if size == INFINITE:
            return self.input.gather(indices, draws)
        rounds, within = np.divmod(indices, size)
        if not self.input.all_randomness():
            return self.input.gather(within, draws)
        return gather_by_part(rounds, lambda part, chosen: self.input.gather(within[chosen], draws.repeated(part)))


def numbered(index: int, mark: Mark) -> Detail:
    return lambda k: [index, mark.position(k)]


def gather_by_part(parts: Indices, gather: Callable[[int, Indices], Chunk]) -> Chunk:
    """Calls `gather(part, places)` for each part that is asked for, and puts the elements back in order."""
    order = np.argsort(parts, kind="stable")
    ordered = parts[order]
    groups = np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    chunks = [gather(int(parts[group[0]]), group) for group in groups]
    return concatenate(chunks) if (ordered == parts).all() else merge(chunks, groups)


@tagged("enumerate")
class Enumerate(Unary):
    start: int

    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at) as source:
            for chunk, mark in source:
                yield self._number(chunk, np.arange(mark.first, mark.first + len(chunk))), mark.detail

    def _number(self, chunk: Chunk, indices: Indices) -> Chunk:
        return paired(indices + self.start, chunk)

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64), self.input.spec(probe)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self._number(self.input.gather(indices, draws), indices)


def paired(labels: Indices, chunk: Chunk) -> Chunk:
    """Elements `(label, element)`."""
    return (
        Columns((labels, chunk.tree), len(chunk))
        if isinstance(chunk, Columns)
        else Rows(list(zip(labels, chunk.rows())))
    )
