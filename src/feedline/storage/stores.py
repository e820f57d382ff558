"""Reads files from any fsspec file system. S3, Google Cloud Storage and the Hub have subclasses."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from feedline.storage.connections import filesystem, scheme_of
from feedline.storage.ranges import RemoteFile, Version, check_unchanged
from feedline.storage.retries import retrying

_TAG_FIELDS = (
    "ETag", "etag", "generation", "LastModified", "updated", "mtime", "created", "blob_id", "xet_hash", "modify",
    "last_modified", "modificationTime",
)  # fmt: skip
# The folders of a pattern that have no wildcard. A login or an IPv6 address may hold such characters.
_ROOT = re.compile(r"[^/]*//(?:(?:[^/]*@|\[[0-9a-fA-F:]+\])[^/]*/)?(?:[^/*?[]*/)*")
_SECONDS_UNCHECKED = 1.0

Listing = dict[str, Version]


def version_in(details: dict[str, Any]) -> Version:
    # The memory file system gives a float in listings, but a date in `info`.
    if isinstance(details.get("created"), float):
        details = details | {"created": datetime.fromtimestamp(details["created"], UTC)}
    tag = next((str(details[field]) for field in _TAG_FIELDS if details.get(field)), None)
    return Version(-1 if details["size"] is None else details["size"], tag, details.get("contentEncoding") or "")


def files_in(entries: Sequence[dict[str, Any]]) -> Listing:
    """Returns the versions of the files in a listing, keyed by their names within the folder."""
    return {entry["name"].rpartition("/")[2]: version_in(entry) for entry in entries if entry["type"] == "file"}


class Store:
    """An fsspec file system, used without caching.

    Each method but `open` makes one attempt, which `retrying` repeats.
    """

    # A folder is listed only if this many of its files are wanted. A generic listing cannot stop early, and the folder
    # may hold far more files.
    worth_listing = 16

    def connect(self, url: str) -> Any:
        return filesystem(url)

    def describe(self, url: str) -> Version:
        store = self.connect(url)
        store.invalidate_cache()
        details = store.info(url)
        if details["type"] == "directory":
            raise IsADirectoryError(url)
        return version_in(details)

    def list(self, folder: str, names: Sequence[str]) -> Listing:
        """Lists a folder, to find the files in `names`, which are sorted. The result may lack some of them."""
        store = self.connect(folder)
        store.invalidate_cache()
        found = files_in(store.ls(folder, detail=True))
        # Some stores give a different tag in a listing than for a single file, which would look like a change.
        probe = next((name for name in names if name in found), None)
        return found if probe and self.describe(folder + probe) == found[probe] else {}

    def open(self, url: str, expected: range) -> RemoteFile:
        """Opens the file as it is stored, without decoding. The caller must call `begin`."""
        return StoredFile(url, expected, self)

    def read_small(self, url: str) -> bytes:
        """Reads a whole file in one request, or raises `FileNotFoundError`."""
        return bytes(self.connect(url).cat_file(url))

    def read_range(self, url: str, start: int, end: int, version: Version | None = None) -> bytes | None:
        """Reads a range of bytes, or returns `None` if the content can only be read through `open`."""
        from fsspec import AbstractFileSystem
        from fsspec.caching import BaseCache
        from fsspec.spec import AbstractBufferedFile

        store = self.connect(url)
        if store.async_impl or (type(store).cat_file is not AbstractFileSystem.cat_file and scheme_of(url) != "ftp"):
            return bytes(store.cat_file(url, start=start, end=end))
        with store.open(url, "rb") as file:  # The default `cat_file` does this too, but reads megabytes ahead.
            if isinstance(file, AbstractBufferedFile):
                file.cache = BaseCache(file.blocksize, file._fetch_range, file.size)
            file.seek(start)
            return bytes(file.read(end - start))

    def glob(self, pattern: str) -> Iterator[str]:
        """The files that match, spelled as the pattern spells their host and folder."""
        root = found[0] if (found := _ROOT.match(pattern)) else ""
        store, rest = self.connect(root), pattern[len(root) :]
        store.invalidate_cache()
        inner = store._strip_protocol(root).rstrip("/") + "/" if not root.endswith("://") else ""
        for name, details in store.glob(inner + rest, detail=True).items():
            if details["type"] == "file" and not name.endswith("/"):
                below = name.lstrip("/").removeprefix(inner.lstrip("/"))
                if not _is_hidden(below.split("/"), rest.split("/")):
                    yield root + below


def _is_hidden(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a match is hidden. As on a local disk, a name with a leading dot needs a pattern with a leading dot."""
    return any(
        not any(each.startswith(".") and fnmatchcase(part, each) for each in candidates)
        for place, part in enumerate(parts)
        if part.startswith(".")
        for candidates in [patterns if "**" in patterns else patterns[place : place + 1]]
    )


class StoredFile(RemoteFile):
    """A file in a store whose responses do not include the version, so that separate requests must check it."""

    def __init__(self, url: str, expected: range, store: Store, version: Version | None = None) -> None:
        super().__init__(url, expected)
        self._store = store
        self._saw(version or retrying(url, partial(store.describe, url)))
        self._checked, self._is_checked = time.monotonic(), True

    def begin(self) -> None:
        pass

    def _check(self) -> None:
        now = self._store.describe(self.url)
        self._checked, self._is_checked = -math.inf, True  # After a change, no later read goes unchecked.
        check_unchanged(self.url, self.version, now)
        self._checked = time.monotonic()

    def verify(self) -> None:
        if not self._is_checked:
            retrying(self.url, self._check)

    def _fetch(self, offset: int, end: int) -> tuple[int, bytes]:
        end = min(self._piece_end(offset, end), self.size if self.size >= 0 else end)
        # A small file is asked for with a byte to spare, so that one answer is known to be all of one version.
        whole = end - offset == self.size
        try:
            data = self._store.read_range(self.url, offset, end + whole, self.version) or b""
        except OSError:
            with suppress(ConnectionError):
                self._check()
            raise
        fits = len(data) == end - offset or self.size < 0
        if not (whole and fits):
            self._is_checked = False
            # To save requests, the first piece is checked along with the next, and random reads are checked together.
            can_wait = (self.is_seeking or not self._piece) and time.monotonic() < self._checked + _SECONDS_UNCHECKED
            if not (fits and can_wait):
                self._check()
        if not fits:
            raise ConnectionError(f"got {len(data)} of {end - offset} bytes")
        return offset, data
