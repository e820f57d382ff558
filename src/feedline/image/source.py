"""One interface over arrays and encoded images, so that each operation decodes no more than it needs."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline import _image
from feedline.image.floats import resample

Array = NDArray[Any]
Encoded = bytes | bytearray | memoryview
Image = Array | Encoded
Size = tuple[int, int]
Box = tuple[int, int, int, int]  # y, x, height, width

MAX_PIXELS = 2**27
_MOST_BANDS = 16  # The most bands expected in a multispectral image, which most readers give channels-first.


class ImageError(ValueError):
    """An image is cut short, corrupt, too large or in an unknown format. `Dataset.ignore_errors` skips such images.

    Examples:
        >>> fl.image.decode(b"<html>")
        Traceback (most recent call last):
        feedline.image.source.ImageError: Cannot decode the image of 6 bytes that starts b'<html>': ...
    """


def undecodable(data: bytes, reason: object) -> ImageError:
    return ImageError(
        f"Cannot decode the image of {len(data):,} bytes that starts {data[:12]!r}: {str(reason).rstrip('.')}. "
        "Replace the file, or skip such elements with ignore_errors()."
    )


def check_pixel_limit(data: bytes, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise undecodable(data, f"{height} x {width} is over the limit of {MAX_PIXELS:,} pixels")


def check_channels_last(shape: tuple[int, ...]) -> None:
    """Raises if a shape looks channels-first, which is far more likely than an image with few rows and many channels.

    A tiny square is allowed, since it may be a patch with many bands.
    """
    if len(shape) < 3:
        return
    rows, columns, channels = shape[-3:]
    if (rows <= 4 < channels and rows != columns) or rows <= _MOST_BANDS < min(columns, channels):
        raise ValueError(
            f"fl.image takes height x width x channels, so an array of shape {shape} would have {shape[-1]} channels. "
            "If it is channels-first, pass np.moveaxis(image, -3, -1). normalize(channels_first=True) moves them back."
        )


class Decodable(Protocol):
    """An image that can be cropped and resized. Boxes must lie within `size`. Results are new, contiguous arrays."""

    size: Size
    loses_labels: bool  # Whether decoding to RGB would change the values of its one stored channel.

    @property
    def may_be_mask(self) -> bool: ...

    def crop(self, box: Box) -> Array: ...

    def resize(self, box: Box, size: Size, method: _image.Method, antialias: bool, mirror: bool = False) -> Array: ...


class Pixels:
    """An array of height x width, with or without channels."""

    loses_labels = False

    def __init__(self, array: Array) -> None:
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
            raise ValueError(
                "An image is encoded bytes or a numeric array of height x width [x channels], not an array of shape "
                f"{array.shape} and dtype {array.dtype}. Apply image functions to single images, before batch()."
            )
        check_channels_last(array.shape)
        self._array = array
        self.size: Size = array.shape[0], array.shape[1]

    @property
    def may_be_mask(self) -> bool:
        return self._array.shape[2:] in ((), (1,)) or self._array.dtype == bool

    def crop(self, box: Box, mirror: bool = False) -> Array:
        y, x, height, width = box
        out = self._empty((height, width))
        _image.copy(_as_bytes(self._array[y : y + height, x : x + width]), _as_bytes(out), mirror)
        return out

    def resize(
        self, box: Box, size: Size, method: _image.Method, antialias: bool, mirror: bool = False, reduction: int = 1
    ) -> Array:
        if self._array.dtype.kind == "f" and method is not _image.Method.nearest:
            y, x, height, width = box
            blended = resample(np.atleast_3d(self._array)[y : y + height, x : x + width], size, method.name, antialias)
            blended = np.ascontiguousarray(blended[:, ::-1]) if mirror else blended
            return blended.astype(self._array.dtype, copy=False).reshape(size + self._array.shape[2:])
        if self._array.dtype != np.uint8 and method is not _image.Method.nearest:
            raise TypeError(
                f"method={method.name!r} resizes uint8 and float images, not {self._array.dtype}. "
                "Convert it to float32, or use method='nearest' for a mask."
            )
        out = self._empty(size)
        _image.resize(_as_bytes(self._array), _as_bytes(out), box, reduction, method, antialias, False, mirror)
        return out

    def _empty(self, size: Size) -> Array:
        return np.empty(size + self._array.shape[2:], self._array.dtype)


def _as_bytes(array: Array) -> Array:
    """`array` as the kernels take it: each pixel's bytes are its channels. Copies only if rows are not contiguous."""
    if not array[0].flags.c_contiguous:
        array = np.ascontiguousarray(array)
    if array.ndim == 2:
        array = array[..., None]
    return array if array.dtype == np.uint8 else array.view(np.uint8)


def dct_reduction(box: Box, size: Size, method: _image.Method) -> int:
    """How many times smaller a JPEG may be decoded while `box` still has at least the pixels of `size`."""
    spare = 1 if method is _image.Method.nearest else min(box[2] // size[0], box[3] // size[1])
    return 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1


class TurboJpeg:
    """A JPEG that libjpeg-turbo decodes a region at a time. `channels` is the number of channels in the file."""

    may_be_mask = loses_labels = False

    def __init__(self, data: bytes) -> None:
        self._data = data
        height, width, self.channels = self._call(_image.jpeg_shape)
        check_pixel_limit(data, height, width)
        self.size: Size = height, width

    def crop(self, box: Box, channels: int = 3) -> Array:
        out = np.empty((box[2], box[3], channels or self.channels), np.uint8)
        self._call(_image.decode_jpeg, out, box[0], box[1])
        return out

    def resize(self, box: Box, size: Size, method: _image.Method, antialias: bool, mirror: bool = False) -> Array:
        out = np.empty((*size, 3), np.uint8)
        self._call(_image.resize_jpeg, out, box, dct_reduction(box, size, method), method, antialias, mirror)
        return out

    def _call(self, kernel: Any, *arguments: Any) -> Any:
        try:
            return kernel(self._data, *arguments)
        except _image.JpegError as error:
            if str(error).startswith("Insufficient memory"):
                raise MemoryError(f"libjpeg-turbo: {error}") from None
            raise undecodable(self._data, error) from None
