"""`tf.compat.v1.image`. Its resizing measures from the corners of pixels, where TensorFlow 2 uses their centres."""

from __future__ import annotations

from typing import Any

from feedline.tf import image as newer
from feedline.tf._core import Array, missing, op
from feedline.tf.image import *  # noqa: F403
from feedline.tf.image._geometry import images_of, resized, size_for

__all__ = [
    "resize_area",
    "resize_bicubic",
    "resize_bilinear",
    "resize_image_with_crop_or_pad",
    "resize_images",
    "resize_nearest_neighbor",
]
__all__ += [name for name in newer.__all__ if not name.startswith(("resize_with_pad", "stateless_"))]
__getattr__ = missing(__name__, "tf.compat.v2.image, or NumPy, Pillow, albumentations or torchvision")

resize_image_with_crop_or_pad = newer.resize_with_crop_or_pad


class ResizeMethod:  # type: ignore[no-redef]
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


_METHODS = {0: "bilinear", 1: "nearest", 2: "bicubic", 3: "area"}


def _resize(images: Any, size: Any, method: str, align_corners: bool, half_pixel_centers: bool = False) -> Array:
    if align_corners and (half_pixel_centers or method == "area"):
        raise ValueError("align_corners goes with neither half_pixel_centers nor the method 'area'.")
    given = images_of(images)
    grid = "corners" if align_corners else "edges" if half_pixel_centers or method == "area" else "origin"
    return resized(given, size_for(given, size), method, False, grid)


@op
def resize_bilinear(images: Any, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False) -> Array:
    return _resize(images, size, "bilinear", align_corners, half_pixel_centers)


@op
def resize_bicubic(images: Any, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False) -> Array:
    return _resize(images, size, "bicubic", align_corners, half_pixel_centers)


@op
def resize_nearest_neighbor(
    images: Any, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False
) -> Array:
    return _resize(images, size, "nearest", align_corners, half_pixel_centers)


@op
def resize_area(images: Any, size: Any, align_corners: bool = False) -> Array:
    return _resize(images, size, "area", align_corners)


@op
def resize_images(
    images: Any, size: Any, method: Any = 0, align_corners: bool = False, preserve_aspect_ratio: bool = False
) -> Array:
    """Resizes images as TensorFlow 1 does. An image that already has the size keeps its dtype."""
    given, name = images_of(images), _METHODS.get(method, method)
    if name not in _METHODS.values():
        raise ValueError(f"TensorFlow 1 has no method {method!r}. Use tf.compat.v2.image.resize.")
    target = size_for(given, size, preserve_aspect_ratio)
    return given if target == given.shape[-3:-1] else _resize(given, target, name, align_corners)


resize = resize_images
