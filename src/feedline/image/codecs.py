"""From bytes to arrays and back. The content decides the format, never a file's name."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from feedline import _image
from feedline.elements.tensors import to_numpy
from feedline.image.source import Array, Box, Decodable, Encoded, Image, Pixels, TurboJpeg

if TYPE_CHECKING:
    from feedline.image.pillow import PillowImage

_ENCODED = (bytes, bytearray, memoryview)
# By EXIF orientation: whether to swap the axes, and then the step down the rows and along the columns.
_UPRIGHT: dict[object, tuple[bool, int, int]] = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def jpeg_backend() -> str:
    """Returns which library decodes JPEGs: `"libjpeg-turbo"` if the build found it, or else the slower `"Pillow"`.

    Examples:
        >>> fl.image.jpeg_backend() in ("libjpeg-turbo", "Pillow")
        True
    """
    return "libjpeg-turbo" if _image.HAS_JPEG else "Pillow"


def decode(data: Encoded, channels: int = 3, *, apply_exif: bool = False) -> Array:
    """Decodes a JPEG, PNG, WebP, BMP or the first frame of a GIF to a uint8 array of height x width x channels.

    Args:
        data: The bytes of an image file, as `fl.io.read_file` returns them.
        channels: 3 for RGB, 1 for grey or 4 for RGBA. Pass 0 to get what is stored, as for a segmentation mask: an
            image with a palette then gives its indices, and a 16-bit one gives uint16.
        apply_exif: Whether to turn a photo upright, as its EXIF orientation says.

    Raises:
        ImageError: The image is damaged, too large or in another format.

    Examples:
        >>> data = fl.image.encode_png(np.zeros((4, 6), np.uint8))
        >>> fl.image.decode(data).shape, fl.image.decode(data, channels=0).shape
        ((4, 6, 3), (4, 6, 1))
    """
    source = _open_encoded(data)
    pixels = source.crop((0, 0, *source.size), _checked_channels(channels))
    if apply_exif and (turn := _UPRIGHT.get(_open_with_pillow(bytes(data)).orientation())):
        swap, down, along = turn
        return (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::along].copy()
    return pixels


def decode_and_crop(data: Encoded, box: Box, channels: int = 3) -> Array:
    """Decodes one region of an image. For a JPEG, this is faster than decoding it all and then cropping.

    Args:
        data: The bytes of an image file, as `fl.io.read_file` returns them.
        box: The region as `(top, left, height, width)`, in pixels. It must lie inside the image.
        channels: 3 for RGB, 1 for grey, 4 for RGBA, or 0 for what is stored, as for `decode`.

    Examples:
        >>> data = fl.image.encode_jpeg(np.zeros((40, 60, 3), np.uint8))
        >>> fl.image.decode_and_crop(data, (10, 20, 5, 8)).shape
        (5, 8, 3)
    """
    source = _open_encoded(data)
    y, x, height, width = map(operator.index, box)
    if not (0 <= y < y + height <= source.size[0] and 0 <= x < x + width <= source.size[1]):
        raise ValueError(
            f"The region (y, x, height, width) = {y, x, height, width} is empty or reaches outside the image, "
            f"whose (height, width) is {source.size}."
        )
    return source.crop((y, x, height, width), _checked_channels(channels))


def shape(data: Encoded) -> tuple[int, int, int]:
    """Returns the `(height, width, channels)` of an image as it is stored. It reads only the header.

    Args:
        data: The bytes of an image file, as `fl.io.read_file` returns them.

    Examples:
        >>> fl.image.shape(fl.image.encode_png(np.zeros((4, 6, 4), np.uint8)))
        (4, 6, 4)
    """
    source = _open_encoded(data)
    return *source.size, source.channels


def encode_jpeg(
    image: Image, quality: int = 95, *, chroma_downsampling: bool = True, progressive: bool = False
) -> bytes:
    """Returns the bytes of a JPEG file of an image.

    Args:
        image: A grey or RGB image as a uint8 array, or the bytes of an image file.
        quality: From 0 to 100. A higher quality keeps more detail and makes a larger file.
        chroma_downsampling: Whether to store colour at half the resolution (4:2:0), which makes a smaller file. With
            `False`, it is stored in full (4:4:4).
        progressive: Whether to write a progressive JPEG, which a viewer can show roughly before it has all loaded.

    Examples:
        >>> fl.image.encode_jpeg(np.zeros((4, 6, 3), np.uint8), quality=80)[6:10]
        b'JFIF'
    """
    if not 0 <= quality <= 100:
        raise ValueError(f"quality runs from 0 to 100, not {quality}.")
    subsampling = "4:2:0" if chroma_downsampling else "4:4:4"
    return _encode(image, "JPEG", (1, 3), quality=int(quality), subsampling=subsampling, progressive=progressive)


def encode_png(image: Image) -> bytes:
    """Returns the bytes of a PNG file of an image. No detail is lost.

    Args:
        image: A uint8 array with 1 to 4 channels, a uint16 array with one channel, or the bytes of an image file.

    Examples:
        >>> fl.image.encode_png(np.zeros((4, 6, 3), np.uint8))[1:4]
        b'PNG'
    """
    return _encode(image, "PNG", (1, 2, 3, 4))


def open_image(image: Image) -> Decodable:
    return _open_encoded(image) if isinstance(image, _ENCODED) else Pixels(as_array(image))


def as_array(image: Image) -> Array:
    if isinstance(image, np.ndarray):
        return image
    return decode(image) if isinstance(image, (*_ENCODED, str)) else np.asarray(image)


def _open_encoded(data: Encoded) -> TurboJpeg | PillowImage:
    if not isinstance(data, _ENCODED) and not isinstance(data := to_numpy(data), _ENCODED):
        raise TypeError(
            f"An encoded image is bytes, not {type(data).__name__}. "
            "Read a path with fl.io.read_file, and decode single images, before batch()."
        )
    data = bytes(data)
    if _image.HAS_JPEG and data.startswith(b"\xff\xd8"):
        jpeg = TurboJpeg(data)
        if jpeg.channels in (1, 3):  # libjpeg-turbo cannot turn CMYK into RGB.
            return jpeg
    return _open_with_pillow(data)


def _open_with_pillow(data: bytes) -> PillowImage:
    from feedline.image.pillow import PillowImage

    return PillowImage(data)


def _checked_channels(channels: int) -> int:
    if channels not in (0, 1, 3, 4):
        raise ValueError(f"channels is 1 (grey), 3 (RGB), 4 (RGBA) or 0 (as stored), not {channels!r}.")
    return channels


def _encode(image: Image, file_format: str, channels: tuple[int, ...], **options: object) -> bytes:
    from feedline.image.pillow import encode

    array = as_array(image)
    wide_mask = file_format == "PNG" and array.dtype == np.uint16 and array.shape[2:] in ((), (1,))
    if (
        not (array.dtype == np.uint8 or wide_mask)
        or array.ndim not in (2, 3)
        or np.atleast_3d(array).shape[2] not in channels
    ):
        raise ValueError(
            f"{file_format} takes uint8, height x width x channels, with channels in {channels}; "
            f"this array is {array.dtype} of shape {array.shape}."
        )
    return encode(np.atleast_3d(array), file_format, **options)
