"""Tells a compressed file, even a cut or damaged one, from plain data that begins with the same magic number."""

from __future__ import annotations

import codecs
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

from feedline.storage.compression import READABLE, WINDOW_BITS, InflateError, WindowError, inflate
from feedline.storage.files import is_remote, open_binary

_HEAD_BYTES = 4096
_ZSTD = b"\x28\xb5\x2f\xfd"
_SKIPPABLE = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))
_MAGIC_NUMBERS = {
    "GZIP": (b"\x1f\x8b\x08",),
    "ZSTD": (_ZSTD, *_SKIPPABLE),
    "XZ": (b"\xfd7zXZ\x00",),
    "BZIP2": tuple(b"BZh%d" % level for level in range(1, 10)),
    "ZIP": (b"PK\x03\x04",),
    "LZ4": (b"\x04\x22\x4d\x18",),
}
_SUFFIXES = {
    "GZIP": (".gz", ".tgz", ".gzip"),
    "ZLIB": (".z", ".zz", ".zlib"),
    "ZSTD": (".zst", ".tzst", ".zstd"),
    "XZ": (".xz", ".txz"),
    "BZIP2": (".bz2", ".tbz", ".tbz2"),
    "LZ4": (".lz4",),
}
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1b"))
# No reserved flag, any time, one of the three levels, and Unix, Windows, macOS or "unknown" as the system.
_GZIP_HEADER = re.compile(rb"...[\x00-\x1f]....[\x00\x02\x04][\x03\x07\x0a\x0b\x13\xff]", re.DOTALL)
_XZ_FLAGS = [bytes([0, check]) for check in (0, 1, 4, 10)]
_MOST_SKIPPED_FRAMES = 64
_SHORTEST_HEADER = 12  # This is the shortest header among the formats that have one.


def open_detecting(
    path: str, given: str | None = None, is_plain: Callable[[bytes], bool] | None = None, any_bytes: bool = False
) -> tuple[io.BufferedReader, str]:
    """The file as stored, and its compression: "" for none, a name in `READABLE`, or an unreadable one like "ZIP".

    `given` is what the user expects, and only "" is taken on trust. `is_plain` recognises a format's own header.
    `any_bytes` says that plain content may be anything, as tokens are, and not only text or what `is_plain` knows.
    """
    file = open_binary(path)
    if given == "":
        return file, ""
    try:
        head = file.peek()[:_HEAD_BYTES]
        if len(head) < _HEAD_BYTES and not file.seekable():  # A pipe gives only what has been written so far.
            head = file.read(_HEAD_BYTES)
            file = io.BufferedReader(_Rejoined(head, file))
        found = by_magic_number(head) or _by_part_of_magic_number(head)
        if not found or (is_plain and len(head) >= _SHORTEST_HEADER and is_plain(head)):
            return file, ""
        name = (path.partition("?")[0] if is_remote(path) else path).lower()
        expected = found == given or name.endswith(_SUFFIXES.get(found, ()))
        if expected and not (len(head) >= 64 and is_text(head)):
            return file, found
        return file, found if _is_compressed(found, head, file, any_bytes) else ""
    except BaseException:
        file.close()
        raise


def by_magic_number(head: bytes) -> str:
    """The compression that a file's first bytes suggest, which may be one that cannot be read, or ""."""
    # Deflate with a window of at most 32 KB, no preset dictionary, and the header's own check.
    if len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    return next((name for name, magics in _MAGIC_NUMBERS.items() if head.startswith(magics)), "")


def _by_part_of_magic_number(head: bytes) -> str:
    if head == b"x":
        return "ZLIB"
    return next((name for name, magics in _MAGIC_NUMBERS.items() if head and magics[0].startswith(head)), "")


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
    """Whether these first bytes are surely compressed, and not data that starts like that."""
    found = by_magic_number(head)
    return bool(found) and _is_compressed(found, head[:_HEAD_BYTES], io.BytesIO(head), any_bytes=True)


def _is_compressed(found: str, head: bytes, file: IO[bytes], any_bytes: bool) -> bool:
    if found not in READABLE:
        return not any_bytes and len(head) >= 4
    if head.startswith(_SKIPPABLE):
        return _leads_to_frame(head, file) or not (any_bytes or _is_prose(head))
    if found == "BZIP2" and _is_bzip2(head, file):
        return True
    if _is_prose(head):  # A stored deflate block may hold text too, and a tiny stream may look like text by chance.
        return _is_whole(found, head) or (found in WINDOW_BITS and not is_utf8(head) and _has_block(found, head))
    return not any_bytes or (found in _HAS_HEADER and _HAS_HEADER[found](head)) or _is_whole(found, head)


def _is_prose(head: bytes) -> bool:
    """Whether the bytes look like text, in UTF-8 or a single-byte encoding.

    About a tenth of the bytes in compressed data are control characters, which text rarely has.
    """
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if is_utf8(head):
        return len(head) >= 64 or head[:2].decode(errors="replace").isprintable() or len(head) < 2
    return 50 * controls < len(head) and (len(head) >= 64 or head[:2].isascii())


def _fault_in(found: str, head: bytes) -> str:
    """Returns the error from decompressing these bytes as a whole stream, or "" if there is none.

    It stops after 4 MiB of output and accepts the stream, so that a decompression bomb costs little.
    """
    try:
        for size in accumulate(map(len, inflate(io.BytesIO(head), found))):
            if size > 4 << 20:
                break
    except (InflateError, WindowError) as error:
        return str(error)
    return ""


def _is_whole(found: str, head: bytes) -> bool:
    return not _fault_in(found, head)


def _decodes(found: str, head: bytes) -> bool:
    return "is damaged" not in _fault_in(found, head)


