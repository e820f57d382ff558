"""Streams the row groups of a Parquet file. A place is the number of a row."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.errors import DataLossError
from feedline.failures import is_skippable
from feedline.formats.arrow import EXACT_IN_FLOAT, blocks_between, pa
from feedline.formats.parquet.columns import Converter, lacks_null, leaf_types
from feedline.formats.protocol import PlacedChunk
from feedline.formats.table_options import check_columns, check_no_others
from feedline.storage.failures import unreadable
from feedline.storage.files import open_binary

if TYPE_CHECKING:
    from feedline.formats.parquet.format import ParquetFormat

_BATCH_BYTES = 1 << 20
_FIRST_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 1 << 14


@tagged("parquet_schema")
class Schema(NamedTuple):
    names: tuple[str, ...]
    as_floats: tuple[str, ...]  # Leaves of integers or booleans that have nulls.


def count_rows(path: str) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def first_schema(options: ParquetFormat, paths: Sequence[str]) -> Schema | None:
    for path in paths:
        with _opened(path) as file:
            if file.metadata.num_rows:
                return _schema_of(file, options, path)
    return None


def read_table(options: ParquetFormat, path: str, start: int) -> Generator[PlacedChunk | Exception, None, None]:
    with _opened(path) as file:
        schema = options.schema or _schema_of(file, options, path)
        present = file.schema_arrow.names
        check_columns(schema.names, present, "the first file", path)
        check_no_others([] if options.columns else sorted(set(present) - set(schema.names)), path)
        end = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            row, end = end, end + group.num_rows
            if max(start, row) >= end:
                continue
            try:
                for batch in _batches(file, index, schema.names):
                    if start < row + len(batch):
                        converter = Converter(schema.as_floats, options.fill or {})
                        rows = Columns({name: converter.tree(batch[name], name) for name in schema.names}, len(batch))
                        faults = {k: ValueError(f"{path}, row {row + k}, {why}") for k, why in converter.faults.items()}
                        yield from blocks_between(rows, faults, max(0, start - row), partial(add, row))
                    row += len(batch)
            except (pa.ArrowException, OSError) as error:
                if not _is_damage(error, path):
                    raise
                reason = f"row group {index} is damaged, which loses {end - row} rows: {error}"
                yield DataLossError(reason, path, group.column(0).data_page_offset, row)


def _is_damage(error: Exception, path: str) -> bool:
    # Arrow reports a page that it cannot decode as a bare OSError. Those of the file have a number, or name it.
    bare = type(error) is OSError and error.errno is None and path not in str(error)
    return (bare or isinstance(error, pa.ArrowInvalid)) and is_skippable(error)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    with open_binary(path) as source:
        try:
            file = pyarrow.parquet.ParquetFile(
                source, buffer_size=_BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError) as error:
            if not _is_damage(error, path):
                raise
            source.seek(0)
            damage = DataLossError(f"this is no Parquet file, or one that was cut short: {error}", path, 0, 0)
            raise (damage if source.read(4) == b"PAR1" else unreadable(damage)) from error
        yield file


def _batches(file: Any, index: int, names: Sequence[str]) -> Iterator[Any]:
    """Batches grow from a few rows, since sizes in the metadata are of encoded data, which can be far smaller."""
    group = file.metadata.row_group(index)
    most = min(_MAX_BATCH_ROWS, max(1, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
    for batch in file.iter_batches(min(most, _FIRST_BATCH_ROWS), [index], list(names), use_threads=False):
        fitting = _BATCH_BYTES * len(batch) // max(1, batch.nbytes)
        file.reader.set_batch_size(max(1, min(fitting, _MAX_BATCH_ROWS)))
        yield batch


def _schema_of(file: Any, options: ParquetFormat, path: str) -> Schema:
    fields = file.schema_arrow
    names = tuple(options.columns or fields.names)
    check_columns(names, fields.names, "columns=", path)
    if repeated := [name for name in names if len(fields.get_all_field_indices(name)) > 1]:
        raise ValueError(f"{path}: two columns are called {repeated[0]!r}. Pass columns= without that name.")
    leaves = [(field.name, *leaf) for field in fields for leaf in leaf_types(field.type, field.name)]
    fill = options.fill or {}
    check_columns(fill, [leaf[1] for leaf in leaves], "fill=", path)
    # In a list, the statistics count an empty list as a null too, and tokens must stay integers.
    as_floats = [
        name
        for number, (column, name, kind, listed) in enumerate(leaves)
        if column in names and lacks_null(kind) and not listed and name not in fill and _needs_nan(file, number)
    ]
    return Schema(names, tuple(as_floats))


def _needs_nan(file: Any, number: int) -> bool:
    """Whether a column has a null, and no number that is known to be too large for a float."""
    column, nulls = file.schema.column(number), False
    for index in range(file.num_row_groups if column.max_definition_level else 0):
        statistics = file.metadata.row_group(index).column(number).statistics
        if statistics is None or not statistics.has_null_count:
            nulls = nulls or any(_has_null(batch.column(0)) for batch in _batches(file, index, [column.path]))
            continue
        if statistics.has_min_max and max(-statistics.min, statistics.max) >= EXACT_IN_FLOAT:
            return False
        nulls = nulls or statistics.null_count > 0
    return nulls


def _has_null(array: Any) -> bool:
    return any(map(_has_null, array.flatten())) if pa.types.is_struct(array.type) else bool(array.null_count)
