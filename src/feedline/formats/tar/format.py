"""WebDataset shards: tar archives in which neighbouring files that share a name up to its first dot are a sample."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import BLOCK_BYTES, Stream, open_stream
from feedline.formats.streamed import StreamedFormat
from feedline.formats.tar.members import Members, TarError
from feedline.storage.detection import by_magic_number
from feedline.storage.failures import unreadable
from feedline.storage.file import File

# WebDataset's rule, oddities included: `d/._a.jpg`, as macOS adds, has the key `d/`.
_KEY_AND_EXTENSION = re.compile(r"(?!__[^/]*__(?:/|$))((?:.*/)?[^.]+)\.([^/]*)$")

Sample = dict[str, Any]


@tagged("tar")
@dataclass(frozen=True)
class TarFormat(StreamedFormat):
    """Samples as `{"__key__": str, extension: bytes}`. A place is a sample's offset and number."""

    kind: ClassVar[str] = "TarDataset"

    def is_enterable(self, file: File) -> bool:
        return False

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        offset, number = place or (0, 0)
        held: list[Sample] = []
        offsets = [offset]  # Of the samples held, and of the one after them.

        def release() -> Iterator[PlacedChunk]:
            nonlocal held, offsets, number
            block = PlacedChunk(Rows(held), partial(_place, tuple(offsets), number))
            held, offsets, number = [], offsets[-1:], number + len(held)
            if len(block.chunk):
                yield block

        # A name such as "x^2.jpg" can begin as ZLIB does.
        with open_stream(path, None, lambda head: by_magic_number(head) == "ZLIB") as stream:
            stream.resume([offset, number])
            known = offset > 0 or _has_magic(stream)
            members = Members(stream)
            try:
                for sample, repeated in _samples(members):
                    if repeated:
                        yield from release()
                        yield ValueError(f"{path}: sample {number} has the file {repeated!r} twice. Rename one.")
                        offsets, number = [members.start], number + 1
                        continue
                    held.append(sample)
                    offsets.append(members.start)
                    if offsets[-1] - offsets[0] >= BLOCK_BYTES:
                        yield from release()
            except (TarError, DataLossError) as error:
                yield from release()
                reason = error.reason if isinstance(error, DataLossError) else str(error)
                damage = DataLossError(reason, path, members.start, number)
                raise (damage if known or members.start or stream.is_broken else unreadable(damage)) from None
            yield from release()


def _has_magic(stream: Stream) -> bool:
    """Whether any header near the start has tar's mark. The first may be the damaged one."""
    stream.fill_block(1)
    return any(bytes(stream.data[at : at + 5]) == b"ustar" for at in range(257, len(stream.data), 512))


def _place(offsets: tuple[int, ...], first: int, count: int) -> Json:
    return [offsets[count], first + count]


def _samples(members: Members) -> Iterator[tuple[Sample, str | None]]:
    """Each sample, with a name that it has twice, if any. Only the next name or the end shows that one is whole."""
    sample: Sample = {}
    repeated = None
    while (name := members.next_name()) is not None:
        parts = _KEY_AND_EXTENSION.match(name)
        if not parts:
            members.data()
            continue
        key, extension = parts[1], parts[2].lower()
        if not sample or key != sample["__key__"]:
            if sample:
                yield sample, repeated
            sample, repeated = {"__key__": key}, None
        data = members.data()
        if extension in sample:
            repeated = name
        else:
            sample[extension] = data
    if sample:
        yield sample, repeated
