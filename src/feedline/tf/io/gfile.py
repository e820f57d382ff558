"""`tf.io.gfile`, for local paths and for the URLs that fsspec knows."""

from __future__ import annotations

import glob as local_glob
import os
import posixpath
import shutil
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any, NamedTuple, Self

from feedline.storage import files, patterns
from feedline.tf._core import Tensor, missing

__all__ = [
    "GFile", "copy", "exists", "glob", "isdir", "join", "listdir", "makedirs", "mkdir", "remove", "rename", "rmtree",
    "stat", "walk",
]  # fmt: skip
__getattr__ = missing(__name__, "fsspec or pathlib")


class _Statistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


def _path(name: Any) -> str:
    return files.as_path(name.numpy() if isinstance(name, Tensor) else name)


def _system(path: str) -> Any:
    import fsspec

    system = fsspec.core.url_to_fs(path)[0] if files.is_remote(path) else fsspec.filesystem("file")
    system.invalidate_cache()  # Another process may have written since the last listing.
    return system


class GFile:
    """An open file, local or remote.

    It reads `str`, or `bytes` if `mode` has a "b", and writes either. Lines lose any carriage return.
    """

    def __init__(self, name: Any, mode: str = "r") -> None:
        kind = mode.replace("b", "")
        if kind not in ("r", "w", "a", "r+", "w+", "a+"):
            raise ValueError(f"mode must be r, w, a, r+, w+ or a+, with or without b, and not {mode!r}.")
        self.name, self.mode = _path(name), mode
        self._file: IO[bytes] = (
            files.open_binary(self.name) if kind == "r" else _system(self.name).open(self.name, f"{kind}b")
        )

    def _given(self, content: bytes) -> Any:
        return content if "b" in self.mode else content.decode()

    def read(self, n: int = -1) -> Any:
        return self._given(self._file.read(n))

    def readline(self) -> Any:
        return self._given(self._file.readline().replace(b"\r", b""))

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> None:
        self._file.write(file_content.encode() if isinstance(file_content, str) else file_content)

    def size(self) -> int:
        self.flush()
        return stat(self.name).length

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def glob(pattern: Any) -> list[str]:
    """The files and folders that match one pattern or several, sorted for each."""
    given = pattern.numpy() if isinstance(pattern, Tensor) else pattern
    found: list[str] = []
    for each in patterns.as_patterns([_path(part) for part in given] if isinstance(given, list) else given):
        each = each.replace("[^", "[!")
        if files.is_remote(each):
            scheme = each.partition("://")[0]
            found += sorted(path if "://" in path else f"{scheme}://{path}" for path in _system(each).glob(each))
        else:
            found += sorted(local_glob.glob(each if "/" in each else f"./{each}", include_hidden=True))
    return found


def exists(path: Any) -> bool:
    return bool(_system(path := _path(path)).exists(path))


def isdir(path: Any) -> bool:
    return files.is_folder(_path(path))


def join(path: Any, *paths: Any) -> str:
    return posixpath.join(*map(os.fsdecode, (path, *paths)))


def listdir(path: Any) -> list[str]:
    if not isdir(path := _path(path)):
        raise FileNotFoundError(f"There is no folder {path!r}.")
    return sorted(posixpath.basename(name.rstrip("/")) for name in _system(path).ls(path, detail=False))


def walk(top: Any, topdown: bool = True, onerror: Any = None) -> Iterator[tuple[str, list[str], list[str]]]:
    try:
        names = listdir(top := _path(top))
    except FileNotFoundError as error:
        if onerror:
            onerror(error)
        return
    is_folder = {name: isdir(join(top, name)) for name in names}
    here = top, [name for name in names if is_folder[name]], [name for name in names if not is_folder[name]]
    if topdown:
        yield here
    for name in here[1]:
        yield from walk(join(top, name), topdown, onerror)
    if not topdown:
        yield here


def stat(path: Any) -> _Statistics:
    system = _system(path := _path(path))
    details = system.info(path)
    is_folder = details["type"] == "directory"
    modified = details.get("mtime") or (0 if is_folder else system.modified(path))
    seconds = modified.timestamp() if isinstance(modified, datetime) else float(modified)
    return _Statistics(details["size"], int(seconds * 1e9), is_folder)


def makedirs(path: Any) -> None:
    _system(path := _path(path)).makedirs(path, exist_ok=True)


def mkdir(path: Any) -> None:
    if not isdir(path := _path(path)):
        _system(path).mkdir(path, create_parents=False)


def remove(path: Any) -> None:
    _system(path := _path(path)).rm_file(path)


def rmtree(path: Any) -> None:
    if files.is_remote(path := _path(path)):
        _system(path).rm(path, recursive=True)
    else:
        shutil.rmtree(path)  # fsspec would take a name with brackets for a glob.


def _free(path: Any, overwrite: bool) -> str:
    if not overwrite and exists(path):
        raise FileExistsError(f"{_path(path)!r} exists already. Pass overwrite=True to replace it.")
    return _path(path)


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    target = _free(dst, overwrite)
    with GFile(src, "rb") as source:
        if os.path.realpath(source.name) != os.path.realpath(target):  # Opening it to write would empty it.
            with GFile(target, "wb") as file:
                shutil.copyfileobj(source, file)


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    source, target = _path(src), _free(dst, overwrite)
    if not (files.is_remote(source) or files.is_remote(target)):
        os.replace(source, target)
    elif _system(source) is _system(target):
        _system(source).mv(source, target, recursive=isdir(source))
    else:
        raise ValueError("rename stays within one file system. Use copy and then remove.")
