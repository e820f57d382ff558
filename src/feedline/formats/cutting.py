"""Cutting files into shares of about equal size, with no pass over them and no index."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import NamedTuple

from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat
from feedline.storage import remote
from feedline.storage.file import File
from feedline.storage.files import is_remote, stat_all

# A share's size may differ from the mean by this fraction, if that lets it end with a file or a row group.
_TOLERANCE = 0.035
# Up to this size, elements are counted, since headers and compression make bytes a poor measure.
_COUNTED_BYTES = 256 << 10
_FEWEST_BLOCKS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 64 << 10, 16 << 20
# Multiples of the golden ratio spread evenly over any range of fractions, for a file of any length.
_GOLDEN, _WHOLE_TURN = 2_654_435_769, 1 << 32


class Pick(NamedTuple):
    """The elements of a block whose number, times `factor` and modulo 2**32, lies from `low` up to `high`."""

    factor: int
    low: int
    high: int


class Portion(NamedTuple):
    path: str
    block: Block = WHOLE
    pick: Pick | None = None


class Sizes(NamedTuple):
    """For each file, the sizes of its natural parts: in bytes, or else in elements."""

    parts: dict[str, Sequence[int]]
    in_elements: bool

    @property
    def total(self) -> int:
        return sum(map(sum, self.parts.values()))


def measure(format: ChunkedFormat, paths: Sequence[str]) -> Sizes:
    paths = list(dict.fromkeys(paths))
    if format.has_row_groups:
        groups = remote.map_requests(lambda path: _row_groups(format, path), paths, any(map(is_remote, paths)))
        return Sizes(dict(zip(paths, groups)), True)
    sizes = [status.size for status in stat_all(paths)]
    if pipe := next((path for path, size in zip(paths, sizes) if not size and File(path).is_pipe), None):
        raise ValueError(f"{pipe} can be read only once and in order, so it cannot be divided. Save it to a file.")
    if min(sizes, default=0) >= 0 and sum(sizes) <= _COUNTED_BYTES:
        with suppress(DataLossError):  # Reading will report the damage when it gets there.
            counts = indexing.summaries(format, paths)
            return Sizes({path: [found.records] for path, found in zip(paths, counts)}, True)
    return Sizes({path: [max(size, 1)] for path, size in zip(paths, sizes)}, False)


def _row_groups(format: ChunkedFormat, path: str) -> list[int]:
    try:
        return [(block.stop or 0) - block.start for block in format.blocks(File(path))]
    except DataLossError:
        return [1]


def block_bytes(total: int) -> int:
    """The size of the blocks in which a share of so many bytes is shuffled."""
    return max(_SMALLEST_BLOCK, min(total // _FEWEST_BLOCKS, _LARGEST_BLOCK))


class Cut:
    """These files, in this order, laid end to end and cut into `count` shares."""

    def __init__(self, format: ChunkedFormat, paths: Sequence[str], sizes: Sizes, count: int) -> None:
        self._format, self._paths, self._sizes = format, paths, sizes
        self._starts = [0, *accumulate(sum(sizes.parts[path]) for path in paths)]
        edges = [0, *accumulate(size for path in paths for size in sizes.parts[path])]
        total = edges[-1]
        mean, slack, self._cuts = total / count, _TOLERANCE * total / count, [0]
        for later in range(count - 1, 0, -1):
            start = self._cuts[-1]
            even = start + (total - start + later) // (later + 1)
            at = bisect_left(edges, even)
            below, above = edges[max(at - 1, 0)], edges[min(at, len(edges) - 1)]
            edge = below if abs(below - even) <= abs(above - even) else above
            fair = abs(edge - start - mean) <= slack and abs((total - edge) / later - mean) <= slack
            self._cuts.append(edge if fair else even)
        self._cuts.append(total)

    def share(self, index: int, in_blocks: bool) -> list[Portion]:
        """Returns the portions of share `index`. With `in_blocks`, large ones are divided where that costs nothing."""
        low, high = self._cuts[index : index + 2]
        longest = block_bytes(high - low) if in_blocks else None

        def portions(number: int) -> list[Portion]:
            first, end = self._starts[number : number + 2]
            start, stop = max(low, first) - first, min(high, end) - first
            return list(self._portions(self._paths[number], start, stop, longest)) if start < stop else []

        numbers = range(bisect_right(self._starts, low) - 1, bisect_left(self._starts, high))
        at_once = self._format.is_thread_safe and any(is_remote(self._paths[number]) for number in numbers)
        return [portion for found in remote.map_requests(portions, numbers, at_once) for portion in found]

    def _portions(self, path: str, start: int, stop: int, longest: int | None) -> Iterator[Portion]:
        format, parts = self._format, self._sizes.parts[path]
        size, inner = sum(parts), list[int]()
        if longest and format.has_row_groups:
            inner = [edge for edge in accumulate(parts) if start < edge < stop]
        elif longest and not self._sizes.in_elements and format.divides_into_blocks:
            pieces = -(-(stop - start) // longest)
            inner = [start + (stop - start) * piece // pieces for piece in range(1, pieces)]
        if not inner and stop - start == size:
            yield Portion(path)
        elif self._sizes.in_elements and not format.has_row_groups:
            yield Portion(path, WHOLE, Pick(1, start, stop if stop < size else _WHOLE_TURN))
        elif format.takes_any_range(File(path)):
            for first, end in pairwise([start, *inner, stop]):
                yield Portion(path, Block(first, end if end < size else None))
        else:
            yield from _by_fractions(path, format.blocks(File(path)), start, stop, size)


def _by_fractions(path: str, blocks: Sequence[Block], start: int, stop: int, size: int) -> Iterator[Portion]:
    """Yields the portions for a range of a file that can be read only in whole blocks.

    If two shares overlap one block, such as a compressed file, both read it and each picks its own elements.
    """
    low, high = (offset * len(blocks) * _WHOLE_TURN // size for offset in (start, stop))
    for number in range(low // _WHOLE_TURN, -(-high // _WHOLE_TURN)):
        first = number * _WHOLE_TURN
        pick = Pick(_GOLDEN, max(low - first, 0), min(high - first, _WHOLE_TURN))
        yield Portion(path, blocks[number], None if pick.high - pick.low == _WHOLE_TURN else pick)
