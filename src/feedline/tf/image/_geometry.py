"""Resizing, cropping, padding and flipping, for an image or a batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.image.floats import KERNELS, resample
from feedline.image.geometry import as_size
from feedline.image.source import Pixels, Size
from feedline.tf._core import Array, array, op
from feedline.tf._ops.common import indices_of, ints
from feedline.tf._ops.shaping import padded, window

# Sizes and positions are worked out in float32, so that they round as TensorFlow's do.
_F32 = np.float32


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = "lanczos3", "lanczos5", "gaussian", "mitchellcubic"


def images_of(value: Any) -> Array:
    found = array(value)
    if found.ndim not in (3, 4) or 0 in found.shape[-3:] or found.dtype.hasobject:
        raise ValueError(
            f"An image is numbers in [batch x] height x width x channels, not of shape {found.shape}. "
            "Decode it first, and give a grey image its channel with image[..., tf.newaxis]."
        )
    return found


def _nearest(inputs: int, outputs: int, grid: str) -> Array:
    less = grid == "corners" and outputs > 1
    places = (np.arange(outputs, dtype=_F32) + _F32(0.5 * (grid == "edges"))) * (
        _F32(inputs - less) / _F32(outputs - less)
    )
    return np.minimum((places + _F32(0.5 * less)).astype(np.intp), inputs - 1)


def resized(images: Array, size: Size, method: str, antialias: bool, grid: str = "edges") -> Array:
    if method == "nearest":
        return images.take(_nearest(images.shape[-3], size[0], grid), -3).take(
            _nearest(images.shape[-2], size[1], grid), -2
        )
    if method not in KERNELS:
        raise ValueError(f"method is 'nearest' or one of {list(KERNELS)}, not {method!r}.")
    return resample(images, size, method, bool(antialias), grid)


@op
def resize(
    images: Any, size: Any, method: str = "bilinear", preserve_aspect_ratio: bool = False, antialias: bool = False
) -> Array:
    """Resizes images to `size`. The result is float32, except that the method "nearest" keeps the dtype."""
    given = images_of(images)
    return resized(given, size_for(given, size, preserve_aspect_ratio), method, antialias)


def size_for(images: Array, size: Any, preserve_aspect_ratio: bool = False) -> Size:
    target = as_size(ints(size))  # type: ignore[arg-type]
    if not preserve_aspect_ratio:
        return target
    sides = np.array(images.shape[-3:-1], _F32)
    return as_size(np.rint(sides * (np.array(target, _F32) / sides).min()).astype(int).tolist())


def _framed(images: Array, top: int, left: int, height: int, width: int) -> Array:
    widths = [[top, height - top - images.shape[-3]], [left, width - left - images.shape[-2]]]
    if min(map(min, widths)) < 0:
        raise ValueError(f"An image of {images.shape[-3:-1]} at {top, left} does not fit in {height, width}.")
    return padded(images, [[0, 0]] * (images.ndim - 3) + widths + [[0, 0]], np.zeros((), images.dtype))


def _cropped(images: Array, top: int, left: int, height: int, width: int) -> Array:
    batch = images.ndim - 3
    return window(images, [*[0] * batch, top, left, 0], [*[-1] * batch, *as_size((height, width)), -1])


@op
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Array:
    return _framed(images_of(image), *ints([offset_height, offset_width, target_height, target_width]))


@op
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Array:
    return _cropped(images_of(image), *ints([offset_height, offset_width, target_height, target_width]))


@op
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Array:
    images, (height, width) = images_of(image), as_size((target_height, target_width))
    rows, columns = images.shape[-3:-1]
    kept_rows, kept_columns = min(rows, height), min(columns, width)
    kept = _cropped(images, (rows - kept_rows) // 2, (columns - kept_columns) // 2, kept_rows, kept_columns)
    if (kept_rows, kept_columns) == (height, width):
        return kept
    return _framed(kept, (height - kept_rows) // 2, (width - kept_columns) // 2, height, width)


@op
def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Array:
    images, size = images_of(image), as_size((target_height, target_width))
    sides, target = np.array(images.shape[-3:-1], _F32), np.array(size, _F32)
    fitted = sides / (sides / target).max()
    top, left = np.maximum((target - fitted) // 2, 0).astype(int).tolist()
    return _framed(resized(images, as_size(fitted.astype(int).tolist()), method, antialias), top, left, *size)


@op
def central_crop(image: Any, central_fraction: Any) -> Array:
    images, share = images_of(image), float(central_fraction)
    if not 0 < share <= 1:
        raise ValueError(f"central_fraction is above 0 and at most 1, not {share}.")
    rows, columns = images.shape[-3:-1]
    top, left = int((rows - rows * share) / 2), int((columns - columns * share) / 2)
    return _cropped(images, top, left, rows - 2 * top, columns - 2 * left)


def _samples(start: Any, end: Any, inputs: int, outputs: int) -> Array:
    last = _F32(inputs - 1)
    if outputs == 1:
        return np.array([(start + end) * last / 2], _F32)
    places: Array = start * last + np.arange(outputs, dtype=_F32) * ((end - start) * last / _F32(outputs - 1))
    return places


@op
def crop_and_resize(
    image: Any, boxes: Any, box_indices: Any, crop_size: Any, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Array:
    images, corners, numbers = images_of(image), array(boxes, "float32"), indices_of(box_indices)
    if images.ndim != 4 or corners.shape != (len(numbers), 4) or (numbers < 0).any():
        raise ValueError("crop_and_resize takes a batch of images, boxes of n x 4, and the numbers of n images.")
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"method is 'bilinear' or 'nearest', not {method!r}.")
    size = size_for(images, crop_size)
    out = np.empty((len(numbers), *size, images.shape[3]), _F32)
    for into, box, number in zip(out, corners, numbers):
        values, outside = images[number], []
        for axis in 1, 0:
            last = values.shape[axis] - 1
            places = _samples(box[axis], box[axis + 2], last + 1, size[axis])
            outside.append((places < 0) | (places > last))
            places = np.floor(places + 0.5) if method == "nearest" else places
            lower, upper = (
                values.take(end(places).astype(int), axis, mode="clip").astype(_F32) for end in (np.floor, np.ceil)
            )
            values = lower + (upper - lower) * (places % 1).reshape(-1, *[1] * (2 - axis))
        into[...] = values
        into[:, outside[0]] = into[outside[1]] = extrapolation_value
    return out


def mirrored(images: Array) -> Array:
    """Flips images from left to right. It copies, as NumPy is several times slower on a view with reversed pixels."""
    rows = images.reshape(-1, *images.shape[-2:])
    if len(rows) <= 4:  # With so few rows, `Pixels` would mistake the array for channels-first.
        return np.flip(images, -2)
    return Pixels(rows).crop((0, 0, len(rows), rows.shape[1]), mirror=True).reshape(images.shape)


@op
def flip_left_right(image: Any) -> Array:
    return mirrored(images_of(image))


@op
def flip_up_down(image: Any) -> Array:
    return np.flip(images_of(image), -3)


@op
def rot90(image: Any, k: Any = 1) -> Array:
    return np.rot90(images_of(image), int(k), (-3, -2))


@op
def transpose(image: Any) -> Array:
    return images_of(image).swapaxes(-3, -2)
