"""Turns nested Arrow arrays into trees of arrays whose dtypes do not depend on where the nulls lie."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.elements.ragged import Array, Indices, Ragged, splits_of
from feedline.elements.structure import map_leaves
from feedline.formats.arrow import EXACT_IN_FLOAT, fill_value, pa, pc, to_numpy

# Decimals of up to this many digits survive float64.
_FLOAT_DIGITS = 15


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def _stored(kind: Any) -> Any:
    """The type without what says only how it is stored or labelled."""
    if isinstance(kind, pa.BaseExtensionType):
        return _stored(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def lacks_null(kind: Any) -> bool:
    """Whether NumPy's counterpart of this type has no value that means missing."""
    return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def leaf_types(kind: Any, name: str, listed: bool = False) -> Iterator[tuple[str, Any, bool]]:
    """The name and type of each leaf, in the order of Parquet's columns, and whether it lies in a list."""
    kind = _stored(kind)
    if pa.types.is_struct(kind):
        for child in kind:
            yield from leaf_types(child.type, f"{name}.{child.name}", listed)
    elif _is_list(kind):
        yield from leaf_types(kind.value_type, name, True)
    else:
        yield name, kind, listed


@dataclass
class Converter:
    """Converts the columns of one batch, and notes the rows that it cannot."""

    as_floats: Collection[str]
    fill: Mapping[str, Any]
    faults: dict[int, str] = field(default_factory=dict)

    def tree(self, array: Any, name: str, outer: tuple[Indices, ...] = ()) -> Any:
        """`outer` holds the row splits of the lists around `array`, from the innermost."""
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            values = self.tree(array.storage, name, outer).reshape(len(array), *kind.shape)
            return np.ascontiguousarray(values.transpose(0, *np.add(kind.permutation or range(len(kind.shape)), 1)))
        if isinstance(kind, pa.BaseExtensionType):
            return self.tree(array.storage, name, outer)
        if pa.types.is_map(kind) or pa.types.is_dictionary(kind):
            return self.tree(array.cast(_stored(kind)), name, outer)
        if pa.types.is_struct(kind):
            fields = zip(kind, array.flatten())
            return {child.name: self.tree(values, f"{name}.{child.name}", outer) for child, values in fields}
        return self._list(array, name, outer) if _is_list(kind) else self._leaf(array, name, outer)

    def _list(self, array: Any, name: str, outer: tuple[Indices, ...]) -> Any:
        size = getattr(array.type, "list_size", None)
        items = array.flatten()
        if size is None:
            splits = splits_of(to_numpy(array.value_lengths().fill_null(0)))
        else:
            splits = np.arange(len(array) + 1) * size
            if array.null_count:  # Flattening left these rows out; they come back as null items.
                absent = np.repeat(to_numpy(array.is_null()), size)
                items = items.take(pa.array(np.cumsum(~absent) - 1, mask=absent))

        def wrap(leaf: Any) -> Any:
            if size is None or isinstance(leaf, Ragged):
                return Ragged.unchecked(leaf, splits.copy())
            return leaf.reshape(len(array), size, *leaf.shape[1:])

        return map_leaves(wrap, self.tree(items, name, (splits, *outer)))

    def _leaf(self, array: Any, name: str, outer: tuple[Indices, ...]) -> Array:
        kind = array.type
        if pa.types.is_decimal(kind):  # Arrow's own cast to float64 can miss the nearest one.
            array = array.cast(pa.string())
            array = array.cast(pa.float64()) if kind.precision <= _FLOAT_DIGITS else array
        elif pa.types.is_time(kind):
            array = array.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.int64())
            array = array.cast(pa.duration(kind.unit))
        option = f"fill={{{name!r}: ...}}"
        if lacks_null(kind) and (name in self.as_floats or isinstance(self.fill.get(name), float)):
            array = array.cast(pa.float64(), safe=False)
            reason = f"the number would lose digits as float64, which shows this column's nulls as NaN. Pass {option}."
            self._refuse(np.abs(to_numpy(array)) >= EXACT_IN_FLOAT, name, reason, outer)
        if name in self.fill:
            value = fill_value(self.fill[name], pa.string() if pa.types.is_null(kind) else array.type, name)
            array = array.cast(value.type).fill_null(value)
        elif array.null_count and lacks_null(array.type):
            reason = f"the value is null, which {kind} cannot show. Pass {option}, with float('nan') or a whole number."
            self._refuse(to_numpy(array.is_null()), name, reason, outer)
            array = pc.coalesce(array, pa.scalar(0).cast(kind))  # Never seen: these rows are all faults.
        return to_numpy(array)

    def _refuse(self, bad: Array, name: str, reason: str, outer: tuple[Indices, ...]) -> None:
        rows = np.flatnonzero(bad)
        for splits in outer:
            rows = np.unique(splits.searchsorted(rows, "right") - 1)
        for row in rows.tolist():
            self.faults.setdefault(row, f"column {name!r}: {reason}")
