"""`unbatch`."""

from __future__ import annotations

from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, concatenate, split_leading_axis
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices, splits_of
from feedline.elements.spec import as_column, unbatched_spec
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position
from feedline.engine.stage import INFINITE, UNKNOWN, Output, Probe, Unary, declared_spec
from feedline.stages.slices import leading_length
from feedline.workers.task import call_each


@tagged("unbatch")
class Unbatch(Unary):
    """The detail is the input's position, and how much of the next batch was given out."""

    divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        start, skipped = (Position(*at.detail[0]), at.detail[1]) if at.detail else (Position(0), 0)
        with ctx.open(self.input, start) as source:
            average = BULK
            while piece := source.peek(max(1, ctx.want // average)):
                parts, lengths, error = self._split(piece.chunk)
                source.read(len(lengths) + (error is not None))
                splits = splits_of(lengths)
                if parts:
                    chunk = concatenate(parts)
                    average = max(1, len(chunk) // len(lengths))
                    yield chunk.slice(skipped, len(chunk)), within_runs(piece.mark, splits, skipped)
                skipped = 0
                if error:
                    ctx.fail(self.origin.blame(error, piece.mark.first + len(lengths)))

    def _split(self, chunk: Chunk) -> tuple[list[Chunk], list[int], Exception | None]:
        columns = leaves(chunk.tree) if isinstance(chunk, Columns) else []
        sizes = {column.shape[1] if len(column.shape) > 1 else None for column in columns}
        if isinstance(chunk, Columns) and len(sizes) == 1 and (size := sizes.pop()):
            tree = map_leaves(lambda leaf: leaf.reshape(len(chunk) * size, *leaf.shape[2:]), chunk.tree)
            return [split_leading_axis(tree, len(chunk) * size)], [size] * len(chunk), None

        def split(element: Any) -> Chunk:
            tree = map_leaves(as_column, element)
            return split_leading_axis(tree, leading_length(tree, self.origin.kind))

        parts, error = call_each(split, [(row,) for row in chunk.rows()])
        return [part for part in parts if len(part)], list(map(len, parts)), error

    def size(self, count_files: bool = False) -> int:
        spec = declared_spec(self.input)
        lengths = {leaf.shape[0] for leaf in leaves(spec) if leaf.shape} - {None} if spec is not None else None
        if not lengths:
            return INFINITE if self.input.size() == INFINITE else UNKNOWN
        size = self.input.size(count_files)
        return size if size < 0 else size * int(lengths.pop())

    def spec(self, probe: Probe) -> Any:
        return unbatched_spec(self.input.spec(probe))


def within_runs(mark: Mark, splits: Indices, skipped: int) -> Detail:
    """The detail for a stage that gives out each input as a run of outputs, which begin at `splits`."""

    def detail(k: int) -> Any:
        batch = int(splits.searchsorted(k + skipped, "right")) - 1
        return [mark.position(batch), k + skipped - int(splits[batch])]

    return detail
