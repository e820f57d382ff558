"""The row groups of all of a dataset's files, so that counting them opens none."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import accumulate, chain

import numpy as np

from feedline.elements.ragged import splits_of
from feedline.storage.files import is_remote, stat_all

# A file's size, its modification time or ETag, and for a local file its ctime, which cannot be set back.
State = tuple[int, int | str | None, int]


def _local_state(path: str) -> State:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def states_of(paths: Sequence[str]) -> dict[str, State]:
    urls = list(filter(is_remote, paths))
    found = dict(zip(urls, stat_all(urls)))
    return {path: (*found[path], 0) if path in found else _local_state(path) for path in paths}


def _key(path: str, state: State | None) -> int:
    digest = blake2b(f"{path} {state}".encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class RowGroups:
    """The row group sizes of each file. This is pickled to workers, so it holds path digests and compact arrays."""

    def __init__(self, sizes: Mapping[str, Sequence[int]], states: Mapping[str, State]) -> None:
        by_key = sorted((_key(path, None if is_remote(path) else states.get(path)), own) for path, own in sizes.items())
        flat = np.fromiter(chain.from_iterable(own for _, own in by_key), np.int64)
        self._keys = np.array([key for key, _ in by_key], np.int64)
        self._splits = splits_of([len(own) for _, own in by_key]).astype(np.min_scalar_type(len(flat)))
        self._sizes = flat.astype(np.min_scalar_type(flat.max(initial=0))) if flat.min(initial=0) >= 0 else flat

    def bounds(self, path: str) -> list[int] | None:
        """The first row of each row group and the total, or `None` for an unknown file or a local one that has changed.

        A remote file is not checked here, since reading it checks it.
        """
        try:
            key = _key(path, None if is_remote(path) else _local_state(path))
        except OSError:
            return None
        at = int(self._keys.searchsorted(key))
        if at == len(self._keys) or self._keys[at] != key:
            return None
        return [0, *accumulate(self._sizes[self._splits[at] : self._splits[at + 1]].tolist())]
