"""Undoing the `Content-Encoding` that a server or an object store has put on a file."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import IO

from feedline.errors import DataLossError
from feedline.failures import unskippable
from feedline.storage.compression import InflateError, inflate
from feedline.storage.ranges import END, READ_AHEAD, RemoteFile, Version

# Stores repeat whatever an uploader put in this header, such as "utf-8" or "aws-chunked".
_COMPRESSIONS = re.compile(r"\b(gzip|deflate|zstd|br|compress)\b", re.IGNORECASE)
# These are the magic numbers of the encodings that can be decoded.
_SIGNS = {b"\x1f\x8b": "GZIP", b"\x28\xb5\x2f\xfd": "ZSTD", b"\x78": "ZLIB"}
_COMPRESSED_NAME = re.compile(r"\.(t?gz|gzip|zz|zlib|zstd?)(\?|$)", re.IGNORECASE)


def is_encoded(version: Version) -> bool:
    return _COMPRESSIONS.search(version.encoding) is not None


def _compression_of(file: RemoteFile) -> str:
    head = file.read_range(0, 4)
    return next((name for sign, name in _SIGNS.items() if head.startswith(sign)), "")


def is_decoded(file: object) -> bool:
    """Whether this open file gives other bytes than those that are stored."""
    return isinstance(getattr(file, "raw", None), DecodedFile)


def decoded(file: RemoteFile) -> RemoteFile:
    """Returns the file with its `Content-Encoding` undone, or the file itself if there is nothing to undo."""
    if not is_encoded(file.version):
        return file
    if re.search(r"\b(br|compress)\b", file.version.encoding, re.IGNORECASE):
        reason = f"is sent with Content-Encoding: {file.version.encoding}. Store it plain, or with gzip."
        raise unskippable(OSError(f"{file.name} {reason}"), "a file is of the wrong format")
    compression = _compression_of(file)
    content = DecodedFile(file, compression)
    # On a file such as a.gz, the header mostly describes the compression that the name already stands for.
    if not compression or (_COMPRESSED_NAME.search(file.url) and not _compression_of(content)):
        content.stored = None
        file.seek(0)
        return file
    content.seek(0)
    return content


class DecodedFile(RemoteFile):
    """The decoded content of a file that has a `Content-Encoding`.

    Like a compressed file, it has no known size and is read from its start. Seeking to its end makes a temporary copy.
    """

    def __init__(self, stored: RemoteFile, compression: str) -> None:
        super().__init__(stored.url, range(0))
        self.stored: RemoteFile | None = stored
        self._compression = compression
        self._pieces: Iterator[bytes] = iter(())
        self._reached = END
        self._copy: IO[bytes] | None = None

    def _inflate(self) -> Iterator[bytes]:
        assert self.stored
        self.stored.seek(0)
        try:
            yield from inflate(self.stored, self._compression, self.name)  # type: ignore[arg-type]
        except InflateError as error:
            raise DataLossError(str(error), self.url, self._reached, 0) from None

    def _fetch(self, offset: int, end: int) -> tuple[int, bytes]:
        if self._copy:
            return self._copy.seek(offset), self._copy.read(self._piece_end(offset, end) - offset)
        if offset < self._reached:
            self._pieces, self._reached = self._inflate(), 0
        try:
            for piece in self._pieces:
                self._reached += len(piece)
                if self._reached > offset:
                    return self._reached - len(piece), piece
        except BaseException:
            # The failed generator yields nothing more, which must not look like the end of the file.
            self._reached = END
            raise
        return offset, b""

    def measure(self) -> None:
        import tempfile

        if self._copy is None:
            copy = tempfile.SpooledTemporaryFile(READ_AHEAD)  # noqa: SIM115  It is closed with this file.
            for piece in self._inflate():
                copy.write(piece)
            self._copy, self.version = copy, Version(copy.tell(), None)

    def close(self) -> None:
        held: io.IOBase | IO[bytes] | None
        for held in self.stored, self._copy:
            if held:
                held.close()
        super().close()
