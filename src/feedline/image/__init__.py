"""Decoding, resizing and augmenting images.

Arrays are height x width x channels. A function that takes `image` takes an array, or encoded bytes, which it decodes
to RGB. Every result is a new, writable, contiguous array.
"""

from feedline.image import columns as _columns  # noqa: F401  It registers itself.
from feedline.image.augment import random_crop, random_flip, random_resized_crop
from feedline.image.codecs import decode, decode_and_crop, encode_jpeg, encode_png, jpeg_backend, shape
from feedline.image.folder import from_directory
from feedline.image.geometry import center_crop, resize
from feedline.image.source import ImageError
from feedline.image.values import normalize

__all__ = [
    "ImageError",
    "center_crop",
    "decode",
    "decode_and_crop",
    "encode_jpeg",
    "encode_png",
    "from_directory",
    "jpeg_backend",
    "normalize",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "resize",
    "shape",
]
