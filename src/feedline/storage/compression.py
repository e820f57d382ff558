"""Recognising and inflating GZIP and ZLIB."""

from __future__ import annotations

import codecs
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

# The `wbits` that selects each container in zlib and ISA-L.
WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}

_INPUT_BYTES = 256 << 10
_OUTPUT_BYTES = 1 << 20
# Deflate grows data at most 1032-fold, so this much input needs no limit on its output.
_SALVAGE_BYTES = 4096
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"\xfd7zXZ\x00": "XZ",
    b"PK\x03\x04": "ZIP",
    b"\x04\x22\x4d\x18": "LZ4",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}


class InflateError(Exception):
    """A compressed stream cannot be read any further."""


def compression_name(given: Any) -> str:
    """The spelling "GZIP", "ZLIB" or "" of a `compression_type` argument."""
    name = given.decode(errors="replace") if isinstance(given, bytes) else given
    if not isinstance(name, str) or name.upper() not in ("", "NONE", *WINDOW_BITS):
        raise ValueError(f'The compression must be "GZIP", "ZLIB", or "" for none, not {given!r}')
    return name.upper().removeprefix("NONE")


def by_magic_number(head: bytes) -> str:
    """The compression that a file's first bytes suggest, which may be one that cannot be read, or ""."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    # Deflate with a window of at most 32 KB, no preset dictionary, and the header's own check.
    if len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    return next((name for magic, name in _OTHER_FORMATS.items() if head.startswith(magic)), "")


def is_utf8(head: bytes) -> bool:
    """Whether these bytes, which may end within a character, are UTF-8."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def is_text(head: bytes) -> bool:
    return is_utf8(head) and b"\0" not in head


def inflates(head: bytes) -> bool:
    """Whether these first bytes of a file are surely GZIP or ZLIB, and not data that starts like them."""
    compression = by_magic_number(head)
    if compression != "ZLIB":
        return compression == "GZIP"
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(head[:_SALVAGE_BYTES])
    except zlib.error:
        return False
    return inflater.eof or len(head) >= _SALVAGE_BYTES


def inflate(file: BinaryIO, compression: str) -> Iterator[bytes]:
    """The content of all members, in pieces of bounded size. Every byte before a fault is yielded."""
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if compression == "GZIP" else igzip_lib.DECOMP_ZLIB
    pending = b""
    while pending := _next_member(file, pending):
        start = file.tell() - len(pending) if file.seekable() else None
        inflater = igzip_lib.IgzipDecompressor(flag)
        delivered = 0
        while not inflater.eof:
            starved = inflater.needs_input and not (pending := pending or file.read(_INPUT_BYTES))
            try:
                piece = inflater.decompress(pending, _OUTPUT_BYTES)
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                if start is not None:
                    file.seek(start)
                    yield from _salvage(file, compression, delivered)
                raise InflateError(f"the {compression} stream is damaged ({error})") from None
            pending = b""
            delivered += len(piece)
            if piece:
                yield piece
            elif starved and not inflater.eof:
                raise InflateError(f"truncated: the {compression} stream is cut short")
        pending = inflater.unused_data


def _next_member(file: BinaryIO, pending: bytes) -> bytes:
    """Skips padding, and returns enough input to hold the whole header, which ISA-L needs in one piece."""
    while len(pending := pending.lstrip(b"\0")) < _INPUT_BYTES // 2 and (more := file.read(_INPUT_BYTES)):
        pending += more
    return pending


def _salvage(file: BinaryIO, compression: str, delivered: int) -> Iterator[bytes]:
    """What a damaged member holds after its first `delivered` bytes. A call that fails loses its output."""
    inflater = zlib.decompressobj(WINDOW_BITS[compression])
    step = _SALVAGE_BYTES
    while not inflater.eof and (data := file.read(step)):
        before = inflater.copy() if step > 1 else None
        try:
            piece = inflater.decompress(data)
        except zlib.error:
            if before is None:
                return
            inflater, step = before, 1
            file.seek(file.tell() - len(data))
            continue
        if len(piece) > delivered:
            yield piece[delivered:]
        delivered = max(0, delivered - len(piece))
