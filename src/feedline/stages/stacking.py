"""Making one batch of a chunk's elements: stacked, ragged or padded."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._native import stack_arrays
from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns
from feedline.elements.exact import LossError, cast, common_dtype, is_python
from feedline.elements.labels import as_labels, label_paths, with_signed_labels
from feedline.elements.ragged import Array, Ragged, VarLenArray, padding, splits_of
from feedline.elements.runs import Runs
from feedline.elements.scalars import stack_scalar_dicts, stack_scalars
from feedline.elements.sequences import Sequences
from feedline.elements.spec import OBJECT, ArraySpec, as_array, lists_dicts, object_array, rough_array
from feedline.elements.structure import is_branch, leaves, located, map_across, map_leaves, mismatch
from feedline.elements.tensors import all_to_numpy, form_of_type, to_numpy


def _arrays(values: Sequence[Any], path: str) -> tuple[list[Array], np.dtype[Any]]:
    """The leaves as arrays, and the dtype that holds them all."""
    if any(map(is_branch, values)):
        raise mismatch(values, path)
    try:
        arrays, refused = [value if type(value) is np.ndarray else as_array(value) for value in values], False
    except LossError:  # The other values may still lead to a dtype that holds this one.
        arrays, refused = list(map(rough_array, values)), True
    # Empty arrays do not affect the dtype.
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    if len(dtypes) == 1 and not refused:
        return arrays, dtypes.pop()
    if OBJECT in dtypes and any(isinstance(array.flat[0], (bytes, str)) for array in arrays if array.size):
        raise TypeError(f"Cannot batch strings with numbers{located(path)}. Give every element the same dtype.")
    # Go back to the Python values, since above each was converted to a dtype of its own.
    given = [
        value if is_python(value) and (array.dtype != OBJECT or not array.ndim) else array
        for value, array in zip(values, arrays)
    ]
    try:
        dtype = common_dtype(given)
    except LossError as error:
        raise LossError(f"Cannot batch the numbers{located(path)}. {error}") from None
    return [np.asarray(value, dtype) for value in given], dtype


def stack_leaf(values: Sequence[Any], path: str) -> Any:
    if (numbers := stack_scalars(values)) is not None:
        return numbers
    if (stacked := stack_arrays(values)) is not None:
        return stacked
    kinds = set(map(type, values))
    if len(kinds) == 1:
        (kind,) = kinds
        if kind is complex:
            return np.array(values)
        if issubclass(kind, (bytes, str)):
            return object_array(values)
        if issubclass(kind, (np.number, np.bool_)) and not issubclass(kind, np.timedelta64):
            return np.fromiter(values, kind, len(values))
        if kind is getattr(sys.modules.get("torch"), "Tensor", None):
            with suppress(TypeError, RuntimeError):  # The slower general path below reports what is wrong.
                if (stacked := stack_arrays(list(map(kind.numpy, values)))) is not None:
                    return stacked
    if kinds == {list, type(None)} or (kinds == {list} and any(map(lists_dicts, values))):
        return object_array(values)
    if any(map(form_of_type, kinds)):
        return stack_leaf(list(map(to_numpy, values)), path)
    if VarLenArray in kinds or Ragged in kinds:
        return ragged_leaf(values, path)
    arrays, dtype = _arrays(values, path)
    shapes = {array.shape for array in arrays}
    if len(shapes) > 1:
        other = next(index for index, array in enumerate(arrays) if array.shape != arrays[0].shape)
        raise ValueError(
            f"Cannot batch arrays of different shapes{located(path)}: the first is {arrays[0].shape} and number "
            f"{other} is {arrays[other].shape}. Resize them, or use padded_batch or ragged_batch."
        )
    if dtype == OBJECT:
        return np.stack(arrays, dtype=dtype, casting="unsafe")
    return np.array(arrays, dtype)


def ragged_leaf(values: Sequence[Any], path: str) -> Ragged:
    """Stacks values whose first axis varies into a `Ragged`. The next axis is ragged too if they differ there."""
    splits = splits_of([len(value) for value in values])
    if all(isinstance(value, Ragged) for value in values):
        return Ragged.unchecked(Ragged.concatenate(values), splits)
    arrays, dtype = _arrays(values, path)
    filled = [array for array in arrays if len(array)] or arrays[:1]
    _check_rank(filled, path)
    if len({array.shape[1:] for array in filled}) > 1:
        return Ragged.unchecked(ragged_leaf([row for array in filled for row in array], path), splits)
    return Ragged.unchecked(np.concatenate(filled, dtype=dtype, casting="unsafe"), splits)


def _check_rank(arrays: Sequence[Array], path: str) -> None:
    ranks = sorted({array.ndim for array in arrays})
    if len(ranks) > 1:
        raise ValueError(f"Cannot batch arrays of {ranks[0]} and {ranks[-1]} axes{located(path)}. Reshape them.")


def as_ragged(column: Any) -> Ragged:
    """Views a column of two or more axes as a `Ragged`, with no copy."""
    if isinstance(column, Ragged):
        return column
    rows, width = column.shape[:2]
    return Ragged.unchecked(column.reshape(rows * width, *column.shape[2:]), np.arange(rows + 1) * width)


@tagged("stacked")
@dataclass(frozen=True)
class Stacked:
    """The plain style of batching. Leaves must agree in shape, except for variable-length features."""

    def batch(self, chunk: Chunk, width: int | None = None) -> Any:
        if isinstance(chunk, Columns):
            return chunk.tree
        rows = chunk.rows()
        return (type(rows[0]) is dict and stack_scalar_dicts(rows)) or map_across(stack_leaf, rows)

    def spec(self, spec: Any) -> Any:
        """The spec of one row of a batch."""
        return spec


@tagged("jagged")
@dataclass(frozen=True)
class Jagged(Stacked):
    """Every leaf with an axis becomes ragged, unless `declared`, the input's spec, fixes its shape."""

    declared: Any
    splits_dtype: np.dtype[Any]

    def batch(self, chunk: Chunk, width: int | None = None) -> Any:
        columnar = isinstance(chunk, Columns)
        trees = [chunk.tree] if isinstance(chunk, Columns) else chunk.rows()

        def gather(values: Sequence[Any], path: str, declared: ArraySpec | None) -> Any:
            first = values[0]
            axes = len((first if isinstance(first, Ragged) else rough_array(first)).shape) - columnar
            if not axes or (declared and declared.shape is not None and None not in declared.shape):
                return first if columnar else stack_leaf(values, path)
            ragged = as_ragged(first) if columnar else ragged_leaf(values, path)
            return Ragged.unchecked(ragged.values, ragged.row_splits.astype(self.splits_dtype, copy=False))

        declared = _by_path(trees[0], self.declared, "The spec")
        return map_across(lambda values, path: gather(all_to_numpy(values), path, declared[path]), trees)

    def spec(self, spec: Any) -> Any:
        def loosen(leaf: ArraySpec) -> ArraySpec:
            if leaf.shape == () or (self.declared is not None and leaf.shape and None not in leaf.shape):
                return leaf
            return ArraySpec(leaf.shape and (None, *leaf.shape[1:]), leaf.dtype, ragged=True)

        return map_leaves(loosen, spec)


