"""Files behind URLs. Requests are retried, and a file is never read from two of its versions."""

from __future__ import annotations

import glob as patterns
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from feedline.redaction import lasting_name, redacted
from feedline.storage import web
from feedline.storage.connections import GCS, HTTP, S3, filesystem, map_requests, scheme_of
from feedline.storage.content_encoding import decoded, is_encoded
from feedline.storage.ranges import END, RemoteFile, RemoteReader, Version
from feedline.storage.retries import retrying
from feedline.storage.services import AmazonS3, GoogleStorage, Hub
from feedline.storage.stores import Listing, Store

__all__ = ["filesystem", "lasting_name", "map_requests", "retrying"]  # Besides what is defined here.

_Part = TypeVar("_Part")


class _Web(Store):
    def describe(self, url: str) -> Version:
        return web.describe(url)

    def open(self, url: str, expected: range) -> RemoteFile:
        return web.WebFile(url, expected)

    def read_small(self, url: str) -> bytes:
        return read_all(url)

    def read_range(self, url: str, start: int, end: int, version: Version | None = None) -> bytes | None:
        with web.WebFile(url, range(0)) as file:
            data = file.read_range(start, end)
            # For an encoded file, a range past the stored bytes may still lie within the decoded content.
            return None if is_encoded(file.version) or not data else data


_OTHER = Store()
_STORES: dict[str, Store] = {"hf": Hub()}
_STORES |= dict.fromkeys(S3, AmazonS3()) | dict.fromkeys(GCS, GoogleStorage()) | dict.fromkeys(HTTP, _Web())


class _Thread(threading.local):
    expected: tuple[str, range] | None = None


_thread = _Thread()


def _store(url: str) -> Store:
    return _STORES.get(scheme_of(url), _OTHER)


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def stat(url: str) -> Version:
    return retrying(url, partial(_store(url).describe, url))


def listed(paths: Iterable[str]) -> Listing:
    """Returns the versions of the files that fresh folder listings cover. The rest must be requested one by one."""
    folders: dict[str, set[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if "://" in folder and name and not is_http(path) and not patterns.has_magic(name):
            folders.setdefault(folder + "/", set()).add(name)

    def list_folder(folder: str) -> Listing:
        names = sorted(folders[folder])
        try:
            found = retrying(folder, partial(_store(folder).list, folder, names))
        except ConnectionError:
            raise
        except (OSError, NotImplementedError):  # A reader may have no right to list.
            return {}
        return {folder + name: found[name] for name in names if name in found}

    worthwhile = [folder for folder, names in folders.items() if len(names) >= _store(folder).worth_listing]
    return {url: version for found in map_requests(list_folder, worthwhile) for url, version in found.items()}


def _open(url: str, expected: range) -> RemoteFile:
    file = _store(url).open(url, expected)
    try:
        file.begin()
        return decoded(file)
    except BaseException as error:
        file.close()
        if isinstance(error, FileNotFoundError) and not is_http(url):
            with suppress(FileNotFoundError, PermissionError):
                stat(url)  # It may be a folder.
        raise


def open_file(url: str) -> RemoteReader:
    of, expected = _thread.expected or (None, range(0))
    return RemoteReader(_open(url, expected if of == url else range(0)))


def in_order(parts: Generator[_Part, None, None], url: str, start: int, end: int | None) -> Iterator[_Part]:
    """Yields `parts`, a generator that opens `url` and reads this whole range, so its first request can be large."""
    return _expecting(parts, url, range(start, END if end is None else end)) if "://" in url else parts


def _expecting(parts: Generator[_Part, None, None], url: str, expected: range) -> Iterator[_Part]:
    with closing(parts):
        outer, _thread.expected = _thread.expected, (url, expected)
        try:
            first = list(islice(parts, 1))
        finally:
            _thread.expected = outer
        if first:
            yield first.pop()
            yield from parts


def read_all(url: str) -> bytes:
    with RemoteReader(_open(url, range(END))) as file:
        return file.read()


def read_small(url: str) -> bytes:
    """Reads a small file that may be missing, with one request either way."""
    return retrying(url, partial(_store(url).read_small, url))


def read_range(url: str, start: int, end: int) -> bytes:
    """Reads the bytes from `start` to `end`, with no read-ahead. It returns fewer only if the file ends."""
    data = retrying(url, partial(_store(url).read_range, url, start, end)) if start < end else b""
    if data is None:
        with _open(url, range(0)) as file:
            return file.read_range(start, end)
    return data


def glob(pattern: str) -> list[str]:
    return retrying(pattern, lambda: list(_store(pattern).glob(pattern)))


def files_below(folder: str) -> list[str]:
    store, root = _store(folder).connect(folder), folder.rstrip("/") + "/"
    store.invalidate_cache()
    inner = (store._strip_protocol(folder).rstrip("/") + "/").lstrip("/")
    found: Sequence[str] = [name.lstrip("/") for name in retrying(folder, partial(store.find, folder))]
    names = (name.removeprefix(inner) for name in found if name.startswith(inner))
    return [root + name for name in names if "/." not in f"/{name}" and name[-1:] not in ("", "/")]


def check_writable(url: str) -> None:
    if is_http(url):
        advice = "HTTP is for reading. Write to a local path, s3:// or gs://."
        raise ValueError(f"Cannot write to {redacted(url)}: {advice}")
    retrying(url, partial(filesystem, url))


def upload(local_path: str, url: str) -> None:
    retrying(url, lambda: filesystem(url).put_file(local_path, url))
