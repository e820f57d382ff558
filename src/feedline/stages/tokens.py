"""`TokenDataset`: windows of flat files of tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.pace import CHUNK_BYTES, LARGEST_CHUNK
from feedline.elements.ragged import Indices
from feedline.elements.spec import ArraySpec
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe
from feedline.stages.table import Table

if TYPE_CHECKING:
    from feedline.formats.tokens.windows import WindowTable


@tagged("token_windows")
class TokenWindows(Table):
    table: WindowTable
    reads_files = True

    def size(self, count_files: bool = False) -> int:
        return len(self.table)

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((self.table.length,), self.table.dtype)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(self.table.gather(indices), len(indices))

    def largest_chunk(self) -> int:
        return min(max(CHUNK_BYTES // (self.table.length * self.table.dtype.itemsize), 1), LARGEST_CHUNK)

    @property
    def rows_per_read(self) -> int:
        return 1

    def files(self) -> Sequence[str]:
        return [file.path for file in self.table.files]

    def described_arguments(self) -> dict[str, Any]:
        layouts = [(file.dtype.str, file.offset) for file in self.table.files]
        return {"length": self.table.length, "stride": self.table.stride, "layouts": layouts}
