"""Decompressing GZIP, ZLIB, Zstandard, xz and bzip2 in pieces of bounded size."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from feedline.storage import buffering
from feedline.storage.failures import unreadable

# The `wbits` that selects each container in zlib and ISA-L. Only these two can be written.
WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
READABLE = (*WINDOW_BITS, "ZSTD", "XZ", "BZIP2")
# This is the window that `zstd --long=31` needs. The memory is taken only as content arrives.
MAX_WINDOW_BYTES = 2 << 30

_SPELLINGS = {"NONE": "", "GZ": "GZIP", "ZST": "ZSTD", "ZSTANDARD": "ZSTD", "LZMA": "XZ", "BZ2": "BZIP2"}
# These are the input and output sizes of each call. ISA-L needs a whole header in one call. The other libraries get
# smaller steps, since a failed call's output is lost.
_DEFLATE_STEPS, _OTHER_STEPS = (256 << 10, 1 << 20), (64 << 10, 256 << 10)
# Deflate grows data at most 1032-fold, so this much input needs no limit on its output.
_SALVAGE_BYTES = 4096
_OVER_LIMIT = ("too much memory", "Memory usage limit")  # Neither zstd nor lzma has an error class for this.


class InflateError(Exception):
    """A compressed stream is cut or damaged."""


class WindowError(ValueError):
    """A compressed stream asks for more memory than the limit."""


def compression_name(given: Any) -> str:
    """The one spelling of a reader's `compression_type`: a name in `READABLE`, or "" for none."""
    name = _spelling(given)
    if name not in ("", *READABLE):
        raise ValueError(f'The compression must be "GZIP", "ZLIB", "ZSTD", "XZ", "BZIP2" or "" for none, not {given!r}')
    return str(name)


def writable_name(given: Any) -> str:
    """The one spelling of a writer's compression: "GZIP", "ZLIB" or ""."""
    name = _spelling(given)
    if name not in ("", *WINDOW_BITS):
        advice = f". {name} can only be read: write a plain file, and compress it afterwards" * (name in READABLE)
        raise ValueError(f'The compression must be "GZIP", "ZLIB", or "" for none, not {given!r}{advice}')
    return str(name)


def _spelling(given: Any) -> str | None:
    name = given.decode(errors="replace") if isinstance(given, bytes) else given
    return _SPELLINGS.get(name.upper(), name.upper()) if isinstance(name, str) else None


def inflate(file: IO[bytes], compression: str, path: str = "") -> Iterator[bytes]:
    """Yields the decompressed content of all members or frames. A truncated stream yields what it can, then raises."""
    is_deflate = compression in WINDOW_BITS
    input_bytes, output_bytes = _DEFLATE_STEPS if is_deflate else _OTHER_STEPS
    pending = b""
    while pending := _next_member(file, pending, buffering.within(input_bytes)):
        if compression == "GZIP" and buffering.within(input_bytes) < input_bytes and not _holds_header(pending):
            pending = _next_member(file, pending, input_bytes)
        start = file.tell() - len(pending) if is_deflate and file.seekable() else None
        inflater, failure = _decompressor(compression)
        delivered = 0
        while not inflater.eof:
            starved = inflater.needs_input and not (pending := pending or file.read(buffering.within(input_bytes)))
            try:
                piece = inflater.decompress(pending, buffering.within(output_bytes))
            except failure as error:
                if any(words in str(error) for words in _OVER_LIMIT):
                    raise unreadable(_over_limit(compression, path)) from None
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


def _decompressor(compression: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one member, and the class of its errors."""
    if compression == "ZSTD":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        limit: dict[int, int] = {zstd.DecompressionParameter.window_log_max: MAX_WINDOW_BYTES.bit_length() - 1}
        return zstd.ZstdDecompressor(options=limit), zstd.ZstdError
    if compression == "XZ":
        import lzma

        # The decoder's own tables count too.
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, MAX_WINDOW_BYTES + (1 << 20)), lzma.LZMAError
    if compression == "BZIP2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if compression == "GZIP" else igzip_lib.DECOMP_ZLIB
    return igzip_lib.IgzipDecompressor(flag), igzip_lib.IsalError  # type: ignore[return-value]


def _over_limit(compression: str, path: str) -> WindowError:
    return WindowError(
        f"{path}: its {compression} window is over the limit of {MAX_WINDOW_BYTES >> 30} GiB "
        f"({MAX_WINDOW_BYTES:,} bytes). Compress the file again with a smaller window or dictionary."
    )


def _next_member(file: IO[bytes], pending: bytes, input_bytes: int) -> bytes:
    """Skips padding, and returns enough input to hold the whole header."""
    while len(pending := pending.lstrip(b"\0")) < input_bytes // 2 and (more := file.read(input_bytes)):
        pending += more
    return pending


def _holds_header(member: bytes) -> bool:
    """Whether these bytes hold a whole GZIP header, which may have long fields. They do if any content comes out."""
    try:
        return bool(zlib.decompressobj(WINDOW_BITS["GZIP"]).decompress(member[:_SALVAGE_BYTES], 1))
    except zlib.error:
        return False


def _salvage(file: IO[bytes], compression: str, delivered: int) -> Iterator[bytes]:
    """Yields what can be decoded of a damaged member, after its first `delivered` bytes.

    A call that fails loses its output, so the failing step is repeated one byte at a time.
    """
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
