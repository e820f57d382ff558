"""Resizing and cropping that draw nothing at random."""

from __future__ import annotations

import operator

import numpy as np

from feedline import _image
from feedline.image.codecs import open_image
from feedline.image.source import MAX_PIXELS, Array, Image, Size

_INTS = (int, np.integer)
_METHODS = dict(_image.Method.__members__)


def resize(image: Image, size: Size | int, *, method: str = "bilinear", antialias: bool = True) -> Array:
    """Resizes an image.

    Args:
        image: An array of height x width x channels or of height x width, or the bytes of an image file.
        size: The `(height, width)` of the result. Or one integer, for the length of the shorter side, to keep the
            image's proportions.
        method: How to compute the new pixels: `"bilinear"`, `"bicubic"` or `"nearest"`. Use `"nearest"` for masks.
        antialias: Whether to smooth the image when shrinking it, as Pillow does. With `False`, the filters are those of
            TensorFlow's default.

    Examples:
        >>> fl.image.resize(np.zeros((40, 60, 3), np.uint8), 20).shape
        (20, 30, 3)
    """
    source = open_image(image)
    height, width = source.size
    if isinstance(size, _INTS):
        side, shorter = int(size), min(height, width)
        size = height * side // shorter, width * side // shorter
    return source.resize((0, 0, height, width), as_size(size), as_method(method), bool(antialias))


def center_crop(image: Image, size: Size | int) -> Array:
    """Cuts out the middle of an image.

    Args:
        image: An array of height x width x channels or of height x width, or the bytes of an image file.
        size: The `(height, width)` of the result, or one integer for a square. It must fit inside the image.

    Examples:
        >>> fl.image.center_crop(np.arange(16, dtype=np.uint8).reshape(4, 4), (2, 2)).tolist()
        [[5, 6], [9, 10]]
    """
    source, size = open_image(image), as_size(size)
    spare_rows, spare_columns = room_for(size, source.size)
    return source.crop((spare_rows // 2, spare_columns // 2, *size))


def room_for(crop: Size, image: Size) -> Size:
    """The rows and columns of `image` that `crop` leaves out."""
    if crop[0] > image[0] or crop[1] > image[1]:
        raise ValueError(f"Cannot crop {crop} from an image whose (height, width) is {image}. Resize it first.")
    return image[0] - crop[0], image[1] - crop[1]


def as_size(size: Size | int) -> Size:
    try:
        height, width = map(operator.index, (size, size) if isinstance(size, _INTS) else size)
    except (TypeError, ValueError):
        raise TypeError(f"A size is an int or two ints, (height, width), not {size!r}.") from None
    if height < 1 or width < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"A size must have from 1 to {MAX_PIXELS:,} pixels, not {height} x {width}.")
    return height, width


def as_method(name: str) -> _image.Method:
    if name not in _METHODS:
        raise ValueError(f"method is 'bilinear', 'bicubic' or 'nearest', not {name!r}.")
    return _METHODS[name]
