"""Sends a memmap to a worker as its file's name and its offset in the file, without copying the data."""

from __future__ import annotations

import os
import zlib
from typing import Any

import numpy as np

from feedline.errors import WorkerError
from feedline.functions.kinds import mapping_of
from feedline.workers.system import may_have_private_changes

_ENDS = 4096  # So many bytes at each end are checksummed, to tell one file from another.


class UnmappableError(WorkerError):
    """A worker does not see the file that the trainer has mapped."""


def _signature(data: Any) -> int:
    return zlib.crc32(data[-_ENDS:], zlib.crc32(data[:_ENDS]))


def reduce_mapped(array: np.ndarray[Any, Any]) -> Any:
    """How to pickle a view of a memmap, or `NotImplemented` if it has to be copied."""
    whole = mapping_of(array)
    if whole is None or not whole.filename or type(array) not in (np.ndarray, np.memmap) or not array.size:
        return NotImplemented
    path, data = os.fspath(whole.filename), np.asarray(whole).ravel("K").view(np.uint8)
    place = path, "r+" if whole.mode == "w+" else whole.mode, whole.offset, len(data), _signature(data)
    try:
        _map(*place)
    except UnmappableError:  # The file was removed or replaced, and only the mapping has the old one.
        return NotImplemented
    if whole.mode == "c" and may_have_private_changes(path):
        return NotImplemented
    start = array.__array_interface__["data"][0] - data.__array_interface__["data"][0]
    return _view, (place, type(array), array.shape, array.dtype, start, array.strides)


def _map(path: str, mode: Any, offset: int, size: int, signature: int) -> np.memmap[Any, Any]:
    try:
        if os.path.getsize(path) >= offset + size:  # NumPy would lengthen a file that is too short.
            data = np.memmap(path, np.uint8, mode, offset, size)
            if _signature(data) == signature:
                return data
    except OSError:
        pass
    raise UnmappableError(f"A worker cannot map {path!r} as the trainer has it. Keep the file where workers see it.")


def _view(place: tuple[Any, ...], kind: type, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    data = _map(*place)
    view = np.ndarray(shape, dtype, data, start, strides)
    if kind is np.ndarray:
        return view
    mapped = view.view(np.memmap)
    vars(mapped).update(vars(data))
    return mapped
