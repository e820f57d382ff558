"""The portions of files that one partition reads, or that a shuffle of blocks reads in a new order on each pass."""

from __future__ import annotations

from dataclasses import field, replace
from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.pace import BULK
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Randomness
from feedline.engine.stage import Output, Stage, Unary
from feedline.formats.cutting import Cut, Sizes, measure
from feedline.formats.protocol import ChunkedFormat
from feedline.stages.partitioning.share import Share
from feedline.storage.failures import reading
from feedline.storage.files import as_path

# How many blocks all the partitions together read at once. Each reads at least two.
_BLOCKS_AT_ONCE = 16


def blocks_at_once(share: Share | None) -> int:
    return max(2, _BLOCKS_AT_ONCE // (share.count if share else 1))


def path_of(element: Any) -> str:
    return as_path(*element) if type(element) is tuple else as_path(element)


def sizes_of(share: Share, token: int, format: ChunkedFormat, paths: list[str]) -> Sizes:
    """Returns the files' sizes. They are kept in the share and sent to workers, so that all partitions cut alike."""
    known: Sizes | None = share.measured.get(token)
    if known is None or not known.parts.keys() >= set(paths):
        with reading():
            known = share.measured[token] = measure(format, paths)
    return known


class _OfPartition:
    """For a stage whose `part`, if it has one, is the share of one partition."""

    part: Share | None

    @property
    def share(self) -> int | None:
        return self.part.index if self.part else None

    @property
    def pick(self) -> object:
        return self.part and (self.part.index, self.part.count)


class DivisibleFiles(_OfPartition, Stage):
    """Files that can be read as one partition's `part`, or in shuffled blocks. Either rules out random access."""

    random: Randomness | None = field(default=None, kw_only=True)
    part: Share | None = field(default=None, kw_only=True)
    needs_index = True

    def in_blocks(self, random: Randomness) -> Stage:
        return replace(self, random=random)

    @property
    def has_access(self) -> bool:
        return not (self.part or self.random)


@tagged("file_portions")
class FilePortions(_OfPartition, Unary):
    """Gives the portions of files to read. Its input names all the files, in the same order in every partition."""

    format: ChunkedFormat = field(compare=False)
    part: Share | None
    random: Randomness | None

    def run(self, ctx: Context, at: Position) -> Output:
        share = self.part or Share(0, 1)
        draws = ctx.draws._replace(partition=0)
        name = self.origin.token, draws.salt, tuple(draws.passes.values())
        cut: Cut = share.once(name, lambda: self._cut(ctx.but(draws=draws), share), latest=True)
        with reading():
            portions = cut.share(share.index, in_blocks=self.random is not None)
        if self.random:
            order = keys.permutation(keys.mix(ctx.draws.key(self.random), 3), len(portions))
            portions = [portions[number] for number in order.tolist()]
        if at.done < len(portions):
            yield Rows(portions[at.done :]), None

    def _cut(self, ctx: Context, share: Share) -> Cut:
        with ctx.open(self.input, ordered=True) as source:
            paths = [path_of(row) for chunk, _ in source.chunks(BULK) for row in chunk.rows()]
        sizes = sizes_of(share, self.origin.token, self.format, paths)
        if self.random:
            order = keys.permutation(keys.mix(ctx.draws.key(self.random), 2), len(paths))
            paths = [paths[number] for number in order.tolist()]
        return Cut(self.format, paths, sizes, share.count)

    def seeks(self, ctx: Context) -> bool:
        return True
