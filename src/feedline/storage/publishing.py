"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feedline.storage import remote
from feedline.storage.files import is_remote


class Draft:
    """A local file at `temporary`, which appears at `path`, whole, when it is published."""

    def __init__(self, path: str) -> None:
        self.path = path
        if is_remote(path):
            remote.check_writable(path)
        elif os.path.isdir(path) or not os.path.basename(path):
            raise IsADirectoryError(errno.EISDIR, "Cannot write to a folder; give a file's name", path)
        # A device or a pipe must be written to: renaming would replace it.
        self._copied = is_remote(path) or (os.path.exists(path) and not os.path.isfile(path))
        if self._copied:
            import tempfile

            descriptor, self.temporary = tempfile.mkstemp(prefix="feedline-")
            os.close(descriptor)
        else:
            self._target = os.path.realpath(path)
            folder, name = os.path.split(self._target)
            os.makedirs(folder, exist_ok=True)
            # The leading dot hides it from globs.
            self.temporary = os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.partial")
            Path(self.temporary).touch(exist_ok=False)

    def publish(self) -> None:
        """Moves the data to `path`. If that fails, the data stays at `temporary`."""
        if not self._copied:
            os.replace(self.temporary, self._target)
            return
        if is_remote(self.path):
            remote.upload(self.temporary, self.path)
        else:
            import shutil

            with open(self.temporary, "rb") as source, open(self.path, "wb") as target:
                shutil.copyfileobj(source, target)
        self.discard()

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.temporary)


@contextmanager
def publishing(path: str) -> Iterator[BinaryIO]:
    """A file to write, which appears at `path` only if the block ends without an exception."""
    draft = Draft(path)
    try:
        with open(draft.temporary, "wb") as file:
            yield file
        draft.publish()
    finally:
        draft.discard()
