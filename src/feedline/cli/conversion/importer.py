"""What converting and sizing need of a kind of file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from feedline.cli.conversion.encoder import Encoder
from feedline.cli.records.reading import Advance
from feedline.elements.chunk import Chunk
from feedline.storage import files

# Small enough that a sample holds many, and large enough to compress as the whole does.
PIECE_BYTES = 256 << 10

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class SourceOptions:
    """`reader` holds options by the names that `CsvDataset` gives them. Other kinds of file take a few of those."""

    kind: str | None = None
    raw: Sequence[str] = ()
    reader: Mapping[str, Any] = field(default_factory=dict)


class Piece(NamedTuple):
    """Consecutive rows. `weight` is in proportion to their size as records, as far as that is known unloaded."""

    rows: int
    weight: int
    load: Callable[[], Any]

    @classmethod
    def of(cls, content: Any, weight: int) -> Piece:
        return cls(len(content), weight, lambda: content)


class Source(ABC):
    kind: ClassVar[str]
    reader_options: ClassVar[frozenset[str]] = frozenset()
    reads_to_scan: ClassVar[bool] = True  # Whether listing the pieces reads their content.
    has_fixed_columns: ClassVar[bool] = True  # Whether the first piece shows every column of numbers.

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        self.paths = paths
        self.reader = options.reader
        self.encoder = Encoder(options.raw)

    @cached_property
    def sizes(self) -> list[int]:
        return [stat.size for stat in files.stat_all(self.paths)]

    def prepare(self, advance: Advance) -> None:  # noqa: B027
        """Learns whatever takes a pass of its own for all pieces to be encoded alike."""

    @abstractmethod
    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        """The pieces of some of `self.paths`. Each can be loaded only until the next is asked for."""

    @abstractmethod
    def encode(self, content: Any) -> list[bytes]:
        """The records for what a piece loaded."""


def split(chunk: Chunk) -> Iterator[Chunk]:
    step = max(1, len(chunk) * PIECE_BYTES // max(chunk.nbytes(), 1))
    return (chunk.slice(start, min(start + step, len(chunk))) for start in range(0, len(chunk), step))


def runs(items: Iterator[tuple[_Item, int]]) -> Iterator[tuple[list[_Item], int]]:
    """Gathers items, each given with its bytes, into runs of about `PIECE_BYTES`."""
    run, held = [], 0
    for item, size in items:
        run.append(item)
        held += size
        if held >= PIECE_BYTES:
            yield run, held
            run, held = [], 0
    if run:
        yield run, held
