"""Walks the files in a tar stream (ustar, GNU and PAX), several times faster than `tarfile` and stricter about cuts."""

from __future__ import annotations

from feedline.formats.stream import Stream
from feedline.storage.failures import unreadable

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_REGULAR = frozenset(b"0\x007")
_WITHOUT_DATA = frozenset(b"123456")  # Links, devices, folders and pipes.
_LONG_NAME, _SPARSE = b"LS"
_PAX = frozenset(b"xX")
_DESCRIBES_NEXT = _PAX | frozenset(b"LK")


class TarError(Exception):
    """The stream is damaged."""


class Members:
    """Call `next_name`, then `data`, in turn. `start` is the offset of the current member's first header."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.start = stream.offset
        self._size = 0

    def next_name(self) -> str | None:
        """The name of the next regular file, or `None` at the sound end of the archive."""
        self.start = self._stream.offset
        extended: dict[bytes, bytes] = {}
        while (header := self._take(_BLOCK, _BLOCK, "a header or the end mark is due")) != _ZEROS:
            _verify(header)
            kind = header[156]
            self._size = _number(header[124:136])
            if kind in _DESCRIBES_NEXT:
                data = self.data()
                extended |= _pax_fields(data) if kind in _PAX else {}
                if kind == _LONG_NAME:
                    extended[b"path"] = data.partition(b"\0")[0]
                continue
            name = extended.get(b"path") or _name(header)
            if b"size" in extended:
                self._size = _digits(extended[b"size"], 10)
            if kind == _SPARSE or (extended and any(key.startswith(b"GNU.sparse.") for key in extended)):
                reason = f"{name!r} is stored as a sparse file. Pack the archive again without --sparse"
                raise unreadable(TarError(reason))
            if kind in _REGULAR and not name.endswith(b"/"):
                return name.decode(errors="surrogateescape")
            if kind not in _WITHOUT_DATA:
                self.data()
            self.start, extended = self._stream.offset, {}
        self._check_end()
        if extended:
            raise TarError("the archive ends between a long name and its file")
        return None

    def data(self) -> bytes:
        return self._take(self._size, self._size + -self._size % _BLOCK, "more of a file is due")

    def _take(self, size: int, padded: int, due: str) -> bytes:
        stream = self._stream
        if len(stream.data) < padded and not stream.fill_block(padded):
            raise TarError(stream.ended_early(f"the archive ends where {due}, or this is no tar file").reason)
        data = stream.data[:size].tobytes()
        stream.move_to(stream.offset + padded)
        return data

    def _check_end(self) -> None:
        # A header that was wiped looks like the end. Reading on also makes GZIP check its sum.
        while self._stream.fill_block(1):
            size = len(self._stream.data)
            if self._take(size, size, "").count(0) < size:
                raise TarError("data follows an end mark, so a header was wiped or archives were joined with cat")
        self._stream.check_end()


def _verify(header: bytes) -> None:
    field = header[148:156]
    # The field counts as spaces. Some old programs summed signed bytes.
    total = sum(header.translate(None, b"\0")) - sum(field) + 8 * ord(" ")
    stored = _number(field)
    if stored != total and stored != total - 256 * sum(code > 127 for code in header):
        raise TarError("a header does not match its checksum, so it is damaged or this is no tar file")


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, for what octal digits cannot hold.
        return int.from_bytes(field[1:])
    return _digits(field.partition(b"\0")[0].strip() or b"0", 8)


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
    """Each field is `LENGTH KEY=VALUE` and a line feed, where the length counts all of that."""
    fields, start = {}, 0
    while start < len(data) and data[start]:
        length = data[start : start + 21].partition(b" ")[0]
        end = start + _digits(length, 10)
        key, equals, value = data[start + len(length) + 1 : end].partition(b"=")
        if not equals or end > len(data) or not value.endswith(b"\n"):
            raise TarError("an extended header is damaged")
        fields[key], start = value[:-1], end
    return fields
