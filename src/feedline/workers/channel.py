"""Sends and receives pickles over a Unix socket.

Large buffers go through an anonymous file that the receiver maps. That takes one copy, leaves no name to leak and no
descriptor to keep, and does not use /dev/shm.
"""

from __future__ import annotations

import os
import socket
import struct
from itertools import accumulate

import numpy as np

from feedline.elements.ragged import Array
from feedline.storage.mapping import map_file
from feedline.workers.pickling import Pickled
from feedline.workers.system import NO_SIGNAL, anonymous_file

_HEADER = struct.Struct("<QQ")  # The body's length and the number of buffers.
_ALIGNMENT = 64
# A process may have about 65,000 mappings, so each must hold enough that memory runs out first.
_LEAST_MAPPED = 1 << 20


def _offsets(sizes: list[int]) -> list[int]:
    return [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]


def send(connection: socket.socket, pickled: Pickled) -> None:
    sizes = [len(buffer) for buffer in pickled.buffers]
    offsets = _offsets(sizes)
    header = _HEADER.pack(len(pickled.body), len(sizes))
    pieces = [struct.pack(f"<{len(sizes)}Q", *sizes), pickled.body]
    if offsets[-1] < _LEAST_MAPPED:
        for buffer, start, stop in zip(pickled.buffers, offsets, offsets[1:]):
            pieces += buffer, bytes(stop - start - len(buffer))
        connection.sendall(b"".join([header, *pieces]), NO_SIGNAL)
        return
    with anonymous_file() as file:
        file.truncate(offsets[-1])
        for buffer, start in zip(pickled.buffers, offsets):
            file.seek(start)
            file.write(buffer)
        file.flush()
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", file.fileno())
        connection.sendmsg([header], [rights], NO_SIGNAL)
    connection.sendall(b"".join(pieces), NO_SIGNAL)


def _read(connection: socket.socket, size: int) -> Array:
    data = np.empty(size, np.uint8)
    rest = data.data
    while rest:
        count = connection.recv_into(rest, flags=socket.MSG_WAITALL)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data


def receive(connection: socket.socket) -> Pickled:
    """Reads one pickle. Raises `EOFError` or `ConnectionError` if the other side is gone."""
    header, files, _, _ = socket.recv_fds(connection, _HEADER.size, 1)
    try:
        length, count = _HEADER.unpack(header + _read(connection, _HEADER.size - len(header)).tobytes())
        front = _read(connection, 8 * count + length)
        sizes = front[: 8 * count].view("<u8").tolist()
        offsets = _offsets(sizes)
        if offsets[-1] < _LEAST_MAPPED:
            memory = _read(connection, offsets[-1])
        elif files:
            memory = map_file(files[0], offsets[-1], writable=True)
        else:
            raise OSError("No file descriptor is free to receive a worker's result. Raise `ulimit -n`.")
    finally:
        for file in files:
            os.close(file)
    return Pickled(front[8 * count :].data, [memory[start : start + size] for start, size in zip(offsets, sizes)])
