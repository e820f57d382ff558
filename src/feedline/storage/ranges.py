"""Reads one version of a remote file through range requests, whose size adapts to the access pattern."""

from __future__ import annotations

import errno
import io
import os
import re
import sys
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from feedline.failures import unskippable
from feedline.redaction import redacted
from feedline.storage import buffering
from feedline.storage.retries import error_for_status, retrying

READ_AHEAD = 16 << 20
LEAST_REQUEST = 256 << 10
HEAD_BYTES = 8192  # What `peek` shows.
END = sys.maxsize
# A read of this size that follows a seek is taken to be all that is wanted there.
_CHUNK_BYTES = 64 << 10
# Headers that lie this close together are cheaper to stream than to ask for one by one.
_HEADER_BYTES, _SHORT_HOP = 1024, 32 << 10
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)")


class Version(NamedTuple):
    size: int  # As stored, or -1 if the server does not tell.
    tag: str | None  # It changes with the content.
    encoding: str = ""


def read_ahead() -> int:
    """Returns how far to read ahead. It shrinks with the buffer allowance, but not so far that requests dominate."""
    return min(READ_AHEAD, max(buffering.allowance(), LEAST_REQUEST)) if buffering.is_reduced() else READ_AHEAD


def check_unchanged(url: str, before: Version, now: Version) -> None:
    # An answer to a range past the end may have no tag, and one answer may tell a size that another does not.
    resized = now.size != before.size and min(now.size, before.size) >= 0
    if resized or (now.tag and now.tag != before.tag) or (now.tag and now.encoding != before.encoding):
        error = OSError(f"{url} changed while it was being read. Start again once nothing writes to it.")
        raise unskippable(error, "a file changed while it was being read")


def range_header(start: int, end: int) -> str:
    return f"bytes={start}-{'' if end == END else end - 1}"


def interpret(url: str, status: int, headers: Mapping[str, str], start: int) -> tuple[int, Version]:
    """Parses the response to a range request from `start`. Returns its body's offset and the file's version."""
    tag, encoding = headers.get("etag") or headers.get("last-modified"), headers.get("content-encoding", "")
    if status == 200:  # The server ignores ranges.
        return 0, Version(int(headers.get("content-length", -1)), tag, encoding)
    content_range = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    size = int(content_range[2]) if content_range and content_range[2] != "*" else -1
    if status == 416:
        return start, Version(size, None) if start else Version(0, tag)
    if status != 206:
        raise error_for_status(url, status, headers)
    if not (content_range and content_range[1] and int(content_range[1]) <= start):
        raise OSError(f"{url}: the server sent another range than the one asked for, from byte {start}")
    return int(content_range[1]), Version(size, tag, encoding)


class RemoteFile(io.RawIOBase):
    """One version of a file. A subclass fetches it piece by piece.

    `expected` is a range that is known to be read in order. Elsewhere a read after a seek fetches no more than it
    asks for, and sequential reads from there fetch as much ahead as has been read so far, up to `read_ahead()`.
    """

    def __init__(self, url: str, expected: range) -> None:
        self.url, self.name, self.expected = url, redacted(url), expected
        self.version = Version(-1, None)
        self.is_seeking = False  # Whether the current read is a random access, with no read-ahead.
        self._is_open = False
        self._offset = self._piece_offset = 0
        self._piece = memoryview(b"")
        self._run = range(0)  # What has been read since the last far seek.
        self._goal = 0  # Where a request for the current read is to end.
        self._needed = 0  # Where the current read ends.

    @abstractmethod
    def _fetch(self, offset: int, end: int) -> tuple[int, bytes]:
        """Returns a start offset and bytes from there that include `offset`. They are empty only at the file's end.

        A new request asks for nothing past `end`. After a failure this can be called again.
        """

    def _piece_end(self, offset: int, end: int) -> int:
        """Returns where a request should end if its whole response is kept in memory."""
        return min(end, offset + READ_AHEAD, max(offset + read_ahead(), self._needed))

    def begin(self) -> None:
        """Makes the first request, which tells the version."""
        self._load(0, self.expected.stop if 0 in self.expected else HEAD_BYTES)

    def verify(self) -> None:
        """Raises if a change has gone unnoticed so far."""

    def _saw(self, version: Version) -> None:
        if self._is_open:
            check_unchanged(self.url, self.version, version)
        else:
            self.version, self._is_open = version, True

    @property
    def size(self) -> int:
        return self.version.size

    def measure(self) -> None:
        """Finds the size, if that can be done by reading."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self.size < 0:
            raise io.UnsupportedOperation(f"The server does not tell the size of {self.name}")
        offset += (0, self._offset, self.size)[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start", self.name)
        self._offset = offset
        return offset

    def announce(self, start: int, count: int, sought: bool) -> None:
        """Plans the read-ahead for a whole read, which the buffer above this file may pass down in parts."""
        gap, end = start - self._run.stop, min(start + count, END)
        hops = count <= _HEADER_BYTES and 0 < gap <= _SHORT_HOP
        goes_on = hops or (self._run.start <= start and gap <= 0 and not (sought and count >= _CHUNK_BYTES))
        ahead = min(max(start - self._run.start, HEAD_BYTES), read_ahead()) if goes_on else 0
        self._needed = end
        self._run = range(self._run.start if goes_on else start, end)
        self._goal, self.is_seeking = max(end, start + ahead), not goes_on and start not in self.expected

    def _load(self, offset: int, end: int) -> None:
        start, data = retrying(self.url, partial(self._fetch, offset, end))
        self._piece, self._piece_offset = memoryview(data), start

    def _holds(self, offset: int) -> bool:
        return 0 <= offset - self._piece_offset < len(self._piece)

    def _bytes_at(self, offset: int, end: int) -> memoryview:
        if not self._holds(offset):
            if 0 <= self.size <= offset:
                return memoryview(b"")
            self._load(offset, self.expected.stop if offset in self.expected else end)
        return self._piece[offset - self._piece_offset :]

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, but makes no request for bytes past the announced read."""
        out, start = memoryview(buffer).cast("B"), self._offset
        if start not in self._run:
            self.announce(start, len(out), False)
        at, stop = start, start + len(out)
        while at < stop and (at < self._run.stop or self._holds(at)):
            if not (part := self._bytes_at(at, self._goal)[: stop - at]):
                break
            out[at - start : at - start + len(part)] = part
            at += len(part)
        self._offset = at
        return at - start

    def readall(self) -> bytes:
        return self.read_range(self._offset, END)

    def read_range(self, start: int, end: int) -> bytes:
        content, at, self._needed = io.BytesIO(), start, end
        while at < end and (part := self._bytes_at(at, end)[: end - at]):
            at += content.write(part)
        self._offset = at
        return content.getvalue()


class RemoteReader(io.BufferedReader):
    """A buffered reader that announces each whole read to the file.

    The buffer splits one read into several, which the file would otherwise mistake for sequential reading.
    """

    raw: RemoteFile

    def __init__(self, raw: RemoteFile) -> None:
        super().__init__(raw, HEAD_BYTES)
        self._sought = False

    def _announce(self, count: int) -> None:
        self.raw.announce(self.tell(), count, self._sought)
        self._sought = False

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            self.raw.measure()
        self._sought = True
        return super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        self._announce(END if size is None or size < 0 else size)
        return super().read(size)

    def readinto(self, buffer: Any, /) -> int:
        self._announce(memoryview(buffer).nbytes)
        return super().readinto(buffer)

    def __exit__(self, kind: Any, *details: Any) -> None:
        try:
            if kind is None:
                self.raw.verify()
        finally:
            self.close()
