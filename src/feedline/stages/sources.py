"""Sources that need no files: numbers, arrays in memory, and generators."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, split_leading_axis
from feedline.elements.pace import CHUNK_BYTES, LARGEST_CHUNK
from feedline.elements.ragged import Indices, Ragged, VarLenArray
from feedline.elements.spec import ArraySpec, as_array, as_column, spec_of, unbatched_spec
from feedline.elements.structure import leaves, located, map_across, map_leaves
from feedline.engine import keys
from feedline.engine.cursor import Context
from feedline.engine.origin import Origin
from feedline.engine.position import Position
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import INFINITE, Output, Probe, Stage
from feedline.storage.files import is_remote

_MOST_LISTED_FILES_CHECKED = 10_000


def read_by_index(stage: Stage, ctx: Context, at: Position, largest_chunk: int) -> Output:
    done, size = at.done, stage.size()
    while done < size or size == INFINITE:
        stop = done + min(ctx.want, largest_chunk)
        indices = np.arange(done, stop if size == INFINITE else min(stop, size))
        done += len(indices)
        yield stage.gather(indices, ctx.draws), None


class Content:
    """A source's data in its description. A cache goes by its `digest`, and a checkpoint by a glance at it."""

    def __init__(self, data: Any, digest: Callable[[], str]) -> None:
        self.data, self._digest = data, digest

    def __feedline_fingerprint__(self) -> str:
        return self._digest()


class Table(Stage):
    """A source that is read by index."""

    def run(self, ctx: Context, at: Position) -> Output:
        return read_by_index(self, ctx, at, self.largest_chunk())

    def seeks(self, ctx: Context) -> bool:
        return True

    def largest_chunk(self) -> int:
        return LARGEST_CHUNK


@tagged("range")
class Range(Table):
    count: int
    start: float = 0
    step: float = 1
    dtype: np.dtype[Any] = np.dtype(np.int64)

    def size(self, count_files: bool = False) -> int:
        return self.count

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), self.dtype)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns((indices * self.step + self.start).astype(self.dtype, copy=False), len(indices))


@tagged("indices_of")
class IndicesOf(Table):
    """The indices of a sequence, however long it is when a pass begins."""

    sequence: Sized

    def size(self, count_files: bool = False) -> int:
        return len(self.sequence)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(indices.copy(), len(indices))

    def described_arguments(self) -> dict[str, Any]:
        # A cache's key has the whole sequence, from the step that reads it.
        return {
            "length": len(self.sequence),
            "elements": Content(getattr(self.sequence, "__feedline_data__", self.sequence), lambda: ""),
        }


@tagged("random_integers")
class RandomIntegers(Table):
    random: Randomness

    def size(self, count_files: bool = False) -> int:
        return INFINITE

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(keys.below(draws.key(self.random), indices, 2**32), len(indices))


@tagged("slices")
class Slices(Table):
    """Elements held in memory. Reading copies their arrays."""

    chunk: Chunk

    @classmethod
    def of_arrays(cls, origin: Origin, tensors: Any) -> Slices:
        tree = map_leaves(as_column, tensors)
        return cls(origin, split_leading_axis(tree, leading_length(tree, origin.kind)))

    @classmethod
    def of_element(cls, origin: Origin, tensors: Any) -> Slices:
        def convert(leaf: Any) -> Any:
            return leaf if isinstance(leaf, (Ragged, VarLenArray)) else unwrapped(as_array(leaf))

        return cls(origin, Rows([map_leaves(convert, tensors)]))

    def size(self, count_files: bool = False) -> int:
        return len(self.chunk)

    def largest_chunk(self) -> int:
        return max(1, min(LARGEST_CHUNK, CHUNK_BYTES * len(self.chunk) // max(self.chunk.nbytes(), 1)))

    def spec(self, probe: Probe) -> Any:
        if isinstance(self.chunk, Columns):
            return unbatched_spec(spec_of(self.chunk.tree))
        return spec_of(self.chunk.rows()[0] if self.origin.kind == "from_tensors" else probe(self))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.chunk.copy_at(indices)

    def described_arguments(self) -> dict[str, Any]:
        data = self.chunk.tree if isinstance(self.chunk, Columns) else self.chunk.rows()
        return {"elements": Content(data, self._digest)}

    def arrays(self) -> Sequence[Any]:
        found = leaves(self.chunk.tree if isinstance(self.chunk, Columns) else tuple(self.chunk.rows()))
        while any(isinstance(leaf, Ragged) for leaf in found):
            found = leaves(
                tuple((leaf.values, leaf.row_splits) if isinstance(leaf, Ragged) else leaf for leaf in found)
            )
        return [leaf for leaf in found if isinstance(leaf, np.ndarray)]

    def _digest(self) -> str:
        """Hashing may take longer than a pass does, so it is done again only if a quick checksum has changed."""
        from feedline.functions.watch import checksum, same
        from feedline.persist.fingerprint import fingerprint

        checksums, kept = list(map(checksum, self.arrays())), self.origin.kept.get("digest")
        is_known = kept and kept[0] is self.chunk and isinstance(self.chunk, Columns)  # Windows share one origin.
        if not (kept and is_known and all(map(same, kept[1], checksums))):
            kept = self.origin.kept["digest"] = self.chunk, checksums, fingerprint(self.chunk).digest
        return str(kept[2])

    @property
    def holds_only_paths(self) -> bool:
        return any(_names_file(row, self.origin) for row in self.chunk.slice(0, min(1, len(self.chunk))).rows())

    def files(self) -> Sequence[str]:
        """Columns of paths, which a later stage is almost sure to read."""
        first = self.chunk.slice(0, min(1, len(self.chunk))).rows()
        places = [place for row in first for place, leaf in enumerate(leaves(row)) if _names_file(leaf, self.origin)]
        rows = map(leaves, self.chunk.rows()) if places else ()
        paths = (row[place] for row in rows for place in places if place < len(row))
        return [os.fsdecode(path) for path in paths if _names_file(path, self.origin)]


def checked_files(stage: Stage) -> Sequence[str]:
    """Those whose sizes a checkpoint holds. A column of paths may be too long to ask about them all."""
    listed = stage.origin.kind == "list_files" and stage.size() <= _MOST_LISTED_FILES_CHECKED
    return stage.files() if listed or not isinstance(stage, Slices) else ()


def _names_file(value: Any, origin: Origin) -> bool:
    if origin.kind == "list_files" and is_remote(value):
        return True
    return isinstance(value, (str, bytes, os.PathLike)) and os.path.isfile(value)


def leading_length(tree: Any, needed_by: str) -> int:
    """The length that all the leaves share."""
    lengths: dict[str, int] = {}

    def measure(found: Sequence[Any], path: str) -> None:
        if not found[0].shape:
            raise ValueError(f"{needed_by} slices along the first axis, but there is a scalar{located(path)}.")
        lengths[path] = len(found[0])

    map_across(measure, [tree])
    if len(set(lengths.values())) != 1:
        shown = ", ".join(f"{length}{located(path)}" for path, length in lengths.items()) or "missing"
        raise ValueError(f"{needed_by} needs arrays of one length along the first axis, but the lengths are {shown}.")
    return lengths.popitem()[1]


def unwrapped(array: Any) -> Any:
    return array if array.ndim else array[()]
