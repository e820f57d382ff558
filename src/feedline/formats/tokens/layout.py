"""Finds the offset and dtype of a file's tokens. It checks the content, since some tools name raw files `.npy`."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from feedline.errors import DataLossError
from feedline.formats.npy import read_header
from feedline.redaction import redacted
from feedline.storage import remote
from feedline.storage.files import is_remote, read_range, stat, stat_all
from feedline.storage.patterns import as_patterns, expand

_HEAD_BYTES = 4096
# Any bytes may be tokens, so only the name can show that a file is compressed or is a container.
_WRAPPED = (".gz", ".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip", ".npz", ".tar", ".pt", ".parquet", ".arrow")

# llm.c: 256 int32, of which the first three are a date, a version and the number of tokens.
_LLMC_BYTES = 1024
_LLMC_DTYPES = {20240520: "<u2", 20240801: "<u4"}
_LLMC_DATES = range(2023_00_00, 2040_00_00)

# Megatron: this header, each sequence's length as int32, its offset as int64, and each document's end as int64.
_INDEX_HEADER = struct.Struct("<9sQBQQ")  # The magic, the version, the dtype, the sequences and the documents.
_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # 6 and 7 are floats.


class TokenFile(NamedTuple):
    path: str
    dtype: np.dtype[Any]
    offset: int
    tokens: int

    @property
    def size(self) -> int:
        return self.offset + self.tokens * self.dtype.itemsize


def token_files(patterns: Any, dtype: np.dtype[Any] | None) -> list[TokenFile]:
    """Lists the token files. Checks that each one's size agrees with its metadata, and that all have the same dtype."""
    names = expand([_with_suffix(pattern) for pattern in as_patterns(patterns)])
    listed = set(names)
    paths = [_data_of(name) for name in names if _data_of(name) == name or _data_of(name) not in listed]
    paths = [path if is_remote(path) else os.path.abspath(path) for path in paths]
    sizes = [status.size for status in stat_all(paths)]
    files: Sequence[TokenFile] = remote.map_requests(
        lambda each: _layout(each[0], each[1], dtype), list(zip(paths, sizes)), any(map(is_remote, paths))
    )
    for file in files:
        wanted = files[0].dtype if dtype is None else dtype
        if file.dtype.name != wanted.name:
            source = f"{files[0].path} holds" if dtype is None else "dtype= is"
            raise _refusal(file.path, f"it holds {file.dtype.name}, but {source} {wanted.name}. Read it separately.")
    return list(files)


def _with_suffix(pattern: str) -> str:
    """Adds `.bin` to a bare prefix, which is how Megatron names a pair of `.bin` and `.idx` files."""
    return f"{pattern}.bin" if not os.path.isfile(pattern) and os.path.isfile(f"{pattern}.bin") else pattern


def _data_of(name: str) -> str:
    return name.removesuffix(".idx") + ".bin" if name.endswith(".idx") else name


def _refusal(path: str, reason: str) -> ValueError:
    return ValueError(redacted(f"{path}: {reason}"))


def _layout(path: str, size: int, dtype: np.dtype[Any] | None) -> TokenFile:
    if path.partition("?")[0].lower().endswith(_WRAPPED):
        raise _refusal(path, "tokens are read in place, from a flat file. Unpack it, or save its tokens with np.save.")
    if size < 0:
        raise _refusal(path, "the server does not tell its size, so it cannot be read in parts. Download it first.")
    head = read_range(path, 0, min(size, _HEAD_BYTES))
    for source, find in ("its header", _in_npy), ("its .idx file", _in_megatron), ("its header", _in_llmc):
        if file := find(path, head, dtype):
            if file.size != size:
                fault = "truncated" if size < file.size else "too long"
                told = f"{source} tells of {file.tokens:,} tokens of {file.dtype.name}, which take {file.size:,} bytes"
                raise DataLossError(f"the file is {fault}: {told}. Copy or write it again.", path, size, -1)
            return file
    if dtype is None:
        raise _refusal(path, 'it has no header and no .idx file to tell its dtype. Pass dtype=, such as "uint16".')
    if size % dtype.itemsize:
        reason = f"truncated, or dtype= is wrong: {size:,} bytes are no whole number of {dtype.name} tokens."
        raise DataLossError(reason, path, size, -1)
    return TokenFile(path, dtype, 0, size // dtype.itemsize)


def _in_npy(path: str, head: bytes, _: Any) -> TokenFile | None:
    if not head.startswith(npy.MAGIC_PREFIX):
        return None
    source = io.BytesIO(head)
    try:
        shape, _, dtype = read_header(source, source.read(npy.MAGIC_LEN))
    except ValueError as error:
        raise DataLossError(f"the header is damaged: {error}", path, 0, -1) from None
    if len(shape) != 1 or dtype.kind not in "iu":
        reason = f"it holds {dtype} of shape {shape}, and tokens are integers along one axis."
        raise _refusal(path, f'{reason} For its rows, use Dataset.from_array(np.load(path, mmap_mode="r")).')
    return TokenFile(path, dtype, source.tell(), shape[0])


def _in_llmc(path: str, head: bytes, dtype: np.dtype[Any] | None) -> TokenFile | None:
    magic, version, tokens = struct.unpack("<iiI", head[:12].ljust(12, b"\0"))
    # Other files of llm.c use more of the header, but none its second half.
    unused = head[12 if magic in _LLMC_DTYPES else _LLMC_BYTES // 2 : _LLMC_BYTES]
    if magic not in _LLMC_DATES or not 0 < version < 256 or any(unused):
        return None
    if magic not in _LLMC_DTYPES:
        raise _refusal(path, f"it has a header of llm.c, but its magic number {magic} is not that of a file of tokens.")
    # Some forks keep the magic number and write wider tokens. The file's size tells whether `dtype` is right.
    return TokenFile(path, np.dtype(_LLMC_DTYPES[magic]) if dtype is None else dtype, _LLMC_BYTES, tokens)


def _in_megatron(path: str, _: bytes, dtype: np.dtype[Any] | None) -> TokenFile | None:
    if not path.endswith(".bin"):
        return None
    index = path.removesuffix(".bin") + ".idx"
    try:
        size = stat(index).size
    except FileNotFoundError:
        return None
    header = read_range(index, 0, min(size, _INDEX_HEADER.size))
    if not _INDEX_MAGIC.startswith(header[: len(_INDEX_MAGIC)]):
        return None  # The .idx file belongs to some other tool.
    _, version, code, sequences, documents = _INDEX_HEADER.unpack(header.ljust(_INDEX_HEADER.size, b"\0"))
    if size < _INDEX_HEADER.size + 12 * sequences + 8 * documents:
        raise DataLossError("the index is truncated. Copy or write it again.", index, size, -1)
    if version != 1 or code not in _INDEX_DTYPES:
        raise _refusal(index, f"it has version {version} and dtype code {code}. Only integers of version 1 are read.")
    found = np.dtype(_INDEX_DTYPES[code])
    if not sequences:
        return TokenFile(path, found, 0, 0)

    def last(end: int, width: int) -> int:
        stop = _INDEX_HEADER.size + end * sequences
        return int.from_bytes(read_range(index, stop - width, stop), "little")

    # The sequences lie end to end, so the last one tells how many tokens there are.
    return TokenFile(path, found, 0, last(12, 8) // found.itemsize + last(4, 4))
