"""NumPy's .npy and .npz files, read a few rows at a time."""

from __future__ import annotations

import io
import math
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from tokenize import TokenError
from typing import IO, ClassVar, NamedTuple

import numpy as np
from numpy.lib import format as npy

from feedline.description import tagged
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Array
from feedline.errors import DataLossError
from feedline.formats.protocol import WHOLE, Block, ChunkedFormat, PlacedChunk
from feedline.formats.streamed import BLOCK_BYTES
from feedline.formats.table_options import as_names, check_columns
from feedline.storage import buffering
from feedline.storage.failures import unreadable
from feedline.storage.file import File

_CHUNK_BYTES = 1 << 20
_MOST_AXES = 64
_ENCRYPTED = 1  # A flag of a member of a zip archive.


@tagged("npy_column")
class ArrayColumn(NamedTuple):
    """The properties of an array that must be the same in every file."""

    name: str
    kind: str  # As `dtype.kind`, but "i" for any integer.
    shape: tuple[int, ...]  # The shape of a row.


@tagged("npy")
@dataclass(frozen=True)
class NpyFormat(ChunkedFormat):
    """A dict for each index of the first axis, with the arrays' own dtypes. Blocks and places count rows.

    The one array of a .npy file is named after the first file.
    """

    kind: ClassVar[str] = "NpyFormat"
    has_schema = True

    columns: Sequence[str] | None = None
    schema: tuple[ArrayColumn, ...] | None = None  # Set by `resolved`.

    def __post_init__(self) -> None:
        vars(self).update(columns=as_names(self.columns, "columns"))

    def resolved(self, files: Sequence[File]) -> NpyFormat:
        if self.schema or not files:
            return self
        with self._opened(files[0]) as table:
            return replace(self, schema=table.schema)

    def read(self, file: File, block: Block = WHOLE) -> Generator[PlacedChunk | Exception, None, None]:
        with self._opened(file) as table:
            end = table.rows if block.stop is None else min(block.stop, table.rows)
            stop = block.start if block.place is None else block.place
            while (start := stop) < end:
                stop = min(start + table.rows_in(buffering.within(_CHUNK_BYTES)), end)
                with _as_damage(file, start):
                    tree = {name: array.rows(start, stop) for name, array in table.arrays.items()}
                yield PlacedChunk(Columns(tree, stop - start), partial(add, start))

    def blocks(self, file: File) -> Sequence[Block]:
        with self._opened(file) as table:
            starts = range(0, table.rows if table.is_enterable else 0, table.rows_in(BLOCK_BYTES))
        return list(map(Block, starts, [*starts[1:], None])) or [WHOLE]

    def index(self, file: File) -> range | None:
        with self._opened(file) as table:
            return range(table.rows + 1) if table.is_enterable else None

    def count(self, file: File) -> int:
        with self._opened(file) as table:
            return table.rows

    def index_name(self) -> str:
        return f"npy {self.columns}"

    @contextmanager
    def _opened(self, file: File) -> Iterator[_Table]:
        with ExitStack() as stack:
            source = stack.enter_context(file.open())
            with _as_damage(file, 0):
                if (magic := source.read(npy.MAGIC_LEN)).startswith(npy.MAGIC_PREFIX):
                    name = self.schema[0].name if self.schema else _stem(file.path)
                    check_columns(self.columns or (), [name], "columns=", file.path)
                    table = _Table({name: _Stored(source, magic, file, name)}, file, source.seekable())
                else:
                    table = _Table(self._members(source, magic, file, stack), file, False)
            if self.schema and set(self.schema) != set(table.schema):
                raise ValueError(
                    f"{file.path}: its arrays differ from the first file's in name, type or shape. Read it separately."
                )
            yield table

    def _members(self, source: IO[bytes], magic: bytes, file: File, stack: ExitStack) -> dict[str, _Stored]:
        if not magic.startswith(b"PK"):
            raise unreadable(DataLossError(f"this is no .npy or .npz file: it begins {magic!r}.", file.path, 0, 0))
        if not source.seekable():
            raise ValueError(f"{file.path}: a .npz archive is read from its end. Decompress it or save it first.")
        archive = stack.enter_context(zipfile.ZipFile(source))
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        check_columns(self.columns or (), members, "columns=", file.path)
        opened = {
            name: stack.enter_context(_open_member(archive, members[name], file)) for name in self.columns or members
        }
        return {name: _Stored(member, member.read(npy.MAGIC_LEN), file, name) for name, member in opened.items()}


