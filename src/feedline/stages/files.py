"""Datasets of files, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import field, replace
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.spec import ArraySpec, spec_of
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.origin import Origin
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import UNKNOWN, Output, Probe, Stage
from feedline.errors import NoRandomAccessError
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat
from feedline.formats.streamed import StreamedFormat
from feedline.stages.indexed_files import IndexedFiles, _WovenOrder
from feedline.stages.interleave import Interleaving
from feedline.stages.references import Dereference, Refer, References
from feedline.stages.slices import Slices
from feedline.storage import index
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import as_path, is_remote
from feedline.workers.task import Step

# Files draw nothing.
_NO_DRAWS = Randomness("files", 0, incidental=True)


def _spec(stage: Stage, format: ChunkedFormat, probe: Probe) -> Any:
    return ArraySpec((), bytes) if format.gives_bytes else spec_of(probe(stage))


class ReadFile(Stage):
    """One block of a file. The detail is the format's own place."""

    format: ChunkedFormat
    path: str
    block: Block = WHOLE

    def run(self, ctx: Context, at: Position) -> Output:
        done, place = at
        if ctx.witness:
            ctx.witness.opened(self.path)
        with reading():  # A format may open the file before its first chunk.
            if done and place is None and isinstance(self.format, StreamedFormat):
                place = self.format.place_of(File(self.path), done)
            parts = self.format.read(File(self.path), self.block._replace(place=place))
        with closing(parts):
            while True:
                try:
                    with reading(), nullcontext() if self.format.is_built_in else ctx.watching():
                        part = next(parts, None)
                except Exception as error:
                    part = error
                if part is None:
                    return
                if isinstance(part, Exception):
                    ctx.fail(self.origin.blame(part, done, self.path))
                else:
                    done += len(part.chunk)
                    yield part

    def seeks(self, ctx: Context) -> bool:
        """A position that was reached by references has no place, but the index tells it."""
        if ctx.tolerance or self.block != WHOLE or not isinstance(self.format, StreamedFormat):
            return False
        with reading():
            found = index.find(self.path, self.format.index_name())
        return found is not None and found.bounds is not None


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
        path = as_path(*element) if type(element) is tuple else as_path(element)
        alone = self.cycle == 1 and not is_remote(path)
        stream = ReadFile(self.origin, self.format.alone() if alone else self.format, path)
        return Refer(self.origin, self.table, path, stream) if self.table else stream

    def only_copies(self, inner: Stage) -> bool:
        if self.table:
            return True
        return self.cycle == 1 and isinstance(inner, ReadFile) and inner.format.only_copies(File(inner.path))

    def by_reference(self, stride: int) -> tuple[Stage, Step] | None:
        paths = list(dict.fromkeys(path for stage in self.names.walk() if stage.lists_files for path in stage.files()))
        table = None if self.table else References.if_cheaper(self.format, paths, stride)
        if table is None:
            return None
        return replace(self, table=table), Dereference(self.origin, table, parallel=AUTOTUNE)

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.format, probe)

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
class Files(Stage):
    """Files that are known beforehand, read `cycle` at a time."""

    format: ChunkedFormat
    paths: tuple[str, ...]
    cycle: int
    has_access = needs_index = True

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        if ctx.owner is not None and len(self.paths) == 1:  # The enclosing stage decides how many are read at once.
            return ReadFile(self.origin, self.format, self.paths[0]), ctx
        return NamedFiles.of(self.origin, _Paths(self.origin, Rows(list(self.paths))), self.format, self.cycle), ctx

    def size(self, count_files: bool = False) -> int:
        return indexing.count(self.format, self.paths) if count_files else UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return _spec(self, self.format, probe)

    def files(self) -> Sequence[str]:
        return self.paths

    def described_arguments(self) -> dict[str, Any]:
        return {"format": self.format, "cycle": self.cycle}

    def check_access(self, for_split: bool = False) -> None:
        if for_split and not self.format.splits_by_index:
            raise NoRandomAccessError(f"{self.format.kind} is split as it streams by")
        indexing.summaries(self.format, self.paths, for_access=True)

    def indexed(self, ctx: Context) -> Stage:
        table = RecordTable.of_all(self.format, self.paths)
        woven = self.cycle > 1 and len(self.paths) > 1
        order = _WovenOrder(np.diff(table.firsts).tolist(), self.cycle) if woven else None
        return IndexedFiles(self.origin, table, order)
