"""The code that is specific to S3, Google Cloud Storage and the Hugging Face Hub."""

from __future__ import annotations

import os
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import quote

from feedline.storage.connections import REQUESTS_AT_ONCE, filesystem, settings
from feedline.storage.content_encoding import is_encoded
from feedline.storage.ranges import END, RemoteFile, Version, interpret, range_header
from feedline.storage.retries import answer_in, retrying
from feedline.storage.stores import Listing, Store, StoredFile, files_in, version_in
from feedline.storage.web import WebFile

_SILENCE_SECONDS = 60
_MOST_LISTINGS_KEPT = 64


def _most_pages(names: Sequence[str]) -> int:
    """Returns how many pages of a listing to fetch. Pages are sequential, so more would be slower than a stat each."""
    return 1 + len(names) // REQUESTS_AT_ONCE


class _Versioned(Store):
    """A store that reports the file's version in every response, so that reading needs no extra requests."""

    @abstractmethod
    def get(self, url: str, byte_range: str) -> tuple[int, Mapping[str, str], bytes]:
        """The status, headers and body of the answer."""

    def fetch(self, url: str, start: int, end: int) -> tuple[int, bytes, Version]:
        status, headers, body = self.get(url, range_header(start, end))
        offset, version = interpret(url, status, headers, start)
        body = b"" if status == 416 else body
        if offset + len(body) < min(end, version.size):
            raise ConnectionError("the answer ended early")
        return offset, body, version

    def open(self, url: str, expected: range) -> RemoteFile:
        return _VersionedFile(url, expected, self)

    def read_small(self, url: str) -> bytes:
        return self.fetch(url, 0, END)[1]

    def read_range(self, url: str, start: int, end: int, version: Version | None = None) -> bytes | None:
        offset, body, version = self.fetch(url, start, end)
        # For an encoded file, a range past the stored bytes may still lie within the decoded content.
        return None if is_encoded(version) or not body else body[start - offset : end - offset]


class _VersionedFile(RemoteFile):
    def __init__(self, url: str, expected: range, store: _Versioned) -> None:
        super().__init__(url, expected)
        self._store = store

    def _fetch(self, offset: int, end: int) -> tuple[int, bytes]:
        start, body, version = self._store.fetch(self.url, offset, self._piece_end(offset, end))
        self._saw(version)
        if not body and offset < self.size:  # The refusal of a range does not always tell the new size.
            self._saw(Version(offset, None))
        return start, body


class AmazonS3(_Versioned):
    worth_listing = 3

    def connect(self, url: str) -> Any:
        """Returns the file system with its own retries turned off, unless `AWS_MAX_ATTEMPTS` is set.

        Those retries would multiply with ours, ignore Retry-After, and draw from `random`.
        """
        chosen = "AWS_MAX_ATTEMPTS" in os.environ
        store = filesystem(url, config_kwargs={} if chosen else {"retries": {"total_max_attempts": 1}})
        store.retries = store.retries if chosen else 1
        return store

    def get(self, url: str, byte_range: str) -> tuple[int, Mapping[str, str], bytes]:
        from fsspec.asyn import sync

        store = self.connect(url)
        try:
            return sync(store.loop, _get_object, store, url, byte_range)  # type: ignore[no-any-return]
        except OSError as error:
            status, _, headers = answer_in(error)
            if status != 416:
                raise
            return status, headers, b""

    def list(self, folder: str, names: Sequence[str]) -> Listing:
        store, found = self.connect(folder), Listing()
        bucket, _, prefix = folder.partition("://")[2].partition("/")
        query = {"Bucket": bucket, "Prefix": prefix + os.path.commonprefix(names), "Delimiter": "/", **store.req_kw}  # noqa: RUF071
        query["StartAfter"] = prefix + names[0][:-1]
        for _ in range(_most_pages(names)):
            page = store.call_s3("list_objects_v2", **{name: value for name, value in query.items() if value})
            for entry in page.get("Contents", ()):
                found[entry["Key"].removeprefix(prefix)] = version_in(entry | {"size": entry["Size"]})
            query["ContinuationToken"] = page.get("NextContinuationToken")
            if names[-1] in found or not query["ContinuationToken"]:
                break
        return found


async def _get_object(store: Any, url: str, byte_range: str) -> tuple[int, Mapping[str, str], bytes]:
    bucket, key, version = store.split_path(url)
    if not key:
        raise IsADirectoryError(url)
    chosen = {"VersionId": version} if version else {}
    answer = await store._call_s3("get_object", Bucket=bucket, Key=key, Range=byte_range, **chosen, **store.req_kw)
    with closing(answer["Body"]):
        about = answer["ResponseMetadata"]
        return about["HTTPStatusCode"], about["HTTPHeaders"], await answer["Body"].read()


