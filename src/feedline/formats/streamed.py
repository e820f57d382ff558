"""The base of formats whose elements lie one after another in a run of bytes."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Generator, Sequence
from typing import ClassVar, NamedTuple

from feedline.elements.chunk import Chunk, Columns
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.storage.failures import unreadable
from feedline.storage.file import File
from feedline.storage.remote import in_order

INFLATING_COST = 0.25  # The cost of decompressing one element, as a fraction of the cost of reading it.
BLOCK_BYTES = 16 << 20


class Records(NamedTuple):
    """The bytes of some elements, as the index bounds them. Element i is number `numbers[i]` of `paths[files[i]]`."""

    data: Columns
    paths: Sequence[str]
    files: Indices
    numbers: Indices
    starts: Indices

    def damage(self, at: int, reason: str) -> DataLossError:
        return DataLossError(reason, self.paths[self.files[at]], int(self.starts[at]), int(self.numbers[at]))

    def misfit(self, at: int) -> DataLossError:
        """Returns the error for an indexed range of bytes that does not hold exactly one element."""
        reason = "the file does not fit its index. If it was changed, start again, or run `feedline index` on it."
        return unreadable(self.damage(at, reason))


class StreamedFormat(ChunkedFormat):
    """A block is a range of bytes. A compressed file is one block. A place is a list that begins with an offset."""

    framed: ClassVar[bool] = False  # Its records are TFRecord frames, which are checked and stripped as they are read.

    @abstractmethod
    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        """Streams from the start or from a place, up to the end or to the offset `end`, where an element begins."""

    @abstractmethod
    def is_enterable(self, file: File) -> bool:
        """Whether reading can start at any offset. It cannot in a compressed file or a pipe."""

    def resume_cost(self, file: File, done: int) -> float:
        return 0 if self.is_enterable(file) else done * INFLATING_COST

    def check_lengths(self, records: Records, lengths: Indices) -> None:
        """Raises for a record that is past a limit, before it is read. `records` has no data yet."""

    def decode(self, records: Records) -> Chunk:
        """The elements that these bytes stand for. Raises if any is bad."""
        return records.data

    def place_at(self, file: File, offset: int) -> tuple[int, Json]:
        """The offset and the place of the first element that begins at or after `offset`, or else of the end."""
        return place_among(indexing.bounds_of(self, file), offset)

    def place_of(self, file: File, number: int) -> Json:
        """The place after so many elements of a file that has an index."""
        bounds = indexing.bounds_of(self, file)
        return self.place_at(file, int(bounds[min(number, len(bounds) - 1)]))[1]

    def takes_any_range(self, file: File) -> bool:
        return self.is_enterable(file)

    def blocks(self, file: File) -> Sequence[Block]:
        starts = range(0, file.size, BLOCK_BYTES)
        if len(starts) < 2 or not self.is_enterable(file):
            return [WHOLE]
        return list(map(Block, starts, [*starts[1:], None]))

    def read(self, file: File, block: Block = WHOLE) -> Generator[PlacedChunk | Exception, None, None]:
        if block.place is None:
            start, place = self.place_at(file, block.start) if block.start else (0, None)
        else:
            # A whole file may be compressed, so a place's offset is not a file offset. It only says that reading starts
            # past byte 0.
            start, place = 1 if block[:2] == WHOLE[:2] else block.place[0], block.place
        end = None if block.stop is None else self.place_at(file, block.stop)[0] if block.stop else 0
        if end is None or start < end:
            yield from in_order(self.scan(file.path, place, end), file.path, start, end)


def place_among(bounds: Indices | range, offset: int) -> tuple[int, Json]:
    number = min(bisect_left(bounds, offset), len(bounds) - 1)
    return int(bounds[number]), [int(bounds[number]), number]
