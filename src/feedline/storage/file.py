"""One file, as a format sees it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import IO, Any

from feedline.errors import DataLossError
from feedline.redaction import redacted
from feedline.storage import buffering
from feedline.storage.compression import READABLE, InflateError, inflate
from feedline.storage.content_encoding import is_decoded
from feedline.storage.detection import open_detecting
from feedline.storage.files import is_remote, stat

_BUFFER_BYTES = 64 << 10


@dataclass(frozen=True)
class File:
    """A local or remote file, which may be compressed. The methods of an `fl.Format` are given one to read.

    Args:
        path: The file's path or URL. It is also an attribute.

    Examples:
        >>> _ = open("note.txt", "w").write("hello")
        >>> with fl.File("note.txt").open(encoding="utf-8") as text:
        ...     text.read()
        'hello'
    """

    path: str

    def __repr__(self) -> str:
        return f"File(path={redacted(self.path)!r})"

    @property
    def size(self) -> int:
        """The size in bytes as stored, before any decompression. It is -1 if a server does not report it."""
        return stat(self.path).size

    @property
    def is_pipe(self) -> bool:
        """Whether it is a pipe or a similar stream, which can be read only once."""
        return not is_remote(self.path) and os.path.exists(self.path) and not os.path.isfile(self.path)

    @property
    def is_compressed(self) -> bool:
        """Whether `open` will decompress it. It is false for a pipe, since looking would use up its data."""
        if self.is_pipe:
            return False
        file, compression = open_detecting(self.path, any_bytes=True)
        with file:
            return compression in READABLE or is_decoded(file)

    def open(self, encoding: str | None = None) -> IO[Any]:
        """Opens the file for reading, and returns a file object that decompresses it if needed.

        You can `seek` in it unless it is compressed. If a compressed file is damaged or cut short, reading that part
        raises `fl.DataLossError`.

        Args:
            encoding: A text encoding such as `"utf-8"`, to read `str`. By default you get `bytes`.
        """
        file, compression = open_detecting(self.path, any_bytes=not encoding)
        if compression in READABLE:
            file = io.BufferedReader(_Content(self.path, file, compression), buffering.within(_BUFFER_BYTES))
        return io.TextIOWrapper(file, encoding) if encoding else file


class _Content(io.RawIOBase):
    """What a compressed file holds."""

    def __init__(self, path: str, file: IO[bytes], compression: str) -> None:
        self.name, self._file = path, file
        self._pieces = inflate(file, compression, path)
        self._piece, self._offset = memoryview(b""), 0
        self._failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        if not self._piece and not self._failure:
            try:
                self._piece = memoryview(next(self._pieces, b""))
            except InflateError as error:
                self._failure = DataLossError(str(error), self.name, self._offset, 0)
            except Exception as error:
                self._failure = error
        if self._failure:  # The failure is raised on every read, or a second read would look like the end of the file.
            raise self._failure
        count = min(len(buffer), len(self._piece))
        buffer[:count], self._piece = self._piece[:count], self._piece[count:]
        self._offset += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
