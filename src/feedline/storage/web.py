"""Files over HTTP, on fsspec's session and with its settings.

fsspec's own file object spends a request on the size, and cannot tell which version or range an answer belongs to.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import closing
from typing import Any
from urllib.parse import quote

from feedline.storage import ranges
from feedline.storage.connections import filesystem, settings, uses_proxy
from feedline.storage.descriptors import may_keep
from feedline.storage.ranges import RemoteFile, Version, interpret, range_header

_PIECE_BYTES = 1 << 20
_SILENCE_SECONDS = 60
# If a server ignores ranges, reconnecting downloads the file again from its start. So such files may keep this many
# times the usual number of connections.
_ROOM_WITHOUT_RANGES = 4
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_UNSENDABLE = re.compile(r"[^!-~]+|%(?![0-9A-Fa-f]{2})")


async def _new_session(**options: Any) -> Any:
    import aiohttp

    # Each open file holds a connection, so a limit on them could make files wait for each other for ever.
    return aiohttp.ClientSession(**({"connector": aiohttp.TCPConnector(limit=0)} | options))


def _as_given(url: str) -> Any:
    """Returns the URL with only unsendable characters quoted, since a signature covers the URL's exact spelling."""
    from yarl import URL

    rest = _ORIGIN.sub("", url, 1)
    origin = str(URL(url[: len(url) - len(rest)])).rstrip("/")
    return URL(origin + _UNSENDABLE.sub(lambda found: quote(os.fsencode(found[0])), rest), encoded=True)


class _Answer:
    """The body of one GET. It arrives in the background, up to the read-ahead. `offset` is that of its next byte."""

    def __init__(self, url: str, start: int, end: int, headers: dict[str, str] | None = None) -> None:
        from fsspec.asyn import sync

        client = {"trust_env": uses_proxy(), "requote_redirect_url": False}
        client |= settings("http", "https").get("client_kwargs") or {}
        store = filesystem(url, get_client=_new_session, client_kwargs=client)
        self._loop, self._sync = store.loop, sync
        self._process = os.getpid()
        self._response = sync(self._loop, _get, store, url, range_header(start, end), headers, ranges.read_ahead())
        try:
            self.offset, self.version = interpret(url, self._response.status, self._response.headers, start)
        except BaseException:
            self.close()
            raise
        self.is_whole = self._response.status == 200
        self.end = ranges.END if self.is_whole else end

    def reaches(self, offset: int) -> bool:
        """Whether reading on is the best way to this byte."""
        return self.offset <= offset < self.end and (self.is_whole or offset - self.offset <= _PIECE_BYTES)

    def read(self, start: int) -> bytes:
        """Reads some bytes from `start`, which is at or past `offset`. They are empty only at the end of the body."""
        if self._response.status == 416:
            return b""
        return self._sync(self._loop, self._read, start, min(_PIECE_BYTES, ranges.read_ahead()))  # type: ignore[no-any-return]

    def read_range(self, start: int, end: int) -> bytes:
        """Reads the bytes from `start` to `end`. It returns fewer only if the body ends."""
        if self._response.status == 416:
            return b""
        return self._sync(self._loop, self._read_range, start, end)  # type: ignore[no-any-return]

    async def _read_range(self, start: int, end: int) -> bytes:
        parts = []
        while start < end and (data := await self._read(start, min(end - start, _PIECE_BYTES))):
            parts.append(data)
            start += len(data)
        return b"".join(parts)

    async def _read(self, start: int, most: int) -> bytes:
        while True:
            skipped = min(start - self.offset, _PIECE_BYTES)
            data: bytes = await self._response.content.read(skipped or most)
            self.offset += len(data)
            if not skipped or not data:
                return data

    def close(self) -> None:
        # This may run in the garbage collector, on the loop's own thread, so it must not wait.
        if self._process == os.getpid() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._response.release)


async def _get(store: Any, url: str, byte_range: str, headers: dict[str, str] | None, ahead: int) -> Any:
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    # aiohttp buffers twice `read_bufsize`.
    options = {"timeout": timeout, "read_bufsize": ahead // 2, **store.kwargs, "auto_decompress": False}
    options["headers"] = {**(headers or {**options.get("headers", {}), "Accept-Encoding": "identity"})}
    options["headers"]["Range"] = byte_range
    session = await store.set_session()
    return await session.get(_as_given(url), **options)


def describe(url: str) -> Version:
    # A signed URL allows GET but not HEAD.
    with closing(_Answer(url, 0, 1)) as answer:
        return answer.version


class WebFile(RemoteFile):
    """A file over HTTP. A range of any length is one request, unless too many files are open to keep a connection.

    `locate` gives the address and headers for a URL of another scheme.
    """

    def __init__(self, url: str, expected: range, locate: Callable[[], tuple[str, dict[str, str]]] | None = None):
        super().__init__(url, expected)
        self._answer: _Answer | None = None
        self._locate = locate
        self._streams = False

    def _ask(self, offset: int, end: int) -> _Answer:
        self._hang_up()
        address, headers = self._locate() if self._locate else (self.url, None)
        self._answer = _Answer(address, offset, end, headers)
        self._saw(self._answer.version)
        return self._answer

    def _fetch(self, offset: int, end: int) -> tuple[int, bytes]:
        try:
            data = self._answer.read(offset) if self._answer and self._answer.reaches(offset) else None
            # A server may send a shorter range than it was asked for.
            if data is None or (not data and self._answer and not self._answer.is_whole):
                self._streams = self._streams or may_keep(self)
                data = self._ask(offset, end).read(offset) if self._streams else self._fetch_piece(offset, end)
            if not data and offset < self.size:
                raise ConnectionError("the answer ended early")
        except BaseException:
            self._hang_up()
            raise
        return offset, data

    def _fetch_piece(self, offset: int, end: int) -> bytes:
        end = self._piece_end(offset, end)
        answer = self._ask(offset, end)
        data = answer.read_range(offset, end)
        self._streams = answer.is_whole and may_keep(self, _ROOM_WITHOUT_RANGES)
        if not self._streams:
            self._hang_up()
        return data

    def _hang_up(self) -> None:
        if self._answer is not None:
            self._answer.close()
            self._answer = None

    def close(self) -> None:
        self._hang_up()
        super().close()
