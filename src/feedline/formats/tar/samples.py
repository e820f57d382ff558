"""Groups the members of a tar archive into samples, and notices a sample whose files lie apart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.formats.tar.members import Members
from feedline.storage import buffering
from feedline.storage.failures import unreadable

# WebDataset's rule for splitting a file name into a sample's key and an extension.
_KEY_AND_EXTENSION = re.compile(r"(?!__[^/]*__(?:/|$))((?:.*/)?[^.]+)\.([^/]*)$")
_OF_MACOS = re.compile(r"(?:^|/)(?:\._[^/]*$|\.DS_Store$|__MACOSX/)")
_MOST_RECENT_KEYS = 1 << 15

Sample = dict[str, Any]


class Repeated(NamedTuple):
    """A placeholder for a file that occurs twice in one sample."""

    name: str


def samples(members: Members, with_data: bool = True) -> Iterator[tuple[Sample, int, bool]]:
    """Each sample, its offset, and whether it is free of `Link` and `Repeated`.

    A sample is complete only once the next name or the archive's end has been read, so `members.start` is then its end.
    """
    sample: Sample = {}
    key, start, is_ready = None, 0, True
    while (name := members.next_name()) is not None:
        parts = _KEY_AND_EXTENSION.match(name)
        if not parts or (("/." in name or "__MACOSX" in name) and _OF_MACOS.search(name)):
            members.skip()
            continue
        if parts[1] != key:
            if sample:
                yield sample, start, is_ready
            key, start, is_ready = parts[1], members.start, True
            sample = {"__key__": key}
        extension = parts[2].lower()
        if extension in sample:
            members.skip()
            sample["__twice__"], is_ready = Repeated(name), False
        elif members.link:
            sample[extension], is_ready = members.link, False
        elif with_data:
            sample[extension] = members.data()
        else:
            members.skip()
            sample[extension] = None
    if sample:
        yield sample, start, is_ready


class Keys:
    """Raises if a key reappears with different extensions. With the same extensions, it is just another whole sample.

    It holds a hash of each key and of its extensions, which takes 16 bytes a sample.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._recent: dict[int, int] = {}
        self._older = np.empty((2, 0), np.int64)  # Sorted by key.
        # A key takes about 100 bytes in `_recent`. Moving fewer than 512 at a time to `_older` would be slow.
        self._most_recent = min(_MOST_RECENT_KEYS, max(buffering.allowance() // 128, 512))
        self._first_kind: int | None = None
        self.differ = False  # Not all samples have the same extensions.
        self.has_lone_file = False

    def add(self, sample: Sample) -> None:
        key, kind = hash(sample["__key__"]), hash(frozenset(sample))
        if kind != self._first_kind:
            self.differ |= self._first_kind is not None
            self._first_kind = kind
            self.has_lone_file |= len(sample) == 2
        if self._recent.setdefault(key, kind) != kind or (self.differ and self._older_kind(key, kind) != kind):
            raise unreadable(
                ValueError(
                    f"{self._path}: the files of sample {sample['__key__']!r} do not lie together, so it would be read "
                    "in parts. Pack the shard again in order of name, as `tar --sort=name` does."
                )
            )
        if len(self._recent) >= self._most_recent:
            recent = np.array([list(self._recent), list(self._recent.values())], np.int64)
            recent = recent[:, recent[0].argsort()]
            self._older = np.insert(self._older, self._older[0].searchsorted(recent[0]), recent, axis=1)
            self._recent = {}

    def _older_kind(self, key: int, default: int) -> int:
        if not self._older.size:
            return default
        at = self._older[0].searchsorted(key)
        return int(self._older[1, at]) if at < self._older.shape[1] and self._older[0, at] == key else default
