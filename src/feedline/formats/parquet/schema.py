"""Settles one set of columns and types over all the files."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.description import tagged
from feedline.formats.arrow import pa
from feedline.formats.parquet import survey
from feedline.formats.parquet.casts import can_cast
from feedline.formats.parquet.dtypes import Part, common_dtype, needs_nan
from feedline.formats.parquet.folders import partition_values
from feedline.formats.parquet.groups import RowGroups
from feedline.formats.parquet.nulls import needing_values, no_values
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

    first: str  # The file that error messages compare other files with.
    first_schema: Any
    kinds: dict[str, Any]  # By column, an Arrow type that is nested as the output is.
    dtypes: dict[str, str]  # By leaf. "null" means that each file keeps its own type.
    partitions: tuple[str, ...]
    passed_over: frozenset[str]
    near: dict[str, FileStat]  # Files whose INT96 dates were all seen to fit nanoseconds, so that one reading will do.
    groups: RowGroups | None = None


def settled_by(
    options: ParquetFormat, footers: list[Footer], keys: Sequence[str] = (), passed_over: frozenset[str] = frozenset()
) -> ParquetFormat:
    first = footers[0]
    distinct = _distinct(footers)
    for footer in distinct[1:]:
        check_related(footer.schema.names, [*first.schema.names, *(options.columns or ())], footer.path, first.path)
    stored = [name for footer in distinct for name in footer.schema.names]
    everywhere = set(stored).intersection(*(footer.schema.names for footer in distinct))
    if options.columns and not everywhere.issuperset(options.columns):
        # A folder anywhere on the path gives a column that is asked for.
        on_paths = (key for footer in footers for key in partition_values(footer.path) if key in options.columns)
        keys = list(dict.fromkeys([*keys, *on_paths]))
    present = list(dict.fromkeys([*first.schema.names, *(name for name in stored if name not in keys), *keys]))
    names = tuple(options.columns or present)
    _check_known(names, present, "columns=", footers)
    kinds = _kinds(distinct, names)
    keys = [key for key in keys if key in names and key not in everywhere]
    leaves = [leaf for name in names for leaf in leaves_of(kinds[name], name)]
    known = [leaf.name for leaf in (*leaves, *(leaf for footer in distinct for leaf in footer.leaves))]
    _check_known(options.fill or {}, known, "fill=", footers)
    _check_known(options.dtypes or {}, known, "dtypes=", footers)

    dtypes, as_floats, adjustments = dict[str, str](), [], []
    own_leaves = survey.leaves_by_name(footers)
    for leaf in leaves:
        parts = [Part(footer, own[leaf[:2]]) for footer, own in zip(footers, own_leaves) if leaf[:2] in own]
        declared = (options.dtypes or {}).get(leaf.name)
        if leaf.name in keys:
            parts += _partition_parts(options, leaf.name, footers, parts)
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
    for column, name in needing_values(options, kinds, dtypes, as_floats):
        for footer, own in zip(footers, own_leaves):
            if (column, name) not in own and not (name in keys and partition_values(footer.path).get(name) is not None):
                raise no_values(name, dtypes[name], footer.path)
    # `as_floats` keeps the file's column order, which is how version 1 listed them.
    order = {leaf.name: number for number, leaf in enumerate(first.leaves)}
    schema = Schema(names, tuple(sorted(as_floats, key=lambda name: order.get(name, len(order)))))
    seen = {name for name, dtype in dtypes.items() if dtype == "datetime64[ns]"} - set(options.dtypes or ())
    near = [footer.path for footer in footers if footer.int96_bytes and seen.issuperset(footer.int96_bytes)]
    layout = Layout(first.path, first.schema, kinds, dtypes, tuple(keys), passed_over, dict(zip(near, stat_all(near))))
    return replace(options, schema=schema, adjustments=tuple(adjustments), layout=layout)


# These casts do not change the output, since both types give an array of `None`.
_ALIKE = {("null", "str"), ("null", "bytes")}


def _distinct(footers: Sequence[Footer]) -> list[Footer]:
    """The first file with each schema."""
    distinct: dict[int, Footer] = {}
    for footer in footers:
        distinct.setdefault(id(footer.schema), footer)
    return list(distinct.values())


def check_related(own: Collection[str], expected: Collection[str], path: str, first: str) -> None:
    """Raises if a file has none of the expected columns, so that a file of another table is not read as all nulls."""
    if expected and set(own).isdisjoint(expected):
        raise ValueError(
            f"{path} has no column in common with {first}, so it seems to belong to another table. Leave the file "
            "out, or name the columns that you want of both in columns=."
        )


def _check_known(wanted: Iterable[str], present: Sequence[str], asker: str, footers: Sequence[Footer]) -> None:
    if len(footers) == 1:
        check_columns(wanted, present, asker, footers[0].path)
    names = dict.fromkeys(present)
    for name in wanted:
        if name not in names:
            listed = ", ".join(map(repr, list(names)[:30])) + (", ..." if len(names) > 30 else "")
            raise ValueError(
                f"There is no column {name!r}, which {asker} names, in {footers[0].path} or in any other of the "
                f"{len(footers):,} files. They have {listed}."
            )


def _kinds(footers: Sequence[Footer], names: Sequence[str]) -> dict[str, Any]:
    kinds = dict.fromkeys(names, pa.null())
    sources: dict[str, str] = {}
    for footer in footers:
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


def _partition_parts(
    options: ParquetFormat, key: str, footers: Sequence[Footer], stored: Collection[Part]
) -> list[Part]:
    """Describes partition column `key` for the files that have it only in their folder names."""
    lacking = [footer for footer in footers if key not in footer.schema.names]
    stored_as = {part.dtype for part in stored} - {"null"}
    is_filled = options.keeps_gaps or isinstance((options.fill or {}).get(key), Integral)
    paths = [footer.path for footer in lacking]
    dtype = "str" if key in (options.dtypes or {}) else survey.partition_dtype(key, paths, stored_as, is_filled)
    for footer in lacking:
        footer.statistics[key] = survey.partition_statistics(partition_values(footer.path).get(key), dtype)
    return [Part(footer, Leaf(key, key, dtype, False)) for footer in lacking]


def _digest(key: str, footers: Sequence[Footer]) -> str:
    """Hashes a partition column's values. Checkpoints omit the folder that all files share, whose name may be data."""
    values = [partition_values(footer.path).get(key) for footer in footers]
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
