"""Turns nested Arrow arrays into trees of arrays whose dtypes do not depend on where the nulls lie, or into lists."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.elements.ragged import Array, Indices, Ragged, splits_of
from feedline.elements.structure import map_leaves
from feedline.formats.arrow import EXACT_IN_FLOAT, pa, pc, to_numpy
from feedline.formats.parquet.casts import cast, join_int96, readable
from feedline.formats.parquet.nulls import fill_advice, fill_scalar
from feedline.formats.parquet.types import dtype_of, is_list, lacks_null, plain, stored

# The row splits of the lists around an array, from the innermost.
_Outer = tuple[Indices, ...]


@dataclass
class Converter:
    """Converts the columns of one batch, and records the rows that fail. All its options are keyed by leaf name."""

    as_floats: Collection[str]
    fill: Mapping[str, Any]
    dtypes: Mapping[str, str] = field(default_factory=dict)
    declared: Collection[str] = ()  # Those of `dtypes` that the caller chose.
    nanos: Mapping[str, Any] = field(default_factory=dict)  # A second reading of the INT96 leaves.
    faults: dict[int, str] = field(default_factory=dict)

    def tree(self, array: Any, name: str, kind: Any = None, outer: _Outer = ()) -> Any:
        """Converts an array to NumPy arrays and `Ragged`, nested like `kind`, which defaults to the array's type."""
        kind = array.type if kind is None else kind
        if pa.types.is_primitive(kind) and array.type == kind:  # A fast path, since the checks below are slow.
            return self._leaf(array, name, outer)
        if isinstance(kind, pa.FixedShapeTensorType):
            values = self.tree(array, name, kind.storage_type, outer).reshape(len(array), *kind.shape)
            return np.ascontiguousarray(values.transpose(0, *np.add(kind.permutation or range(len(kind.shape)), 1)))
        array, kind = plain(array), stored(kind)
        if pa.types.is_struct(kind):
            return {
                key: self.tree(values, f"{name}.{key}", inner, outer) for key, inner, values in _fields(array, kind)
            }
        return self._list(array, name, kind, outer) if is_list(kind) else self._leaf(array, name, outer)

    def with_gaps(self, array: Any, name: str, kind: Any) -> Any:
        """Like `tree`, but wraps each value that is not in a list in a list of one item, or of none for a null."""
        if pa.types.is_struct(stored(kind)):
            fields = _fields(plain(array), stored(kind))
            return {key: self.with_gaps(values, f"{name}.{key}", inner) for key, inner, values in fields}
        splits, listed = np.arange(len(array) + 1), is_list(stored(kind))
        if array.null_count and (listed or name not in self.fill):
            present = array.is_valid()
            splits, array = splits_of(to_numpy(present)), array.filter(present)
            if name in self.nanos and not listed:
                self.nanos = {**self.nanos, name: self.nanos[name].filter(present)}
        return map_leaves(lambda leaf: Ragged.unchecked(leaf, splits), self.tree(array, name, kind, (splits,)))

    def _list(self, array: Any, name: str, kind: Any, outer: _Outer) -> Any:
        size = getattr(kind, "list_size", None)
        items, splits = _items(array)
        if size is not None:
            splits = np.arange(len(array) + 1) * size
            if array.null_count:  # Flattening left these rows out; they come back as null items.
                absent = np.repeat(to_numpy(array.is_null()), size)
                items = items.take(pa.array(np.cumsum(~absent) - 1, mask=absent))

        def wrap(leaf: Any) -> Any:
            if size is None or isinstance(leaf, Ragged):
                return Ragged.unchecked(leaf, splits.copy())
            return leaf.reshape(len(array), size, *leaf.shape[1:])

        return map_leaves(wrap, self.tree(items, name, kind.value_type, (splits, *outer)))

    def _leaf(self, array: Any, name: str, outer: _Outer) -> Array:
        array = self._typed(array, name, outer)
        kind = array.type
        shows_nan = name in self.as_floats or (isinstance(self.fill.get(name), float) and name not in self.declared)
        if shows_nan and lacks_null(str(kind)):
            array = array.cast(pa.float64(), safe=False)
            reason = "the number would lose digits as float64, which this column is read as because of its nulls. "
            self._refuse(np.abs(to_numpy(array)) >= EXACT_IN_FLOAT, name, reason + fill_advice(name, str(kind)), outer)
        if name in self.fill:
            array = self._filled(array, name)
        if array.null_count and lacks_null(str(array.type)):
            reason = f"the value is null, which {kind} cannot show. {fill_advice(name, str(kind))}"
            self._refuse(to_numpy(array.is_null()), name, reason, outer)
            array = pc.coalesce(array, pa.scalar(0).cast(kind))  # Never seen: these rows are all faults.
        return to_numpy(array)

    def values(self, array: Any, name: str, kind: Any, outer: _Outer = ()) -> list[Any]:
        """Converts an array to Python lists, dicts and scalars, with `None` for a null at any level."""
        if isinstance(kind, pa.FixedShapeTensorType):
            return list(self.tree(array, name, kind, outer))
        array, kind = plain(array), stored(kind)
        if pa.types.is_struct(kind):
            fields = {
                key: self.values(part, f"{name}.{key}", inner, outer) for key, inner, part in _fields(array, kind)
            }
            found: list[Any] = [dict(zip(fields, row)) for row in zip(*fields.values())]
        elif is_list(kind):
            items, splits = _items(array)
            flat, ends = self.values(items, name, kind.value_type, (splits, *outer)), splits.tolist()
            found = list(map(flat.__getitem__, map(slice, ends, ends[1:])))
        else:
            array = self._typed(array, name, outer)
            array = self._filled(array, name) if name in self.fill else array
            whole = array.null_count and lacks_null(str(array.type))
            leaf = to_numpy(array.fill_null(pa.scalar(0).cast(array.type)) if whole else array)
            found = list(leaf) if str(leaf.dtype).endswith("[ns]") else leaf.tolist()  # Python has no nanoseconds.
        for row in np.flatnonzero(to_numpy(array.is_null())).tolist() if array.null_count else ():
            found[row] = None
        return found

    def _typed(self, array: Any, name: str, outer: _Outer) -> Any:
        own = dtype_of(array.type)
        dtype = self.dtypes.get(name, own)
        if name in self.nanos:
            result, lost = join_int96(array, self.nanos[name], dtype)
        elif dtype in (own, "null"):
            return readable(array)
        else:
            result, lost = cast(array, dtype, name in self.declared)
        self._refuse(
            lost, name, f"{dtype} cannot hold the value. Pass dtypes={{{name!r}: ...}} with a type that can.", outer
        )
        return result

    def _filled(self, array: Any, name: str) -> Any:
        value = fill_scalar(self.fill[name], "str" if pa.types.is_null(array.type) else dtype_of(array.type), name)
        return array.cast(value.type).fill_null(value)

    def _refuse(self, bad: Array, name: str, reason: str, outer: _Outer) -> None:
        rows = np.flatnonzero(bad)
        for splits in outer:
            rows = np.unique(splits.searchsorted(rows, "right") - 1)
        for row in rows.tolist():
            self.faults.setdefault(row, f"column {name!r}: {reason}")


def _fields(array: Any, kind: Any) -> list[tuple[str, Any, Any]]:
    """The name, type and values of each field of `kind`. One that the array lacks is null."""
    own = {} if pa.types.is_null(array.type) else dict(zip((child.name for child in array.type), array.flatten()))
    return [(child.name, child.type, own[child.name] if child.name in own else pa.nulls(len(array))) for child in kind]


def _items(array: Any) -> tuple[Any, Indices]:
    """The items of all the lists, and the row splits."""
    if pa.types.is_null(array.type):
        return pa.nulls(0), np.zeros(len(array) + 1, np.int64)
    return array.flatten(), splits_of(to_numpy(pc.list_value_length(array).fill_null(0)))
