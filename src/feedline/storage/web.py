"""Files over HTTP, on fsspec's session and with its settings.

fsspec's own file object spends a request on the size, and cannot tell which version or range an answer belongs to.
"""

from __future__ import annotations

import os
import re
from contextlib import closing
from functools import partial
from http import HTTPStatus
from typing import Any

from fsspec.asyn import sync

from feedline.storage import remote
from feedline.storage.remote import RemoteFile, Version

_PIECE_BYTES = 1 << 20
_SILENCE_SECONDS = 60
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)")
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}


async def _new_session(**options: Any) -> Any:
    import aiohttp

    # Each open file holds a connection, so a limit on them could make files wait for each other for ever.
    return aiohttp.ClientSession(**({"connector": aiohttp.TCPConnector(limit=0)} | options))


class _Answer:
    """The body of one GET. It arrives in the background, up to the read-ahead. `offset` is that of its next byte."""

    def __init__(self, url: str, start: int, end: int | None = None) -> None:
        store = remote.filesystem(url, get_client=_new_session)
        self._loop = store.loop
        self._process = os.getpid()
        self._response = sync(self._loop, _get, store, url, f"bytes={start}-{'' if end is None else end - 1}")
        try:
            self.offset, self.version = _interpret(url, self._response, start)
        except BaseException:
            self.close()
            raise

    def read(self, start: int, count: int) -> bytes:
        """Up to `count` bytes from `start`, which is at or past `offset`. There are none only at the body's end."""
        if self._response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b""
        return sync(self._loop, self._read, start, count)  # type: ignore[no-any-return]

    async def _read(self, start: int, count: int) -> bytes:
        while True:
            skipped = min(start - self.offset, _PIECE_BYTES)
            data: bytes = await self._response.content.read(skipped or count)
            self.offset += len(data)
            if not skipped or not data:
                return data

    def close(self) -> None:
        # This may run in the garbage collector, on the loop's own thread, so it must not wait.
        if self._process == os.getpid() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._response.release)


async def _get(store: Any, url: str, byte_range: str) -> Any:
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    # aiohttp buffers twice `read_bufsize`.
    options = {"timeout": timeout, "read_bufsize": remote.READ_AHEAD // 2, **store.kwargs, "auto_decompress": False}
    options["headers"] = {**options.get("headers", {}), "Range": byte_range, "Accept-Encoding": "identity"}
    session = await store.set_session()
    return await session.get(store.encode_url(url), **options)


def _interpret(url: str, response: Any, start: int) -> tuple[int, Version]:
    """The offset at which the body starts, and the version that it is part of."""
    status, headers = response.status, response.headers
    tag = headers.get("ETag") or headers.get("Last-Modified")
    if status == HTTPStatus.OK:  # The server ignores ranges.
        return 0, (int(headers.get("Content-Length", -1)), tag)
    content_range = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    size = int(content_range[2]) if content_range and content_range[2] != "*" else -1
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return start, (size if start else 0, tag)
    if status == HTTPStatus.PARTIAL_CONTENT:
        if not (content_range and content_range[1] and int(content_range[1]) <= start):
            raise OSError(f"{url}: the server sent another range than the one asked for, from byte {start}")
        return int(content_range[1]), (size, tag)
    kind: type[OSError] = ConnectionError if status in _PASSING_STATUSES else OSError
    kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}.get(
        status, kind
    )
    raise kind(f"{url}: the server answered with status {status}")


def describe(url: str) -> Version:
    # A signed URL allows GET but not HEAD.
    with closing(_Answer(url, 0, 1)) as answer:
        return answer.version


def read_range(url: str, start: int, end: int) -> bytes:
    data = bytearray()
    with closing(_Answer(url, start, end)) as answer:
        while start < end and (piece := answer.read(start, end - start)):
            data += piece
            start += len(piece)
        if start < min(end, answer.version[0]):
            raise ConnectionError("the answer ended early")
    return bytes(data)


class WebFile(RemoteFile):
    """Streams with one request, and makes another only after a dropped connection or a far seek."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._answer: _Answer | None = None  # For `close`, which runs even if the request fails.
        self._answer = remote.retrying(url, partial(_Answer, url, 0))
        self._version = self._answer.version
        self.size = self._version[0]

    def _fetch(self, offset: int) -> bytes:
        try:
            if self._answer is None or not 0 <= offset - self._answer.offset <= _PIECE_BYTES:
                self._hang_up()
                self._answer = _Answer(self.name, offset)
                remote.check_unchanged(self.name, self._version, self._answer.version)
            data = self._answer.read(offset, _PIECE_BYTES)
            if not data and offset < self.size:
                raise ConnectionError("the answer ended early")
        except BaseException:
            self._hang_up()
            raise
        return data

    def _hang_up(self) -> None:
        if self._answer is not None:
            self._answer.close()
            self._answer = None

    def close(self) -> None:
        self._hang_up()
        super().close()
