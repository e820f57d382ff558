"""The rows of NumPy's arrays as Examples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from feedline.cli.conversion.encoder import Column
from feedline.cli.conversion.importer import PORTION_BYTES, Importer, Portion
from feedline.cli.records.reading import chunks
from feedline.elements.chunk import Chunk, Columns, concatenate
from feedline.elements.ragged import Array
from feedline.formats.protocol import Block
from feedline.storage.file import File


class ArrayImporter(Importer):
    def portions_to_sample(self, paths: Sequence[str]) -> Iterator[Portion]:
        for path in paths:
            if (bounds := self.format.index(File(path))) is None:
                yield from self.portions([path])
                continue
            rows = len(bounds) - 1
            step = max(1, rows * PORTION_BYTES // max(File(path).size, 1))
            for start in range(0, rows, step):
                count = min(step, rows - start)
                yield Portion(count, count, partial(self._load, path, Block(start, start + count)))

    def _load(self, path: str, block: Block) -> Chunk:
        return concatenate(list(chunks(self.format, path, block)))

    def encode(self, content: Columns) -> list[bytes]:
        arrays = content.tree.items()
        columns = {key: Column(values) for name, array in arrays for key, values in _fields(name, array)}
        for name, array in arrays:
            if array.dtype == "uint8" and array.ndim > 1 and name not in self.encoder.raw:
                self.encoder.note(f"{name!r} is uint8, which --raw {name!r} would store in less room than int64 does.")
        return self.encoder.encode(columns, len(content))


def _fields(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.names is None:
        yield name, array
    for field in array.dtype.names or ():
        yield from _fields(f"{name}.{field}", array[field])
