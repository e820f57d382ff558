"""`save` and `load`: a cache's format, with no pipeline to fall back on."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.spec import spec_of
from feedline.elements.structure import Json
from feedline.engine.cursor import Context
from feedline.engine.drawing import orders, random_stages
from feedline.engine.origin import Origin, State
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Probe, Stage, Transparent
from feedline.errors import DataLossError
from feedline.persist.cache_key import files_part
from feedline.persist.fingerprint import fingerprint
from feedline.persist.segments.file import Segment, SegmentError
from feedline.persist.segments.folder import MANIFEST, Extent, Manifest, SegmentFolder
from feedline.stages.caching.store import SEGMENT_BYTES, Filed, MemoryStore, Store
from feedline.stages.concatenate import Concatenate
from feedline.stages.distribute import Distribute
from feedline.stages.parts import Gatherer
from feedline.stages.shard import Shard
from feedline.stages.table import Table

_PART = re.compile(r"part-(\d+)-of-(\d+)")


class Part(NamedTuple):
    """One rank's or shard's share of a saved dataset. The digests are of its functions and data, and of its calls."""

    number: int
    parts: int
    code: str
    calls: str
    may_stand_alone: bool  # A shard outside any job may be meant as a sample.


def keeping_the_remainder(root: Stage) -> Stage:
    """Saving has no steps to keep even, so no element need be dropped or repeated."""

    def uneven(stage: Stage) -> Stage:
        return (
            replace(stage, remainder="uneven") if isinstance(stage, Distribute) and stage.remainder != "pad" else stage
        )

    return root.rewritten(uneven)


def part_of(root: Stage, rank: tuple[int, int] | None) -> Part | None:
    number, parts, dealt, stage = 0, 1, False, root
    while stage.inputs:
        if isinstance(stage, (Distribute, Shard)):
            index, count = stage.ranks.resolve() if isinstance(stage, Distribute) else (stage.index, stage.shards)
            number, parts, dealt = number + parts * index, parts * count, dealt or isinstance(stage, Distribute)
        stage = stage.inputs[0]
    if parts == 1:
        return None
    common = [stage for stage in root.walk() if not isinstance(stage, Transparent) and stage.share is None]
    functions = [function.identity() for stage in common for function in stage.functions]
    data = [(stage, files_part(stage)) for stage in common if not stage.inputs]
    code = fingerprint((functions, data)).digest[:16]
    calls = fingerprint(([stage.origin.call() for stage in common], _passes_dealt(root))).digest[:16]
    return Part(number, parts, code, calls, not dealt and not (rank and rank[1] > 1))


def _passes_dealt(root: Stage) -> list[int]:
    """How many passes each reshuffle before the ranks has begun. The parts of different passes overlap."""
    picks = tuple(stage.pick for stage in root.walk() if stage.pick is not None)
    dealers = (stage for stage in root.walk() if stage.share is not None)
    stages = (stage for dealer in dealers for stage, fresh, _ in random_stages(dealer) if fresh and orders(stage))
    counts = (source.passes for stage in stages for source in stage.randomness)
    # A rank that came from the launcher is counted under no number, and is alone in its process.
    return [passes.get(picks) or max(passes.values(), default=0) for passes in counts]


def _part_folders(path: str) -> dict[tuple[int, int], SegmentFolder]:
    matches = filter(None, map(_PART.fullmatch, os.listdir(path) if os.path.isdir(path) else ()))
    return {(int(match[1]), int(match[2])): SegmentFolder(os.path.join(path, match[0])) for match in matches}


def _remove(folder: SegmentFolder) -> None:
    folder.remove(os.path.join(folder.path, MANIFEST))
    folder.remove_segments()


def save(chunks: Iterable[Chunk], path: str, part: Part | None = None) -> None:
    """What was saved at `path` stays whole until the new manifest replaces its own."""
    if part is None:
        _write(chunks, SegmentFolder(path), {"saved": True})
    else:
        folder = SegmentFolder(os.path.join(path, f"part-{part.number:05d}-of-{part.parts:05d}"))
        os.makedirs(folder.path, exist_ok=True)
        earlier = None
        with suppress(SegmentError):
            earlier = folder.read_manifest()
        saves = earlier.about.get("saves", 0) + 1 if earlier else 1
        _write(chunks, folder, {"saved": True, "saves": saves, **part._asdict()})
        _remove(SegmentFolder(path))
    for (_, parts), old in _part_folders(path).items():
        if part is None or parts != part.parts:
            with suppress(OSError):  # Another rank may be removing it too.
                _remove(old)
                os.rmdir(old.path)


def load(origin: Origin, path: str, signature: Any) -> Stage:
    folders = _part_folders(path)
    if not folders or SegmentFolder(path).read_manifest():
        return Saved.at(origin, path, signature)
    parts = max(count for _, count in folders)
    stages = [Saved.at(origin, folder.path, signature) for _, folder in sorted(folders.items())]
    about = [stage.manifest.about for stage in stages]
    if len(stages) == 1 and about[0].get("may_stand_alone"):
        return stages[0]
    if folders.keys() != {(number, parts) for number in range(parts)}:
        raise FileNotFoundError(
            errno.ENOENT,
            f"Found {len(folders)} of the {parts} parts that ranks save. Wait for the rest, or load one part's folder",
            path,
        )
    differ = {name for name in ("calls", "code", "saves") if len({each.get(name) for each in about}) > 1}
    # Functions and paths may differ by rank, and a rank may have saved more often, but both mean an old part.
    if "calls" in differ or differ >= {"code", "saves"}:
        raise DataLossError("its parts are from different saves. Save again on every rank", path, 0, 0)
    return Concatenate(origin, tuple(stages))


def _write(chunks: Iterable[Chunk], folder: SegmentFolder, about: Json) -> None:
    manifest = Manifest.new(about)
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


@dataclass
class _Folders(State):
    by_path: dict[str, SegmentFolder] = field(default_factory=dict)


@tagged("saved")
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
        return {name: value for name, value in vars(self).items() if name not in ("_store", "_gather")}

    @cached_property
    def _store(self) -> Store:
        folder = self.origin.state(_Folders).by_path.setdefault(self.path, SegmentFolder(self.path))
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
        return self._gather(indices)

    @cached_property
    def _gather(self) -> Gatherer:
        return Gatherer(self._store.parts, are_open=False)

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self)) if self.signature is None else self.signature
