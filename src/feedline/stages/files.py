"""Datasets of files, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.spec import ArraySpec, spec_of
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, UNKNOWN, Change, Probe, Stage
from feedline.errors import NoRandomAccessError
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.cutting import Portion
from feedline.formats.protocol import ChunkedFormat
from feedline.stages.file_portions import DivisibleFiles, FilePortions, blocks_at_once, path_of, sizes_of
from feedline.stages.indexed_files import IndexedFiles, _WovenOrder
from feedline.stages.interleave import Interleaving
from feedline.stages.partitioning.share import Share
from feedline.stages.read_file import ReadFile
from feedline.stages.references import Dereference, Refer, References
from feedline.stages.slices import Slices
from feedline.storage.file import File
from feedline.storage.files import is_remote
from feedline.workers.task import Step

# A placeholder, since reading files makes no random draws.
_NO_DRAWS = Randomness("files", 0, incidental=True)


def _spec(stage: Stage, format: ChunkedFormat, probe: Probe) -> Any:
    return ArraySpec((), bytes) if format.gives_bytes else spec_of(probe(stage))


@tagged("named_files")
class NamedFiles(Interleaving):
    """The files that the input names. With a `table`, it gives references to their elements."""

    format: ChunkedFormat
    names: Stage = field(compare=False)  # The input as it was before planning.
    table: References | None = field(default=None, compare=False)

    @classmethod
    def of(cls, origin: Origin, paths: Stage, format: ChunkedFormat, cycle: int) -> NamedFiles:
        return cls(origin, paths, cycle, 1, _NO_DRAWS, AUTOTUNE if format.is_thread_safe else None, None, format, paths)

    def inner(self, element: Any, number: int, draws: Draws) -> Stage:
        path, block, pick = element if isinstance(element, Portion) else Portion(path_of(element))
        alone = self.cycle == 1 and not is_remote(path)
        stream = ReadFile(self.origin, self.format.alone() if alone else self.format, path, block, pick)
        return Refer(self.origin, self.table, path, stream) if self.table else stream

    def only_copies(self, inner: Stage) -> bool:
        if self.table:
            return True
        return self.cycle == 1 and isinstance(inner, ReadFile) and inner.format.only_copies(File(inner.path))

    def by_reference(self, stride: int) -> tuple[Stage, Step] | None:
        paths = list(dict.fromkeys(path for stage in self.names.walk() if stage.lists_files for path in stage.files()))
        table = (
            None
            if self.table or isinstance(self.input, FilePortions)
            else References.if_cheaper(self.format, paths, stride)
        )
        if table is None:
            return None
        return replace(self, table=table), Dereference(self.origin, table, parallel=AUTOTUNE)

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.format, probe)

    def of_portions(self, part: Share | None, random: Randomness | None) -> NamedFiles:
        names = self.input
        if isinstance(names, FilePortions):
            part, random, names = part or names.part, random or names.random, names.input
        cycle = max(self.cycle // (part.count if part else 1), blocks_at_once(part) if random else 1)
        return replace(self, input=FilePortions(self.origin, names, self.format, part, random), cycle=cycle)

    def _cut(self, part: Share | None, random: Randomness | None) -> Stage | None:
        """Returns this stage reading portions of its files, or `None` if the paths never end.

        A `repeat` of the paths moves after the reading, so that each repetition is cut by itself.
        """
        names = self.input
        if names.repetitions is not None and (inner := replace(self, input=names.inputs[0])._cut(part, random)):
            return names.with_inputs((inner,))
        return None if names.size() == INFINITE else self.of_portions(part, random)

    def partitioned(self, share: Share) -> Stage | None:
        return self._cut(share, None) or self.with_inputs((share.of(self.input),))

    def in_blocks(self, random: Randomness) -> Stage | None:
        return self._cut(None, random)

    @property
    def randomness(self) -> tuple[Randomness, ...]:
        return ()


class _Paths(Slices):
    """The names of files that are known to exist."""

    @property
    def lists_files(self) -> bool:
        return True

    def files(self) -> Sequence[str]:
        return self.chunk.rows()

    @property
    def rows_per_read(self) -> None:  # type: ignore[override]
        return None


@tagged("files")
class Files(DivisibleFiles):
    """Files that are known beforehand, read `cycle` at a time."""

    format: ChunkedFormat
    paths: tuple[str, ...]
    cycle: int

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        if self.part or self.random:
            return self._named().of_portions(self.part, self.random), ctx
        if ctx.owner is not None and len(self.paths) == 1:  # The enclosing stage decides how many are read at once.
            return ReadFile(self.origin, self.format, self.paths[0]), ctx
        return self._named(), ctx

    def _named(self) -> NamedFiles:
        return NamedFiles.of(self.origin, _Paths(self.origin, Rows(list(self.paths))), self.format, self.cycle)

    def partitioned(self, share: Share) -> Stage | None:
        sizes = sizes_of(share, self.origin.token, self.format, list(self.paths))
        share.note_size(self, sizes.total if sizes.in_elements else UNKNOWN)
        return replace(self, part=share)

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        count = arguments.get("files", 0)
        is_prefix = 0 < count < len(self.paths) and self.random is None
        return (replace(self, paths=self.paths[:count]), Change.FILES) if is_prefix else None

    def size(self, count_files: bool = False) -> int:
        return indexing.count(self.format, self.paths) if count_files and not self.part else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.format, probe)

    def files(self) -> Sequence[str]:
        return self.paths

    def described_arguments(self) -> dict[str, Any]:
        return {"format": self.format, "cycle": self.cycle, "blocks": self.random, "part": self.part}

    def check_access(self, for_split: bool = False) -> None:
        super().check_access()
        if for_split and not self.format.splits_by_index:
            raise NoRandomAccessError(f"{self.format.kind} is split as it streams by")
        indexing.summaries(self.format, self.paths, for_access=True)

    def indexed(self, ctx: Context) -> Stage:
        table = RecordTable.of_all(self.format, self.paths)
        woven = self.cycle > 1 and len(self.paths) > 1
        order = _WovenOrder(np.diff(table.firsts).tolist(), self.cycle) if woven else None
        return IndexedFiles(self.origin, table, order)
