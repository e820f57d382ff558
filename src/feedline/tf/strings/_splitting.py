"""Strings into rows, and rows into strings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from feedline.elements.ragged import splits_of
from feedline.tf._core import RaggedTensor, array, op
from feedline.tf._ops.common import ints, strings_of


def _into_rows(function: Callable[[bytes], Sequence[Any]], input: Any, dtype: Any = object) -> Any:
    """Splits each string with `function`. One string gives a vector, and several give a ragged tensor."""
    if isinstance(input, RaggedTensor):
        return input.with_values(_into_rows(function, input.values, dtype))
    values = strings_of(input)
    if not values.ndim:
        row = function(values.item())
        return np.fromiter(row, dtype, len(row))
    rows = list(map(function, values.ravel().tolist()))
    found = RaggedTensor.from_row_splits(np.fromiter(chain.from_iterable(rows), dtype), splits_of(list(map(len, rows))))
    for axis in range(values.ndim - 1, 0, -1):
        found = RaggedTensor.from_row_lengths(found, [values.shape[axis]] * math.prod(values.shape[:axis]))
    return found


def _from_rows(function: Callable[[list[Any]], bytes], input: Any) -> Any:
    """Joins each innermost row into one string with `function`."""
    if not isinstance(input, RaggedTensor):
        values = array(input)
        rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1]).tolist()
        return np.fromiter(map(function, rows), object).reshape(values.shape[:-1])
    if len(input.shape) > 2:
        return input.with_values(_from_rows(function, input.values))
    return np.fromiter(map(function, input.to_list()), object)


@op
def split(input: Any, sep: Any = None, maxsplit: int = -1) -> Any:
    separator = None if sep is None else strings_of(sep).item() or None
    if not maxsplit:
        return _into_rows(lambda data: [data], input)
    return _into_rows(lambda data: data.split(separator, maxsplit), input)


@op
def bytes_split(input: Any) -> Any:
    return _into_rows(lambda data: [data[at : at + 1] for at in range(len(data))], input)


@op
def unicode_split(input: Any, input_encoding: str, errors: str = "replace") -> Any:
    return _into_rows(lambda data: [char.encode(input_encoding) for char in data.decode(input_encoding, errors)], input)


@op
def unicode_decode(input: Any, input_encoding: str, errors: str = "replace") -> Any:
    return _into_rows(lambda data: list(map(ord, data.decode(input_encoding, errors))), input, np.int32)


@op
def unicode_encode(input: Any, output_encoding: str) -> Any:
    return _from_rows(lambda codes: "".join(map(chr, codes)).encode(output_encoding), input)


@op
def join(inputs: Any, separator: Any = "") -> Any:
    parts = list(inputs)
    if ragged := next((part for part in parts if isinstance(part, RaggedTensor)), None):
        return ragged.with_values(join([getattr(part, "values", part) for part in parts], separator))
    return _from_rows(strings_of(separator).item().join, np.stack(np.broadcast_arrays(*map(strings_of, parts)), -1))


@op
def reduce_join(inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "") -> Any:
    glue = strings_of(separator).item().join
    if isinstance(inputs, RaggedTensor):
        if keepdims or axis not in (None, -1, len(inputs.shape) - 1):
            raise ValueError("A ragged tensor is joined whole, or along its last axis. Use to_tensor() first.")
        return _from_rows(glue, array(inputs.flat_values).ravel() if axis is None else inputs)
    values = strings_of(inputs)
    axes = list(range(values.ndim)) if axis is None else ints(axis)[::-1]
    kept = values.ndim - len(axes)
    moved = np.moveaxis(values, axes, range(kept, values.ndim))
    joined = _from_rows(glue, moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:])))
    return np.expand_dims(joined, axes) if keepdims else joined


@op
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: Any = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
) -> Any:
    widths, glue = ints(array(ngram_width)), strings_of(separator).item().join
    left, right = np.broadcast_to(strings_of("" if pad_values is None else pad_values), 2)

    def of_row(words: list[bytes]) -> list[bytes]:
        found, row = [], words
        for width in widths:
            count = 0 if pad_values is None else min(width - 1, padding_width or width)
            row = [left] * count + words + [right] * count
            found += [glue(row[at : at + width]) for at in range(len(row) - width + 1)]
        return [glue(row)] if preserve_short_sequences and words and not found else found

    def of_rows(rows: Any) -> Any:
        return list(map(of_rows, rows)) if rows and isinstance(rows[0], list) else of_row(rows)

    if not isinstance(data, RaggedTensor):
        return np.array(of_rows(strings_of(data).tolist()), object)
    if len(data.shape) > 2:
        return data.with_values(
            ngrams(data.values, widths, separator, pad_values, padding_width, preserve_short_sequences)
        )
    rows = list(map(of_row, data.to_list()))
    return RaggedTensor.from_row_lengths(np.fromiter(chain.from_iterable(rows), object), list(map(len, rows)))
