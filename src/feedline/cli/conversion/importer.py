"""What converting and sizing need for a kind of file, beyond its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from feedline.cli.conversion.encoder import Encoder
from feedline.cli.inputs import Input
from feedline.cli.records.reading import Advance, chunks
from feedline.elements.chunk import Chunk
from feedline.formats.protocol import ChunkedFormat
from feedline.storage import files

# A portion is small enough that a sample holds many, and large enough to compress like the whole input.
PORTION_BYTES = 256 << 10


class Portion(NamedTuple):
    """Consecutive elements. `weight` is proportional to their size as records, as estimated without loading them."""

    rows: int
    weight: int
    load: Callable[[], Any]

    @classmethod
    def of(cls, content: Any, rows: int, weight: int) -> Portion:
        return cls(rows, weight, lambda: content)


class Importer(ABC):
    """Turns the elements of an input into records. The columns named in `raw` are stored as their own bytes."""

    reads_to_sample: ClassVar[bool] = True  # Whether `portions_to_sample` reads the content of all that it lists.
    has_fixed_columns: ClassVar[bool] = True  # Whether the first portion shows every column of numbers.

    def __init__(self, input: Input, raw: Sequence[str] = ()) -> None:
        self.input, self.paths = input, input.paths
        self.encoder = Encoder(raw)
        self.format = self.settled_format()

    @cached_property
    def sizes(self) -> list[int]:
        return [stat.size for stat in files.stat_all(self.paths)]

    def settled_format(self) -> ChunkedFormat:
        return self.input.resolved_format()

    def prepare(self, advance: Advance) -> None:  # noqa: B027
        """Reads the input once beforehand, if that is needed to encode all portions consistently."""

    def portions(self, paths: Sequence[str]) -> Iterator[Portion]:
        """The elements of some of `self.paths`, in order."""
        for path in paths:
            for chunk in chunks(self.format, path):
                yield from (Portion.of(part, len(part), self.weight(part)) for _, part in split(chunk))

    def portions_to_sample(self, paths: Sequence[str]) -> Iterator[Portion]:
        """Like `portions`, for a caller that loads only a few of them."""
        return self.portions(paths)

    def weight(self, chunk: Chunk) -> int:
        return len(chunk)

    @abstractmethod
    def encode(self, content: Any) -> list[bytes]:
        """The records for what a portion loaded."""


def split(chunk: Chunk) -> Iterator[tuple[int, Chunk]]:
    """Parts of about `PORTION_BYTES`, each with where it starts."""
    step = max(1, len(chunk) * PORTION_BYTES // max(chunk.nbytes(), 1))
    return ((start, chunk.slice(start, min(start + step, len(chunk)))) for start in range(0, len(chunk), step))
