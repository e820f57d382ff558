"""Reading many rows of a Hugging Face dataset at once, with the results of reading each alone.

Its own `__getitems__` formats the rows together. One null then turns its neighbours' integers into rounded floats, and
a tokenizer pads to the longest row.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from feedline.elements.ragged import Array

_FORMATS = (None, "custom", "numpy", "torch")
_DECODED_AT_ONCE, _SAMPLED_ROWS = 128, 64
_OWN_METHODS = ("__getitem__", "_getitem")
# A sample value from the library, by format and Arrow type. Its versions differ in the classes and dtypes they give.
_samples: dict[tuple[str, str], Any] = {}


def dataset_class() -> Any:
    """Returns Hugging Face's `Dataset` class, or `None` if the library has not been imported."""
    kind = getattr(sys.modules.get("datasets"), "Dataset", None)
    return kind if hasattr(kind, "with_format") else None


def _is_subset(sequence: Any) -> bool:
    return type(sequence) is getattr(sys.modules.get("torch.utils.data"), "Subset", None)


def format_of(sequence: Any) -> dict[str, Any] | None:
    """Returns the format of a dataset that `read_rows` can read, or of a PyTorch `Subset` of one. Otherwise `None`."""
    if _is_subset(sequence):
        return format_of(sequence.dataset)
    kind = dataset_class()
    if not (kind and isinstance(sequence, kind)):
        return None
    is_plain = all(getattr(type(sequence), name, 0) is getattr(kind, name, None) for name in _OWN_METHODS)
    format: dict[str, Any] = sequence.format
    has_options = format["format_kwargs"] and format["type"] != "custom"
    return format if is_plain and format["type"] in _FORMATS and not has_options else None


def read_rows(dataset: Any, indices: list[int]) -> list[Any]:
    if _is_subset(dataset):
        return read_rows(dataset.dataset, [range(len(dataset.dataset))[dataset.indices[index]] for index in indices])
    from datasets.formatting import get_formatter

    format, table, features = dataset.format, _gathered(dataset, np.array(indices)), dataset.info.features
    kind, count = format["type"], len(indices)
    chosen = [name for name in table.column_names if name in format["columns"]]
    others = [name for name in table.column_names if name not in chosen and format["output_all_columns"]]
    plain = get_formatter(None, features=features).format_batch
    if kind == "custom":
        rows = _transformed(table.select(chosen), plain, format["format_kwargs"]["transform"])
    elif kind is None:
        rows = list(_dicts(plain(table.select(chosen)), count))
    else:
        formatter = get_formatter(kind, features=features)
        rows = list(_dicts({name: _formatted(table.select([name]), kind, formatter) for name in chosen}, count))
    for row, more in zip(rows, _dicts(plain(table.select(others)), count) if others else ()):
        row.update(more)
    return rows


def _dicts(columns: dict[str, Iterable[Any]], count: int) -> Iterator[dict[str, Any]]:
    return map(dict, map(zip, repeat(columns), zip(*columns.values()) if columns else repeat((), count)))


def _transformed(table: Any, plain: Callable[[Any], Any], transform: Callable[[Any], Any]) -> list[dict[str, Any]]:
    """Calls `transform` on each row as a batch of one.

    Few rows are decoded at a time, to spare the garbage collector.
    """
    rows: list[dict[str, Any]] = []
    for start in range(0, len(table), _DECODED_AT_ONCE):
        part = table.slice(start, _DECODED_AT_ONCE)
        batches = _dicts({name: ([value] for value in values) for name, values in plain(part).items()}, len(part))
        rows += [{name: values[0] for name, values in result.items()} for result in map(transform, batches)]
    return rows


def sample_of(dataset: Any) -> list[Any]:
    """A few evenly spaced rows as they are stored. No transform is called, and nothing is decoded."""
    indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLED_ROWS).astype(np.int64))
    return _gathered(dataset, indices).to_pylist() if len(dataset) else []


def _gathered(dataset: Any, indices: Array) -> Any:
    """An Arrow table of these rows."""
    if dataset._indices is not None:
        indices = dataset._indices.column(0).take(indices).to_numpy().astype(np.int64)
    if (np.diff(indices) == 1).all():
        return dataset.data.fast_slice(int(indices[0]), len(indices))
    return dataset.data.fast_gather(indices).combine_chunks()


def _formatted(table: Any, kind: str, formatter: Any) -> list[Any]:
    """The values of a table's one column. Those that are not plain numbers or text are left to the library."""

    def alone(index: int) -> Any:
        return formatter.format_row(table.slice(index, 1))[table.column_names[0]]

    column = table.column(0).combine_chunks()
    valid = column.is_valid().to_numpy(zero_copy_only=False)

    def sample() -> Any:
        key = kind, str(column.type)
        return _samples[key] if key in _samples else _samples.setdefault(key, alone(int(valid.argmax())))

    values = _converted(column.drop_null() if column.null_count else column, sample) if valid.any() else None
    if values is None:
        return list(map(alone, range(len(column))))
    if not column.null_count:
        return values
    following = iter(values)
    return [next(following) if is_valid else alone(index) for index, is_valid in enumerate(valid.tolist())]


def _converted(column: Any, sample: Callable[[], Any]) -> list[Any] | None:
    """Converts a column to values of the sample's type, or returns `None` if it cannot.

    It handles text, numbers, lists of numbers, and lists of arrays of one shape.
    """
    from pyarrow import types

    if types.is_string(column.type) or types.is_large_string(column.type):
        text = type(sample())
        # The library passes text through a NumPy array, which drops trailing NULs.
        return [text(value.rstrip("\0")) for value in column.to_pylist()] if issubclass(text, str) else None
    column = column.storage if hasattr(column.type, "shape") else column  # Unwrap Array2D and similar extension types.
    lengths = []  # The lengths of the lists at each depth.
    while types.is_list(column.type) or types.is_large_list(column.type) or types.is_fixed_size_list(column.type):
        lengths.append(column.value_lengths().to_numpy())
        column = column.flatten()
        if column.null_count:
            return None
    is_number = types.is_integer(column.type) or types.is_floating(column.type) or types.is_boolean(column.type)
    is_regular = len(lengths) < 2 or (all(map(np.all, lengths)) and not any(map(np.ptp, lengths[1:])))
    if not (is_number and is_regular) or types.is_uint64(column.type):
        return None
    like = sample()
    with np.errstate(over="ignore"):
        values = column.to_numpy(zero_copy_only=False).astype(np.asarray(like).dtype)
    if isinstance(like, np.generic):
        return list(values)
    if lengths:
        values, ends = values.reshape(-1 if len(values) else 0, *(each[0] for each in lengths[1:])), lengths[0].cumsum()
        arrays = list(map(values.__getitem__, map(slice, [0, *ends.tolist()], ends.tolist())))
    else:
        arrays = [values[index, ...] for index in range(len(values))]
    return arrays if isinstance(like, np.ndarray) else list(map(sys.modules["torch"].from_numpy, arrays))
