"""A batch is two stages: one cuts the stream into groups, which is cheap and serial, and a step collates each group."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, Spans
from feedline.elements.pace import LARGEST_CHUNK
from feedline.elements.ragged import Indices, Ragged, expand_ranges, splits_of
from feedline.elements.shelf import Picks
from feedline.elements.spec import ArraySpec
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.cursor import Context, Cursor, join
from feedline.engine.options import Options
from feedline.engine.origin import Origin
from feedline.engine.position import Detail, Mark, Piece, Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import UNKNOWN, Change, Output, Probe, Stage, Unary, declared_spec
from feedline.failures import unskippable
from feedline.functions.user import UserFunction
from feedline.stages.screen import Screen, Sorter
from feedline.stages.stacking import Padded, Stacked
from feedline.workers.task import Limit, Progress, Step, call_each, call_user

_FEW = 4


class Groups(Chunk):
    """Groups to collate. Group i is the members from `splits[i]` to `splits[i + 1]`, to be padded to `widths[i]`."""

    __slots__ = ("members", "splits", "widths")

    def __init__(self, members: Chunk, splits: Indices, widths: Indices | None = None) -> None:
        self.members, self.splits, self.widths = members, splits, widths

    def __len__(self) -> int:
        return len(self.splits) - 1

    def rows(self) -> list[Any]:
        splits = self.splits.tolist()
        return list(map(self.members.slice, splits, splits[1:]))

    def slice(self, start: int, stop: int) -> Groups:
        splits = self.splits[start : stop + 1]
        widths = None if self.widths is None else self.widths[start:stop]
        return Groups(self.members.slice(int(splits[0]), int(splits[-1])), splits - splits[0], widths)

    def take(self, indices: Indices) -> Chunk:
        raise AssertionError("Groups go straight to their collating step.")

    def nbytes(self) -> int:
        return self.members.nbytes()

    @property
    def are_several_alike(self) -> bool:
        return len(self) > 1 and len(set(np.diff(self.splits).tolist())) == 1

    def even(self, tree: Any) -> Columns | None:
        """Reshapes the members' columns in `tree` into batches, if the groups are equally long and none is ragged."""
        if not self.are_several_alike or Ragged in map(type, leaves(tree)):
            return None
        shape = len(self), len(self.members) // len(self)
        return Columns(map_leaves(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), tree), len(self))


