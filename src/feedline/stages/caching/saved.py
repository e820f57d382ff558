"""`save` and `load`: a cache's format, with no pipeline to fall back on."""

from __future__ import annotations

import errno
from collections.abc import Iterable
from dataclasses import field
from functools import cached_property, partial
from typing import Any

from feedline.core.chunk import Chunk
from feedline.core.cursor import Context
from feedline.core.errors import DataLossError
from feedline.core.origin import Origin
from feedline.core.position import Position
from feedline.core.ragged import Indices
from feedline.core.randomness import Draws
from feedline.core.spec import spec_of
from feedline.core.stage import Output, Probe
from feedline.formats.segment import Segment, SegmentError
from feedline.formats.segment_folder import Extent, Manifest, SegmentFolder
from feedline.stages.cache import gather_parts
from feedline.stages.caching.store import SEGMENT_BYTES, Filed, MemoryStore, Store
from feedline.stages.sources import Table


def save(chunks: Iterable[Chunk], path: str) -> None:
    """What was saved at `path` stays whole until the new manifest replaces its own."""
    folder, manifest = SegmentFolder(path), Manifest.new({"saved": True})
    held: list[Chunk] = []
    total = nbytes = 0
    try:
        for chunk in chunks:
            held.append(chunk)
            nbytes += chunk.nbytes()
            if nbytes >= SEGMENT_BYTES:
                total, held, nbytes = folder.write(manifest.run, total, held).stop, [], 0
        if held:
            total = folder.write(manifest.run, total, held).stop
        folder.write_manifest(manifest._replace(total=total))
    except BaseException:
        for extent in folder.extents(manifest.run):
            folder.remove(folder.segment_path(manifest.run, extent))
        raise
    folder.remove_segments(keep=manifest.run)


class Saved(Table):
    path: str = field(compare=False)
    manifest: Manifest
    signature: Any

    @classmethod
    def at(cls, origin: Origin, path: str, signature: Any) -> Saved:
        manifest = SegmentFolder(path).read_manifest()
        if manifest is None or manifest.total is None:
            raise FileNotFoundError(errno.ENOENT, "Found no finished Dataset.save of feedline's here", path)
        return cls(origin, path, manifest, signature)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_store"}

    @cached_property
    def _store(self) -> Store:
        folder = self.origin.kept.setdefault("folder", SegmentFolder(self.path))
        store = MemoryStore(self.origin)
        store.parts = [
            Filed(extent.first, extent.length, partial(self._open, folder, extent))
            for extent in folder.extents(self.manifest.run)
        ]
        if not store.covers(self.size()):
            missing = next(stop for stop in (0, *(part.stop for part in store.parts)) if not store.part_at(stop))
            raise DataLossError("a segment is missing, or it was saved again since load()", self.path, 0, missing)
        return store

    def _open(self, folder: SegmentFolder, extent: Extent) -> Segment:
        try:
            return folder.open(self.manifest.run, extent)
        except (SegmentError, FileNotFoundError) as error:
            raise DataLossError(str(error), folder.segment_path(self.manifest.run, extent), 0, extent.first) from error

    def run(self, ctx: Context, at: Position) -> Output:
        done = at.done
        while (chunk := self._store.read(done, ctx.want)) is not None:
            done += len(chunk)
            yield chunk, None

    def size(self, count_files: bool = False) -> int:
        return self.manifest.total or 0

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return gather_parts(self._store.parts, indices)

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self)) if self.signature is None else self.signature
