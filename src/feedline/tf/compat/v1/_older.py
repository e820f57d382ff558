"""The names that only TensorFlow 1 has, and those that meant something else there."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any

# `from ... import data` would find TensorFlow 2's module, which the package has already imported under that name.
import feedline.tf.compat.v1.data as data
import feedline.tf.compat.v1.image as image
import feedline.tf.compat.v1.strings as strings
from feedline.tf import _ops, math, random, sparse
from feedline.tf._core import RaggedTensor, array, op
from feedline.tf._functions import numpy_function
from feedline.tf.compat.v1 import gfile, python_io
from feedline.tf.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    decode_csv,
    decode_raw,
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
    parse_tensor,
    read_file,
    serialize_tensor,
)

__all__ = [
    "FixedLenFeature", "FixedLenSequenceFeature", "VarLenFeature", "ceil", "data", "decode_csv", "decode_raw",
    "enable_eager_execution", "floordiv", "gfile", "image", "log", "mod", "parse_example", "parse_single_example",
    "parse_single_sequence_example", "parse_tensor", "py_func", "python_io", "random_crop", "random_normal",
    "random_shuffle", "random_uniform", "read_file", "reduce_join", "serialize_tensor", "set_random_seed",
    "sparse_tensor_to_dense", "string_join", "string_split", "string_to_hash_bucket_fast", "string_to_number",
    "strings", "to_float", "to_int32", "to_int64", "where",
]  # fmt: skip

ceil, floordiv, log, mod = math.ceil, math.floordiv, math.log, math.mod
random_crop, random_normal, random_shuffle = image.random_crop, random.normal, random.shuffle
random_uniform, set_random_seed, sparse_tensor_to_dense = random.uniform, random.set_seed, sparse.to_dense
reduce_join, string_join, string_to_number = strings.reduce_join, strings.join, strings.to_number
string_to_hash_bucket_fast = strings.to_hash_bucket_fast


def enable_eager_execution() -> None:
    """Does nothing, since every operation already runs eagerly."""


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: str | None = None) -> Any:
    return numpy_function(func, inp, Tout)


def to_float(x: Any, name: str | None = None) -> Any:
    return _ops.cast(x, "float32")


def to_int32(x: Any, name: str | None = None) -> Any:
    return _ops.cast(x, "int32")


def to_int64(x: Any, name: str | None = None) -> Any:
    return _ops.cast(x, "int64")


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """Picks from `x` or `y` as `tf.where` does, except that a vector of conditions picks whole rows."""
    picks = array(condition)
    if x is not None and picks.ndim == 1:
        picks = picks.reshape(-1, *[1] * (array(x).ndim - 1))
    return _ops.where(picks, x, y)


@op
def string_split(
    source: Any, sep: Any = None, skip_empty: bool = True, delimiter: Any = None, result_type: str = "SparseTensor"
) -> Any:
    """Splits each string at every byte that is in `sep`. An empty `sep` splits it into single bytes."""
    marks = array(next((given for given in (sep, delimiter) if given is not None), " "), "string").item()
    pattern = re.compile(b"[" + re.escape(marks) + b"]" if marks else b"(?!^)(?!\\Z)")
    rows = [pattern.split(line) if line else [] for line in array(source, "string")]
    rows = [list(filter(None, row)) for row in rows] if skip_empty else rows
    ragged = RaggedTensor.from_row_lengths(array(list(chain.from_iterable(rows)), "string"), list(map(len, rows)))
    return ragged if result_type == "RaggedTensor" else ragged.to_sparse()
