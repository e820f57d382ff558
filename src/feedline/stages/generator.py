"""A user's generator as a source."""

from __future__ import annotations

import collections.abc
import os
import sys
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import closing
from dataclasses import field
from functools import cached_property
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.declared import as_declared
from feedline.elements.glance import glance
from feedline.elements.ownership import copy_arrays
from feedline.elements.pace import CHUNK_BYTES, Pace
from feedline.elements.ragged import Ragged, VarLenArray
from feedline.elements.sizes import size_of
from feedline.elements.spec import OBJECT, spec_of
from feedline.elements.structure import is_branch, located, rebuild
from feedline.elements.tensors import to_numpy
from feedline.engine.cursor import Context
from feedline.engine.options import AUTOTUNE
from feedline.engine.position import Detail, Position
from feedline.engine.stage import Output, Probe, Stage
from feedline.errors import CheckpointError
from feedline.failures import unskippable
from feedline.functions.user import UserFunction
from feedline.stages.prefetch import Prefetch
from feedline.stages.slices import unwrapped
from feedline.workers.task import begin_functions

# The checksum covers each of the first elements, and then every 64th. An added or missing element shifts all later
# ones, so it still shows.
_ALL_CHECKED, _STRIDE = 1024, 64
_STRINGS = (bytes, str, bytearray, os.PathLike)


@tagged("generator")
class Generator(Stage):
    """Resumes by replay, as a generator cannot be told where to start. The detail is a checksum of its output."""

    function: UserFunction
    arguments: tuple[Any, ...]
    signature: Any
    trusted: ClassVar[bool] = False  # Its elements are new objects that match the signature, so they need no check.

    def run(self, ctx: Context, at: Position) -> Output:
        return self._on_one_thread.run(ctx, at) if ctx.roaming else self._checked(ctx, at)

    def seeks(self, ctx: Context) -> bool:
        return True

    def resume_cost(self, at: Position) -> float:
        return at.done

    @cached_property
    def _on_one_thread(self) -> Stage:
        """This stage behind a prefetch, which keeps it on one thread.

        A generator may hold what belongs to one thread, such as a database connection.
        """
        return Prefetch(self.origin, self, AUTOTUNE)

    def _checked(self, ctx: Context, at: Position) -> Output:
        begin_functions(ctx, self)
        done, checksum, replaying = 0, 0, at.done > 0 or at.detail is not None
        with closing(self._iterate(ctx)) as chunks:
            while True:
                with ctx.watching(), self.function.turn():
                    rows = next(chunks, None)
                if rows is None:
                    break
                places, checksums = [], [checksum]
                for place in range(len(rows)) if done < _ALL_CHECKED else range(-done % _STRIDE, len(rows), _STRIDE):
                    if done + place < _ALL_CHECKED or not (done + place) % _STRIDE:
                        places.append(place)
                        checksums.append(checksum := glance(rows[place], checksum))
                skipped = max(at.done - done, 0)
                detail = _checksums(places, checksums, skipped, opening=not done)
                done += len(rows)
                if replaying and done >= max(at.done, 1):
                    replaying = False
                    if at.detail not in (None, detail(0)):
                        raise self._not_repeated()
                if not replaying:
                    yield Rows(rows[skipped:]), detail
                ctx.scope.check()
                del rows  # Free these rows before the next are made.
        if replaying and at.detail is not None:
            raise self._not_repeated()

    def _not_repeated(self) -> CheckpointError:
        return CheckpointError(
            f"{self.origin} gives other elements than when the state was saved, so it cannot go on from there. "
            "Make the generator repeat itself: shuffle and augment with stages after it."
        )

    def _iterate(self, ctx: Context) -> collections.abc.Generator[list[Any], None, None]:
        pace, signature = Pace(), None if self.trusted else self.signature
        rows: list[Any] = []
        items, unshared = iter(self.function.current()(*self.arguments)), object()
        # A generator that something else refers to is not ours to close: the next pass goes on with it.
        ours = hasattr(items, "gi_frame") and sys.getrefcount(items) == sys.getrefcount(unshared)
        if not ours and getattr(items, "gi_frame", True) is None:
            raise unskippable(
                ValueError(
                    f"The generator of {self.origin} is used up, so this pass would be empty. Pass the function that "
                    "makes a generator, and not one that returns the same generator each time."
                )
            )
        try:
            start = perf_counter()
            for item in items:
                try:
                    rows.append(copy_arrays(item) if signature is None else conform(item, signature))
                except (TypeError, ValueError, OverflowError) as error:
                    yield rows
                    rows = []
                    ctx.fail(error)
                    continue
                count, seconds = len(rows), perf_counter() - start
                grown = not count % 32 and size_of(rows[-1]) * count > CHUNK_BYTES
                if count >= pace.size or count >= ctx.want or seconds > pace.seconds or grown:
                    pace.update(count, seconds, Rows(rows).nbytes())
                    full, rows = rows, []
                    yield full
                    del full
                    start = perf_counter()
        except Exception as error:
            yield rows
            # A generator that raised is finished. That can be skipped only in an inner dataset, which came from one
            # element.
            if ctx.tolerance and not ctx.owner:
                error.add_note("feedline: ignore_errors cannot go on with a generator that raised. Catch this in it.")
                unskippable(error)
                raise
            ctx.fail(error)
        else:
            yield rows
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


@tagged("tensorflow")
class FromTensorFlow(Generator):
    """The function gives the elements of a `tf.data.Dataset`."""

    length: int = field(compare=False)
    varies: bool = field(compare=False)
    trusted = True

    @property
    def shuffles_itself(self) -> bool:
        return self.varies

    def size(self, count_files: bool = False) -> int:
        return self.length


def _checksums(places: list[int], checksums: list[int], skipped: int, opening: bool) -> Detail:
    """Returns a chunk's detail.

    The checksum at position 0 covers the first element, since a shuffle buffer resumes from there for a long time.
    """
    return lambda k: checksums[bisect_left(places, max(skipped + k, opening))]


def conform(value: Any, signature: Any, path: str = "") -> Any:
    """A copy of an element in the declared dtypes."""
    if is_branch(signature):
        named = isinstance(signature, dict)
        fits = (
            isinstance(value, Mapping) and value.keys() == signature.keys()
            if named
            else isinstance(value, (tuple, list))
        )
        if not fits or len(value) != len(signature):
            raise TypeError(
                f"The generator yielded a {type(value).__name__}{located(path)} that is not like {signature}."
            )
        places = signature if named else range(len(signature))
        return rebuild(signature, [conform(value[key], signature[key], f"{path}[{key!r}]") for key in places])
    if type(value) is not np.ndarray and isinstance(value := to_numpy(value), Ragged):
        return value.copy()
    if signature.dtype == OBJECT:
        array = np.array(value, OBJECT)
        if signature.holds_strings and (others := [item for item in array.flat if not isinstance(item, _STRINGS)]):
            raise TypeError(
                f"The generator yielded {others[0]!r:.80}{located(path)}, but strings are declared. "
                "Convert it, or declare the dtype object."
            )
    else:
        array = as_declared(value, signature.dtype, "The generator yielded", path)
    if not signature.admits(array.shape):
        raise TypeError(f"The generator yielded shape {array.shape}{located(path)}, but {signature.shape} is declared.")
    return array.view(VarLenArray) if signature.ragged else unwrapped(array)
