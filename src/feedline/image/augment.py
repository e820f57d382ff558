"""Random crops and flips. Given a tuple of images, such as `(image, mask)`, each applies one draw to them all.

Every draw is one `rng.random()`: it is the Generator's cheapest, and unlike a draw of an array it keeps the GIL.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from feedline.elements.structure import rebuild
from feedline.image.codecs import open_image
from feedline.image.geometry import as_method, as_size, room_for
from feedline.image.source import Array, Box, Decodable, Image, Pixels, Size

Images = Image | tuple[Image, ...]

_ATTEMPTS = 10


def random_crop(image: Images, size: Size | int, rng: np.random.Generator) -> Any:
    """Cuts out a region of a given size, at a random position. Every position is equally likely.

    Args:
        image: An array of height x width x channels or of height x width, or the bytes of an image file. Pass a tuple
            of images of one size, such as `(image, mask)`, to change them all in the same way and get a tuple back.
            Decode a mask first, with `decode(data, channels=0)`.
        size: The `(height, width)` of the region, or one integer for a square. It must fit inside the image.
        rng: The source of random numbers. Use the one that `Dataset.random_map` passes to your function.

    Examples:
        >>> fl.image.random_crop(np.zeros((40, 60, 3), np.uint8), (32, 32), np.random.default_rng(0)).shape
        (32, 32, 3)
    """
    sources = _open_all(image)
    box = _placed(as_size(size), sources[0].size, rng)
    return _like(image, [source.crop(box) for source in sources])


def random_flip(image: Images, rng: np.random.Generator) -> Any:
    """Mirrors an image from left to right, with a chance of one half.

    Args:
        image: An array of height x width x channels or of height x width, or the bytes of an image file. Pass a tuple
            of images of one size, such as `(image, mask)`, to change them all in the same way and get a tuple back.
            Decode a mask first, with `decode(data, channels=0)`.
        rng: The source of random numbers. Use the one that `Dataset.random_map` passes to your function.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> [fl.image.random_flip(np.array([[1, 2, 3]], np.uint8), rng).tolist() for _ in range(2)]
        [[[1, 2, 3]], [[3, 2, 1]]]
    """
    sources = list(map(_decoded, _open_all(image)))
    mirror = rng.random() < 0.5
    return _like(image, [source.crop((0, 0, *source.size), mirror) for source in sources])


def random_resized_crop(
    image: Images,
    size: Size | int,
    rng: np.random.Generator,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    method: str | tuple[str, ...] | None = None,
    antialias: bool = True,
    flip: bool = False,
) -> Any:
    """Cuts out a region of random size and shape and resizes it, as is usual for training on ImageNet.

    Pass a JPEG's bytes without decoding them first: only the region is then decoded, which is faster. If ten random
    regions in a row do not fit the image, it takes the largest central one that `ratio` allows.

    Args:
        image: An array of height x width x channels or of height x width, or the bytes of an image file. Pass a tuple
            of images of one size, such as `(image, mask)`, to change them all in the same way and get a tuple back.
            Decode a mask first, with `decode(data, channels=0)`.
        size: The `(height, width)` of the result, or one integer for a square.
        rng: The source of random numbers. Use the one that `Dataset.random_map` passes to your function.
        scale: The least and the most of the image's area that the region covers. The share is drawn uniformly.
        ratio: The least and the most for the region's width divided by its height. Its logarithm is drawn uniformly.
        method: `"bilinear"`, `"bicubic"` or `"nearest"`, or a tuple with one for each image. By default it is
            `"bilinear"`, but `"nearest"` for a mask, which is an image with one channel in a tuple. If all in the tuple
            have one channel, the first is taken for a grey image and not a mask.
        antialias: Whether to smooth the image when shrinking it, as for `resize`.
        flip: Whether to also mirror the result half of the time. It gives the same as calling `random_flip` afterwards,
            and saves a copy.

    Examples:
        >>> image, mask = np.zeros((40, 60, 3), np.uint8), np.zeros((40, 60), np.int32)
        >>> rng = np.random.default_rng(0)
        >>> image, mask = fl.image.random_resized_crop((image, mask), (8, 8), rng)
        >>> image.shape, mask.shape
        ((8, 8, 3), (8, 8))
    """
    sources, size = _open_all(image), as_size(size)
    methods = (method,) * len(sources) if isinstance(method, str) else method or _default_methods(sources)
    if len(methods) != len(sources):
        raise ValueError(f"Got {len(methods)} methods for {len(sources)} images. Give one in all, or one for each.")
    box = draw_box(sources[0].size, scale, ratio, rng)
    antialias, mirror = bool(antialias), bool(flip) and rng.random() < 0.5
    return _like(
        image, [source.resize(box, size, as_method(name), antialias, mirror) for source, name in zip(sources, methods)]
    )


def _which_are_masks(sources: list[Decodable]) -> list[bool]:
    masks = [len(sources) > 1 and source.may_be_mask for source in sources]
    masks[0] &= not all(masks)  # A grey image comes before its mask.
    return masks


def _default_methods(sources: list[Decodable]) -> tuple[str, ...]:
    return tuple("nearest" if mask else "bilinear" for mask in _which_are_masks(sources))


def draw_box(image: Size, scale: tuple[float, float], ratio: tuple[float, float], rng: np.random.Generator) -> Box:
    if not (0 <= scale[0] <= scale[1] < math.inf and 0 < ratio[0] <= ratio[1] < math.inf):
        raise ValueError(f"scale and ratio are each a positive (least, most), not {scale} and {ratio}.")
    rows, columns = image
    for _ in range(_ATTEMPTS):
        area = rows * columns * (scale[0] + (scale[1] - scale[0]) * rng.random())
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** rng.random()
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return _placed((height, width), image, rng)
    height, width = min(rows, round(columns / ratio[0]) or 1), min(columns, round(rows * ratio[1]) or 1)
    return (rows - height) // 2, (columns - width) // 2, height, width


def _placed(crop: Size, image: Size, rng: np.random.Generator) -> Box:
    spare_rows, spare_columns = room_for(crop, image)
    return int(rng.random() * (spare_rows + 1)), int(rng.random() * (spare_columns + 1)), *crop


def _decoded(source: Decodable) -> Pixels:
    return source if isinstance(source, Pixels) else Pixels(source.crop((0, 0, *source.size)))


def _open_all(images: Images) -> list[Decodable]:
    if not isinstance(images, tuple):
        return [open_image(images)]
    sources = [open_image(image) for image in images]
    sizes = [source.size for source in sources]
    if len(set(sizes)) != 1:
        raise ValueError(f"Images that share a draw need one (height, width), not {sizes}. Resize them first.")
    for number, (source, is_mask) in enumerate(zip(sources, _which_are_masks(sources))):
        if is_mask and source.loses_labels:
            raise ValueError(
                f"Image {number} of the tuple looks like a mask with a palette or 16 bits, whose labels would be lost "
                "in decoding it to RGB. Pass decode(data, channels=0) for a mask, or decode(data) for a picture."
            )
    return sources


def _like(images: Images, results: list[Array]) -> Any:
    return rebuild(images, results) if isinstance(images, tuple) else results[0]
