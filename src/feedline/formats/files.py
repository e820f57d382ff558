"""Finding, opening and publishing files, local or remote."""

from __future__ import annotations

import errno
import glob
import io
import os
import re
import stat as file_modes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline.formats import remote
from feedline.functions import reads

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

MAX_SHARDS = 1_000_000

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_LOCAL_URL = "file://"
_NUMBER_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_SHARD_COUNT = re.compile(r"(.*)@(\d+)(\.[^/@]*)?", re.DOTALL)
_WILDCARD = re.compile(r"[*?[]")


class FileStat(NamedTuple):
    """`modified` is only for comparing: nanoseconds for a local file, and a server's tag, if any, for a remote one."""

    size: int
    modified: int | str | None


def as_path(path: Any) -> str:
    """The text of a str, bytes or path object, or of a 0-d array that holds one."""
    if isinstance(path, np.ndarray) and path.ndim == 0:
        path = path.item()
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"A file name must be a str, bytes or a path, not {type(path).__name__}")
    return os.path.expanduser(str(os.fsdecode(path)).removeprefix(_LOCAL_URL))


def is_remote(path: str) -> bool:
    return _URL.match(path) is not None and not path.startswith(_LOCAL_URL)


def shard_names(prefix: str, count: int, suffix: str = "") -> list[str]:
    """The names that `{prefix}@{count}{suffix}` stands for."""
    _check_shard_count(f"{prefix}@{count}{suffix}", count)
    return [f"{prefix}-{number:05d}-of-{count:05d}{suffix}" for number in range(count)]


def expand(patterns: AnyPath | Iterable[Any]) -> list[str]:
    """The files that paths, globs, URLs, `name@N` and `{000..127}` stand for, in order. All of them exist."""
    given = list(map(as_path, _one_or_many(patterns)))
    if reads.thread.reads:
        for pattern in given:
            reads.thread.reads.note("pattern", pattern)
    return list(chain.from_iterable(remote.map_requests(_expand_one, given, any(map(is_remote, given)))))


def _one_or_many(patterns: Any) -> Iterable[Any]:
    if isinstance(patterns, np.ndarray):
        return patterns.reshape(-1)
    return patterns if isinstance(patterns, Iterable) and not isinstance(patterns, (str, bytes)) else [patterns]


def _expand_one(pattern: str) -> list[str]:
    if not (_NUMBER_RANGE.search(pattern) or _SHARD_COUNT.fullmatch(pattern)):
        return _match(pattern)
    if _exists(pattern):
        return [pattern]
    try:
        return list(chain.from_iterable(remote.map_requests(_match, _spell_out(pattern), is_remote(pattern))))
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"A shard of {pattern!r} is missing. {error} To read the shards that exist, use a glob or a list."
        ) from None


def _spell_out(pattern: str) -> list[str]:
    pieces = _NUMBER_RANGE.split(pattern)
    if len(pieces) == 1 and (spec := _SHARD_COUNT.fullmatch(pattern)):
        return shard_names(spec[1], int(spec[2]), spec[3] or "")
    names = [pieces[0]]
    for first, last, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3]):
        _check_shard_count(pattern, len(names) * (int(last) - int(first) + 1))
        width = len(first) if first.startswith("0") else 0
        names = [f"{name}{number:0{width}d}{rest}" for name in names for number in range(int(first), int(last) + 1)]
    return names


def _check_shard_count(spec: str, count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise ValueError(f"{spec!r} must stand for 1 to {MAX_SHARDS:,} shards, in rising order")


def _exists(path: str) -> bool:
    try:
        stat(path)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        return False
    return True


def _match(pattern: str) -> list[str]:
    if remote.is_http(pattern) or not _WILDCARD.search(pattern):
        stat(pattern)
        return [pattern]
    if _exists(pattern):
        return [pattern]
    if is_remote(pattern):
        matches = remote.glob(pattern)
    else:
        matches = [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]
    if not matches:
        raise FileNotFoundError(f"No file matches {pattern!r}. {_where_to_look(pattern)}")
    return sorted(matches)


def _where_to_look(path: str) -> str:
    if is_remote(path):
        return "Check the address." + (" HTTP has no globs: use name@N or {000..127}." if remote.is_http(path) else "")
    folder = os.path.dirname(os.path.abspath(_WILDCARD.split(path)[0] + "_"))
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return f"The folder {folder!r} cannot be listed ({error.strerror}): check the path."
    listing = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
    return f"Check the name: {folder!r} holds {listing or 'nothing'}."


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"There is no file {path!r}. {_where_to_look(path)}") from None
    except IsADirectoryError:
        inside = path.rstrip("/") + "/*"
        raise IsADirectoryError(f"{path!r} is a folder. For the files in it, use a glob such as {inside!r}.") from None


def stat(path: str) -> FileStat:
    with _explaining(path):
        if is_remote(path):
            return FileStat(*remote.stat(path))
        found = os.stat(path)
        if file_modes.S_ISDIR(found.st_mode):
            raise IsADirectoryError(path)
        return FileStat(found.st_size, found.st_mtime_ns)


def stat_all(paths: Sequence[str]) -> list[FileStat]:
    return remote.map_requests(stat, paths, any(map(is_remote, paths)))


def open_binary(path: str) -> io.BufferedReader:
    """A seekable file to read from."""
    if reads.thread.reads:
        reads.thread.reads.note_path(path)
    with _explaining(path):
        return io.BufferedReader(remote.open_raw(path) if is_remote(path) else io.FileIO(path), 8192)


def read_file(filename: Any, name: str | None = None) -> bytes:
    """The whole content of a local or remote file.

    >>> from pathlib import Path
    >>> _ = Path("note.txt").write_bytes(b"hello")
    >>> fl.io.read_file("note.txt")
    b'hello'
    """
    with open_binary(as_path(filename)) as file:
        return file.read()


def _state_of_url(url: str) -> list[Any] | None:
    try:
        return list(stat(url))
    except FileNotFoundError:
        return None


def _state_of_pattern(pattern: str) -> int | None:
    try:
        return reads.digest_of_names(_expand_one(pattern))
    except FileNotFoundError:
        return None


reads.STATES.update(url=_state_of_url, pattern=_state_of_pattern)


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
        """If this fails, the data stays at `temporary`."""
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


def user_cache_folder() -> Path:
    """Where feedline keeps what it can rebuild. It may not exist yet."""
    if chosen := os.environ.get("FEEDLINE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("feedline")
