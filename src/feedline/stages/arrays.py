"""`from_array`: the rows of arrays that lie on disk, such as those of HDF5 and Zarr."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.description import Content, tagged
from feedline.elements.chunk import Chunk, split_leading_axis
from feedline.elements.ownership import copy_arrays
from feedline.elements.pace import CHUNK_BYTES, LARGEST_CHUNK
from feedline.elements.ragged import Array, Indices
from feedline.elements.spec import as_array, spec_of, unbatched_spec
from feedline.elements.structure import leaves, map_leaves
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import Output, Probe
from feedline.stages.table import Table
from feedline.storage.failures import reading


def rows_per_read(array: Any) -> int:
    """Returns the rows in one storage chunk, which are decompressed together: 1 if unchunked, and 0 if in memory."""
    if type(array) in (list, tuple, range, np.ndarray):
        return 0
    chunks = getattr(array, "chunks", None) if hasattr(array, "shape") else None
    rows = chunks[0] if isinstance(chunks, tuple) and chunks and isinstance(chunks[0], int) else 1
    return int(getattr(type(array), "__feedline_rows_per_read__", rows))


def _read(array: Any, start: int, stop: int) -> Array:
    """A copy of these rows, in the machine's byte order, with strings as objects."""
    with reading():
        rows = array[start:stop]
    rows = np.array(rows) if isinstance(array, np.ndarray) else np.asarray(rows)
    if rows.dtype.kind == "T":
        return rows.astype(object)
    return _unshared(as_array(rows.astype(rows.dtype.newbyteorder("="), copy=False)))


def _unshared(rows: Array) -> Array:
    """Copies the arrays inside an object array, which is how rows of varying length come. A plain copy shares them."""
    return copy_arrays(rows) if rows.dtype == object else rows


def _row_bytes(array: Any) -> int:
    return max(1, math.prod(array.shape[1:]) * int(np.dtype(array.dtype).itemsize))


def _gather(array: Any, indices: Indices) -> Array:
    """Returns the rows at `indices`. Each storage chunk is read once, and consecutive rows are read together."""
    order = np.argsort(indices, kind="stable")
    rows, chunks = indices[order], indices[order] // max(rows_per_read(array), 1)
    parts = np.split(rows, np.flatnonzero((np.diff(chunks) > 0) & (np.diff(rows) > 1)) + 1)
    gathered = np.concatenate([_read(array, int(part[0]), int(part[-1]) + 1)[part - part[0]] for part in parts])
    return _unshared(gathered[np.argsort(order)])  # A row may be asked for twice.


class _Reader:
    """Reads an array in order, in whole chunks, so that none is decompressed twice."""

    def __init__(self, array: Any, start: int) -> None:
        self._array, self._next, self._chunk = array, start, max(rows_per_read(array), 1)
        self.held = _read(array, 0, 0)

    def fill(self, wanted: int) -> None:
        if not len(self.held):
            stop = self._next + max(1, min(wanted, CHUNK_BYTES // _row_bytes(self._array)))
            self.held = _read(self._array, self._next, min(stop + -stop % self._chunk, self._array.shape[0]))
            self._next += len(self.held)

    def take(self, count: int) -> Array:
        taken, self.held = self.held[:count], self.held[count:]
        return taken


@tagged("array_rows")
class ArrayRows(Table):
    """`tree` is a structure of arrays that have a `shape`, a `dtype` and slicing."""

    tree: Any
    length: int

    def run(self, ctx: Context, at: Position) -> Output:
        readers, done = map_leaves(lambda array: _Reader(array, at.done), self.tree), at.done
        while done < self.length:
            for reader in leaves(readers):
                reader.fill(min(ctx.want, LARGEST_CHUNK))
            count = min(self.length - done, *(len(reader.held) for reader in leaves(readers)))
            if not count:
                raise ValueError(f"An array of {self.origin} has become shorter. Make the dataset again.")
            done += count
            yield split_leading_axis(map_leaves(lambda reader: reader.take(count), readers), count), None  # noqa: B023

    def size(self, count_files: bool = False) -> int:
        return self.length

    def spec(self, probe: Probe) -> Any:
        rows = map_leaves(lambda array: _read(array, 0, 0), self.tree)
        has_objects = any(leaf.dtype == object for leaf in leaves(rows))
        return spec_of(probe(self)) if has_objects else unbatched_spec(spec_of(rows))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return split_leading_axis(map_leaves(lambda array: _gather(array, indices), self.tree), len(indices))

    @property
    def rows_per_read(self) -> int:
        return max(1, *map(rows_per_read, leaves(self.tree)))

    def files(self) -> Sequence[str]:
        return list(dict.fromkeys(array.file.filename for array in leaves(self.tree) if _is_in_fixed_file(array)))

    def described_arguments(self) -> dict[str, Any]:
        some = np.unique(np.linspace(0, self.length - 1, min(self.length, 3), dtype=np.int64))
        samples = map_leaves(lambda array: _gather(array, some) if len(some) else None, self.tree)
        return {"length": self.length, "elements": Content(samples, self._digest)}

    def _digest(self) -> str:
        from feedline.persist.fingerprint import fingerprint

        def identity(array: Any) -> Any:
            if _is_in_fixed_file(array):  # The cache key already has the file's size and modification time.
                return array.file.filename, array.name
            chunk = max(rows_per_read(array), 1)
            step = chunk * max(1, CHUNK_BYTES // (chunk * _row_bytes(array)))
            return [fingerprint(_read(array, start, start + step)).digest for start in range(0, self.length, step)]

        return fingerprint(map_leaves(identity, self.tree)).digest


def _is_in_fixed_file(array: Any) -> bool:
    """Whether it is an HDF5 dataset whose rows all lie in one local file that is open only for reading."""
    if not type(array).__module__.startswith("h5py.") or not hasattr(array, "file"):
        return False
    return bool(array.file.mode == "r" and array.file.driver == "sec2" and not (array.is_virtual or array.external))
