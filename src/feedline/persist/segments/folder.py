"""A folder of segments with a manifest: one entry of a cache, or a saved dataset."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from feedline._native import framing
from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.structure import Json
from feedline.persist.segments.file import Segment, SegmentError, encode_segment
from feedline.storage.publishing import publishing

FORMAT_VERSION = 1
MANIFEST = "feedline.json"
_SEGMENT = re.compile(r"([0-9a-f]{12})-(\d+)-(\d+)\.seg")
_HISTORY = re.compile(r"([0-9a-f]{12})-[0-9a-f]+\.reads")
_DRAFT = re.compile(rf"\.({_SEGMENT.pattern}|{_HISTORY.pattern}|{re.escape(MANIFEST)})\.[0-9a-f]+\.partial")


@tagged("manifest")
class Manifest(NamedTuple):
    run: str  # Only segments that carry this name belong here.
    total: int | None  # Set once every element is stored.
    about: Json

    @classmethod
    def new(cls, about: Json) -> Manifest:
        return cls(os.urandom(6).hex(), None, about)


class Extent(NamedTuple):
    first: int
    length: int

    @property
    def stop(self) -> int:
        return self.first + self.length


def _checksum(content: Json) -> int:
    return framing.crc32c(json.dumps(content, sort_keys=True).encode())


class SegmentFolder:
    """Reads and writes a folder of segments. Each file appears atomically, and is never modified in place."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._opened: dict[str, tuple[tuple[int, ...], Segment]] = {}

    def read_manifest(self) -> Manifest | None:
        """Returns the manifest, or `None` if there is none. Raises `SegmentError` if it is damaged."""
        path = os.path.join(self.path, MANIFEST)
        try:
            with open(path, "rb") as file:
                stored = json.load(file)
            if stored["format"] != FORMAT_VERSION:
                raise ValueError(f"it has format {stored['format']}, so a later feedline wrote it")
            if stored["checksum"] != _checksum(stored["content"]):
                raise ValueError("it fails its checksum")
            manifest = Manifest(**stored["content"])
            counted = manifest.total is None or (type(manifest.total) is int and manifest.total >= 0)
            if not (counted and isinstance(manifest.run, str) and isinstance(manifest.about, dict)):
                raise ValueError("it is not a manifest")
            return manifest
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise SegmentError(f"{path} cannot be read: {error}") from error

    def write_manifest(self, manifest: Manifest) -> None:
        content = manifest._asdict()
        with publishing(os.path.join(self.path, MANIFEST)) as file:
            file.write(
                json.dumps({"format": FORMAT_VERSION, "checksum": _checksum(content), "content": content}).encode()
            )

    def extents(self, run: str) -> list[Extent]:
        matches = filter(None, map(_SEGMENT.fullmatch, self._names()))
        found: list[Extent] = []
        for extent in sorted(Extent(int(match[2]), int(match[3])) for match in matches if match[1] == run):
            if not found or found[-1].stop <= extent.first:  # Without locks, two writers may overlap for a moment.
                found.append(extent)
        return found

    def histories(self, run: str) -> list[str]:
        matches = filter(None, map(_HISTORY.fullmatch, self._names()))
        return sorted(os.path.join(self.path, match[0]) for match in matches if match[1] == run)

    def write_history(self, run: str, content: Json) -> str:
        path = os.path.join(self.path, f"{run}-{os.urandom(4).hex()}.reads")
        with publishing(path) as file:
            file.write(json.dumps(content).encode())
        return path

    def segment_path(self, run: str, extent: Extent) -> str:
        return os.path.join(self.path, f"{run}-{extent.first}-{extent.length}.seg")

    def write(self, run: str, first: int, chunks: Sequence[Chunk], following: Json = None) -> Extent:
        """Writes the chunks as one segment. `following` is the detail of the input's position after these elements."""
        extent = Extent(first, sum(map(len, chunks)))
        pieces = encode_segment(chunks, {"run": run, "first": first, "following": following})
        with publishing(self.segment_path(run, extent)) as file:
            file.writelines(pieces)
        return extent

    def open(self, run: str, extent: Extent) -> Segment:
        """Opens and verifies a segment. An open segment is reused while its file is unchanged."""
        path = self.segment_path(run, extent)
        status = os.stat(path)
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = self._opened.get(path)
        if known and known[0] == version:
            return known[1]
        segment = Segment.open(path)
        meta = segment.meta if isinstance(segment.meta, dict) and "following" in segment.meta else {}
        if (meta.get("run"), meta.get("first"), len(segment)) != (run, *extent):
            raise SegmentError(f"{path} holds other elements than its name says")
        self._opened[path] = version, segment
        return segment

    def remove_segments(self, keep: str | None = None) -> None:
        """Removes unfinished files, and the segments of other runs than `keep`. Nothing else is touched."""
        for name in self._names():
            if _DRAFT.fullmatch(name) or (
                (match := _SEGMENT.fullmatch(name) or _HISTORY.fullmatch(name)) and match[1] != keep
            ):
                self.remove(os.path.join(self.path, name))

    def remove(self, path: str) -> None:
        self._opened.pop(path, None)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []
