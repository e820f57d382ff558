"""One file of a cache: a run of elements, checksummed, and read by mapping. docs/stored-formats.md has the layout."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from feedline._native import framing
from feedline.elements.chunk import Chunk, Columns, Rows, all_rows, join_columns
from feedline.elements.structure import Json
from feedline.persist.segments.encoder import Encoder, UnstorableError
from feedline.persist.segments.nodes import ALIGNMENT, FREE_VALUES, VALUES_PER_BYTE, Node, Payload, Selection
from feedline.storage.mapping import map_file

__all__ = ["Segment", "SegmentError", "SegmentHeader", "UnstorableError", "encode_segment", "read_segment_header"]

VERSION = 1
_MAGIC = b"FEEDLSEG"
# The magic, the version, and the checksum of the rest of the header.
_LEAD = struct.Struct("<8sII")
# The number of elements, the payload's size and checksum, and the size of the JSON text.
_SIZES = struct.Struct("<QQII")
_FIXED_SIZE = _LEAD.size + _SIZES.size
_MAX_TEXT_SIZE = 1 << 24
# What Python and NumPy raise on a description whose checksum is right but which no writer produced.
_NONSENSE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ImportError)

Path = str | os.PathLike[str]


class SegmentError(OSError):
    """A file is damaged, or is not a segment that this version can read."""


class SegmentHeader(NamedTuple):
    """The parsed header of a segment. `size` is the size of the whole file, which ends with the payload."""

    count: int  # type: ignore[assignment]
    meta: Json
    size: int
    payload_size: int
    payload_checksum: int
    layout: Json


def encode_segment(chunks: Sequence[Chunk], meta: Json) -> list[memoryview]:
    """The file that holds the elements of `chunks`, as pieces to write in order. They share no memory with `chunks`.

    >>> with open("segment", "wb") as file:
    ...     file.writelines(encode_segment([Rows([{"id": 1}, {"id": 2}, None])], meta={"next": 3}))
    >>> segment = Segment.open("segment")
    >>> segment.meta, segment.gather([2, 0]).rows()
    ({'next': 3}, [None, {'id': 1}])
    """
    import json

    encoder, count = Encoder(), sum(map(len, chunks))
    columns = join_columns(chunks)
    layout = encoder.rows(all_rows(chunks)) if columns is None else encoder.column(columns.tree, count)
    shortfall = -((FREE_VALUES - encoder.value_count) // VALUES_PER_BYTE) - encoder.size
    encoder.add_buffer(np.zeros(max(shortfall, 0), np.uint8))
    text = json.dumps({"meta": meta, "layout": layout}, separators=(",", ":")).encode()
    text += b" " * (-(_FIXED_SIZE + len(text)) % ALIGNMENT)
    if len(text) > _MAX_TEXT_SIZE:
        raise UnstorableError(
            f"Cannot store elements whose structure takes {len(text):,} bytes to describe; the limit is "
            f"{_MAX_TEXT_SIZE:,}. Hold long runs of values in arrays or lists, not in tuples or dicts."
        )
    checksum = 0
    for piece in encoder.pieces:
        checksum = framing.crc32c(piece, checksum)
    header = _SIZES.pack(count, encoder.size, checksum, len(text)) + text
    return [memoryview(_LEAD.pack(_MAGIC, VERSION, framing.crc32c(header)) + header), *encoder.pieces]


def read_segment_header(path: Path) -> SegmentHeader:
    """Checks the header and the file's size, but does not read the payload."""
    with open(path, "rb") as file:
        return _read_header(file, path)


def _unreadable(path: Path, reason: object) -> SegmentError:
    return SegmentError(f"{os.fspath(path)} is not a readable segment: {reason}.")


def _read_header(file: BinaryIO, path: Path) -> SegmentHeader:
    import json

    fixed = file.read(_FIXED_SIZE)
    if len(fixed) < _FIXED_SIZE or not fixed.startswith(_MAGIC):
        raise _unreadable(path, "it does not begin as one")
    _, version, header_checksum = _LEAD.unpack_from(fixed)
    if version != VERSION:
        raise _unreadable(path, f"it has format version {version}, and this feedline reads version {VERSION}")
    count, payload_size, payload_checksum, text_size = _SIZES.unpack_from(fixed, _LEAD.size)
    size, expected = os.fstat(file.fileno()).st_size, _FIXED_SIZE + text_size + payload_size
    if size != expected:
        raise _unreadable(path, f"it has {size:,} bytes where its header says {expected:,}")
    if text_size > _MAX_TEXT_SIZE or count > FREE_VALUES + VALUES_PER_BYTE * payload_size:
        raise _unreadable(path, "its header claims impossible sizes")
    text = file.read(text_size)
    if framing.crc32c(fixed[_LEAD.size :] + text) != header_checksum:
        raise _unreadable(path, "its header fails its checksum")
    try:
        fields = json.loads(text)
        return SegmentHeader(count, fields["meta"], size, payload_size, payload_checksum, fields["layout"])
    except _NONSENSE as error:
        raise _unreadable(path, repr(error)) from error


class Segment:
    """An open, verified segment. It holds no descriptor, and any number of threads may read it at once."""

    def __init__(self, path: Path, header: SegmentHeader, root: Node) -> None:
        self.path = path
        self.meta = header.meta
        self.size = header.size
        self._count = header.count
        self._root = root

    @classmethod
    def open(cls, path: Path) -> Segment:
        with open(path, "rb") as file:
            header = _read_header(file, path)
            try:
                data = map_file(file.fileno(), header.size)[header.size - header.payload_size :]
                if framing.crc32c(data.data) != header.payload_checksum:
                    raise _unreadable(path, "its payload fails its checksum")
                return cls(path, header, Payload(data).node(header.layout, header.count))
            except _NONSENSE as error:
                raise _unreadable(path, repr(error)) from error

    def __len__(self) -> int:
        return self._count

    def read(self, start: int, stop: int) -> Chunk:
        """A fresh copy of the elements from `start` up to `stop`."""
        if not 0 <= start <= stop <= self._count:
            raise IndexError(f"Cannot read {start} to {stop} of a segment of {self._count} elements.")
        return self._copy(Selection.span(start, stop))

    def gather(self, indices: ArrayLike) -> Chunk:
        """A fresh copy of the elements at `indices`, which must not be negative. Repeats share no array."""
        rows = np.asarray(indices, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self._count:
            raise IndexError(f"Indices {rows.min()} to {rows.max()} do not fit a segment of {self._count} elements.")
        return self._copy(Selection(rows))

    def mapped(self) -> Any:
        """Returns the columns as views of the mapped file, with `None` for each that is not stored as a plain array."""
        return self._root.mapped()

    def _copy(self, rows: Selection) -> Chunk:
        try:
            return Columns(self._root.column(rows), rows.size) if self._root.columnar else Rows(self._root.values(rows))
        except _NONSENSE as error:
            raise _unreadable(self.path, repr(error)) from error
