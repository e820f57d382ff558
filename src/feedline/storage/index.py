"""Keeps indexes: in the user's cache folder, and beside the data. docs/stored-formats.md has the layout."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feedline._native import framing
from feedline.elements.ragged import Indices
from feedline.failures import unskippable
from feedline.storage import reads, remote
from feedline.storage.files import FileStat, is_remote, read_file, read_range, stat, user_cache_folder
from feedline.storage.publishing import publishing

VERSION = 2
_MAGIC = b"FLINDEX\0"
# Magic, version, checksum of all that follows, digest of the file's path, size and time, number of records.
_HEADER = struct.Struct("<8sII32sQ")
# From version 2 on, the digests of samples of the file, and of its size and time, follow.
_DIGESTS = struct.Struct("<32s32s")
_CHECKED_FROM = 16
_SAMPLE_BYTES, _WHOLE_BYTES = 4096, 64 << 10
_MOST_REMEMBERED = 200_000


class Index(NamedTuple):
    records: int
    bounds: Indices | range | None  # Where each record starts and the last one ends.


class Summary(NamedTuple):
    records: int
    has_bounds: bool
    stat: FileStat


Builder = Callable[[], Index]

# Summaries are keyed by a file's identity and samples. A whole index stays in memory only if it could not be stored.
_summaries: dict[bytes, Summary] = {}
_unstored: dict[str, tuple[bytes, Index]] = {}


def _digest(data: bytes) -> bytes:
    from hashlib import sha256

    return sha256(data).digest()


class _Subject:
    """The current version of a file to index. `name` identifies the format and options that it is read with."""

    def __init__(self, path: str, name: str, known: FileStat | None = None) -> None:
        self.path, self._name, self.stat = path, name, known or stat(path)
        place = os.fsencode(f"{name}\0{remote.lasting_name(path) if is_remote(path) else os.path.realpath(path)}")
        # A copy that keeps the size and time has the same stamp.
        self.stamp = _digest(f"{self.stat.size}\0{self.stat.modified}".encode())
        self.identity = _digest(place + f"\0{self.stat.size}\0{self.stat.modified}".encode())
        self.cached = str(user_cache_folder() / "index" / f"{_digest(place).hex()}.index")
        # A pipe has no content to index, and some servers report no size or tag that would reveal a change.
        self.has_size = self.stat.size >= 0 and (is_remote(path) or os.path.isfile(path))
        self.has_version = self.has_size and self.stat.modified is not None

    @cached_property
    def samples(self) -> bytes:
        size = self.stat.size
        starts, length = ((0,), size) if size <= _WHOLE_BYTES else ((0, size // 2, size - _SAMPLE_BYTES), _SAMPLE_BYTES)
        parts = [read_range(self.path, start, start + length) for start in starts if length]
        return _digest(b"".join([f"{self._name}\0{size}\0".encode(errors="replace"), *parts]))

    @property
    def local_samples(self) -> bytes:
        """The digest of samples of a local file, whose modification time can be set at will.

        It is zeros for a remote file, since the server's tag is enough and samples would cost requests.
        """
        return bytes(32) if is_remote(self.path) else self.samples

    @property
    def key(self) -> bytes:
        return self.identity + self.local_samples

    @property
    def beside(self) -> str:
        """The path of the index next to the data file. The leading dot hides it from globs."""
        folder, slash, file = self.path.rpartition("/")
        return f"{folder}{slash}.{file}.{_digest(os.fsencode(self._name)).hex()[:8]}.index"

    def find(self) -> Index | None:
        if not self.has_size:
            return None
        if self.has_version:
            if (held := _unstored.get(self.cached)) and held[0] == self.key:
                return held[1]
            file = _read(self.cached)
            if file and file.identity == self.identity and file.samples in (None, self.local_samples):
                return file.found
        # A signed URL gives access to the data file only, and not to an index beside it.
        file = None if remote.is_http(self.path) and "?" in self.path else _read(self.beside)
        if file and file.samples is not None:
            in_place = file.identity == self.identity and self.has_version and is_remote(self.path)
            # A web server makes up its own tags, and nobody can index a file there.
            same_version = (file.stamp == self.stamp and self.has_version) or remote.is_http(self.path)
            if in_place or (same_version and file.samples == self.samples):
                if is_remote(self.path):
                    self.keep(file.found)
                return file.found
        return None

    def keep(self, found: Index) -> None:
        if not self.has_version or isinstance(found.bounds, range) or stat(self.path) != self.stat:
            return
        try:
            self.write(self.cached, found, self.local_samples)
        except OSError:  # The cache folder only saves time, so failing to write there is not an error.
            _unstored[self.cached] = self.key, found

    def write(self, target: str, found: Index, samples: bytes) -> None:
        bounds = b"" if found.bounds is None else np.asarray(found.bounds, np.int64).data
        digests = _DIGESTS.pack(samples, self.stamp)
        described = _HEADER.pack(_MAGIC, VERSION, 0, self.identity, found.records)[_CHECKED_FROM:] + digests
        checksum = framing.crc32c(bounds, framing.crc32c(described))
        with publishing(target) as file:
            file.write(_HEADER.pack(_MAGIC, VERSION, checksum, self.identity, found.records) + digests)
            file.write(bounds)

    def find_or_build(self, build: Builder) -> Index:
        found = self.find()
        if found is None:
            self.keep(found := build())
        return found


class _IndexFile(NamedTuple):
    found: Index
    identity: bytes
    samples: bytes | None
    stamp: bytes | None


def _content(path: str) -> bytes:
    if is_remote(path):
        return remote.read_small(path)
    return read_file(path) if os.path.exists(path) else b""


def _read(path: str) -> _IndexFile | None:
    try:
        with reads.recording(None):  # Reading an index must not count as a dependency of a cache.
            content = memoryview(_content(path))
        magic, version, checksum, identity, records = _HEADER.unpack_from(content)
        samples, stamp = _DIGESTS.unpack_from(content, _HEADER.size) if version > 1 else (None, None)
    except (OSError, struct.error):
        return None
    bounds = content[_HEADER.size + _DIGESTS.size * (version > 1) :]
    sound = magic == _MAGIC and 1 <= version <= VERSION and len(bounds) in (0, 8 * (records + 1))
    if not sound or checksum != framing.crc32c(content[_CHECKED_FROM:]):
        return None
    return _IndexFile(Index(records, np.frombuffer(bounds, np.int64) if bounds else None), identity, samples, stamp)


def _check_unchanged(path: str, before: FileStat, now: FileStat) -> None:
    if before != now:
        error = OSError(f"{path} changed while it was being read. Start again once nothing writes to it.")
        raise unskippable(error, "a file changed while it was being read")


def content_key(path: str) -> bytes | None:
    """Returns a key that is the same while the file is unchanged, or `None` if a change could not be detected."""
    subject = _Subject(path, "")
    return subject.key if subject.has_version else None


def summary(path: str, name: str | None, build: Builder, listed: FileStat | None = None) -> Summary:
    """Returns the summary of a file's index, and builds the index if needed.

    `name` identifies the way in which the file is read. Without a name, the index is built and not stored.
    """
    subject = _Subject(path, name or "", listed)
    key = subject.key if name is not None and subject.has_version else None
    known = _summaries.get(key) if key else None
    if known is None:
        found = build() if name is None else subject.find_or_build(build)
        known = Summary(found.records, found.bounds is not None, subject.stat)
        if key and (is_remote(path) or stat(path) == subject.stat):
            if len(_summaries) >= _MOST_REMEMBERED:
                _summaries.clear()
            _summaries[key] = known
    return known


def load(path: str, name: str | None, build: Builder, expected: FileStat | None = None) -> Index:
    subject = _Subject(path, name or "")
    _check_unchanged(path, expected or subject.stat, subject.stat)
    return build() if name is None else subject.find_or_build(build)


def find(path: str, name: str | None) -> Index | None:
    """The index, if a valid one is stored."""
    return None if name is None else _Subject(path, name).find()


def publish(path: str, name: str, build: Builder) -> tuple[str, Index]:
    """Builds an index and writes it beside the file, for every host to use."""
    subject = _Subject(path, name)
    if is_remote(path):
        remote.check_writable(path)
    found, samples = build(), subject.samples
    _check_unchanged(path, subject.stat, stat(path))
    # Evenly spaced records need no offsets, and are found faster than an index is read.
    if isinstance(found.bounds, range):
        return "", found
    subject.write(subject.beside, found, samples)
    return subject.beside, found