class Collated(Chunk):
    """Elements that an earlier task has already stacked, `size` to a batch. It can be sliced only between batches."""

    __slots__ = ("batches", "size")

    def __init__(self, batches: Chunk, size: int) -> None:
        self.batches, self.size = batches, size

    def __len__(self) -> int:
        return len(self.batches) * self.size

    def rows(self) -> list[Any]:
        raise AssertionError("Stacked elements go straight to their batch.")

    def slice(self, start: int, stop: int) -> Collated:
        assert start % self.size == stop % self.size == 0
        return Collated(self.batches.slice(start // self.size, stop // self.size), self.size)

    def take(self, indices: Indices) -> Chunk:
        raise AssertionError("Stacked elements go straight to their batch.")

    def nbytes(self) -> int:
        return self.batches.nbytes()


@tagged("group")
class Group(Unary):
    """Cuts its input into groups, cycling through `sizes`."""

    sizes: tuple[int, ...]
    drop_remainder: bool
    screen: Screen | None = field(default=None, compare=False, kw_only=True)
    has_access = True
    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        done, sizes, doubted = at.done, self.sizes, 0
        rounds, turn = divmod(done, len(sizes))
        start = at.inner() if at.detail else Position(rounds * sum(sizes) + sum(sizes[:turn]))
        with ctx.open(self.input, start) as source:
            while True:
                size = sizes[done % len(sizes)]
                wanted = max(1, min(ctx.want, 4 * LARGEST_CHUNK // size)) if len(sizes) == 1 else 1
                ahead = source.peek(wanted * size)
                count = max(1, min(wanted, len(ahead.chunk) // size)) if ahead else 0
                screen = self.screen if ahead and ctx.tolerance else None
                if screen and ahead and screen.trusts(ahead.chunk) and len(ahead.chunk) >= size:
                    screen = None
                elif screen and ahead and count > 1 and done >= doubted:
                    if screen.is_plain and not screen.error(ahead.chunk.slice(0, count * size)):
                        screen = None
                    else:
                        doubted = done + count
                count = 1 if screen else count
                piece = source.read_fully(count * size)
                if piece and screen and screen.error(piece.chunk):
                    members, end = self._screened(ctx, screen, source, piece, size)
                    if not members or (len(members) < size and (source.peek(1) or self.drop_remainder)):
                        return
                    done += 1
                    yield Groups(Rows(members), np.array([0, len(members)])), _between(piece.mark, end)
                    continue
                if piece is None:
                    return
                # If an error cut the group short, `peek` raises it.
                if len(piece.chunk) < size and (source.peek(1) or self.drop_remainder):
                    return
                # Spans are joined with no copy, so a group that straddles two chunks need not travel alone.
                more = min(wanted - count, source.buffered // size) if isinstance(piece.chunk, Spans) else 0
                if more and not ctx.tolerance and (rest := source.read(more * size)):
                    piece, count = join([piece, rest]), count + more
                splits = np.minimum(np.arange(count + 1) * size, len(piece.chunk))
                done += count
                yield Groups(piece.chunk, splits), piece.mark.after(splits[1:] - 1)
                del ahead, piece

    def _screened(
        self, ctx: Context, screen: Screen, source: Cursor, piece: Piece, size: int
    ) -> tuple[list[Any], Mark]:
        """Reads on until `size` elements fit together. Returns them, and the mark of the next."""
        sorter, first, end = Sorter(screen), piece.mark.first, piece.mark
        more: Piece | None = piece
        while more:
            for row in more.chunk.rows():
                if error := sorter.add(row):
                    ctx.fail(self.origin.blame(error, first + len(sorter.rows) - 1, row))
                if sorter.odd > max(size // 2, _FEW):
                    error = sorter.misfits()[0][1]
                    error.add_note("feedline: ignore_errors does not skip this, since most elements differ.")
                    raise unskippable(error)
            end, missing = more.mark.shift(len(more.chunk)), size - len(sorter.best)
            more = source.read_fully(missing) if missing else None
        for place, error in sorter.misfits():
            ctx.fail(self.origin.blame(error, first + place, sorter.rows[place]))
        return [sorter.rows[place] for place in sorter.best], end

    def seeks(self, ctx: Context) -> bool:
        return not (self.screen and ctx.tolerance)

    def size(self, count_files: bool = False) -> int:
        return self._groups_of(self.input.size(count_files))

    def remaining(self, at: Position) -> int:
        if not (at.detail and self.carries_position) or (left := self.input.remaining(at.inner())) < 0:
            return size if (size := self.size()) < 0 else size - at.done
        return self._groups_of(left)

    def _groups_of(self, size: int) -> int:
        batch = self.sizes[0]
        return size if size < 0 else size // batch if self.drop_remainder else -(-size // batch)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        size, starts = self.input.size(), indices * self.sizes[0]
        splits = splits_of(
            np.full(len(starts), self.sizes[0]) if size < 0 else np.minimum(size - starts, self.sizes[0])
        )
        return Groups(self.input.gather(expand_ranges(starts, splits), draws), splits)

    @property
    def fixed_size(self) -> int | None:
        return self.sizes[0] if self.drop_remainder and len(set(self.sizes)) == 1 else None

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count * self.sizes[0] if len(self.sizes) == 1 else None

    @property
    def inputs_per_output(self) -> int:
        return self.sizes[0]

    @property
    def carries_position(self) -> bool:
        return self.has_access

    def explain(self, options: Options) -> str:
        return "cuts groups"

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        size = arguments.get("batch_size")
        return (replace(self, sizes=(size,)), Change.BATCH_SIZE) if size and type(self) is Group else None


def _between(start: Mark, end: Mark) -> Detail:
    return lambda k: (end if k else start).position(0)


@tagged("regroup")
class Regroup(Group):
    has_access = False

    def size(self, count_files: bool = False) -> int:
        return UNKNOWN

    @property
    def fixed_size(self) -> int | None:
        total = self.input.size() if len(self.sizes) == 1 else UNKNOWN
        return self.sizes[0] if total >= 0 and not total % self.sizes[0] else super().fixed_size


@tagged("collate")
class Collate(Step):
    """Makes a batch of each group, in a given `style` or with a user's `function` of a list of elements.

    `for_parser` says that the next step of its task parses, and can take groups of `Spans` as they are.
    """

    style: Stacked
    function: UserFunction | None = None
    for_parser: bool = field(default=False, compare=False, kw_only=True)

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        assert isinstance(chunk, Groups)
        members, count = chunk.members, len(chunk)
        if isinstance(members, Collated):
            return Progress(members.batches, count)
        if isinstance(members, Picks):
            members = members.gathered(to_pad=self.function is None and isinstance(self.style, Padded))
            chunk = Groups(members, chunk.splits, chunk.widths)
        plain = self.function is None and type(self.style) is Stacked
        if plain and self.for_parser and isinstance(members, Spans):
            return Progress(chunk, count)
        if plain and isinstance(members, Columns) and (even := chunk.even(members.tree)):
            return Progress(even, count)
        if self.function:
            batches, error = call_user(
                self.function, [group.rows() for group in chunk.rows()], numbers, draws, limit, own=True
            )
        else:
            widths = [None] * count if chunk.widths is None else chunk.widths.tolist()
            batches, error = call_each(self.style.batch, list(zip(chunk.rows(), widths)), limit)
            error = error and unskippable(error)  # Skipping this error would drop the good elements of the batch too.
        return Progress(Rows(batches), len(batches), error)

    def spec(self, input: Stage, probe: Probe) -> Any:
        if self.function:
            return None
        size = getattr(input, "fixed_size", None)

        def batched(leaf: ArraySpec) -> ArraySpec:
            return ArraySpec(None if leaf.shape is None else (size, *leaf.shape), leaf.dtype, leaf.ragged)

        style = self.style.keeping(declared_spec(input)) if isinstance(self.style, Padded) else self.style
        return map_leaves(batched, style.spec(input.spec(probe)))

    @property
    def calls_user(self) -> bool:
        return self.function is not None

    def tolerant_input(self, input: Stage) -> Stage:
        """Makes the grouping stage screen its elements, so that one which does not fit is dropped without its batch."""
        screens = not self.calls_user and isinstance(input, Group)
        return replace(input, screen=Screen(self.style, [])) if screens else input  # type: ignore[call-arg]

    def before(self, step: Step) -> Step:
        return replace(self, for_parser=True) if step.takes_spans else self

    def stacker(self, input: Stage) -> EarlyCollate | None:
        return EarlyCollate(self.origin, input.sizes[0], self) if not self.calls_user and type(input) is Group else None


@dataclass(frozen=True)
class EarlyCollate:
    """Lets the task before a batch stack whole batches itself."""

    origin: Origin
    size: int
    step: Collate

    def stack(self, chunk: Chunk) -> Chunk:
        groups = Groups(chunk, np.arange(0, len(chunk) + 1, self.size))
        done = self.step.apply(groups, groups.splits, Draws({}), None)
        # After an error, leave the chunk unstacked. The batch stage will raise it in order.
        return chunk if done.error else Collated(done.chunk, self.size)
