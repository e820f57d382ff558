"""Reading and writing whole strings: files, records, raw numbers and serialised tensors."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from typing import Any

from feedline.elements.spec import object_array
from feedline.formats.example import tensor as codecs
from feedline.formats.tfrecord import writer
from feedline.storage import files
from feedline.tf._core import Array, Tensor, array, as_dtype, op
from feedline.tf.io import gfile


def string(value: Any) -> Any:
    """Returns the `bytes` of a scalar string tensor. Other values are returned unchanged, for the caller to check."""
    return array(value, "string")[()] if isinstance(value, Tensor) else value


def _each(change: Callable[[bytes], bytes], strings: Any) -> Array:
    given = array(strings, "string")
    return object_array([change(item) for item in given.flat]).reshape(given.shape)


class TFRecordWriter(writer.TFRecordWriter):
    """`fl.io.TFRecordWriter`, which also takes tensors."""

    def __init__(self, path: Any, options: Any = None) -> None:
        super().__init__(string(path), options)

    def write(self, record: Any) -> None:
        super().write(string(record))


@op
def read_file(filename: Any) -> bytes:
    return files.read_file(string(filename))


@op
def write_file(filename: Any, contents: Any) -> None:
    path = files.as_path(string(filename))
    gfile.makedirs(os.path.dirname(path) or ".")
    with gfile.GFile(path, "wb") as file:
        file.write(string(contents))


@op
def matching_files(pattern: Any) -> Array:
    return array(sorted(gfile.glob(pattern)), "string")


@op
def decode_raw(input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None) -> Array:
    length = None if fixed_length is None else int(fixed_length)
    return codecs.decode_raw(array(input_bytes, "string")[()], as_dtype(out_type), little_endian, length)


@op
def serialize_tensor(tensor: Any) -> bytes:
    return codecs.serialize_tensor(array(tensor))


@op
def parse_tensor(serialized: Any, out_type: Any) -> Any:
    return codecs.parse_tensor(string(serialized), as_dtype(out_type))


@op
def encode_base64(input: Any, pad: bool = False) -> Array:
    return _each(lambda item: base64.urlsafe_b64encode(item).rstrip(b"" if pad else b"="), input)


@op
def decode_base64(input: Any) -> Array:
    return _each(lambda item: base64.b64decode(item + b"=" * (-len(item) % 4), b"-_", validate=True), input)
