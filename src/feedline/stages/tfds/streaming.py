"""Streaming excerpts of TFRecord shards. Only a shard that is entered in its middle needs an index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

from feedline.elements.chunk import Rows
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Output, Stage
from feedline.formats import indexing
from feedline.formats.cutting import Cut, Pick, Sizes, block_bytes
from feedline.formats.protocol import WHOLE, Block
from feedline.formats.tfds.splits import Excerpt
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.stages.files import NamedFiles
from feedline.stages.partitioning.share import Share
from feedline.stages.read_file import ReadFile
from feedline.stages.references import Dereference, Refer, References
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import is_remote, stat_all
from feedline.workers.task import Step

FORMAT = TFRecordFormat()

# An excerpt, and for a part of a whole shard, the range of its bytes.
_Portion = tuple[Excerpt, Block]


class ExcerptPortions(Stage):
    """What one partition reads, or what a shuffle of blocks reads in this pass. With neither, the excerpts."""

    excerpts: tuple[Excerpt, ...]
    part: Share | None
    random: Randomness | None

    def run(self, ctx: Context, at: Position) -> Output:
        excerpts = list(self.excerpts)
        if self.random:  # The same in every partition.
            order = keys.permutation(keys.mix(ctx.draws._replace(partition=0).key(self.random), 2), len(excerpts))
            excerpts = [excerpts[number] for number in order.tolist()]
        if self.part:
            excerpts = list(_share(excerpts, self.part))
        portions = [(excerpt, WHOLE) for excerpt in excerpts]
        if self.random:
            with reading():
                portions = list(_blocks(excerpts))
            order = keys.permutation(keys.mix(ctx.draws.key(self.random), 3), len(portions))
            portions = [portions[number] for number in order.tolist()]
        if at.done < len(portions):
            yield Rows(portions[at.done :]), None

    def seeks(self, ctx: Context) -> bool:
        return True


def _share(excerpts: Sequence[Excerpt], part: Share) -> Iterator[Excerpt]:
    """The cut goes by counts alone. It is given numbers for names, since a shard may come twice."""
    sizes = {str(number): [excerpt.size] for number, excerpt in enumerate(excerpts)}
    for name, _, pick in Cut(FORMAT, list(sizes), Sizes({**sizes}, True), part.count).share(part.index, False):
        whole = excerpts[int(name)]
        low, high = (pick.low, min(pick.high, whole.size)) if pick else (0, whole.size)
        yield whole._replace(start=whole.start + low, stop=whole.start + high)


def _blocks(excerpts: Sequence[Excerpt]) -> Iterator[_Portion]:
    shards = stat_all([excerpt.path for excerpt in excerpts])
    sizes = [max(shard.size, 0) * excerpt.size // excerpt.length for shard, excerpt in zip(shards, excerpts)]
    longest = block_bytes(sum(sizes))
    for excerpt, size in zip(excerpts, sizes):
        count = min(-(-size // longest), excerpt.size) or 1
        if count > 1 and excerpt.size == excerpt.length:
            starts = [size * number // count for number in range(count)]
            yield from ((excerpt, block) for block in map(Block, starts, [*starts[1:], None]))
        else:
            edges = (excerpt.start + excerpt.size * number // count for number in range(count + 1))
            yield from ((excerpt._replace(start=start, stop=stop), WHOLE) for start, stop in pairwise(edges))


class ReadExcerpts(NamedFiles):
    """Its input is an `ExcerptPortions`."""

    def inner(self, element: _Portion, number: int, draws: Draws) -> Stage:
        excerpt, block = element
        path, length, start, stop = excerpt
        format = FORMAT.alone() if self.cycle == 1 and not is_remote(path) else FORMAT
        if block != WHOLE:
            return ReadFile(self.origin, format, path, block)
        pick = None
        if start:
            bounds = indexing.bounds_of(FORMAT, File(path))
            if len(bounds) - 1 != length:
                raise excerpt.miscounted(len(bounds) - 1)
            block = Block(int(bounds[start]), int(bounds[stop]))
        elif stop < length:
            pick = Pick(1, 0, stop)
        stream = _ReadExcerpt(self.origin, format, path, block, pick, excerpt)
        if self.table and (count := self.table.count(path)) not in (None, length):
            raise excerpt.miscounted(count or 0)
        return Refer(self.origin, self.table, path, stream, range(start, stop)) if self.table else stream

    def by_reference(self, stride: int) -> tuple[Stage, Step] | None:
        portions = self.input
        if self.table or not isinstance(portions, ExcerptPortions) or portions.part or portions.random:
            return None
        table = References.if_cheaper(FORMAT, list(dict.fromkeys(each.path for each in portions.excerpts)), stride)
        if table is None:
            return None
        return replace(self, table=table), Dereference(self.origin, table, parallel=AUTOTUNE)


class _ReadExcerpt(ReadFile):
    """It stops where the excerpt does. The dataset's length was promised, so a shard of another length raises."""

    excerpt: Excerpt = Excerpt("", 0, 0, 0)

    def run(self, ctx: Context, at: Position) -> Output:
        excerpt, done = self.excerpt, at.done
        errors = ctx.tolerance.dropped if ctx.tolerance else 0
        with closing(super().run(ctx, at)) as chunks:
            while not (self.pick_of_block and done >= excerpt.size) and (piece := next(chunks, None)):
                done += len(piece[0])
                if done > excerpt.size:
                    raise excerpt.miscounted("more")
                yield piece
                del piece  # Not held while the next is read.
        # A damaged record that was skipped, now or before a resume, explains a gap.
        if done < excerpt.size and not (ctx.tolerance and (at.done or ctx.tolerance.dropped > errors)):
            raise excerpt.miscounted(done)
