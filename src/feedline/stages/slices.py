"""`from_tensor_slices`, `from_tensors` and `list_files`: elements that are held in memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.description import Content, tagged
from feedline.elements.chunk import Chunk, Columns, Rows, split_leading_axis
from feedline.elements.pace import CHUNK_BYTES, LARGEST_CHUNK
from feedline.elements.ragged import Indices, Ragged, VarLenArray
from feedline.elements.spec import as_array, as_column, spec_of, unbatched_spec
from feedline.elements.structure import leaves, located, map_across, map_leaves
from feedline.elements.tensors import to_numpy
from feedline.engine.origin import Origin, State
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe
from feedline.stages.table import Table
from feedline.storage.files import is_remote

_MOST_LISTED_FILES_CHECKED = 10_000


@dataclass
class _Digest(State):
    # The chunk that was hashed last, the checksums of its arrays, and its digest.
    latest: tuple[Chunk | None, Sequence[Any], str] = None, (), ""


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
            leaf = to_numpy(leaf)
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
        """Hashes the elements. That may take longer than a pass, so it is repeated only if a quick checksum changes."""
        from feedline.functions.watch import checksum, same
        from feedline.persist.fingerprint import fingerprint

        checksums, known = list(map(checksum, self.arrays())), self.origin.state(_Digest)
        chunk, before, digest = known.latest
        # The datasets that `window` makes share one origin, so the chunk may be another.
        is_known = chunk is self.chunk and isinstance(self.chunk, Columns)
        if not (is_known and all(map(same, before, checksums))):
            digest = fingerprint(self.chunk).digest
            known.latest = self.chunk, checksums, digest
        return digest

    @property
    def rows_per_read(self) -> int:
        return 0

    @property
    def lists_files(self) -> bool:
        first = self.chunk.slice(0, min(1, len(self.chunk))).rows()
        return self.origin.kind == "list_files" or any(_names_file(row, self.origin) for row in first)

    def checked_files(self) -> Sequence[str]:
        """Returns the files of a `list_files` that is not too long. A column of paths may be too long to check."""
        return self.files() if self.origin.kind == "list_files" and self.size() <= _MOST_LISTED_FILES_CHECKED else ()

    def urls(self) -> Sequence[Any]:
        first = (leaf for row in self.chunk.slice(0, min(1, len(self.chunk))).rows() for leaf in leaves(row))
        has_any = any(isinstance(leaf, str | bytes) and is_remote(os.fsdecode(leaf[:32])) for leaf in first)
        return [leaf for row in self.chunk.rows() for leaf in leaves(row)] if has_any else ()

    def files(self) -> Sequence[str]:
        """Returns the files named in columns of paths, which a later stage is almost sure to read."""
        first = self.chunk.slice(0, min(1, len(self.chunk))).rows()
        places = [place for row in first for place, leaf in enumerate(leaves(row)) if _names_file(leaf, self.origin)]
        rows = map(leaves, self.chunk.rows()) if places else ()
        paths = (row[place] for row in rows for place in places if place < len(row))
        return [os.fsdecode(path) for path in paths if _names_file(path, self.origin)]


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
        lengths[path] = int(found[0].shape[0])

    map_across(measure, [tree])
    if len(set(lengths.values())) != 1:
        shown = ", ".join(f"{length}{located(path)}" for path, length in lengths.items()) or "missing"
        raise ValueError(f"{needed_by} needs arrays of one length along the first axis, but the lengths are {shown}.")
    return lengths.popitem()[1]


def unwrapped(array: Any) -> Any:
    return array if array.ndim else array[()]
