"""Random flips, crops and colour jitter. Each has a stateless twin, which draws from its `seed` alone."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.keys import mix
from feedline.functions.keyed import drawing
from feedline.image.source import Box
from feedline.tf._core import Array, array, op
from feedline.tf._ops.common import ints, named
from feedline.tf._ops.draws import below, between, fresh_key, stateless_key
from feedline.tf._ops.shaping import window
from feedline.tf.image import _codecs, _colour
from feedline.tf.image._geometry import images_of, mirrored

Function = Callable[..., Any]
KeyOf = Callable[[Any], int]


def _twins(name: str, function: Function) -> tuple[Function, Function]:
    """Makes the stateful and the stateless form of an operation.

    `function`'s first argument turns a seed into a key.
    """

    def twin(name: str, key_of: KeyOf) -> Function:
        def operation(*arguments: Any, **keywords: Any) -> Any:
            return function(key_of, *arguments, **keywords)

        vars(operation)["__signature__"] = inspect.Signature(list(inspect.signature(function).parameters.values())[1:])
        return named(op(operation), name, __name__)

    return drawing(twin(name, fresh_key)), twin(f"stateless_{name}", stateless_key)


def _flipped(key: int, images: Array, flip: Callable[[Array], Array]) -> Array:
    """Flips an image with a chance of one half. Each image of a batch has its own draw."""
    if images.ndim == 3:
        return flip(images) if below(key, 2) else images
    return np.stack([_flipped(mix(key, n), image, flip) for n, image in enumerate(images)]) if len(images) else images


def _flip_left_right(key_of: KeyOf, image: Any, seed: Any = None) -> Array:
    return _flipped(key_of(seed), images_of(image), mirrored)


def _flip_up_down(key_of: KeyOf, image: Any, seed: Any = None) -> Array:
    return _flipped(key_of(seed), images_of(image), np.flipud)


def _crop(key_of: KeyOf, value: Any, size: Any, seed: Any = None) -> Array:
    values, lengths, key = array(value), ints(size), key_of(seed)
    spare = (max(have - wanted, 0) for have, wanted in zip(values.shape, lengths))
    return window(values, [below(mix(key, axis), room + 1) for axis, room in enumerate(spare)], lengths)


def _delta(key: int, max_delta: Any, most: float) -> float:
    if not 0 <= float(max_delta) <= most:
        raise ValueError(f"max_delta runs from 0 to {most}, and is not {max_delta}.")
    return between(key, -max_delta, max_delta)


def _factor(key: int, lower: Any, upper: Any) -> float:
    if not 0 <= float(lower) < float(upper):
        raise ValueError(f"The lower bound is 0 or more, and below the upper. They are {lower} and {upper}.")
    return between(key, lower, upper)


def _brightness(key_of: KeyOf, image: Any, max_delta: Any, seed: Any = None) -> Any:
    return _colour.adjust_brightness(image, _delta(key_of(seed), max_delta, math.inf))


def _hue(key_of: KeyOf, image: Any, max_delta: Any, seed: Any = None) -> Any:
    return _colour.adjust_hue(image, _delta(key_of(seed), max_delta, 0.5))


def _contrast(key_of: KeyOf, image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    return _colour.adjust_contrast(image, _factor(key_of(seed), lower, upper))


def _saturation(key_of: KeyOf, image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    return _colour.adjust_saturation(image, _factor(key_of(seed), lower, upper))


def _jpeg_quality(key_of: KeyOf, image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, seed: Any = None) -> Any:
    return _codecs.adjust_jpeg_quality(image, _factor(key_of(seed), min_jpeg_quality, max_jpeg_quality))


class SampleDistortedBoundingBoxV2(NamedTuple):
    begin: Any
    size: Any
    bboxes: Any


def _attempt(key: int, rows: int, columns: int, ratios: Any, shares: Any) -> Box | None:
    """Draws one crop, or returns `None` if it does not fit.

    The aspect ratio is drawn uniformly, and then the height among those whose area is in range.
    """
    ratio = between(key, *ratios)
    least, most = (float(share) * rows * columns for share in shares)
    tallest = min(round(math.sqrt(most / ratio)), int((columns + 0.4999) / ratio), rows)
    shortest = min(round(math.sqrt(least / ratio)), tallest)
    height = shortest + below(mix(key, 0), tallest - shortest + 1)
    height += height * round(height * ratio) < least
    height -= height * round(height * ratio) > most
    width = round(height * ratio)
    if not (least <= height * width <= most and 0 < height <= rows and 0 < width <= columns):
        return None
    return below(mix(key, 1), rows - height), below(mix(key, 2), columns - width), height, width


def _covers(box: Box, corners: list[int], share: float) -> bool:
    (y, x, height, width), (top, left, bottom, right) = box, corners
    shared = max(min(y + height, bottom) - max(y, top), 0) * max(min(x + width, right) - max(x, left), 0)
    area = (bottom - top) * (right - left)
    return area >= 1 and shared >= share * area


def _distorted_box(
    key_of: KeyOf,
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
) -> SampleDistortedBoundingBoxV2:
    """Draws a crop that covers enough of one of the boxes. If no attempt does, the crop is the whole image."""
    key = key_of(None if isinstance(seed, int) and not seed else seed)
    sizes, boxes = array(image_size), array(bounding_boxes, "float32")
    ratios, shares = aspect_ratio_range or (0.75, 1.33), area_range or (0.05, 1)
    if sizes.shape != (3,) or boxes.ndim != 3 or boxes.shape[2] != 4:
        raise ValueError(f"image_size has 3 numbers and boxes are batch x n x 4, not {sizes.shape} and {boxes.shape}.")
    if not (min(ratios) > 0 and 0 < min(shares) <= max(shares) <= 1 and all(0 <= at <= 1 for at in boxes.flat)):
        raise ValueError("Aspect ratios are above 0, areas are above 0 and at most 1, and boxes lie from 0 to 1.")
    if not (boxes.size or use_image_if_no_bounding_boxes):
        raise ValueError("There are no bounding boxes. Pass use_image_if_no_bounding_boxes=True.")
    rows, columns, _ = sizes.tolist()
    scale = np.array([rows, columns] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * scale).astype(int).tolist() or [[0, 0, rows, columns]]
    tried = (_attempt(mix(key, number), rows, columns, ratios, shares) for number in range(max_attempts or 100))
    fitting = (box for box in tried if box and any(_covers(box, one, float(min_object_covered)) for one in objects))
    y, x, height, width = next(fitting, (0, 0, rows, columns))
    return SampleDistortedBoundingBoxV2(
        np.array([y, x, 0], sizes.dtype),
        np.array([height, width, -1], sizes.dtype),
        np.array([[[y, x, y + height, x + width]]], np.float32) / scale,
    )


random_flip_left_right, stateless_random_flip_left_right = _twins("random_flip_left_right", _flip_left_right)
random_flip_up_down, stateless_random_flip_up_down = _twins("random_flip_up_down", _flip_up_down)
random_crop, stateless_random_crop = _twins("random_crop", _crop)
random_brightness, stateless_random_brightness = _twins("random_brightness", _brightness)
random_contrast, stateless_random_contrast = _twins("random_contrast", _contrast)
random_hue, stateless_random_hue = _twins("random_hue", _hue)
random_saturation, stateless_random_saturation = _twins("random_saturation", _saturation)
random_jpeg_quality, stateless_random_jpeg_quality = _twins("random_jpeg_quality", _jpeg_quality)
sample_distorted_bounding_box, stateless_sample_distorted_bounding_box = _twins(
    "sample_distorted_bounding_box", _distorted_box
)
