"""Opening files, local or remote."""

from __future__ import annotations

import glob
import io
import os
import re
import stat as file_modes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.tensors import to_numpy
from feedline.redaction import redacted
from feedline.storage import reads, remote
from feedline.storage.descriptors import open_local

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_LOCAL_URL = "file://"
_NO_FILE = FileNotFoundError, NotADirectoryError, IsADirectoryError
WILDCARD = re.compile(r"[*?[]")


class FileStat(NamedTuple):
    """A file's size and version. `modified` is only for comparing: a local time in nanoseconds, or a server's tag."""

    size: int
    modified: int | str | None


def as_path(path: Any) -> str:
    """The text of a str, bytes or path object, or of a 0-d array or tensor that holds one."""
    if type(path) is str and not path.startswith(("~", _LOCAL_URL)):
        return path
    path = to_numpy(path)
    if isinstance(path, np.ndarray) and path.ndim == 0:
        path = path.item()
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"A file name must be a str, bytes or a path, not {type(path).__name__}")
    return os.path.expanduser(str(os.fsdecode(path)).removeprefix(_LOCAL_URL))


def is_remote(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None and not path.startswith(_LOCAL_URL)


def where_to_look(path: str) -> str:
    if is_remote(path):
        return "Check the address." + (" HTTP has no globs: use name@N or {000..127}." if remote.is_http(path) else "")
    folder = os.path.dirname(os.path.abspath(WILDCARD.split(path)[0] + "_"))
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return f"The folder {folder!r} cannot be listed ({error.strerror}): check the path."
    listing = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
    return f"Check the name: {folder!r} holds {listing or 'nothing'}."


def _explained(error: OSError, path: str) -> OSError:
    if not isinstance(error, IsADirectoryError):
        return FileNotFoundError(f"There is no file {redacted(path)!r}. {where_to_look(path)}")
    path = redacted(path)
    inside = path.rstrip("/") + "/*"
    return IsADirectoryError(f"{path!r} is a folder. For the files in it, use a glob such as {inside!r}.")


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except _NO_FILE as error:
        raise _explained(error, path) from None


def stat(path: str) -> FileStat:
    try:  # Every rank calls this for every file, and `_explaining` would cost more than the system call.
        if is_remote(path):
            return FileStat(*remote.stat(path)[:2])
        found = os.stat(path)
        if file_modes.S_ISDIR(found.st_mode):
            raise IsADirectoryError(path)
        return FileStat(found.st_size, found.st_mtime_ns)
    except _NO_FILE as error:
        raise _explained(error, path) from None


def stat_all(paths: Sequence[str]) -> list[FileStat]:
    """Returns the current size and version of each file. Remote files in one folder may share one listing request."""
    if not any(map(is_remote, paths)):
        return list(map(stat, paths))
    known = listed_stats(paths)
    rest = [path for path in paths if path not in known]
    known.update(zip(rest, remote.map_requests(stat, rest, any(map(is_remote, rest)))))
    return [known[path] for path in paths]


def listed_stats(paths: Sequence[str]) -> dict[str, FileStat]:
    """Returns the stats of the remote files that folder listings cover, which costs less than a request each."""
    return {url: FileStat(*version[:2]) for url, version in remote.listed(filter(is_remote, paths)).items()}


def is_folder(path: str) -> bool:
    """Whether the path is a folder. In an object store, that is a prefix of some names. HTTP has no folders."""
    if not is_remote(path):
        return os.path.isdir(path)
    try:
        if not remote.is_http(path):
            remote.stat(path)
    except IsADirectoryError:
        return True
    except FileNotFoundError:
        pass
    return False


def files_below(folder: str) -> list[str]:
    """The files in a folder and in those within it, sorted. Hidden files and folders are left out."""
    if reads.thread.reads:
        reads.thread.reads.note("pattern", glob.escape(folder).rstrip("/") + "/**")
    return sorted(remote.files_below(folder) if is_remote(folder) else _local_files_below(folder, ()))


def _local_files_below(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A symbolic link points to a parent folder.
        return
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not entry.name.startswith(".")]
    for entry in entries:
        yield from _local_files_below(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


def open_binary(path: str) -> io.BufferedReader:
    """A seekable file to read from."""
    if reads.thread.reads:
        reads.thread.reads.note_path(path)
    with _explaining(path):
        return remote.open_file(path) if is_remote(path) else io.BufferedReader(open_local(path), 8192)


def read_range(path: str, start: int, end: int) -> bytes:
    """Reads the bytes from `start` to `end`, with no read-ahead. It returns fewer only if the file ends."""
    if is_remote(path):
        return remote.read_range(path, start, end)
    with _explaining(path), io.BufferedReader(io.FileIO(path), 1) as file:
        file.seek(start)
        return file.read(end - start)


def read_file(filename: Any, name: str | None = None) -> bytes:
    """Returns the whole content of a local or remote file, as `bytes`.

    Args:
        filename: The file's path or URL.
        name: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("note.txt").write_bytes(b"hello")
        >>> fl.io.read_file("note.txt")
        b'hello'
    """
    path = as_path(filename)
    if reads.thread.reads:
        reads.thread.reads.note_path(path)
    with _explaining(path):
        if is_remote(path):
            return remote.read_all(path)
        with io.FileIO(path) as file:
            return file.readall()


def _state_of_url(url: str) -> list[Any] | None:
    try:
        return list(stat(url))
    except FileNotFoundError:
        return None


reads.STATES.update(url=_state_of_url)


def user_cache_folder() -> Path:
    """Where feedline keeps what it can rebuild. It may not exist yet."""
    if chosen := os.environ.get("FEEDLINE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("feedline")
