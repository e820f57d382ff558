"""NumPy's .npz and .npy files, a record for each index of the first axis. They are read a piece at a time."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import numpy as np

from feedline.cli.conversion.encoder import Column
from feedline.cli.conversion.importer import PIECE_BYTES, Piece, Source, SourceOptions
from feedline.elements.ragged import Array
from feedline.formats.table_options import check_columns
from feedline.storage.files import open_binary


class _Stored:
    """One array in a file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        self.shape, by_columns, self.dtype = read_header(file)
        if self.dtype.hasobject or not self.shape:
            fault = "holds pickled objects, which could run code" if self.shape else "is one value, and has no rows"
            raise ValueError(f"the array {name!r} {fault}. Name the other arrays with --columns.")
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        self._start = file.tell()
        # In Fortran order, a row is spread over the whole array.
        self._whole = self._read(0, self.shape[::-1]).T if by_columns else None

    def rows(self, start: int, stop: int) -> Array:
        if self._whole is not None:
            return self._whole[start:stop]
        return self._read(start * self.row_bytes, (stop - start, *self.shape[1:]))

    def _read(self, offset: int, shape: tuple[int, ...]) -> Array:
        self._file.seek(self._start + offset)
        data = self._file.read(size := self.dtype.itemsize * math.prod(shape))
        if len(data) < size:
            raise ValueError("the file is cut short.")
        return np.ndarray(shape, self.dtype, data)


class Arrays(Source):
    kind = "npz"
    reader_options = frozenset({"columns"})
    reads_to_scan = False

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        super().__init__(paths, options)
        self._layout: dict[str, Any] | None = None

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        for path in paths:
            with ExitStack() as stack:
                members = self._members(path, stack)
                names = self.reader.get("columns") or list(members)
                check_columns(names, members, "columns=", path)
                with _naming(path):
                    arrays = {name: _Stored(members[name], name) for name in names}
                    rows = self._rows_of(arrays)
                step = max(1, PIECE_BYTES // max(1, sum(array.row_bytes for array in arrays.values())))
                for start in range(0, rows, step):
                    stop = min(start + step, rows)
                    yield Piece(stop - start, stop - start, partial(_load, path, arrays, start, stop))

    def _members(self, path: str, stack: ExitStack) -> dict[str, IO[bytes]]:
        file = stack.enter_context(open_binary(path))
        if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
            return {os.path.basename(self.paths[0]).removesuffix(".npy"): file}
        with _naming(path):
            archive = stack.enter_context(zipfile.ZipFile(file))
            return {name.removesuffix(".npy"): stack.enter_context(archive.open(name)) for name in archive.namelist()}

    def _rows_of(self, arrays: dict[str, _Stored]) -> int:
        lengths = {name: array.shape[0] for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the arrays differ in length: {lengths}. Name those that go together with --columns.")
        layout = {name: (array.dtype.kind, array.shape[1:]) for name, array in arrays.items()}
        if self._layout not in (None, layout):
            raise ValueError("its arrays differ from the first file's in name, type or shape. Convert it separately.")
        self._layout = layout
        return max(lengths.values(), default=0)

    def encode(self, content: dict[str, Array]) -> list[bytes]:
        columns = {key: Column(values) for name, array in content.items() for key, values in _fields(name, array)}
        for name, array in content.items():
            if array.dtype == np.uint8 and array.ndim > 1 and name not in self.encoder.raw:
                self.encoder.note(f"{name!r} is uint8, which --raw {name!r} would store in less room than int64 does.")
        return self.encoder.encode(columns, len(next(iter(content.values()))))


def _load(path: str, arrays: dict[str, _Stored], start: int, stop: int) -> dict[str, Array]:
    with _naming(path):
        return {name: array.rows(start, stop) for name, array in arrays.items()}


def _fields(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.names is None:
        yield name, array
    for field in array.dtype.names or ():
        yield from _fields(f"{name}.{field}", array[field])


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error or 'the file is cut short.'}") from error
