"""Settles one set of columns and types over all the files."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.description import tagged
from feedline.formats.arrow import pa
from feedline.formats.parquet import survey
from feedline.formats.parquet.casts import can_cast
from feedline.formats.parquet.dtypes import Part, common_dtype, needs_nan
from feedline.formats.parquet.folders import partition_values
from feedline.formats.parquet.groups import RowGroups
from feedline.formats.parquet.survey import Footer
from feedline.formats.parquet.types import Leaf, ShapeError, lacks_null, leaves_of, merged
from feedline.formats.table_options import check_columns
from feedline.storage.files import FileStat, stat_all

if TYPE_CHECKING:
    from feedline.formats.parquet.format import ParquetFormat


@tagged("parquet_schema")
class Schema(NamedTuple):
    names: tuple[str, ...]
    as_floats: tuple[str, ...]  # Leaves of integers or booleans that have nulls.


class Layout(NamedTuple):
    """The rest of what reading needs. It follows from the files, so caches and checkpoints leave it out."""

    first: str  # The file that messages compare others with.
    first_schema: Any
    kinds: dict[str, Any]  # By column, an Arrow type that is nested as the output is.
    dtypes: dict[str, str]  # By leaf. With "null", a file's own type stays.
    partitions: tuple[str, ...]
    passed_over: frozenset[str]
    near: dict[str, FileStat]  # Files whose INT96 dates were all seen to fit nanoseconds, so that one reading will do.
    groups: RowGroups | None = None


def settled_by(
    options: ParquetFormat, footers: list[Footer], keys: Sequence[str] = (), passed_over: frozenset[str] = frozenset()
) -> ParquetFormat:
    first = footers[0]
    if options.columns:  # A folder anywhere on the path gives a column that is asked for.
        keys = [key for key in dict.fromkeys([*keys, *partition_values(first.path)]) if key in options.columns]
    present = list(dict.fromkeys([*first.schema.names, *keys]))
    names = tuple(options.columns or present)
    check_columns(names, present, "columns=", first.path)
    # A file with other columns has no say. It is refused when its turn comes.
    needed = set(names) - set(keys)
    footers = [footer for footer in footers if needed.issubset(footer.schema.names)]
    kinds = _kinds(footers, names)
    keys = [key for key in keys if any(key not in footer.schema.names for footer in footers)]
    leaves = [leaf for name in names for leaf in leaves_of(kinds[name], name)]
    known = [leaf.name for leaf in (*leaves, *first.leaves)]
    check_columns(options.fill or {}, known, "fill=", first.path)
    check_columns(options.dtypes or {}, known, "dtypes=", first.path)

    dtypes, as_floats, adjustments = dict[str, str](), [], []
    own_leaves = survey.leaves_by_name(footers)
    for leaf in leaves:
        parts = [Part(footer, own[leaf[:2]]) for footer, own in zip(footers, own_leaves) if leaf[:2] in own]
        declared = (options.dtypes or {}).get(leaf.name)
        if leaf.name in keys:
            parts += _partition_parts(leaf.name, footers, parts, declared)
            adjustments.append(f"{leaf.name} from folders {_digest(leaf.name, footers)}")
        for part in parts if declared else ():
            check_cast(part.leaf, declared, True, part.footer.path, first.path)
        dtype = declared or common_dtype(parts)
        if dtypes.setdefault(leaf.name, dtype) != dtype:  # A column "a.b" beside a field "b" of "a".
            dtypes[leaf.name] = "null"
        has_gaps = len(parts) < len(footers)
        if has_gaps or any(part.dtype != dtype and (part.dtype, dtype) not in _ALIKE for part in parts):
            adjustments.append(f"{leaf.name} as {dtype}")
        # In a list, the statistics count an empty list as a null too, and tokens must stay integers.
        is_open = not (declared or leaf.listed or leaf.name in (options.fill or {}))
        is_array = options.nested == "columns" or leaf.name == leaf.column
        if is_open and is_array and lacks_null(dtype) and needs_nan(parts, has_gaps):
            as_floats.append(leaf.name)
    # Version 1 listed them in the order of the file.
    order = {leaf.name: number for number, leaf in enumerate(first.leaves)}
    schema = Schema(names, tuple(sorted(as_floats, key=lambda name: order.get(name, len(order)))))
    seen = {name for name, dtype in dtypes.items() if dtype == "datetime64[ns]"} - set(options.dtypes or ())
    near = [footer.path for footer in footers if footer.int96_bytes and seen.issuperset(footer.int96_bytes)]
    layout = Layout(first.path, first.schema, kinds, dtypes, tuple(keys), passed_over, dict(zip(near, stat_all(near))))
    return replace(options, schema=schema, adjustments=tuple(adjustments), layout=layout)


# Both give the same array of `None`.
_ALIKE = {("null", "str"), ("null", "bytes")}


def _kinds(footers: Sequence[Footer], names: Sequence[str]) -> dict[str, Any]:
    kinds = dict.fromkeys(names, pa.null())
    sources: dict[str, str] = {}
    distinct: dict[int, Footer] = {}
    for footer in footers:
        distinct.setdefault(id(footer.schema), footer)
    for footer in distinct.values():
        kinds = widened(kinds, footer.schema, footer.path, sources)
        typed = (field.name for field in footer.schema if not pa.types.is_null(field.type))
        sources = dict.fromkeys(typed, footer.path) | sources
    return kinds


def widened(kinds: Mapping[str, Any], schema: Any, path: str, sources: Mapping[str, str]) -> dict[str, Any]:
    """Types that also hold the nesting of this file's columns. `sources` names the file that each type came from."""
    found = dict(kinds)
    for name, kind in kinds.items():
        numbers = schema.get_all_field_indices(name)
        if len(numbers) > 1:
            raise ValueError(f"{path}: two columns are called {name!r}. Pass columns= without that name.")
        for own in (schema.field(number).type for number in numbers):
            try:
                found[name] = merged(kind, own)
            except ShapeError:
                raise ValueError(
                    f"Column {name!r} is {kind} in {sources[name]} and {own} in {path}, which are nested in different "
                    "ways. Leave it out with columns=, or read these files as two datasets."
                ) from None
    return found


def check_cast(leaf: Leaf, dtype: Any, declared: bool, path: str, first: str) -> None:
    if dtype in ("null", leaf.dtype) or can_cast(leaf.dtype, dtype, declared or (leaf.is_decimal and dtype == "str")):
        return
    if declared:
        raise ValueError(f"{path}: column {leaf.name!r} is {leaf.dtype}, which dtypes= cannot turn into {dtype}.")
    raise ValueError(
        f"Column {leaf.name!r} is {dtype} in {first} and {leaf.dtype} in {path}. "
        f"Pass dtypes={{{leaf.name!r}: ...}} to choose one, or leave it out with columns=."
    )


def _partition_parts(key: str, footers: Sequence[Footer], stored: Collection[Part], declared: str | None) -> list[Part]:
    """The column in the files that do not hold it themselves."""
    lacking = [footer for footer in footers if key not in footer.schema.names]
    stored_as = {part.dtype for part in stored} - {"null"}
    dtype = "str" if declared else survey.partition_dtype(key, [footer.path for footer in lacking], stored_as)
    for footer in lacking:
        footer.statistics[key] = survey.partition_statistics(partition_values(footer.path).get(key), dtype)
    return [Part(footer, Leaf(key, key, dtype, False)) for footer in lacking]


def _digest(key: str, footers: Sequence[Footer]) -> str:
    """A checkpoint leaves out the folder that all files share, yet its name may be data."""
    values = [partition_values(footer.path).get(key) for footer in footers]
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
