"""One file, as a format sees it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import IO, Any

from feedline.storage.compression import by_magic_number, inflate, inflates
from feedline.storage.files import is_remote, open_binary, stat


@dataclass(frozen=True)
class File:
    """A local or remote file, which may be compressed. `path` is its path or URL.

    >>> _ = open("note.txt", "w").write("hello")
    >>> with fl.File("note.txt").open(encoding="utf-8") as text:
    ...     text.read()
    'hello'
    """

    path: str

    @property
    def size(self) -> int:
        """Its bytes as stored, or -1 if a server does not tell."""
        return stat(self.path).size

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return not is_remote(self.path) and os.path.exists(self.path) and not os.path.isfile(self.path)

    @property
    def is_compressed(self) -> bool:
        with open_binary(self.path) as file:
            return inflates(file.peek())

    def open(self, encoding: str | None = None) -> IO[Any]:
        """The content, decompressed: as bytes, or as text in `encoding`. It can seek unless it is compressed."""
        file: IO[bytes] = open_binary(self.path)
        if inflates(head := file.peek()):  # type: ignore[attr-defined]
            with file:
                file = io.BytesIO(b"".join(inflate(file, by_magic_number(head))))  # type: ignore[arg-type]
        return io.TextIOWrapper(file, encoding) if encoding else file
