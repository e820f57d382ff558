"""`CsvDataset`, and the functions that make a whole pipeline of CSV or TFRecord files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

import feedline as fl
from feedline.storage.patterns import expand
from feedline.tf.data._dataset import Dataset
from feedline.tf.data._readers import TFRecordDataset, plain
from feedline.tf.io import parse_example
from feedline.tf.io._csv import Column, column_of, rows_of, values_of

_ROWS_AT_ONCE = 4096
_NUMBERS = [np.dtype(name) for name in ("int32", "int64", "float32", "float64")]


def _rows(path: str, compression: Any, delimiter: str, quotes: bool) -> Iterator[list[bytes]]:
    with iter(fl.TextLineDataset([path], compression)) as lines:
        yield from filter(None, rows_of((line + b"\n" for line in lines), delimiter, quotes))


def _typed(columns: Sequence[Column], na_value: bytes, cells: dict[str, list[bytes]]) -> tuple[Any, ...]:
    return tuple(values_of(cells[name], column, na_value, name) for name, column in zip(cells, columns))


def _table(
    files: Any, width: int, chosen: Sequence[int], header: bool, delimiter: str, quotes: bool, reads: Any = None
) -> fl.Dataset:
    """Reads the chosen columns as `bytes`. Every option is set, since TensorFlow infers nothing from the files."""
    names = list(map(str, range(width)))
    columns = [names[number] for number in chosen]
    return fl.CsvDataset(
        files,
        delimiter=delimiter,
        column_names=names,
        columns=columns,
        dtypes=bytes,
        fill=dict.fromkeys(columns, b""),
        header=bool(header),
        skip_rows=0,
        total_row=False,
        quotechar='"' if quotes else None,
        multiline=True,
        strip=False,
        num_parallel_reads=reads,
    )


def _converted(table: fl.Dataset, columns: Sequence[Column], na_value: str) -> Dataset:
    signature = tuple(fl.ArraySpec((), dtype) for dtype, _ in columns)
    convert = partial(_typed, columns, na_value.encode())
    return Dataset(table.map(convert, batched=_ROWS_AT_ONCE, output_signature=signature)._stage)


class CsvDataset(Dataset):
    """The rows of CSV files as tuples, typed by `record_defaults`. It needs the `tables` extra."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool = False,
        field_delim: str = ",",
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
        exclude_cols: Sequence[int] | None = None,
    ) -> None:
        paths, columns = expand(plain(filenames)), list(map(column_of, record_defaults))
        if select_cols is not None and exclude_cols is not None:
            raise ValueError("Pass one of select_cols and exclude_cols.")
        width = len(columns) + len(exclude_cols or ())
        if select_cols is not None:
            rows = chain.from_iterable(_rows(path, compression_type, field_delim, use_quote_delim) for path in paths)
            width = len(next(rows, range(max(select_cols) + 1)))
        wanted = range(width) if select_cols is None else plain(select_cols)
        chosen = [number for number in range(width) if number in wanted and number not in (exclude_cols or ())]
        if len(chosen) != len(columns):
            raise ValueError(f"{len(chosen)} of {width} columns are chosen, but record_defaults has {len(columns)}.")
        table = _table(paths, width, chosen, header, field_delim, use_quote_delim)
        super().__init__(_converted(table, columns, na_value)._stage)


def _inferred(cells: Sequence[bytes], na_value: bytes) -> Column:
    """The first type that holds all the cells, with zero or the empty string as its default."""
    if given := [cell for cell in cells if cell and cell != na_value]:
        for dtype in _NUMBERS:
            try:
                with np.errstate(over="raise"):
                    values_of(given, (dtype, None), b"", None)
            except (ValueError, FloatingPointError):
                continue
            return dtype, 0
    return np.dtype(object), b""


def _arranged(names: list[str], label: str | None, *values: Any) -> Any:
    features = dict(zip(names, values))
    return features if label is None else (features, features.pop(label))


def _batches(rows: Dataset, size: int, epochs: int | None, buffer: int | None, seed: Any, drop: bool = False) -> Any:
    shuffled = rows if buffer is None else rows.shuffle(buffer, seed)
    return (shuffled if epochs == 1 else shuffled.repeat(epochs)).batch(size, drop or epochs is None)


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Any:
    """Batches of CSV files as dicts, or as `(features, label)`. It needs the `tables` extra."""
    paths = expand(plain(file_pattern))
    read = partial(_rows, compression=compression_type, delimiter=field_delim, quotes=use_quote_delim)
    if column_names is None:
        headers = {tuple(next(read(path), ())) for path in paths} if header else set()
        if len(headers) != 1:
            raise ValueError("The files must share one header that names the columns. Otherwise pass column_names.")
        column_names = [name.decode(encoding) for name in headers.pop()]
    names = list(column_names)
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns have one name: {names}. Pass column_names.")
    wanted = list(names if select_columns is None else select_columns)
    chosen = [number for number, name in enumerate(names) if name in wanted or number in wanted]
    if len(chosen) != len(wanted) or label_name not in [None, *(names[number] for number in chosen)]:
        raise ValueError(f"select_columns must name each column once, and label_name one of those. There are {names}.")
    if column_defaults is None:
        sample = chain.from_iterable(islice(read(path), int(header), None) for path in paths)
        rows = [row for row in islice(sample, num_rows_for_inference) if len(row) == len(names)]
        columns = [_inferred([row[number] for row in rows], na_value.encode()) for number in chosen]
    elif len(columns := list(map(column_of, column_defaults))) != len(chosen):
        raise ValueError(f"{len(chosen)} columns are chosen, but column_defaults has {len(columns)}.")
    files = Dataset.list_files(paths, True, shuffle_seed) if shuffle else paths
    table = _table(files, len(names), chosen, header, field_delim, use_quote_delim, num_parallel_reads)
    typed = _converted(table, columns, na_value)
    buffer = shuffle_buffer_size if shuffle else None
    sound: Any = typed.ignore_errors() if ignore_errors else typed
    batches = _batches(sound, batch_size, num_epochs, buffer, shuffle_seed)
    return batches.map(partial(_arranged, [names[number] for number in chosen], label_name)).prefetch(
        prefetch_buffer_size
    )


def _parsed(features: Any, label: str | None, records: Any) -> Any:
    parsed = parse_example(records, features)
    return parsed if label is None else (parsed, parsed.pop(label))


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Any,
    reader: Any = None,
    label_key: str | None = None,
    reader_args: Sequence[Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Any:
    """Parsed batches of files of Examples as dicts, or as `(features, label)`."""
    if label_key is not None and label_key not in features:
        raise ValueError(f"label_key is {label_key!r}, which is not one of the features.")
    files = Dataset.list_files(file_pattern, shuffle, shuffle_seed)
    read = partial(_read, reader or TFRecordDataset, tuple(reader_args or ()))
    records = files.interleave(read, reader_num_threads or 1, num_parallel_calls=fl.AUTOTUNE)
    buffer = shuffle_buffer_size if shuffle else None
    batches = _batches(records, batch_size, num_epochs, buffer, shuffle_seed, drop_final_batch)
    return batches.map(partial(_parsed, features, label_key), fl.AUTOTUNE).prefetch(prefetch_buffer_size)


def _read(reader: Any, arguments: tuple[Any, ...], path: Any) -> Any:
    return reader(path, *arguments)
