"""A cache's entry on disk. One process at a time adds to it, and no process ever waits for another."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from feedline.engine.origin import Origin
from feedline.engine.position import Piece
from feedline.persist.cache_key import Key
from feedline.persist.lock import Busy, Lock
from feedline.persist.segments.file import SegmentError, encode_segment
from feedline.persist.segments.folder import MANIFEST, Extent, Manifest, SegmentFolder
from feedline.persist.superseding import entries, note_use, remove_superseded
from feedline.stages.caching.store import SEGMENT_BYTES, CannotStore, Filed, Held, Part, Store, log
from feedline.stages.caching.witness import History

# Segments are cut by time too, so that a kill loses little of a slow pass. Each may take a little longer than the last.
_FIRST_SECONDS, _LONGEST_SECONDS, _SLOWING = 0.2, 30.0, 1.3


class DiskStore(Store):
    def __init__(self, origin: Origin, root: str, key: Key, lineage: str) -> None:
        super().__init__(origin)
        self.key, self._lineage = key, lineage
        self._root = root
        self._folder = SegmentFolder(os.path.join(root, f"{key.slot}-{key.digest}"))
        self._manifest: Manifest | None = None
        self._lock: Lock | None = None
        self._histories: set[str] = set()  # The files that are in `history`.
        self._unwritten = History()
        self._stale: tuple[str, str] | None = None  # A run that is out of date, and why.
        self._damaged: set[str] = set()
        self._seconds, self._deadline = _FIRST_SECONDS, 0.0

    def find_version_1(self, path_then: Callable[[], str]) -> None:
        """Takes over the entry that version 1 made of this pipeline, or reads it in place if it cannot be moved."""
        olds = {
            old.path: kept for old, kept in entries(self._root, self.key.slot) if kept and "lineage" not in kept.about
        }
        if olds and not os.path.exists(self._folder.path) and (path := path_then()) in olds:
            try:
                lock = Lock(path)
                try:
                    os.rename(path, self._folder.path)
                    self._folder.write_manifest(olds[path]._replace(about=olds[path].about | self._about()))
                finally:
                    lock.release()
            except OSError:
                self._folder = SegmentFolder(path) if os.path.exists(path) else self._folder

    def _about(self) -> dict[str, Any]:
        return {"key": self.key.parts, "lineage": self._lineage}

    def begin_pass(self) -> None:
        """Checks again all that the filling read."""
        note_use(self.origin, self._folder.path)
        self._histories, self.history, self._stale = set(), History(), None
        self.refresh()

    def _is_current(self, manifest: Manifest) -> bool:
        if self._stale and self._stale[0] == manifest.run:
            return False
        paths, news = self._folder.histories(manifest.run), History()
        try:
            for path in set(paths) - self._histories:
                news.add(History.from_json(json.loads(Path(path).read_bytes())))
            lost = len(paths) < manifest.about.get("histories", 0)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            lost = True
        if reason := "its list of the files that it read is damaged" if lost else news.change():
            self._stale = manifest.run, reason
            return False
        self._histories.update(paths)
        self.history.add(news)
        return True

    def refresh(self) -> None:
        """Finds what other processes have added or removed."""
        try:
            manifest = self._folder.read_manifest()
        except SegmentError as error:
            self._complain(f"{error}. The cache is built again.", once="manifest")
            manifest = None
        if manifest and self._manifest and manifest.run != self._manifest.run:
            self.history = History()
        self._manifest = manifest = manifest if manifest and self._is_current(manifest) else None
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
            self._lock = Lock(self._folder.path)
            self.refresh()
            if self._manifest is None:
                reason = remove_superseded(self._root, self._folder.path, self.key, self._lineage, self.origin)
                if reason := self._stale[1] if self._stale else reason:
                    log.warning("feedline: rebuilding the cache at %s, because %s.", self._root, reason)
                seeds = served.about["seeds"] if served else seeds
                self._folder.write_manifest(Manifest.new({**self._about(), "seeds": seeds}))
                self.refresh()
            assert self._manifest
            while self._damaged:
                self._folder.remove(self._damaged.pop())
            self._folder.remove_segments(keep=self._manifest.run)
        except OSError as error:
            self._unlock()
            if isinstance(error, Busy):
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

    def note(self, news: History) -> None:
        super().note(news)
        self._unwritten.add(news)

    def finish(self, total: int) -> None:
        self._flush()
        if self._manifest and self.covers(total):
            try:
                about = self._manifest.about | {"histories": len(self._folder.histories(self._manifest.run))}
                self._folder.write_manifest(self._manifest._replace(total=total, about=about))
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
        self._manifest, self._unwritten = None, History()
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
            self._write_history()
            self._file_tail(write)
        except OSError as error:
            self._drop_tail()
            raise self._give_up(error) from error
        self._seconds = min(self._seconds * _SLOWING, _LONGEST_SECONDS)
        self._deadline = monotonic() + self._seconds

    def _write_history(self) -> None:
        if self._lock:
            self._lock.check()
        if self._unwritten and self._manifest:
            news, self._unwritten = self._unwritten, History()
            self._histories.add(self._folder.write_history(self._manifest.run, news.to_json()))

    def _unlock(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def _give_up(self, error: OSError) -> CannotStore:
        if not isinstance(error, Busy):
            self._complain(f"The cache at {self._root} cannot be written, so this pass goes on uncached: {error}")
        return CannotStore()

    def _complain(self, message: str, once: str | None = None) -> None:
        if once:
            self.origin.warn(once, message, RuntimeWarning)
        else:
            warnings.warn_explicit(message, RuntimeWarning, self.origin.file, self.origin.line)