class _Stored:
    """One array, whose rows are asked for in rising order. `magic` has been read from `source`."""

    def __init__(self, source: IO[bytes], magic: bytes, file: File, name: str) -> None:
        self._source, self._offset = source, 0
        try:
            self.shape, self.is_fortran, self.dtype = read_header(source, magic)
        except ValueError as error:
            raise DataLossError(f"the header of {name!r} is damaged: {error}", file.path, 0, 0) from None
        if self.dtype.hasobject or not self.shape:
            fault = "holds pickled objects, which could run code" if self.shape else "is one value, and has no rows"
            raise ValueError(f"{file.path}: the array {name!r} {fault}. Name the other arrays with columns=.")
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        self._whole: Array | None = None

    def rows(self, start: int, stop: int) -> Array:
        if not self.is_fortran:
            return self._read(start * self.row_bytes, (stop - start, *self.shape[1:]))
        # In Fortran order, a row is spread over the whole array.
        if self._whole is None:
            self._whole = self._read(0, self.shape[::-1]).T
        return self._whole[start:stop].copy()

    def _read(self, offset: int, shape: tuple[int, ...]) -> Array:
        if self._offset < offset and self._source.seekable():
            self._source.seek(offset - self._offset, os.SEEK_CUR)
            self._offset = offset
        while self._offset < offset:
            self._take(offset - self._offset)
        # The buffer grows only as data arrives, since a damaged header can claim any size.
        data, size = bytearray(), self.dtype.itemsize * math.prod(shape)
        while len(data) < size:
            data += self._take(size - len(data))
        # NumPy does not check text, and Python fails on such a character only when a row is taken out.
        if self.dtype.kind == "U" and np.frombuffer(data, f"{self.dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
            raise UnicodeError("its text has a character that is not in Unicode")
        return np.ndarray(shape, self.dtype, data)

    def _take(self, most: int) -> bytes:
        if not (part := self._source.read(min(most, _CHUNK_BYTES))):
            raise EOFError
        self._offset += len(part)
        return part


class _Table:
    """The arrays of one file, which are equally long."""

    def __init__(self, arrays: dict[str, _Stored], file: File, can_seek: bool) -> None:
        lengths = {name: array.shape[0] for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"{file.path}: the arrays differ in length: {lengths}. Name those that go together with columns=."
            )
        self.arrays, self.rows = arrays, max(lengths.values(), default=0)
        self.is_enterable = can_seek and not any(array.is_fortran for array in arrays.values())
        self.schema = tuple(
            ArrayColumn(name, array.dtype.kind.replace("u", "i"), array.shape[1:]) for name, array in arrays.items()
        )

    def rows_in(self, size: int) -> int:
        return max(1, size // max(1, sum(array.row_bytes for array in self.arrays.values())))


def _open_member(archive: zipfile.ZipFile, name: str, file: File) -> IO[bytes]:
    member = archive.getinfo(name)
    if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        reason = f"{name!r} is encrypted, or compressed as NumPy never does. Save it with np.savez_compressed."
        raise ValueError(f"{file.path}: {reason}")
    if not 0 <= member.header_offset < archive.start_dir:
        raise zipfile.BadZipFile(f"{name!r} lies outside it")
    return archive.open(member)


def read_header(source: IO[bytes], magic: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype. Raises `ValueError` for any damage."""
    try:
        shape, is_fortran, dtype = _parse_header(source, magic)
    except (TypeError, IndexError, OverflowError, RecursionError, SyntaxError, TokenError) as error:
        raise ValueError(f"NumPy cannot parse it ({error})") from None
    is_shape = len(shape) <= _MOST_AXES and all(type(size) is int and size >= 0 for size in shape)
    if not is_shape or math.prod(filter(None, (*shape, dtype.itemsize))) > sys.maxsize or dtype.shape:
        raise ValueError(f"no array has the shape {shape} and the dtype {dtype}")
    return shape, is_fortran, dtype


def _parse_header(source: IO[bytes], magic: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = npy.read_magic(io.BytesIO(magic))
    if version == (1, 0):
        return npy.read_array_header_1_0(source)
    # Version 3 differs from 2 only in being UTF-8, and NumPy has no public reader of it.
    header = source.read(min(int.from_bytes(source.read(4), "little"), _CHUNK_BYTES))
    if version != (2, 0):
        header = header.decode().encode("ascii", "backslashreplace")
    return npy.read_array_header_2_0(io.BytesIO(len(header).to_bytes(4, "little") + header))


def _stem(path: str) -> str:
    """The file's name without ".npy" and any compression suffix or URL query after it."""
    return os.path.basename(re.sub(r"\.npy(\.\w+)?(\?.*)?$", "", path))


@contextmanager
def _as_damage(file: File, row: int) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise DataLossError("the file is truncated.", file.path, 0, row) from None
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, UnicodeError) as error:
        raise DataLossError(f"the file is damaged or truncated ({error}).", file.path, 0, row) from None
