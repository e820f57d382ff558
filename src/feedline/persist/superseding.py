"""Removing the cache entries that a new entry replaces, and no others."""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any

from feedline.engine.origin import Origin
from feedline.persist.cache_key import Key
from feedline.persist.lock import LOCK, Lock
from feedline.persist.segments.file import SegmentError
from feedline.persist.segments.folder import MANIFEST, Manifest, SegmentFolder

# The entry that each cache of this process last used, and the source lines that have used each entry.
_in_use: weakref.WeakKeyDictionary[Origin, str] = weakref.WeakKeyDictionary()
_lines: dict[str, set[int]] = {}


def note_use(origin: Origin, path: str) -> None:
    _in_use[origin] = path
    _lines.setdefault(path, set()).add(origin.line)


def entries(root: str, slot: str) -> Iterator[tuple[SegmentFolder, Manifest | None]]:
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(os.listdir(root)):
            if re.fullmatch(rf"{slot}-[0-9a-f]{{16}}", name):
                folder = SegmentFolder(os.path.join(root, name))
                with contextlib.suppress(OSError, SegmentError):
                    yield folder, folder.read_manifest()


def _is_another_pipelines(path: str, about: Any, key: Key, lineage: str, origin: Origin) -> bool:
    if [part[:2] for part in about["key"]] == [part[:2] for part in key.parts] and about.get("lineage") == lineage:
        return False  # Only its files differ, so nobody can use it again.
    others = (used for other, used in list(_in_use.items()) if other is not origin)
    return about.get("lineage") != lineage or path in others or bool(_lines.get(path, set()) - {origin.line})


def remove_superseded(root: str, own: str, key: Key, lineage: str, origin: Origin) -> str | None:
    """Removes the entries that `key` replaces, unless they are being written. Returns why one was out of date."""
    reason = None
    for folder, manifest in entries(root, key.slot):
        if folder.path == own or (
            manifest and _is_another_pipelines(folder.path, manifest.about, key, lineage, origin)
        ):
            continue
        with contextlib.suppress(OSError):
            lock = Lock(folder.path, polite=True)
            try:
                reason = key.difference(manifest.about["key"]) if manifest else reason
                folder.remove(os.path.join(folder.path, MANIFEST))
                folder.remove_segments()
                folder.remove(os.path.join(folder.path, LOCK))
            finally:
                lock.release()
            os.rmdir(folder.path)  # This fails, as it should, if the folder holds a file of someone else's.
    return reason
