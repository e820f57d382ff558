"""A cache's entry on disk. One process at a time adds to it, and no process ever waits for another."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import warnings
from functools import partial
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from feedline.core.origin import Origin
from feedline.core.position import Piece
from feedline.formats.segment import SegmentError, encode_segment
from feedline.formats.segment_folder import MANIFEST, Extent, Manifest, SegmentFolder
from feedline.stages.caching.key import Key
from feedline.stages.caching.store import SEGMENT_BYTES, CannotStore, Filed, Held, Part, Store, log

_LOCK = "feedline.lock"
# Segments are cut by time too, so that a kill loses little of a slow pass. Each may take a little longer than the last.
_FIRST_SECONDS, _LONGEST_SECONDS, _SLOWING = 0.2, 30.0, 1.3


def _lock(folder: str) -> Any:
    return FileLock(os.path.join(folder, _LOCK), timeout=0, thread_local=False)


class DiskStore(Store):
    def __init__(self, origin: Origin, root: str, key: Key) -> None:
        super().__init__(origin)
        self.key = key
        self._root = root
        self._folder = SegmentFolder(os.path.join(root, f"{key.slot}-{key.digest}"))
        self._manifest: Manifest | None = None
        self._lock: Any = None
        self._damaged: set[str] = set()
        self._seconds, self._deadline = _FIRST_SECONDS, 0.0

    def refresh(self) -> None:
        """Finds what other processes have added or removed."""
        try:
            manifest = self._folder.read_manifest()
        except SegmentError as error:
            self._complain(f"{error}. The cache is built again.", once="manifest")
            manifest = None
        self._manifest = manifest
        if manifest is None:
            super().forget()
            return
        extents = self._folder.extents(manifest.run)
        self.parts = [self._filed(extent) for extent in extents if self._path(extent) not in self._damaged]
        self.total, self.seeds = manifest.total, manifest.about["seeds"]
        if self.total is not None and not self.covers(self.total) and not self._damaged:
            self._complain(f"A segment is missing from {self._folder.path}, and is computed again.", once="missing")

    def verify(self, part: Part) -> bool:
        try:
            return part.nbytes >= 0
        except (SegmentError, FileNotFoundError) as error:
            self.parts = [other for other in self.parts if other is not part]
            if self._manifest:
                self._damaged.add(self._path(Extent(part.first, part.stop - part.first)))
            self._complain(f"A cache segment is damaged or missing, and is computed again: {error}")
            return False

    def claim(self, number: int, seeds: list[int]) -> bool:
        served = self._manifest
        try:
            os.makedirs(self._folder.path, exist_ok=True)
            self._lock = _lock(self._folder.path)
            self._lock.acquire()
            self.refresh()
            if self._manifest is None:
                self._remove_superseded()
                seeds = served.about["seeds"] if served else seeds
                self._folder.write_manifest(Manifest.new({"key": self.key.parts, "seeds": seeds}))
                self.refresh()
            assert self._manifest
            while self._damaged:
                self._folder.remove(self._damaged.pop())
            self._folder.remove_segments(keep=self._manifest.run)
        except OSError as error:
            self._unlock()
            if isinstance(error, Timeout):
                return False
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR) and served is None:
                raise OSError(
                    error.errno, "The cache's folder cannot be written; choose another", self._root
                ) from error
            self._give_up(error)
            return False
        self._deadline = monotonic() + self._seconds
        return True

    def append(self, piece: Piece, ram_budget: int) -> None:
        if self._tail is None:
            encode_segment([piece.chunk.slice(0, 1)], None)  # What cannot be stored should fail at once.
        tail = self._grow_tail(piece)
        if tail.nbytes >= min(SEGMENT_BYTES, ram_budget // 16) or monotonic() > self._deadline:
            self._flush()

    def finish(self, total: int) -> None:
        self._flush()
        if self._manifest and self.covers(total):
            try:
                self._folder.write_manifest(self._manifest._replace(total=total))
            except OSError as error:
                raise self._give_up(error) from error
            self.total = total

    def release(self) -> None:
        try:
            with contextlib.suppress(CannotStore):
                self._flush()
        finally:
            self._unlock()

    def forget(self) -> None:
        self._folder.remove(os.path.join(self._folder.path, MANIFEST))
        self._folder.remove_segments()
        self._manifest = None
        super().forget()

    def figures(self) -> dict[str, float]:
        with contextlib.suppress(OSError):
            return {"stored_bytes": sum(entry.stat().st_size for entry in os.scandir(self._folder.path))}
        return {"stored_bytes": 0}

    def _path(self, extent: Extent) -> str:
        assert self._manifest
        return self._folder.segment_path(self._manifest.run, extent)

    def _filed(self, extent: Extent) -> Filed:
        assert self._manifest
        return Filed(*extent, partial(self._folder.open, self._manifest.run, extent))

    def _flush(self) -> None:
        def write(tail: Held) -> Filed:
            assert self._manifest
            chunk = tail.read(0, tail.stop - tail.first)
            return self._filed(self._folder.write(self._manifest.run, tail.first, [chunk], tail.following()))

        try:
            self._file_tail(write)
        except OSError as error:
            raise self._give_up(error) from error
        self._seconds = min(self._seconds * _SLOWING, _LONGEST_SECONDS)
        self._deadline = monotonic() + self._seconds

    def _unlock(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def _give_up(self, error: OSError) -> CannotStore:
        self._complain(f"The cache at {self._root} cannot be written, so this pass goes on uncached: {error}")
        return CannotStore()

    def _complain(self, message: str, once: str | None = None) -> None:
        if once:
            self.origin.warn(once, message, RuntimeWarning)
        else:
            warnings.warn_explicit(message, RuntimeWarning, self.origin.file, self.origin.line)

    def _remove_superseded(self) -> None:
        """Removes the entries that this one replaces, unless one is being written."""
        reason = None
        for name in sorted(os.listdir(self._root)):
            old = SegmentFolder(os.path.join(self._root, name))
            if old.path == self._folder.path or not re.fullmatch(rf"{self.key.slot}-[0-9a-f]{{16}}", name):
                continue
            with contextlib.suppress(OSError):
                with _lock(old.path):
                    with contextlib.suppress(SegmentError):
                        manifest = old.read_manifest()
                        reason = self.key.difference(manifest.about["key"]) if manifest else reason
                    old.remove(os.path.join(old.path, MANIFEST))
                    old.remove_segments()
                    old.remove(os.path.join(old.path, _LOCK))
                os.rmdir(old.path)  # This fails, as it should, if the folder holds a file of someone else's.
        if reason:
            log.warning("feedline: rebuilding the cache at %s, because %s.", self._root, reason)
