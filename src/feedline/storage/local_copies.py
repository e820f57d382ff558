"""Local copies of remote files, for a library that reads only from a path."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from feedline.storage import remote
from feedline.storage.files import open_binary, stat, user_cache_folder
from feedline.storage.publishing import publishing


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="feedline-")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


def local_copy(url: str) -> str:
    """Downloads a file if needed, and returns the path of the local copy.

    The copy is kept until the file changes or, if a change could not be detected, until this process ends.
    """
    version = stat(url)
    root = Path(_temporary_folder().name) if version.modified is None else user_cache_folder() / "copies"
    folder = root / _digest(remote.lasting_name(url))
    copy = folder / _digest(repr(tuple(version)))
    if not copy.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "wb") as lock:
            with suppress(OSError):  # Without locks, each of a host's ranks downloads it.
                fcntl.flock(lock, fcntl.LOCK_EX)
                for old in set(os.listdir(folder)) - {"lock", copy.name}:
                    (folder / old).unlink()
            if not copy.exists():
                with open_binary(url) as source, publishing(str(copy)) as target:
                    shutil.copyfileobj(source, target, 1 << 20)
    return str(copy)
