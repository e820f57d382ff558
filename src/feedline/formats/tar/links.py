"""Finds the content that a link in a tar archive stands for."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache

import numpy as np

from feedline.elements.ragged import Indices
from feedline.errors import DataLossError
from feedline.formats.stream import Stream, open_stream
from feedline.formats.tar.members import Link, Members, TarError, plain_name, starts_with_header
from feedline.storage import buffering
from feedline.storage import index as stored
from feedline.storage.failures import unreadable
from feedline.storage.file import File
from feedline.storage.files import FileStat, read_range, stat

# At most this many bytes of linked files are held. A compressed archive is read again for each such batch.
MOST_HELD_BYTES = 64 << 20
_MOST_HOPS = 40
_ADVICE = "Pack the shard again with `tar --dereference --hard-dereference`."


def open_archive(path: str) -> AbstractContextManager[Stream]:
    return open_stream(path, None, starts_with_header)


@contextmanager
def headers_of(path: str) -> Iterator[tuple[Stream, Members]]:
    """Opens an archive to read only its headers, seeking past the files' content where that is cheap."""
    with open_archive(path) as stream:
        yield stream, Members(stream, seeking=stream.seeks_cheaply)


class Links:
    """The links of one archive. Nothing is read until one is followed."""

    def __init__(self, path: str, is_compressed: bool) -> None:
        self._path, self._is_compressed = path, is_compressed
        self._table: Indices | None = None
        self._held: dict[tuple[int, int], bytes] = {}

    def follow(self, link: Link) -> bytes | Exception:
        """The content, or the error of a link that leads to no file in the archive."""
        if self._table is None:
            if File(self._path).is_pipe:
                reason = f"{self._path}: {link.name!r} is a link, which cannot be followed in a pipe. {_ADVICE}"
                raise unreadable(ValueError(reason))
            self._table = _table_of(self._path, stat(self._path))
        at = int(self._table[0].searchsorted(link.start))
        if at < self._table.shape[1] and self._table[0, at] == link.start:
            offset, size = self._table[1:, at].tolist()
            if not self._is_compressed:
                content = read_range(self._path, offset, offset + size) if size else b""
            else:
                if (offset, size) not in self._held:
                    self._hold(self._table[1:, at:])
                content = self._held[offset, size]
            if len(content) == size:
                return content
        return ValueError(f"{self._path}: {link.name!r} links to {link.target!r}, which is no file in it. {_ADVICE}")

    def _hold(self, targets: Indices) -> None:
        """Reads the files that the next links need, in one pass."""
        wanted: set[tuple[int, int]] = set()
        room = min(MOST_HELD_BYTES, 16 * buffering.allowance())
        for offset, size in zip(map(int, targets[0]), map(int, targets[1])):
            if (offset, size) not in wanted:
                if (room := room - size - 256) < 0 and wanted:
                    break
                wanted.add((offset, size))
        self._held = {}
        with open_archive(self._path) as stream:
            for offset, size in sorted(wanted):
                is_whole = stream.move_to(offset) and stream.fill(size)
                self._held[offset, size] = stream.data[:size].tobytes() if is_whole else b""


@lru_cache(64)
def _table_of(path: str, version: FileStat) -> Indices:
    """Returns three rows: each link's offset, and the offset and size of its content. It is stored like an index."""

    def build() -> stored.Index:
        numbers = np.append(np.array(_find_targets(path), np.int64).T, 0).astype(np.int64)
        return stored.Index(len(numbers) - 1, numbers)

    return np.asarray(stored.load(path, "tar links 1", build, version).bounds)[:-1].reshape(3, -1)


def _find_targets(path: str) -> list[tuple[int, int, int]]:
    links: dict[int, Link] = {}
    found = array("q")  # For each member: a hash of its name, its start, and the offset and size of its content.
    with headers_of(path) as (_, members), suppress(TarError, DataLossError):  # The reader reports any damage later.
        while (name := members.next_name()) is not None:
            found.extend((hash(plain_name(name)), members.start, members.offset, min(members.size, 2**62)))
            if members.link:
                links[members.start] = members.link
            members.skip()
    rows = np.frombuffer(found, np.int64).reshape(-1, 4)
    by_name: dict[int, list[list[int]]] = {}
    for name_hash, *place in rows[np.isin(rows[:, 0], [hash(plain_name(k.target)) for k in links.values()])].tolist():
        by_name.setdefault(name_hash, []).append(place)

    targets = []
    for first, link in links.items():
        for _hop in range(_MOST_HOPS):
            places = by_name.get(hash(plain_name(link.target)), [])
            # As in extraction, a hard link means the latest earlier file of that name, and a symbolic link the last.
            earlier = bisect_left(places, [link.start]) if link.is_hard else 0
            if not places:
                break
            start, offset, size = places[earlier - 1]
            if start not in links:
                targets.append((first, offset, size))
                break
            link = links[start]
    return targets
