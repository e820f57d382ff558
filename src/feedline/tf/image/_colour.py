"""Dtypes, colour spaces and colour adjustments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tf._core import Array, array, as_dtype, op
from feedline.tf._ops.common import floats_of
from feedline.tf._ops.making import recast, saturated

_F32 = np.dtype(np.float32)
_LUMA = np.array([0.2989, 0.5870, 0.1140], np.float32)


def converted(image: Array, target: np.dtype[Any], saturate: bool = False) -> Array:
    """Converts an image's dtype and rescales it. Floats run from 0 to 1, and integers from 0 to their maximum."""
    ours, theirs = as_dtype(image.dtype), as_dtype(target)
    if not all(each.is_integer or each.is_floating for each in (ours, theirs)):
        raise TypeError(f"An image has integers or floats, so {ours!r} cannot become {theirs!r}.")
    if ours is theirs or (ours.is_floating and theirs.is_floating):
        return image.astype(target, copy=False)
    if theirs.is_floating:
        out = image.astype(target)
        out *= target.type(1 / ours.max)
        return out
    if ours.is_floating:
        image = image * image.dtype.type(theirs.max + 0.5)
    elif ours.max > theirs.max:
        image = image // image.dtype.type((ours.max + 1) // (theirs.max + 1))
    out = saturated(image, target) if saturate else recast(image, target)
    if ours.is_integer and ours.max < theirs.max:
        out *= target.type((theirs.max + 1) // (ours.max + 1))
    return out


@op
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False) -> Array:
    return converted(array(image), as_dtype(dtype).dtype, saturate)


def _in_floats(image: Any, change: Callable[[Array], Array]) -> Array:
    given = array(image)
    return converted(change(converted(given, _F32)), given.dtype, saturate=True)


def _with_channels(image: Array, count: int) -> Array:
    if image.shape[-1:] != (count,):
        raise ValueError(f"The last axis must hold {count} channels, but the shape is {image.shape}.")
    return image


def _planes(image: Array) -> Array:
    """Copies an image to channels-first order, since NumPy is far faster along a plane than across three channels."""
    return np.moveaxis(_with_channels(image, 3), -1, 0).copy()


@op
def rgb_to_grayscale(images: Any) -> Array:
    def weigh(image: Array) -> Array:
        red, green, blue = np.moveaxis(_with_channels(image, 3), -1, 0)
        return np.asarray(red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2])[..., None]

    return _in_floats(images, weigh)


@op
def grayscale_to_rgb(images: Any) -> Array:
    return np.concatenate([_with_channels(array(images), 1)] * 3, -1)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _hue(planes: Array) -> tuple[Array, Array, Array]:
    """The hue in sixths of a turn, from -1 to 5, with the greatest channel and its lead over the least."""
    red, green, blue = planes
    high = planes.max(0)
    spread = high - planes.min(0)
    turned = np.where(green == high, blue - red + 2 * spread, red - green + 4 * spread)
    return _ratio(np.where(red == high, green - blue, turned), spread), high, spread


def _rgb(sixths: Array, high: Array, spread: Array) -> Array:
    sixths = sixths - 6 * np.floor(sixths / 6)
    lacks = 2 - np.abs(sixths - 3), np.abs(sixths - 2) - 1, np.abs(sixths - 4) - 1
    return np.stack([high - spread * lack.clip(0, 1) for lack in lacks], -1)


@op
def rgb_to_hsv(images: Any) -> Array:
    sixths, high, spread = _hue(_planes(floats_of(images)))
    return np.stack([sixths / 6 + (sixths < 0), _ratio(spread, high), high], -1)


@op
def hsv_to_rgb(images: Any) -> Array:
    hue, saturation, value = _planes(floats_of(images))
    return _rgb(hue * 6, value, value * saturation)


@op
def adjust_brightness(image: Any, delta: Any) -> Array:
    return _in_floats(image, lambda values: values + np.asarray(delta, _F32))


def _spatial(image: Array) -> Array:
    if image.ndim < 3:
        raise ValueError(f"An image ends in height x width x channels, but the shape is {image.shape}.")
    return image


@op
def adjust_contrast(images: Any, contrast_factor: Any) -> Array:
    def stretch(values: Array) -> Array:
        columns = _spatial(values).mean(-3, keepdims=True)
        means = np.repeat(columns.mean(-2, np.float64, keepdims=True).astype(_F32), values.shape[-2], -2)
        out: Array = values - means
        out *= float(contrast_factor)
        out += means
        return out

    return _in_floats(images, stretch)


@op
def adjust_saturation(image: Any, saturation_factor: Any) -> Array:
    def saturate(values: Array) -> Array:
        planes = _planes(values)
        high = planes.max(0)
        # Saturation is at most 1, which it reaches when the least channel reaches 0.
        factor = _ratio(high, high - planes.min(0)).clip(0, max(float(saturation_factor), 0))
        return np.stack([high - (high - plane) * factor for plane in planes], -1)

    return _in_floats(image, saturate)


@op
def adjust_hue(image: Any, delta: Any) -> Array:
    def turn(values: Array) -> Array:
        sixths, high, spread = _hue(_planes(values))
        return _rgb(sixths + 6 * float(delta), high, spread)

    return _in_floats(image, turn)


@op
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Array:
    if float(gamma) < 0:
        raise ValueError(f"gamma is 0 or more, not {gamma}.")
    return _in_floats(image, lambda values: float(gain) * values ** float(gamma))


@op
def per_image_standardization(image: Any) -> Array:
    out, axes = _spatial(array(image)).astype(_F32, order="C"), (-3, -2, -1)
    out -= out.mean(axes, keepdims=True)
    floor = 1 / float(np.prod(out.shape[-3:])) ** 0.5
    out /= np.maximum(np.sqrt(np.square(out).mean(axes, keepdims=True)), floor)
    return out
