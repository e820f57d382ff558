"""WebDataset shards: tar archives in which neighbouring files that share a name up to its first dot are a sample."""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.errors import DataLossError
from feedline.failures import is_skippable
from feedline.formats import indexing
from feedline.formats.protocol import PlacedChunk
from feedline.formats.stream import BLOCK_BYTES, Stream
from feedline.formats.streamed import Records, StreamedFormat
from feedline.formats.tar.links import Links, headers_of, open_archive
from feedline.formats.tar.members import Link, Members, TarError
from feedline.formats.tar.samples import Keys, Repeated, Sample, samples
from feedline.storage import buffering
from feedline.storage.failures import reading, unreadable
from feedline.storage.file import File
from feedline.storage.files import is_remote

_SEARCHED_BYTES = 64 << 10


@tagged("tar")
@dataclass(frozen=True)
class TarFormat(StreamedFormat):
    """Samples as `{"__key__": str, extension: bytes}`. A place is a sample's offset and number."""

    kind: ClassVar[str] = "TarDataset"
    # Starting in the middle of a shard needs its index, and building that downloads a remote shard.
    divides_into_blocks = False
    read_cost: ClassVar[int] = 4

    def scan(self, path: str, place: Json, end: int | None) -> Generator[PlacedChunk | Exception, None, None]:
        offset, number = place or (0, 0)
        with open_archive(path) as stream:
            stream.end_at(end)
            stream.resume([offset, number])
            is_tar = offset > 0 or _has_magic(stream)
            members, links = Members(stream), Links(path, bool(stream.compression))
            order = _OrderCheck(self, stream)
            held: list[Sample] = []
            offsets, held_bytes = [offset], 0  # `offsets` has the start of each held sample and of the next.

            most_bytes = buffering.within(BLOCK_BYTES)

            def release(is_last: bool = False) -> Iterator[PlacedChunk]:
                nonlocal held, offsets, number, held_bytes, most_bytes
                order.check(is_last)
                block = PlacedChunk(Rows(held), partial(_place, tuple(offsets), number))
                held, offsets, number, held_bytes = [], offsets[-1:], number + len(held), 0
                if len(block.chunk):
                    yield block
                most_bytes = buffering.within(BLOCK_BYTES)

            try:
                for sample, start, is_ready in samples(members):
                    if order.keys:
                        order.keys.add(sample)
                    if not is_ready:
                        if fault := _complete(sample, links, path, number + len(held)):
                            yield from release()
                            yield fault
                            offsets, number = [members.start], number + 1
                            continue
                        held_bytes += sum(map(len, sample.values()))
                    held.append(sample)
                    offsets.append(members.start)
                    if (held_bytes := held_bytes + members.start - start) >= most_bytes:
                        yield from release()
            except (TarError, DataLossError) as error:
                yield from release(is_last=True)
                raise _damage(error, stream, members, number, is_tar) from None
            yield from release(is_last=True)

    def is_enterable(self, file: File) -> bool:
        if file.is_pipe:
            return False
        with open_archive(file.path) as stream:
            return stream.size is not None

    def index(self, file: File) -> Indices | None:
        with headers_of(file.path) as (stream, members):
            return None if stream.size is None else _bounds(stream, members)

    def count(self, file: File) -> int:
        with headers_of(file.path) as (stream, members):
            return len(_bounds(stream, members)) - 1

    def decode(self, records: Records) -> Chunk:
        rows = []
        for at, (data, offset) in enumerate(zip(records.data.rows(), records.starts.tolist())):
            try:
                ((sample, _, is_ready),) = samples(Members(data, offset))
            except (TarError, ValueError):
                raise records.misfit(at) from None
            if not is_ready:
                path = records.paths[records.files[at]]
                with reading():
                    fault = _complete(sample, Links(path, False), path, int(records.numbers[at]))
                if fault:
                    raise fault
            rows.append(sample)
        return Rows(rows)


class _OrderCheck:
    """Scans all the headers ahead, once, so that a sample whose files lie apart is never delivered in parts.

    The scan is cheap for an uncompressed local file. Any other file would be read twice, so it is scanned only if its
    samples look incomplete.
    """

    def __init__(self, format: TarFormat, stream: Stream) -> None:
        self._format, self._stream = format, stream
        self._sees_start = stream.offset == 0
        self._can_walk = not File(stream.path).is_pipe
        self.keys: Keys | None = Keys(stream.path)  # None once the whole file is known to be in order.

    def check(self, is_last: bool) -> None:
        if not (self.keys and self._can_walk) or (is_last and self._sees_start and not self._stream.is_part):
            return
        signs = self.keys.differ + self.keys.has_lone_file
        if self._stream.seeks_cheaply or signs > (is_remote(self._stream.path) and self._sees_start):
            self._can_walk = False
            try:
                indexing.count(self._format, [self._stream.path])
            except DataLossError:  # The reader reports the damage later, after the samples before it.
                return
            self.keys = None


def _bounds(stream: Stream, members: Members) -> Indices:
    bounds, keys = array("q"), Keys(stream.path)
    try:
        for sample, start, _ in samples(members, with_data=False):
            keys.add(sample)
            bounds.append(start)
    except (TarError, DataLossError) as error:
        is_tar = stream.offset > 0 or _has_magic(stream)
        raise _damage(error, stream, members, len(bounds), is_tar) from None
    bounds.append(members.start)
    return np.frombuffer(bounds, np.int64)


def _complete(sample: Sample, links: Links, path: str, number: int) -> Exception | None:
    """Puts content in place of links, or else returns what is wrong with the sample."""
    for extension, value in sample.items():
        if isinstance(value, Repeated):
            return ValueError(f"{path}: sample {number} has the file {value.name!r} twice. Rename one.")
        if isinstance(value, Link):
            if isinstance(content := links.follow(value), Exception):
                return content
            sample[extension] = content
    return None


def _damage(error: Exception, stream: Stream, members: Members, number: int, is_tar: bool) -> DataLossError:
    reason = error.reason if isinstance(error, DataLossError) else str(error)
    damage = DataLossError(reason, stream.path, members.start, number)
    return damage if is_skippable(error) and (is_tar or members.start or stream.is_broken) else unreadable(damage)


def _has_magic(stream: Stream) -> bool:
    """Whether any header near the start has tar's magic string. The first header alone may be the damaged one."""
    if stream.fill_block(512) and bytes(stream.data[257:262]) != b"ustar":
        stream.fill(_SEARCHED_BYTES)
    return any(bytes(stream.data[at : at + 5]) == b"ustar" for at in range(257, len(stream.data), 512))


def _place(offsets: tuple[int, ...], first: int, count: int) -> Json:
    return [offsets[count], first + count]
