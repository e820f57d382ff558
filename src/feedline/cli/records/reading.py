"""Reading files a batch at a time, and reporting the progress."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from feedline._native import framing
from feedline.cli.errors import UsageError
from feedline.elements.chunk import Chunk
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage import files
from feedline.storage.detection import by_magic_number
from feedline.storage.file import File

# Called with the number of records just done.
Advance = Callable[[int], None]
Batches = Iterable[list[bytes]]


def unwatched(records: int) -> None:
    """An `Advance` that ignores the progress."""


def framed_bytes(records: list[bytes]) -> int:
    """The size of these records in a plain file."""
    return sum(map(len, records)) + framing.OVERHEAD * len(records)


def chunks(file_format: ChunkedFormat, path: str, block: Block = WHOLE) -> Iterator[Chunk]:
    """The elements of a file. Its first fault is raised."""
    return (placed.chunk for placed in placed_chunks(file_format, path, block))


def placed_chunks(file_format: ChunkedFormat, path: str, block: Block = WHOLE) -> Iterator[PlacedChunk]:
    for part in file_format.read(File(path), block):
        if isinstance(part, Exception):
            raise part
        yield part


def read_batches(paths: Sequence[str], advance: Advance = unwatched) -> Iterator[list[bytes]]:
    for path in paths:
        for chunk in chunks(TFRecordFormat(), path):
            yield chunk.rows()
            advance(len(chunk))


def read_some(paths: Sequence[str], skip: int, count: int) -> list[bytes]:
    return list(islice(chain.from_iterable(read_batches(paths)), skip, skip + count))


def check_rereadable(paths: Sequence[str]) -> None:
    """Raises if a path is a pipe or a device, which cannot be read twice."""
    for path in paths:
        if not files.is_remote(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is a pipe or a device, and this command reads its input twice. Save it first.")


def compression_of(path: str) -> str:
    """The name "GZIP", "ZLIB" or "none" for a TFRecord file."""
    with files.open_binary(path) as file:
        head = file.read(framing.HEADER_BYTES)
    return "none" if framing.announced_length(head) is not None else by_magic_number(head) or "none"
