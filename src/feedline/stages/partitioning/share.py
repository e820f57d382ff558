"""One partition's share of a recipe. Each stage says how it divides, and the rest are sliced by index."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import INFINITE, UNKNOWN, Output, Stage, Transparent, Unary
from feedline.errors import NoRandomAccessError
from feedline.stages.lookup import lookup
from feedline.stages.range import Range
from feedline.stages.shard import Shard

_LATEST_KEPT = 256


class _Common:
    """What the partitions of one pass in one process work out only once."""

    def __init__(self) -> None:
        self.measured: dict[int, Any] = {}
        self.lock = threading.RLock()
        self.lasting: dict[Hashable, Any] = {}
        self.latest: OrderedDict[Hashable, Any] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Common, (), {"measured": self.measured}


@tagged("share")
class Share:
    def __init__(self, index: int, count: int, common: _Common | None = None) -> None:
        self.index, self.count, self._common = index, count, common or _Common()

    def described_arguments(self) -> dict[str, Any]:
        return {"index": self.index, "count": self.count}

    @property
    def measured(self) -> dict[int, Any]:
        return self._common.measured

    def number(self, index: int) -> Share:
        return Share(index, self.count, self._common)

    def afresh(self) -> Share:
        return Share(self.index, self.count)

    def divided(self, ways: int) -> tuple[Share, Share]:
        """The share of its group of so many neighbours, and its own within that."""
        return Share(self.index // ways, self.count // ways, self._common), Share(self.index % ways, ways)

    def once(self, name: Hashable, make: Callable[[], Any], latest: bool = False) -> Any:
        """With `latest`, it may be forgotten."""
        common = self._common
        with common.lock:
            known = common.latest if latest else common.lasting
            if name not in known:
                known[name] = make()
            found = known[name]
            if len(common.latest) > _LATEST_KEPT:
                common.latest.popitem(last=False)
            return found

    def note_size(self, source: Stage, size: int) -> None:
        self.once((source, "size"), lambda: size)

    def may_be_empty(self, stage: Stage) -> bool:
        """Whether it is known to have fewer elements than there are partitions."""
        self.of(stage)
        sizes = [self._common.lasting.get((each, "size"), UNKNOWN) for each in stage.walk() if not each.inputs]
        return 0 < stage.size() < self.count or (min(sizes) >= 0 and 0 < sum(sizes) < self.count)

    def of(self, stage: Stage, or_by_reading: bool = False) -> Stage:
        try:
            return stage.partitioned(self) or self.by_index(stage)
        except NoRandomAccessError:
            if not or_by_reading:
                raise
            return self.by_index(stage, or_by_reading)

    def part_of(self, table: Stage) -> Stage:
        """Of a stage whose size is known: a run of neighbours, or of an endless one, every so many."""
        kind = Shard if table.size() == INFINITE else Span
        return kind(table.origin, table, self.count, self.index)

    def by_index(self, stage: Stage, or_by_reading: bool = False) -> Stage:
        try:
            self.once((stage, "access"), stage.check_access)
        except NoRandomAccessError as error:
            if or_by_reading:
                return Shard(stage.origin, Undivided(stage.origin, stage), self.count, self.index)
            way_out = "Move it after partition()" if stage.inputs else "Read files, a sequence or an array instead"
            raise NoRandomAccessError(
                f"partition() cannot divide {stage.origin}, which needs the whole stream and has no random access "
                f"({str(error).partition('. ')[0].rstrip('.')}). {way_out}, or put cache(path) after it."
            ) from None
        return ByIndex(stage.origin, stage, self)

    def on_first_pass(self, stage: Stage) -> Stage:
        return FirstPass(stage.origin, stage, self)


@tagged("span")
class Span(Unary):
    """One of so many runs of neighbours."""

    count: int
    index: int
    reorders = has_access = goes_by_count = True

    def _range(self) -> range:
        total = self.input.size()
        return range(-(-total * self.index // self.count), -(-total * (self.index + 1) // self.count))

    def run(self, ctx: Context, at: Position) -> Output:
        own = self._range()[at.done :]
        left = len(own)
        with ctx.open(self.input, Position(own.start)) as source:
            while left and (piece := source.read(min(ctx.want, left))):
                left -= len(piece.chunk)
                yield piece.chunk, None

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return len(self._range())

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices + self._range().start, draws)

    @property
    def share(self) -> int:
        return self.index

    @property
    def pick(self) -> object:
        return self.index, self.count


@tagged("undivided")
class Undivided(Transparent):
    """Its input draws as it would with no partitions, and so is the same in all of them."""

    def run(self, ctx: Context, at: Position) -> Output:
        ctx.draws = ctx.draws._replace(partition=0)
        return super().run(ctx, at)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices, draws._replace(partition=0))


@tagged("first_pass")
class FirstPass(Transparent):
    """For the cache of one share. Partitions may fill theirs in different passes, and must still fit together."""

    part: Share

    def run(self, ctx: Context, at: Position) -> Output:
        passes = {token: (seed, 0) for token, (seed, _) in ctx.draws.passes.items()}
        ctx.draws = ctx.draws._replace(passes=passes, salt=0, partition=self.part.index + 1)
        return super().run(ctx, at)

    @property
    def pick(self) -> object:
        return self.part.index, self.part.count


@tagged("by_index")
class ByIndex(Unary):
    """A share of the indices of a stage that is computed as a whole."""

    part: Share

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        name = self.input, ctx.tolerance is None
        table = self.part.once(
            name, lambda: Undivided(self.origin, self.input.indexed(ctx.but(draws=ctx.draws._replace(partition=0))))
        )
        return lookup(table, self.part.part_of(Range(self.origin, table.size()))), ctx

    def size(self, count_files: bool = False) -> int:
        size = self.input.size()
        return size if size < 0 else self.part.part_of(Range(self.origin, size)).size()

    @property
    def share(self) -> int:
        return self.part.index

    @property
    def pick(self) -> object:
        return self.part.index, self.part.count
