"""Runs a user's `Format`, which yields one element at a time and may hold anything."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.ownership import copy_arrays
from feedline.elements.pace import CHUNK_BYTES, Pace
from feedline.elements.ragged import Indices
from feedline.elements.sizes import size_of
from feedline.formats.protocol import Block, ChunkedFormat, Format, PlacedChunk
from feedline.functions.user import UserFunction
from feedline.persist.fingerprint import fingerprint
from feedline.storage import buffering, progress
from feedline.storage.file import File

_METHODS = ("read", "index", "count", "blocks")


@tagged("custom")
@dataclass(frozen=True, eq=False)
class CustomFormat(ChunkedFormat):
    """Wraps a user's format. It gives no places, so a resume reads the current file again up to where it was."""

    kind: ClassVar[str] = "FileDataset"
    is_built_in = False

    format: Format
    description: Any  # Taken once, at the start, since a format may change its attributes, as by counting its calls.
    digest: str | None = field(compare=False)  # A hash of the format's code and all that it holds.
    methods: dict[str, UserFunction] = field(compare=False)

    @classmethod
    def of(cls, format: Format) -> ChunkedFormat:
        if isinstance(format, ChunkedFormat):
            return format
        if not isinstance(format, Format):
            shown = f"the class {format.__name__}" if isinstance(format, type) else type(format).__name__
            raise TypeError(f"The format must be an instance of a subclass of fl.Format, not {shown}.")
        description: Any = format.describe()
        code = fingerprint(format)
        description = tuple(description) if isinstance(description, tuple) else description
        methods = {name: UserFunction(format, method=name) for name in _METHODS}
        return cls(format, description, None if code.unknown else code.digest, methods)

    def index_name(self) -> str | None:
        return self.digest and f"custom {self.digest}"

    @property
    def is_thread_safe(self) -> bool:
        analyses = (method.caller.analysis for method in self.methods.values())
        return not any(found.unsafe or found.hidden_change or found.reach.draws for found in analyses)

    def _call(self, method: str, file: File) -> Any:
        with self.methods[method].turn():
            return getattr(self.format, method)(file)

    def blocks(self, file: File) -> Sequence[Block]:
        return [Block(*block) for block in self._call("blocks", file)]

    def count(self, file: File) -> int | None:
        count = self._call("count", file)
        return None if count is None else int(count)

    def index(self, file: File) -> Indices | None:
        offsets = self._call("index", file)
        if offsets is None:
            return None
        bounds = np.asarray(offsets)
        if bounds.ndim != 1 or not len(bounds) or bounds.dtype.kind not in "iu" or (bounds[1:] <= bounds[:-1]).any():
            raise ValueError(
                f"{type(self.format).__name__}.index must return rising whole numbers for {file.path}: where each "
                "element begins, and then where the last one ends."
            )
        return bounds.astype(np.int64)

    def read(self, file: File, block: Block) -> Generator[PlacedChunk | Exception, None, None]:
        pace, turn = Pace(), self.methods["read"].turn
        with ExitStack() as stack:
            with turn():
                items = iter(self.format.read(file, block))
            stack.callback(getattr(items, "close", lambda: None))
            more = True
            while more:
                rows: list[Any] = []
                start = perf_counter()
                try:
                    with turn():
                        bad, more = _collect(items, rows, pace)
                except Exception:
                    yield from [PlacedChunk(Rows(rows), None)] if rows else []
                    raise
                progress.report(0.0)
                if rows:
                    pace.update(len(rows), perf_counter() - start, Rows(rows).nbytes())
                    yield PlacedChunk(Rows(rows), None)
                if bad:
                    yield bad

    def read_all(self, file: File, block: Block) -> list[PlacedChunk | Exception]:
        # Hold the turn throughout, since the format may keep its place in the file on `self`.
        with self.methods["read"].turn():
            return list(self.read(file, block))


def _collect(items: Iterator[Any], rows: list[Any], pace: Pace) -> tuple[Exception | None, bool]:
    """Fills `rows`. Returns the bad element that came after them, if any, and whether more may follow."""
    deadline = perf_counter() + pace.seconds
    most_bytes, next_look = buffering.within(CHUNK_BYTES), 1 if buffering.is_reduced() else 32
    for item in items:
        if isinstance(item, Exception):
            return item, True
        rows.append(copy_arrays(item))
        if len(rows) == next_look:
            if size_of(item) * len(rows) > most_bytes:
                return None, True
            next_look += min(next_look, 32)
        if len(rows) >= pace.size or perf_counter() > deadline:
            return None, True
    return None, False
