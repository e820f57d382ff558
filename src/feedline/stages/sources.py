"""Sources that need no files: numbers, arrays in memory, and generators."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence, Sized
from contextlib import closing
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from feedline.core import keys
from feedline.core.chunk import Chunk, Columns, Rows, split_leading_axis
from feedline.core.cursor import Context
from feedline.core.declared import as_declared
from feedline.core.options import AUTOTUNE
from feedline.core.origin import Origin
from feedline.core.ownership import copy_arrays
from feedline.core.pace import CHUNK_BYTES, LARGEST_CHUNK, Pace
from feedline.core.position import Position
from feedline.core.ragged import Indices, Ragged, VarLenArray
from feedline.core.randomness import Draws, Randomness
from feedline.core.sizes import size_of
from feedline.core.spec import OBJECT, ArraySpec, as_array, as_column, spec_of, unbatched_spec
from feedline.core.stage import INFINITE, Output, Probe, Stage
from feedline.core.structure import is_branch, leaves, located, map_across, map_leaves, rebuild
from feedline.formats.files import is_remote
from feedline.functions.user import UserFunction
from feedline.runtime.task import begin_functions
from feedline.stages.prefetch import Prefetch


def read_by_index(stage: Stage, ctx: Context, at: Position, largest_chunk: int) -> Output:
    done, size = at.done, stage.size()
    while done < size or size == INFINITE:
        stop = done + min(ctx.want, largest_chunk)
        indices = np.arange(done, stop if size == INFINITE else min(stop, size))
        done += len(indices)
        yield stage.gather(indices, ctx.draws), None


class Table(Stage):
    """A source that is read by index."""

    def run(self, ctx: Context, at: Position) -> Output:
        return read_by_index(self, ctx, at, self.largest_chunk())

    def seeks(self, ctx: Context) -> bool:
        return True

    def largest_chunk(self) -> int:
        return LARGEST_CHUNK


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


class IndicesOf(Table):
    """The indices of a sequence, however long it is when a pass begins."""

    sequence: Sized

    def size(self, count_files: bool = False) -> int:
        return len(self.sequence)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(indices.copy(), len(indices))

    def identity(self) -> list[Any]:
        return [len(self.sequence)]


class RandomIntegers(Table):
    random: Randomness

    def size(self, count_files: bool = False) -> int:
        return INFINITE

    def spec(self, probe: Probe) -> Any:
        return ArraySpec((), np.int64)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(keys.below(draws.key(self.random), indices, 2**32), len(indices))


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
            return leaf if isinstance(leaf, (Ragged, VarLenArray)) else _unwrapped(as_array(leaf))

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

    def identity(self) -> list[Any]:
        from feedline.core.fingerprint import fingerprint

        # Hashed once, since that may take longer than a pass does. The windows of `window` share one origin.
        if "digest" not in self.origin.kept or self.origin.kept["digest"][0] is not self.chunk:
            self.origin.kept["digest"] = self.chunk, fingerprint(self.chunk)
        return [self.origin.kept["digest"][1].digest]

    def files(self) -> Sequence[str]:
        """Columns of paths, which a later stage is almost sure to read."""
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
        lengths[path] = len(found[0])

    map_across(measure, [tree])
    if len(set(lengths.values())) != 1:
        shown = ", ".join(f"{length}{located(path)}" for path, length in lengths.items()) or "missing"
        raise ValueError(f"{needed_by} needs arrays of one length along the first axis, but the lengths are {shown}.")
    return lengths.popitem()[1]


def _unwrapped(array: Any) -> Any:
    return array if array.ndim else array[()]


class Generator(Stage):
    """Resumes by replay, as nothing else can tell a generator where to start."""

    function: UserFunction
    arguments: tuple[Any, ...]
    signature: Any

    def run(self, ctx: Context, at: Position) -> Output:
        return self._on_one_thread.run(ctx, at) if ctx.roaming else self._in_turns(ctx)

    @cached_property
    def _on_one_thread(self) -> Stage:
        """A generator may hold what belongs to one thread, such as a database connection."""
        return Prefetch(self.origin, self, AUTOTUNE)

    def _in_turns(self, ctx: Context) -> Output:
        begin_functions(ctx, self)
        with closing(self._iterate(ctx)) as chunks:
            while True:
                with self.function.turn():
                    output = next(chunks, None)
                if output is None:
                    return
                yield output
                del output  # Not held while the next is made.

    def _iterate(self, ctx: Context) -> Output:
        pace = Pace()
        rows: list[Any] = []
        items, unshared = iter(self.function.current()(*self.arguments)), object()
        # A generator that something else refers to is not ours to close: the next pass goes on with it.
        ours = hasattr(items, "gi_frame") and sys.getrefcount(items) == sys.getrefcount(unshared)
        try:
            start = perf_counter()
            for item in items:
                try:
                    rows.append(copy_arrays(item) if self.signature is None else conform(item, self.signature))
                except (TypeError, ValueError, OverflowError) as error:
                    yield Rows(rows), None
                    rows = []
                    ctx.fail(error)
                    continue
                count, seconds = len(rows), perf_counter() - start
                grown = not count % 32 and size_of(rows[-1]) * count > CHUNK_BYTES
                if count >= pace.size or count >= ctx.want or seconds > pace.seconds or grown:
                    chunk, rows = Rows(rows), []
                    pace.update(count, seconds, chunk.nbytes())
                    yield chunk, None
                    start = perf_counter()
        except Exception as error:
            yield Rows(rows), None
            ctx.fail(error)  # A generator that raised is finished, even if its error is ignored.
        else:
            yield Rows(rows), None
        finally:
            if ours:
                items.close()

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self)) if self.signature is None else self.signature

    @property
    def calls_user(self) -> bool:
        return True

    @property
    def passes_holes(self) -> bool:
        return False


def conform(value: Any, signature: Any, path: str = "") -> Any:
    """A copy of an element in the declared dtypes."""
    if is_branch(signature):
        named = isinstance(signature, dict)
        fits = (
            isinstance(value, dict) and value.keys() == signature.keys() if named else isinstance(value, (tuple, list))
        )
        if not fits or len(value) != len(signature):
            raise TypeError(
                f"The generator yielded a {type(value).__name__}{located(path)} that is not like {signature}."
            )
        places = signature if named else range(len(signature))
        return rebuild(signature, [conform(value[key], signature[key], f"{path}[{key!r}]") for key in places])
    if isinstance(value, Ragged):
        return value.copy()
    if signature.dtype == OBJECT:
        array = np.array(value, OBJECT)
    else:
        array = as_declared(value, signature.dtype, "The generator yielded", path)
    if not signature.admits(array.shape):
        raise TypeError(f"The generator yielded shape {array.shape}{located(path)}, but {signature.shape} is declared.")
    return array.view(VarLenArray) if signature.ragged else _unwrapped(array)
