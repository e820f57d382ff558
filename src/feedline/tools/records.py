"""Reading files a batch at a time, with word of the progress."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from feedline._native import framing
from feedline.elements.chunk import Chunk
from feedline.formats.protocol import WHOLE, ChunkedFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage import files
from feedline.storage.detection import by_magic_number
from feedline.storage.file import File
from feedline.storage.patterns import expand
from feedline.tools.errors import UsageError

# Called with the number of records just done.
Advance = Callable[[int], None]
Batches = Iterable[list[bytes]]


def unwatched(records: int) -> None:
    """The `Advance` of work that nobody watches."""


def framed_bytes(records: list[bytes]) -> int:
    """The size of these records in a plain file."""
    return sum(map(len, records)) + framing.OVERHEAD * len(records)


def chunks(file_format: ChunkedFormat, path: str) -> Iterator[Chunk]:
    """The elements of a file. Its first fault is raised."""
    for block in file_format.read(File(path), WHOLE):
        if isinstance(block, Exception):
            raise block
        yield block.chunk


def read_batches(paths: Sequence[str], advance: Advance = unwatched) -> Iterator[list[bytes]]:
    for path in paths:
        for chunk in chunks(TFRecordFormat(), path):
            yield chunk.rows()
            advance(len(chunk))


def read_some(paths: Sequence[str], skip: int, count: int) -> list[bytes]:
    return list(islice(chain.from_iterable(read_batches(paths)), skip, skip + count))


def rereadable(patterns: Sequence[str]) -> list[str]:
    """The files of these patterns, for work that opens each more than once."""
    paths = expand(patterns)
    for path in paths:
        if not files.is_remote(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is a pipe or a device, and this command reads its input twice. Save it first.")
    return paths


def compression_of(path: str) -> str:
    """The name "GZIP", "ZLIB" or "none" for a TFRecord file."""
    with files.open_binary(path) as file:
        head = file.read(framing.HEADER_BYTES)
    return "none" if framing.announced_length(head) is not None else by_magic_number(head) or "none"
