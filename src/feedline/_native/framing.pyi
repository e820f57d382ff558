import enum
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]
_Integers: TypeAlias = NDArray[np.int64]

HEADER_BYTES: int
OVERHEAD: int

class Stop(enum.Enum):
    """Why the frame at some place cannot be taken."""

    INCOMPLETE = 0
    BAD_HEADER = 1
    BAD_PAYLOAD = 2
    TOO_LONG = 3

def crc32c(buffer: _Buffer, value: int = 0) -> int:
    """The CRC32C of contiguous memory, carrying on from `value`."""

def crc32c_portable(buffer: _Buffer, value: int = 0) -> int:
    """The same, without the processor's CRC instruction."""

def mask(checksum: int) -> int:
    """A checksum as a frame stores it."""

def length_for_checksum(masked: int) -> int:
    """The length below 2**32 that a header with this checksum field was written for."""

def announced_length(buffer: _Buffer, /) -> int | None:
    """The payload length, if the buffer starts with a sound header."""

def check_frame(buffer: _Buffer, /) -> Stop | None:
    """What is wrong, unless the buffer is exactly one sound frame."""

def find_header(buffer: _Buffer, /) -> int | None:
    """The offset of the first sound header."""

def scan(buffer: _Buffer, max_length: int, check_payloads: bool) -> tuple[_Integers, Stop, int]:
    """The n + 1 bounds of the sound frames at the start, why the next is not among them, and its announced length."""

def cut(blocks: tuple[_Buffer, ...], table: _Integers) -> NDArray[np.object_]:
    """The `bytes` for each row of `table`: a block's number, a start and an end."""

def pack(blocks: tuple[_Buffer, ...], table: _Integers, target: _Buffer) -> None:
    """Copies the same strings into `target`, back to back."""

def frame(records: Iterable[bytes]) -> bytes:
    """The records as they lie in a plain TFRecord file."""

class MappedFiles:
    """Mappings that make `gather` faster for small frames. They hold no descriptor."""

    def __init__(self, paths: tuple[bytes, ...]) -> None: ...

def gather(
    paths: tuple[bytes, ...],
    files: _Integers,
    starts: _Integers,
    ends: _Integers,
    slots: _Integers,
    framed: bool,
    mapped: MappedFiles | None = None,
    target: NDArray[np.uint8] | None = None,
) -> tuple[NDArray[Any], None] | tuple[None, tuple[int, Stop, int]]:
    """Puts `starts[i]:ends[i]` of `paths[files[i]]` at `slots[i]`, or tells the first i to fail, why, and its errno.

    With a `target`, the records go there back to back, and `slots` is not used.
    """
