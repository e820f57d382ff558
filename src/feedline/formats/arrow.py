"""Arrow arrays as the leaves of a chunk. Import this on first use: it loads pyarrow, which is an extra."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Array
from feedline.elements.structure import Json
from feedline.formats.protocol import PlacedChunk

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ImportError as error:
    raise ImportError("Reading CSV and Parquet files needs pyarrow: pip install 'feedline[tables]'") from error

__all__ = ["EXACT_IN_FLOAT", "blocks_between", "fill_value", "pa", "pc", "to_numpy"]

# float64 holds every whole number of smaller magnitude exactly.
EXACT_IN_FLOAT = 2**53


def to_numpy(array: Any) -> Array:
    """A flat Arrow array as a writable one. Nulls become NaN, NaT or `None`."""
    converted: Array = array.to_numpy(zero_copy_only=False, writable=True)
    return converted


def fill_value(value: Any, kind: Any, column: str) -> Any:
    """What `fill=` gives for a column, as a scalar of that column's Arrow type."""
    try:
        return pa.scalar(value).cast(kind)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ValueError(f"fill= gives {value!r} for column {column!r}, which holds {kind} values.") from error


def blocks_between(
    rows: Chunk, faults: Mapping[int, Exception], start: int, place_of: Callable[[int], Json]
) -> Iterator[PlacedChunk | Exception]:
    """The rows from `start` on, with each fault in place of its row. `place_of` gives the place before a row."""
    for stop in [*sorted(row for row in faults if row >= start), len(rows)]:
        if start < stop:
            yield PlacedChunk(rows.slice(start, stop), partial(_place_after, place_of, start))
        if stop in faults:
            yield faults[stop]
        start = stop + 1


def _place_after(place_of: Callable[[int], Json], start: int, count: int) -> Json:
    return place_of(start + count)