class GoogleStorage(Store):
    """Google Cloud Storage. A gzip-encoded object is streamed over HTTP, since gcsfs would inflate each range."""

    worth_listing = 3

    def __init__(self) -> None:
        self._encoded: set[str] = set()

    def _noting(self, url: str, version: Version) -> Version:
        (self._encoded.add if is_encoded(version) else self._encoded.discard)(url)
        return version

    def describe(self, url: str) -> Version:
        return self._noting(url, super().describe(url))

    def list(self, folder: str, names: Sequence[str]) -> Listing:
        store, found, token = self.connect(folder), Listing(), None
        bucket, _, prefix = folder.partition("://")[2].partition("/")
        query = {"prefix": prefix + os.path.commonprefix(names), "startOffset": prefix + names[0], "delimiter": "/"}  # noqa: RUF071
        for _ in range(_most_pages(names)):
            page = store.call("GET", "b/{}/o", bucket, json_out=True, pageToken=token, **query)
            for entry in page.get("items", ()):
                name = entry["name"].removeprefix(prefix)
                found[name] = self._noting(folder + name, version_in(entry | {"size": int(entry["size"])}))
            if names[-1] in found or not (token := page.get("nextPageToken")):
                break
        return found

    def open(self, url: str, expected: range) -> RemoteFile:
        version = retrying(url, partial(self.describe, url))
        if is_encoded(version):
            return WebFile(url, expected, partial(self._locate, url))
        return StoredFile(url, expected, self, version)

    def _locate(self, url: str) -> tuple[str, dict[str, str]]:
        store, headers = self.connect(url), {"Accept-Encoding": "gzip"}
        store.credentials.apply(headers)
        payer = store.requester_pays and (store.project if store.requester_pays is True else store.requester_pays)
        return store.url(url) + (f"&userProject={quote(payer)}" if payer else ""), headers

    def read_range(self, url: str, start: int, end: int, version: Version | None = None) -> bytes | None:
        return None if version is None and url in self._encoded else super().read_range(url, start, end)


class Hub(_Versioned):
    """The Hugging Face Hub.

    File tags come only from folder listings. Threads share the listings here, since fsspec would fetch them again for
    each thread.
    """

    worth_listing = 2

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._stores: dict[str, Any] = {}
        self._listings: dict[str, tuple[float, Listing, set[str]]] = {}

    def _resolved(self, url: str) -> tuple[Any, Any]:
        """The file system that all threads share, and what it makes of the URL."""
        key = repr(settings("hf"))
        with self._lock:
            store = self._stores[key] = self._stores.get(key) or filesystem(url, skip_instance_cache=True)
            try:
                return store, store.resolve_path(url)
            except FileNotFoundError:
                store.invalidate_cache()  # Otherwise it would remember that the repository is missing.
                raise

    def _listing(self, folder: str, since: float) -> tuple[Listing, set[str]]:
        """Returns a folder's files and subfolders.

        A listing is reused if it began after `since`, so threads can share it.
        """
        with self._lock:
            if folder not in self._listings or self._listings[folder][0] < since:
                began, store = time.monotonic(), self._resolved(folder)[0]
                store.dircache.clear()
                entries = store.ls(folder, detail=True)
                folders = {entry["name"].rpartition("/")[2] for entry in entries if entry["type"] == "directory"}
                if len(self._listings) >= _MOST_LISTINGS_KEPT:
                    self._listings.clear()
                self._listings[folder] = began, files_in(entries), folders
            return self._listings[folder][1:]

    def _find(self, url: str, since: float) -> Version:
        resolved = self._resolved(url)[1]
        if not (resolved.path_in_repo if hasattr(resolved, "repo_id") else resolved.path):
            raise IsADirectoryError(url)
        folder, _, name = url.rstrip("/").rpartition("/")
        files, folders = self._listing(folder, since)
        if name not in files:
            raise IsADirectoryError(url) if name in folders else FileNotFoundError(url)
        return files[name]

    def describe(self, url: str) -> Version:
        return self._find(url, time.monotonic())

    def list(self, folder: str, names: Sequence[str]) -> Listing:
        return self._listing(folder.rstrip("/"), time.monotonic())[0]

    def read_small(self, url: str) -> bytes:
        self._find(url, 0.0)  # The listing just made for the data file already shows whether this file exists.
        return super().read_small(url)

    def get(self, url: str, byte_range: str) -> tuple[int, Mapping[str, str], bytes]:
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers

        store, at = self._resolved(url)
        if hasattr(at, "repo_id"):
            where = {"repo_type": at.repo_type, "revision": at.revision, "endpoint": store.endpoint}
            address = hf_hub_url(at.repo_id, at.path_in_repo, **where)
        else:
            with self._lock:
                address = store.url(url)
        headers = build_hf_headers(token=store.token) | {"Range": byte_range, "Accept-Encoding": "identity"}
        answer = get_session().get(address, headers=headers, timeout=_SILENCE_SECONDS)
        return answer.status_code, answer.headers, answer.content
