"""Files behind URLs, through fsspec. Requests are retried, and a file is never read from two of its versions."""

from __future__ import annotations

import errno
import io
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from feedline.failures import unskippable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# A file's size, or -1 if the server does not tell it, and a tag that changes with its content.
Version = tuple[int, str | None]

READ_AHEAD = 16 << 20
RETRY_DELAYS = (0.0, 0.05, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
_REQUESTS_AT_ONCE = 64
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_TAG_FIELDS = ("ETag", "etag", "generation", "LastModified", "updated", "mtime", "created")
# By name, because aiohttp and botocore are optional.
_NETWORK_ERRORS = {
    "ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError",
    "IncompleteReadError",
}  # fmt: skip
_CERTIFICATE_ERRORS = {"ClientSSLError", "SSLError"}
_CREDENTIAL_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "GoogleAuthError"}
_STORE_ERRORS = {"BotoCoreError", "HttpError"}
_FAILED = "a request failed, and not for a missing file"


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def lasting_name(url: str) -> str:
    """What identifies a file in keys and indexes."""
    return url


def map_requests(function: Callable[[_Item], _Result], items: Sequence[_Item], remote: bool = True) -> list[_Result]:
    """`function` of each item. If `remote`, many calls wait at once, and the first failure stops the rest."""
    if not remote or len(items) < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    results: list[_Result] = []
    group = 16 * _REQUESTS_AT_ONCE  # `map` makes a future for every item that it is given.
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "feedline-request") as pool:
        for first in range(0, len(items), group):
            results += pool.map(function, items[first : first + group])
    return results


def filesystem(url: str, **options: Any) -> Any:
    import fsspec

    scheme = url.partition("://")[0]
    try:
        return fsspec.filesystem(scheme, **options)
    except ImportError as error:
        if scheme not in _EXTRAS:
            raise
        raise ImportError(f"{scheme}:// files need an extra: pip install 'feedline[{_EXTRAS[scheme]}]'") from error


def retrying(url: str, request: Callable[[], _Result]) -> _Result:
    """Repeats `request`, with growing pauses, while it fails in a way that may pass."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return request()
        except Exception as error:
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if not _may_pass(error, kinds):
                if kinds & _CREDENTIAL_ERRORS:
                    advice = "Set the store's credentials, or anon=True in fsspec's configuration if it is public."
                    raise PermissionError(f"{url}: {str(error).rstrip('.')}. {advice}") from error
                if kinds & _STORE_ERRORS:
                    raise unskippable(OSError(f"{url}: {error}"), _FAILED) from error
                if isinstance(error, OSError) and not isinstance(error, FileNotFoundError | IsADirectoryError):
                    unskippable(error, _FAILED)  # Some stores answer an expired signature with status 400.
                raise
            if (delay := next(delays, None)) is None:
                raise ConnectionError(f"Gave up on {url} after {len(RETRY_DELAYS) + 1} attempts: {error}") from error
        time.sleep(delay)


def _may_pass(error: Exception, kinds: set[str]) -> bool:
    if kinds & _CERTIFICATE_ERRORS:
        return False
    return bool(kinds & _NETWORK_ERRORS) or getattr(error, "errno", None) == errno.EBUSY


def check_unchanged(url: str, before: Version, now: Version) -> None:
    if now != before:
        error = OSError(f"{url} changed while it was being read. Start again once nothing writes to it.")
        raise unskippable(error, "a file changed while it was being read")


class RemoteFile(io.RawIOBase):
    """One version of a file. A subclass fetches it piece by piece."""

    def __init__(self, url: str) -> None:
        self.name = url
        self.size = -1
        self._offset = 0
        self._piece = memoryview(b"")
        self._piece_offset = 0

    @abstractmethod
    def _fetch(self, offset: int) -> bytes:
        """Some bytes from `offset` on, or none at the end of the file. After a failure it can be called again."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self.size < 0:
            raise io.UnsupportedOperation(f"The server does not tell the size of {self.name}")
        offset += (0, self._offset, self.size)[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start", self.name)
        self._offset = offset
        return offset

    def _bytes_at(self, offset: int) -> memoryview:
        if not 0 <= offset - self._piece_offset < len(self._piece):
            if 0 <= self.size <= offset:
                return memoryview(b"")
            self._piece = memoryview(retrying(self.name, partial(self._fetch, offset)))
            self._piece_offset = offset
        return self._piece[offset - self._piece_offset :]

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        done = 0
        while done < len(out) and (part := self._bytes_at(self._offset + done)[: len(out) - done]):
            out[done : done + len(part)] = part
            done += len(part)
        self._offset += done
        return done

    def readall(self) -> bytes:
        content = io.BytesIO()
        while part := self._bytes_at(self._offset + content.tell()):
            content.write(part)
        self._offset += content.tell()
        return content.getvalue()


class _StoredObject(RemoteFile):
    """A file in an object store, fetched in large ranges."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._version = stat(url)
        self.size = self._version[0]

    def _fetch(self, offset: int) -> bytes:
        end = min(offset + READ_AHEAD, self.size)
        # A small file is asked for with a byte to spare, so that one answer is known to be all of one version.
        whole = end - offset == self.size
        try:
            data: bytes = filesystem(self.name).cat_file(self.name, start=offset, end=end + whole)
        except OSError:
            check_unchanged(self.name, self._version, _describe(self.name))
            raise
        if not whole or len(data) != self.size:
            check_unchanged(self.name, self._version, _describe(self.name))
        if len(data) != end - offset:
            raise ConnectionError(f"got {len(data)} of {end - offset} bytes")
        return data


def _describe(url: str) -> Version:
    store = filesystem(url)
    store.invalidate_cache(url)
    details = store.info(url)
    if details["type"] == "directory":
        raise IsADirectoryError(url)
    return details["size"], next((str(details[field]) for field in _TAG_FIELDS if details.get(field)), None)


def stat(url: str) -> Version:
    from feedline.storage import web

    return retrying(url, partial(web.describe if is_http(url) else _describe, url))


def open_raw(url: str) -> RemoteFile:
    from feedline.storage import web

    return web.WebFile(url) if is_http(url) else _StoredObject(url)


def read_range(url: str, start: int, end: int) -> bytes:
    """These bytes and no read-ahead. There are fewer only if the file ends."""
    from feedline.storage import web

    if is_http(url):
        return retrying(url, partial(web.read_range, url, start, end))
    return bytes(retrying(url, partial(filesystem(url).cat_file, url, start=start, end=end)))


def glob(pattern: str) -> list[str]:
    store = filesystem(pattern)
    store.invalidate_cache()
    found = retrying(pattern, partial(store.glob, pattern, detail=True))
    scheme = pattern.partition("://")[0]
    return [f"{scheme}://{name}" for name, details in found.items() if details["type"] == "file"]


def files_below(folder: str) -> list[str]:
    store = filesystem(folder)
    store.invalidate_cache()
    root = store._strip_protocol(folder).rstrip("/") + "/"
    names = (name.removeprefix(root) for name in retrying(folder, partial(store.find, folder)) if name.startswith(root))
    return [f"{folder.rstrip('/')}/{name}" for name in names if "/." not in f"/{name}" and name[-1:] not in ("", "/")]


def check_writable(url: str) -> None:
    if is_http(url):
        raise ValueError(f"Cannot write to {url}: HTTP is for reading. Write to a local path, s3:// or gs://.")
    filesystem(url)


def upload(local_path: str, url: str) -> None:
    retrying(url, partial(filesystem(url).put_file, local_path, url))