@tagged("padded")
@dataclass(frozen=True)
class Padded(Stacked):
    """The style that pads. `shapes` and `values` have the elements' structure, and one value may cover a branch."""

    shapes: Any = None
    values: Any = None
    multiple: int | None = None

    def batch(self, chunk: Chunk, width: int | None = None) -> Any:
        """Pads and stacks the elements. `width` is the size for the axes that `shapes` leaves open."""
        chunk = chunk.columns if isinstance(chunk, Sequences) else chunk
        trees = [chunk.tree] if isinstance(chunk, Columns) else chunk.rows()
        shapes, values = (
            _by_path(trees[0], self.shapes, "padded_shapes"),
            _by_path(trees[0], self.values, "padding_values"),
        )

        labels = label_paths(trees[0], self.values)

        def pad(found: Sequence[Any], path: str) -> Array:
            if path in labels:
                found = [each.to_ragged() if type(each) is Runs else each for each in found]
                found, values[path] = as_labels(found, values[path], batched=isinstance(chunk, Columns))
            column = found[0] if isinstance(chunk, Columns) else None
            if column is not None and not isinstance(getattr(column, "values", None), Ragged):
                return self._pad_column(column, shapes[path], values[path], width, path)
            rows = [
                row.to_dense(values[path]) if isinstance(row, Ragged) else row
                for row in (found if column is None else column)
            ]
            return self._pad_rows(rows, shapes[path], values[path], width, path)

        return map_across(lambda found, path: pad(all_to_numpy(found), path), trees)

    def keeping(self, declared: Any) -> Padded:
        """Returns this style, changed so that the axes which the input's `declared` spec fixes keep their sizes."""
        if declared is None:
            return self
        given = _by_path(declared, self.shapes, "padded_shapes")
        # If no axis varies anywhere, `multiple` can only be meant for the first axis.
        rounds_all = self.multiple and not any(None in (leaf.shape or ()) for leaf in leaves(declared))

        def shape(found: Sequence[ArraySpec], path: str) -> Any:
            axes = found[0].shape
            if given[path] is not None or not axes or axes == (None,):
                return given[path]
            return [None, *axes[1:]] if rounds_all else list(axes)

        shapes = map_across(shape, [declared])
        is_same = all(map(operator.is_, _by_path(declared, shapes, "padded_shapes").values(), given.values()))
        return self if is_same else replace(self, shapes=shapes)

    def _target(self, longest: Sequence[int], shape: Any, width: int | None, path: str) -> tuple[int, ...]:
        sizes = [None] * len(longest) if shape is None else _sizes(shape)
        if len(sizes) != len(longest):
            raise ValueError(
                f"padded_shapes has {len(sizes)} axes{located(path)}, but the elements have {len(longest)}."
            )
        target = [
            (needed if width is None else width) if size is None else size for size, needed in zip(sizes, longest)
        ]
        if self.multiple and sizes and sizes[0] is None:
            target[0] += -target[0] % self.multiple
        if any(needed > size for needed, size in zip(longest, target)):
            raise ValueError(
                f"An element of shape {tuple(longest)}{located(path)} does not fit the padded shape {tuple(target)}. "
                "Cut or filter it first, or pad to more."
            )
        return tuple(target)

    def _pad_column(self, column: Any, shape: Any, value: Any, width: int | None, path: str) -> Array:
        if shape is None and width is not None and len(column.shape) > 2:
            shape = [None, *column.shape[2:]]
        if isinstance(column, (Ragged, Runs)):
            target = self._target((int(column.row_lengths().max()), *column.shape[2:]), shape, width, path)
            column = column.to_dense(checked_fill(value, column.dtype, path), target[0])
        else:
            target = self._target(column.shape[1:], shape, width, path)
        if column.shape[1:] == target:
            return column  # type: ignore[no-any-return]
        padded = padding((len(column), *target), column, checked_fill(value, column.dtype, path))
        padded[tuple(map(slice, column.shape))] = column
        return padded

    def _pad_rows(self, rows: Sequence[Any], shape: Any, value: Any, width: int | None, path: str) -> Array:
        arrays, dtype = _arrays(rows, path)
        _check_rank(arrays, path)
        if arrays[0].ndim < 2:
            return self._pad_column(
                (ragged_leaf if arrays[0].ndim else stack_leaf)(rows, path), shape, value, width, path
            )
        if shape is None and width is not None:  # Nothing was declared, so a later axis that never differs is fixed.
            later = zip(*(array.shape[1:] for array in arrays))
            shape = [None, *(sizes[0] if len(set(sizes)) == 1 else None for sizes in later)]
        target = self._target(np.max([array.shape for array in arrays], axis=0).tolist(), shape, width, path)
        like = max(arrays, key=np.size).astype(dtype, copy=False)
        padded = padding((len(arrays), *target), like, checked_fill(value, dtype, path))
        for row, array in zip(padded, arrays):
            row[tuple(map(slice, array.shape))] = array
        return padded

    def spec(self, spec: Any) -> Any:
        shapes = _by_path(spec, self.shapes, "padded_shapes")

        def padded(found: Sequence[ArraySpec], path: str) -> ArraySpec:
            leaf = found[0]
            if shapes[path] is not None:
                return ArraySpec(_sizes(shapes[path]), leaf.dtype)
            return ArraySpec(leaf.shape and [None] * len(leaf.shape), leaf.dtype)

        return map_across(padded, [with_signed_labels(spec, self.values)])


