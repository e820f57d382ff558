"""`tf.lookup`: tables that never change, so threads share them and workers get a copy."""

from __future__ import annotations

from codecs import BOM_UTF8
from itertools import repeat
from typing import Any

import numpy as np

from feedline.io import read_file
from feedline.tf._core import Array, RaggedTensor, SparseTensor, Tensor, array, as_dtype, missing, wrap
from feedline.tf._ops.common import strings_of
from feedline.tf.strings import to_number
from feedline.tf.strings._hashing import fingerprinter

__all__ = [
    "KeyValueTensorInitializer", "StaticHashTable", "StaticVocabularyTable", "TextFileIndex", "TextFileInitializer",
]  # fmt: skip


class KeyValueTensorInitializer:
    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: Any = None
    ) -> None:
        self._keys, self._values = array(keys, key_dtype).copy(), array(values, value_dtype).copy()
        if self._keys.ndim != 1 or self._keys.shape != self._values.shape:
            raise ValueError(
                f"Keys and values are vectors of one length, not {self._keys.shape} and {self._values.shape}."
            )
        self.key_dtype, self.value_dtype = as_dtype(self._keys.dtype), as_dtype(self._values.dtype)


class TextFileIndex:
    WHOLE_LINE, LINE_NUMBER = -2, -1


class TextFileInitializer(KeyValueTensorInitializer):
    """Reads a lookup table's keys and values from the lines of a text file.

    `key_index` and `value_index` are each a column's number, or one of `TextFileIndex`.
    """

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: Any = None,
        value_index_offset: int = 0,
    ) -> None:
        path = filename.numpy() if isinstance(filename, Tensor) else filename
        lines = read_file(path).removeprefix(BOM_UTF8).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")[:vocab_size]
        if b"" in lines:
            raise ValueError(f"Line {lines.index(b'') + 1} of {path!r} is empty. Remove it.")
        if len(lines) < (vocab_size or 0):
            raise ValueError(f"vocab_size is {vocab_size}, but {path!r} has {len(lines)} lines.")

        def column(index: int, dtype: Any) -> Any:
            if index == TextFileIndex.LINE_NUMBER:
                return np.arange(len(lines)) + value_index_offset
            fields = lines
            if index != TextFileIndex.WHOLE_LINE:
                rows = [line.split(delimiter.encode()) for line in lines]
                if short := next((number for number, row in enumerate(rows, 1) if len(row) <= index), None):
                    raise ValueError(f"Line {short} of {path!r} has no column {index}.")
                fields = [row[index] for row in rows]
            return to_number(fields, dtype) if as_dtype(dtype).is_numeric else strings_of(fields)

        super().__init__(column(key_index, key_dtype), column(value_index, value_dtype), key_dtype, value_dtype)


class StaticHashTable:
    def __init__(
        self,
        initializer: KeyValueTensorInitializer,
        default_value: Any,
        name: Any = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self.key_dtype, self.value_dtype = initializer.key_dtype, initializer.value_dtype
        keys, values = initializer._keys, initializer._values
        self._rows = dict(zip(keys.tolist(), range(len(keys))))
        self._values = np.append(values, array(default_value, self.value_dtype))  # A missing key has row -1.
        if len(self._rows) < len(keys) and (differ := values[self._find(keys)] != values).any():
            raise ValueError(f"The key {keys[differ][0]!r} is in the table twice, with different values.")

    @property
    def default_value(self) -> Tensor:
        return Tensor(self._values[-1, ...])

    def size(self, name: Any = None) -> Any:
        return wrap(np.int64(len(self._rows)))

    def export(self, name: Any = None) -> Any:
        return wrap((array(list(self._rows), self.key_dtype), self._values[list(self._rows.values())]))

    def lookup(self, keys: Any, name: Any = None) -> Any:
        if isinstance(keys, (RaggedTensor, SparseTensor)):
            return keys.with_values(self.lookup(keys.values))
        wanted = array(keys, self.key_dtype)
        return Tensor(self._values_of(wanted.ravel()).reshape(wanted.shape))

    __getitem__ = lookup

    def _find(self, keys: Array) -> Array:
        return np.fromiter(map(self._rows.get, keys.tolist(), repeat(-1)), np.intp, len(keys))

    def _values_of(self, keys: Array) -> Array:
        return self._values[self._find(keys)]

    def __feedline_fingerprint__(self) -> Any:
        return self._rows, self._values


class StaticVocabularyTable(StaticHashTable):
    """A table from keys to ids. A key that is not in the vocabulary is hashed to one of `num_oov_buckets` more ids."""

    def __init__(
        self,
        initializer: KeyValueTensorInitializer | None,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: Any = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        initializer = initializer or KeyValueTensorInitializer([], [], lookup_key_dtype or "string", "int64")
        if num_oov_buckets < 1 or initializer.value_dtype != "int64":
            raise ValueError("A vocabulary table has values of tf.int64, and at least one bucket for unknown keys.")
        fingerprinter()  # If pyfarmhash is missing, fail now and not at the first unknown key.
        super().__init__(initializer, -1)
        self._buckets = int(num_oov_buckets)

    def size(self, name: Any = None) -> Any:
        return super().size() + self._buckets

    def _values_of(self, keys: Array) -> Array:
        ids = super()._values_of(keys)
        (unknown,) = (ids == -1).nonzero()
        if len(unknown):
            words = keys[unknown].tolist()
            hashes = map(fingerprinter(), words if keys.dtype.hasobject else map(b"%d".__mod__, words))
            first, buckets = len(self._rows), self._buckets
            ids[unknown] = [first + each % buckets for each in hashes]
        return ids

    def __feedline_fingerprint__(self) -> Any:
        return super().__feedline_fingerprint__(), self._buckets


__getattr__ = missing(__name__, "a dict")