def _deflate_trial(found: str, head: bytes, step: int) -> tuple[int, int]:
    """Tries to inflate the bytes. Returns how many were consumed before any error, and how many came out."""
    inflater, given = zlib.decompressobj(WINDOW_BITS[found]), 0
    for at in range(0, len(head), step):
        try:
            given += len(inflater.decompress(head[at : at + step]))
        except zlib.error:
            return at, given
    return len(head), given


def _has_block(found: str, head: bytes) -> bool:
    """Whether the first deflate block gives content.

    A ZLIB block with fixed codes does not count, as it has no check.
    """
    if found == "ZLIB" and len(head) > 2 and head[2] & 6 == 2:
        return False
    return _deflate_trial(found, head[:512], 8)[1] >= (1 if found == "ZLIB" else 64)


def _has_gzip_header(head: bytes) -> bool:
    is_usual, is_of_java = bool(_GZIP_HEADER.match(head)), head[3:10] == bytes(7)
    taken, given = _deflate_trial("GZIP", head[:1024], 32)
    if taken == len(head[:1024]) and (is_usual or given >= 32 or (is_of_java and len(head) >= 15)):
        return True
    # It is damaged or plain. Small numbers can make a usual header, but their bytes are far from evenly spread.
    is_even = len(head) < 256 or 3 * sum(count for _, count in Counter(head).most_common(8)) < len(head)
    if is_usual:
        return is_even or head[9] == 0xFF
    return is_even and is_of_java and len(head) >= 256 and head[10] & 6 == 4  # A block with a table of codes.


def _has_zlib_header(head: bytes) -> bool:
    if len(head) < 3 or _has_block("ZLIB", head):
        return len(head) >= 3
    taken, given = _deflate_trial("ZLIB", head[:64], 1)
    is_usual = head[0] == 0x78
    if head[2] & 6 == 4:  # The first bytes of a table of codes must add up.
        return is_usual and taken >= min(len(head), 16)
    if is_usual and head[2] & 7 == 3 and len(head) < _HEAD_BYTES:  # One small block, with the fixed codes.
        return taken >= min(len(head) - 1, 32)
    taken, given = _deflate_trial("ZLIB", head, 256)
    return taken == len(head) and (given > taken or taken == _HEAD_BYTES) and len(set(head)) > 32


def _has_zstd_header(head: bytes) -> bool:
    """Whether the frame header has no reserved bit or dictionary, and the first block has a valid type and size."""
    if len(head) < 5 or head[4] & 0x1B:
        return False
    single_segment = head[4] >> 5 & 1
    at = 6 - single_segment + (single_segment, 2, 4, 8)[head[4] >> 6]
    if len(head) < at + 3:
        return True
    block = int.from_bytes(head[at : at + 3], "little")
    is_last, kind, size = block & 1, block >> 1 & 3, block >> 3
    if is_last and size and at + 3 + size + (head[4] & 4) == len(head):  # It ends with the file, checksum and all.
        return True
    if kind == 0 and not is_last and size != 128 << 10:
        # Small numbers look like a short stored block. Only a flush makes one, and a sound block follows it.
        return size > 0 and _decodes("ZSTD", head) and at + 6 + size <= len(head) and any(head[at + 3 + size :][:3])
    return kind < 3 and 0 < size <= 128 << 10 and (kind == 2 or _decodes("ZSTD", head))


def _leads_to_frame(head: bytes, file: IO[bytes]) -> bool:
    """Whether the skippable frames end at a Zstandard frame, or exactly at the file's end.

    pzstd's 4-byte skippable frame is proof enough.
    """
    if head[:8] == _SKIPPABLE[0] + b"\4\0\0\0":
        return True
    source = file if file.seekable() else io.BytesIO(head)
    try:
        for _ in range(_MOST_SKIPPED_FRAMES):
            if not (header := source.read(8)):
                source.seek(-1, os.SEEK_CUR)
                return bool(source.read(1))
            if len(header) < 8 or not header.startswith(_SKIPPABLE):
                return header.startswith(_ZSTD)
            source.seek(int.from_bytes(header[4:], "little"), os.SEEK_CUR)
        return True
    finally:
        source.seek(0)


def _has_xz_header(head: bytes) -> bool:
    """Whether this looks like an xz header, allowing for damage to either the flags or their checksum."""
    sums = [zlib.crc32(flags).to_bytes(4, "little") for flags in _XZ_FLAGS]
    if len(head) < 12:
        return len(head) >= 6 and any((flags + crc).startswith(head[6:]) for flags, crc in zip(_XZ_FLAGS, sums))
    return head[8:12] in sums or (head[6:8] in _XZ_FLAGS and b"\x21\x01" in head[14:36])  # The LZMA2 filter.


def _is_bzip2(head: bytes, file: IO[bytes]) -> bool:
    """Whether the first bzip2 block decodes so far, or the data ends with the end-of-stream mark at any bit offset."""
    if head[4:10] == b"1AY&SY" and len(head) >= 15 and head[14] < 7 and _decodes("BZIP2", head):
        return True
    tail = head[-11:]
    if len(head) == _HEAD_BYTES and file.seekable():
        with suppress(OSError):  # A server may not tell the size.
            file.seek(-11, os.SEEK_END)
            tail = file.read(11)
        file.seek(0)
    return any((int.from_bytes(tail) >> shift) % 2**48 == 0x177245385090 for shift in range(32, 40))


_HAS_HEADER = {
    "GZIP": _has_gzip_header,
    "ZLIB": _has_zlib_header,
    "ZSTD": _has_zstd_header,
    "XZ": _has_xz_header,
}


class _Rejoined(io.RawIOBase):
    """A pipe, with the bytes that were read from it put back in front."""

    def __init__(self, head: bytes, rest: io.BufferedReader) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)

    def close(self) -> None:
        self._rest.close()
        super().close()
