"""`tf.compat.v1.image`. Its resizing measures from the corners of pixels, where TensorFlow 2 uses their centres."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.tf import image as newer
from feedline.tf._core import Array, array, missing, op
from feedline.tf.image import *  # noqa: F403

__all__ = ["resize_bilinear", "resize_image_with_crop_or_pad", "resize_images", "resize_nearest_neighbor"]
__all__ += [name for name in newer.__all__ if not name.startswith(("resize_with_pad", "stateless_"))]
__getattr__ = missing(__name__, "tf.compat.v2.image, or NumPy, Pillow, albumentations or torchvision")

resize_image_with_crop_or_pad = newer.resize_with_crop_or_pad


class ResizeMethod:  # type: ignore[no-redef]
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _places(inputs: int, outputs: int, align_corners: bool) -> Array:
    aligned = int(align_corners and outputs > 1)
    return np.arange(outputs, dtype=np.float32) * (np.float32(inputs - aligned) / np.float32(outputs - aligned))


@op
def resize_bilinear(images: Any, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False) -> Any:
    if half_pixel_centers:
        return newer.resize(images, size)
    result = array(images)
    for axis, outputs in zip((-3, -2), array(size).tolist(), strict=True):
        places = _places(result.shape[axis], outputs, align_corners)
        low, high = (
            result.take(places.astype(np.intp) + step, axis, mode="clip").astype(np.float32, copy=False)
            for step in (0, 1)
        )
        result = low + (high - low) * (places % 1).reshape(-1, *[1] * (-1 - axis))
    return result


@op
def resize_nearest_neighbor(
    images: Any, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False
) -> Any:
    if half_pixel_centers:
        return newer.resize(images, size, "nearest")
    result = array(images)
    for axis, outputs in zip((-3, -2), array(size).tolist(), strict=True):
        places = _places(result.shape[axis], outputs, align_corners) + 0.5 * align_corners
        result = result.take(places.astype(np.intp), axis, mode="clip")
    return result


@op
def resize_images(images: Any, size: Any, method: Any = ResizeMethod.BILINEAR, align_corners: bool = False) -> Any:
    """An image that has the size already keeps its dtype."""
    if list(array(images).shape[-3:-1]) == array(size).tolist():
        return array(images)
    if method in (0, "bilinear"):
        return resize_bilinear(images, size, align_corners)
    if method in (1, "nearest"):
        return resize_nearest_neighbor(images, size, align_corners)
    if method in (3, "area") and not align_corners:
        return newer.resize(images, size, "area")
    raise ValueError(f"TensorFlow 1's resizing is not offered for method {method!r}. Use tf.compat.v2.image.resize.")


resize = resize_images