def _sizes(shape: Any) -> list[int | None]:
    return list(ArraySpec([int(shape)] if isinstance(shape, (int, np.integer)) else shape).shape or ())


def checked_fill(value: Any, dtype: np.dtype[Any], path: str) -> Any:
    if value is None:
        return None
    given = rough_array(value)
    fits = (dtype == OBJECT) == (given.dtype == OBJECT)
    if fits and dtype.kind in "biu":
        try:
            cast(value, dtype)
        except LossError:
            fits = False
    elif fits and dtype.kind == "f":
        fits = given.dtype.kind != "c" and not (np.isfinite(given) & (abs(given) > float(np.finfo(dtype).max))).any()
    if not fits:
        raise TypeError(f"The padding value {value!r}{located(path)} does not fit {dtype}. Give a value for each leaf.")
    return given[()] if dtype == OBJECT else value


def _by_path(tree: Any, settings: Any, name: str, path: str = "") -> dict[str, Any]:
    """The setting for each leaf of `tree`. A key that a dict of settings leaves out gets `None`."""
    if not is_branch(tree):
        return {path: settings}
    if isinstance(tree, Mapping):
        fits = not isinstance(settings, (tuple, list)) and (
            not isinstance(settings, dict) or settings.keys() <= tree.keys()
        )
        children = {key: settings.get(key) if isinstance(settings, dict) else settings for key in tree}
    else:
        spread = isinstance(settings, (tuple, list))
        fits = len(settings) == len(tree) if spread else not isinstance(settings, dict)
        children = dict(enumerate(settings if spread else [settings] * len(tree)))
    if not fits:
        has = f"the keys {list(tree)}" if isinstance(tree, Mapping) else f"{len(tree)} fields"
        raise ValueError(
            f"{name} is {settings!r}{located(path)}, which does not have the structure of the elements: {has}."
        )
    found: dict[str, Any] = {}
    for key, setting in children.items():
        found |= _by_path(tree[key], setting, name, f"{path}[{key!r}]")
    return found
