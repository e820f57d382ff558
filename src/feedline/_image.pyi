"""Image kernels. Arrays are uint8, height x width x channels, with contiguous rows; a box is (y, x, height, width)."""

from enum import Enum

import numpy as np
from numpy.typing import NDArray

HAS_JPEG: bool

class Method(Enum):
    nearest = 0
    bilinear = 1
    bicubic = 2

def resize(
    source: NDArray[np.uint8],
    out: NDArray[np.uint8],
    box: tuple[int, int, int, int],
    reduction: int,
    method: Method,
    antialias: bool,
    portable: bool = False,
    mirror: bool = False,
) -> None:
    """Resamples `box`, measured in an image `reduction` times the size of `source`, to fill `out`."""

class Kernel(Enum):
    bilinear = 0
    bicubic = 1
    area = 2
    lanczos3 = 3
    lanczos5 = 4
    gaussian = 5
    mitchellcubic = 6

class Grid(Enum):
    edges = 0
    origin = 1
    corners = 2

def resample(
    source: NDArray[np.uint8] | NDArray[np.float32],
    out: NDArray[np.float32],
    kernel: Kernel,
    antialias: bool,
    grid: Grid,
) -> None:
    """Resizes `source` to fill `out`, as TensorFlow does."""

def copy(source: NDArray[np.uint8], out: NDArray[np.uint8], mirror: bool, portable: bool = False) -> None: ...

# The names below exist only if HAS_JPEG.

KNOWN_LIBJPEG: bool  # Whether it was built with a release whose Huffman decoder it can replace.

class JpegError(ValueError): ...

class Huffman(Enum):
    """Who decodes the Huffman codes. Tests choose, and the result is the same."""

    fastest = 0
    library = 1
    own = 2
    portable = 3

def jpeg_shape(data: bytes, /) -> tuple[int, int, int]: ...
def decode_jpeg(data: bytes, out: NDArray[np.uint8], y: int, x: int, huffman: Huffman = ...) -> bool:
    """Fills `out` from the corner (y, x). Like `resize_jpeg`, it returns whether our own decoder read the codes."""

def resize_jpegs(
    files: list[bytes],
    outs: list[NDArray[np.uint8]],
    crops: list[tuple[tuple[int, int, int, int], int, bool]],
    method: Method,
    antialias: bool,
) -> None:
    """Each crop is a box, a reduction, and whether to mirror."""

def resize_jpeg(
    data: bytes,
    out: NDArray[np.uint8],
    box: tuple[int, int, int, int],
    reduction: int,
    method: Method,
    antialias: bool,
    mirror: bool,
    huffman: Huffman = ...,
) -> bool: ...
