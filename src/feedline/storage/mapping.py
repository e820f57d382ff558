"""Maps files into memory without keeping a descriptor open, as Python's `mmap` does for each mapping."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref

import numpy as np
from numpy.typing import NDArray

_MAP_FAILED = ctypes.c_void_p(-1).value


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class _Mapping:
    """Owns one mapping. It is the base of every view, so the memory is unmapped when the last view is freed."""

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, not writable)}
        # Threads and exit handlers may still be reading when the interpreter starts to shut down.
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


def map_file(fd: int, size: int, *, writable: bool = False) -> NDArray[np.uint8]:
    """The first `size` bytes of an open file, which may be closed at once. Writes reach the file and all who map it.

    The file must not shrink while it is mapped: touching a page beyond its end kills the process with SIGBUS.

    >>> with open("data", "w+b", buffering=0) as file:
    ...     mapped = map_file(file.fileno(), file.write(b"abc"))
    >>> mapped.tolist()
    [97, 98, 99]
    """
    available = os.fstat(fd).st_size
    if not 0 <= size <= available:
        raise ValueError(f"Cannot map {size} bytes of a file that has {available}.")
    if not size:  # The system refuses an empty mapping.
        return np.frombuffer(bytearray() if writable else b"", np.uint8)
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _libc().mmap(None, size, protection, mmap.MAP_SHARED, fd, 0)
    if address == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot map {size} bytes: {os.strerror(code)}")
    return np.asarray(_Mapping(address, size, writable))
