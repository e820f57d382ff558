"""Reads the members of a tar stream (ustar, GNU and PAX).

It is several times faster than `tarfile`, and stricter about truncated archives.
"""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple
from zlib import adler32

from feedline.formats.stream import BLOCK_BYTES, Stream
from feedline.storage.failures import unreadable

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_REGULAR = frozenset(b"0\x007")
_WITHOUT_DATA = frozenset(b"123456")  # Links, devices, folders and pipes.
_FILE, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"012S"
_LONG_FIELDS = {ord("L"): b"path", ord("K"): b"linkpath"}
_DESCRIBES_NEXT = frozenset(b"xXLK")
_MATTERS = re.compile(rb" (?:path=|linkpath=|size=|GNU\.sparse\.)").search  # Most PAX headers hold only times.
_WORTH_SEEKING = 4 << 10
_ADLER_BASE = 65521


class TarError(Exception):
    """The stream is damaged."""


class Link(NamedTuple):
    """A member whose content is that of another. `start` is the offset of its first header."""

    start: int
    name: str
    target: str
    is_hard: bool


class Members:
    """Iterates over an archive's members. Call `next_name`, and then `data` or `skip`, for each member.

    `start` is the offset of the current member's first header. The source is a stream, or the bytes of whole members
    that lie at `offset` in their archive. With `seeking`, it reads the headers and seeks past most of the content.
    """

    def __init__(self, source: Stream | bytes, offset: int = 0, seeking: bool = False) -> None:
        self._stream = source if isinstance(source, Stream) else None
        self._data: bytes | memoryview = source.data if isinstance(source, Stream) else source
        self.start = self._base = source.offset if isinstance(source, Stream) else offset
        self._at = self.size = 0
        self.link: Link | None = None
        self._seeking = seeking
        # Used to size reads: the distance between two large files is likely to be the same as the last such distance.
        self._run_start, self._last_run = self.start, 0

    @property
    def offset(self) -> int:
        return self._base + self._at

    def next_name(self) -> str | None:
        """The name of the next regular file or link, or `None` at the end of an intact archive."""
        self.start = self._base + self._at
        extended: dict[bytes, bytes] = {}
        while True:
            if self._at + _BLOCK > len(self._data):
                if self._is_at_bound() and self.offset == self.start:
                    return None
                self._refill(_BLOCK, "a header or the end mark is due")
            at = self._at
            header, self._at = bytes(self._data[at : at + _BLOCK]), at + _BLOCK
            if header == _ZEROS:
                break
            kind = header[156]
            self.size = _checked_size(header)
            if kind in _DESCRIBES_NEXT:
                data = self.data()
                if kind in _LONG_FIELDS:
                    extended[_LONG_FIELDS[kind]] = data.partition(b"\0")[0]
                elif _MATTERS(data):
                    extended |= _pax_fields(data)
                continue
            if not extended and kind == _FILE and not header[345]:  # The fast path, for nearly every member.
                name = header[:100].partition(b"\0")[0]
                if name[-1:] != b"/":
                    self.link = None
                    return name.decode("utf-8", "surrogateescape")
            name = extended.get(b"path") or _name(header)
            if b"size" in extended:
                self.size = _digits(extended[b"size"], 10)
            if kind == _SPARSE or (extended and any(key.startswith(b"GNU.sparse.") for key in extended)):
                reason = f"{name!r} is stored as a sparse file. Pack the archive again without --sparse"
                raise unreadable(TarError(reason))
            if kind in _REGULAR and not name.endswith(b"/"):
                self.link = None
                return name.decode(errors="surrogateescape")
            if kind not in _WITHOUT_DATA:
                self.skip()
            elif kind in (_HARD_LINK, _SYMBOLIC_LINK) and (target := extended.get(b"linkpath") or _target(header)):
                self.size, self.link = 0, _link(self.start, name, target, kind == _HARD_LINK)
                return self.link.name
            self.start, extended = self.offset, {}
        self._check_end()
        if extended:
            raise TarError("the archive ends between a long name and its file")
        return None

    def data(self) -> bytes:
        size = self.size
        padded = size + -size % _BLOCK
        if self._at + padded > len(self._data):
            self._refill(padded, "more of a file is due")
        at = self._at
        self._at = at + padded
        return bytes(self._data[at : at + size])

    def skip(self) -> None:
        """Skips the current member's content. If it is truncated, reading the next header raises the error."""
        size = self.size
        padded = size + -size % _BLOCK
        if size >= _WORTH_SEEKING:
            offset = self._base + self._at
            self._last_run, self._run_start = offset - self._run_start, offset + padded
        self._at += padded

    def _is_at_bound(self) -> bool:
        """Whether the members that were asked for end here, before the end of their archive."""
        if self._stream is None:
            return self._at == len(self._data)
        return self._stream.is_part and self.offset == self._stream.size

    def _refill(self, count: int, due: str) -> None:
        stream, offset = self._stream, self._base + self._at
        if stream is None:
            raise TarError(f"the bytes end where {due}")
        if stream.size is None or offset + count <= stream.size:
            if self._seeking:
                ahead = abs(self._last_run - (offset - self._run_start))
                self._data = stream.read_at(offset, count if ahead <= count else max(count, min(ahead, BLOCK_BYTES)))
            else:
                self._data = stream.data if stream.move_to(offset) and stream.fill_block(count) else b""
            self._base, self._at = offset, 0
            if len(self._data) >= count:
                return
        raise TarError(stream.ended_early(f"the archive ends where {due}, or this is no tar file").reason)

    def _check_end(self) -> None:
        # A zeroed header looks like the end of the archive, so check that only zeros follow. Reading to the end also
        # makes a compressed stream verify its checksum.
        stream = self._stream
        if stream is None or stream.is_part:
            raise TarError("a header was wiped")
        stream.move_to(self.offset)
        while stream.fill_block(1):
            if stream.data.tobytes().count(0) < len(stream.data):
                raise TarError("data follows an end mark, so a header was wiped or archives were joined with cat")
            stream.move_to(stream.offset + len(stream.data))
        stream.check_end()


