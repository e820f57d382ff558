"""Views Arrow's nested types as trees of leaves, and merges two such trees.

A leaf's type goes by the name of the dtype that it is read as, or else is "str", "bytes" or "null".
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.formats.arrow import pa

# Decimals of up to this many digits survive float64.
FLOAT_DIGITS = 15
TEXT_TYPES = {"str": pa.large_string(), "bytes": pa.large_binary()}


class Leaf(NamedTuple):
    column: str
    name: str  # Such as "column.field".
    dtype: str
    listed: bool  # Whether it lies in a list.
    is_decimal: bool = False


class ShapeError(Exception):
    """Two types that are nested in different ways."""


def is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def stored(kind: Any) -> Any:
    """Unwraps extension and dictionary types, and turns a map into a list of key-value structs."""
    if isinstance(kind, pa.BaseExtensionType):
        return stored(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def plain(array: Any) -> Any:
    """The array in its `stored` type."""
    if isinstance(array.type, pa.BaseExtensionType):
        return plain(array.storage)
    return (
        array.cast(stored(array.type)) if pa.types.is_map(array.type) or pa.types.is_dictionary(array.type) else array
    )


def is_nested(kind: Any) -> bool:
    return is_list(stored(kind)) or bool(pa.types.is_struct(stored(kind)))


def lacks_null(dtype: str) -> bool:
    """Whether the dtype has no value, such as NaN, that means missing."""
    return dtype.startswith(("int", "uint", "bool"))


def dtype_of(kind: Any) -> str:
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_decimal(kind):
        return "float64" if kind.precision <= FLOAT_DIGITS else "str"
    if pa.types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    if pa.types.is_date(kind):
        return "datetime64[D]" if kind.bit_width == 32 else "datetime64[ms]"
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return f"timedelta64[{kind.unit}]"
    name = str(kind)
    return "str" if "string" in name else "bytes" if "binary" in name else name


def arrow_type(dtype: str) -> Any:
    return TEXT_TYPES.get(dtype) or pa.from_numpy_dtype(np.dtype(dtype))


def leaves_of(kind: Any, column: str, name: str | None = None, listed: bool = False) -> Iterator[Leaf]:
    """Yields the leaves of a type, in the order of Parquet's physical columns."""
    kind, name = stored(kind), column if name is None else name
    if pa.types.is_struct(kind):
        for child in kind:
            yield from leaves_of(child.type, column, f"{name}.{child.name}", listed)
    elif is_list(kind):
        yield from leaves_of(kind.value_type, column, name, True)
    else:
        yield Leaf(column, name, dtype_of(kind), listed, pa.types.is_decimal(kind))


def flat_leaves(array: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The name and the values of each leaf."""
    array = plain(array)
    if pa.types.is_struct(array.type):
        for child, values in zip(array.type, array.flatten()):
            yield from flat_leaves(values, f"{name}.{child.name}")
    elif is_list(array.type):
        yield from flat_leaves(array.flatten(), name)
    else:
        yield name, array


def merged(first: Any, second: Any) -> Any:
    """Merges the nesting of two types, keeping the first's field order. The result's leaf types have no meaning."""
    if pa.types.is_null(first):
        return second
    if first == second or pa.types.is_null(second):
        return first
    if isinstance(first, pa.FixedShapeTensorType) or isinstance(second, pa.FixedShapeTensorType):
        forms = [(getattr(kind, "shape", None), getattr(kind, "permutation", None)) for kind in (first, second)]
        if forms[0] != forms[1]:
            raise ShapeError
        return first
    first, second = stored(first), stored(second)
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        fields = {child.name: child.type for child in first}
        for child in second:
            fields[child.name] = merged(fields.get(child.name, pa.null()), child.type)
        return pa.struct(fields.items())
    if is_list(first) and is_list(second):
        size = getattr(first, "list_size", -1)
        items = merged(first.value_type, second.value_type)
        return pa.list_(items, size if size == getattr(second, "list_size", -1) else -1)
    if is_nested(first) or is_nested(second):
        raise ShapeError
    return first