def starts_with_header(head: bytes) -> bool:
    try:
        _checked_size(head[:_BLOCK].ljust(_BLOCK, b"\1"))
    except TarError:
        return False
    return True


def plain_name(name: str) -> str:
    """Normalizes a name, so that a member and the links to it spell it the same way."""
    return posixpath.normpath(name).lstrip("/")


def _link(start: int, name: bytes, target: bytes, is_hard: bool) -> Link:
    path = target if is_hard else posixpath.join(posixpath.dirname(name), target)
    return Link(start, name.decode(errors="surrogateescape"), path.decode(errors="surrogateescape"), is_hard)


def _checked_size(header: bytes) -> int:
    """Verifies a header's checksum, and returns the size of its member."""
    field = header[148:156]
    stored, field_sum = _checksum(field)
    # The low half of Adler-32 is a fast sum of the bytes. The field itself counts as eight spaces.
    if ((adler32(header, 256) & 0xFFFF) - field_sum - stored) % _ADLER_BASE:
        # Some old programs summed the bytes as signed numbers.
        signed = sum(code - 256 * (code > 127) for code in header[:148] + header[156:])
        if stored != signed + 256:
            raise TarError("a header does not match its checksum, so it is damaged or this is no tar file")
    digits = header[124:135]
    if not header[135] and not digits.strip(b"01234567"):
        return int(digits, 8)
    return _number(header[124:136])


@lru_cache(1024)  # The headers of an archive are much alike.
def _checksum(field: bytes) -> tuple[int, int]:
    return _number(field), sum(field)


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, for what octal digits cannot hold.
        return int.from_bytes(field[1:])
    return _digits(field.partition(b"\0")[0].strip() or b"0", 8)


def _target(header: bytes) -> bytes:
    return header[157:257].partition(b"\0")[0]


def _digits(text: bytes, base: int) -> int:
    if not text.isdigit() or len(text) > 20 or max(text) >= ord("0") + base:
        raise TarError(f"a header has {text[:20]!r} for a number, so it is damaged or this is no tar file")
    return int(text, base)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    """Parses a PAX header. Each field is `LENGTH KEY=VALUE` and a line feed, and the length covers all of that."""
    fields, start = {}, 0
    while start < len(data) and data[start]:
        length = data[start : start + 21].partition(b" ")[0]
        end = start + _digits(length, 10)
        key, equals, value = data[start + len(length) + 1 : end].partition(b"=")
        if not equals or end > len(data) or not value.endswith(b"\n"):
            raise TarError("an extended header is damaged")
        fields[key], start = value[:-1], end
    return fields
