"""Decoders and encoders. As in TensorFlow, the content decides the format, whichever decoder is called."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from feedline.image import codecs
from feedline.image.source import check_pixel_limit
from feedline.tf._core import Array, array, as_dtype, op
from feedline.tf._ops.common import each, ints, strings_of
from feedline.tf._ops.shaping import window
from feedline.tf.image._colour import converted

_JPEG, _PNG, _GIF = b"\xff\xd8\xff", b"\x89PNG", b"GIF8"
_UINT8 = np.dtype(np.uint8)
# These are the offsets of the bit depth and the colour type in a PNG, and each type's channels. Type 3 is a palette.
_DEPTH, _COLOUR_TYPE, _PNG_CHANNELS = 24, 25, {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_GREY_WEIGHTS = 9797, 19234, 3737  # libpng's, out of 2**15.


def _bytes(contents: Any) -> bytes:
    found = strings_of(contents)
    if found.ndim:
        raise ValueError(f"A decoder takes one string, not {found.shape}. Decode before batch(), or use tf.map_fn.")
    data: bytes = found.item()
    return data


def _opened(data: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data))


def _decoded(data: bytes, channels: int, deep: bool = False) -> Array:
    if data.startswith(_PNG):
        return _png(data, channels, deep)
    if not channels and data.startswith((_JPEG, _GIF)):  # CMYK and palettes become RGB.
        channels = 1 if data.startswith(_JPEG) and codecs.shape(data)[2] == 1 else 3
    return codecs.decode(data, channels)


def _png(data: bytes, channels: int, deep: bool) -> Array:
    if channels not in (0, 1, 3, 4):
        raise ValueError(f"channels is 0, 1, 3 or 4, not {channels}.")
    codecs.shape(data)  # Checks the header.
    stored = _PNG_CHANNELS[data[_COLOUR_TYPE]]
    if not channels:
        channels = 4 if data[_COLOUR_TYPE] == 3 and "transparency" in _opened(data).info else stored
    pixels = codecs.decode(data, 4 if channels % 2 == 0 else 3 if stored > 2 else channels)
    if deep:
        low = _low_bytes(data, pixels) if data[_DEPTH] == 16 else pixels
        pixels = pixels.astype(np.uint16) << 8 | low
    if channels == 1 and stored > 2:
        grey: Array = (pixels @ np.array(_GREY_WEIGHTS, np.uint32) >> 15).astype(pixels.dtype)[..., None]
        return grey
    return pixels[..., ::3].copy() if channels == 2 else pixels


def _low_bytes(data: bytes, high: Array) -> Array:
    """Returns the low bytes of a 16-bit PNG, with the channels of `high`.

    Pillow keeps only the high bytes of colours.
    """
    image, low = _opened(data), np.full_like(high, 255)
    if data[_COLOUR_TYPE] == 0:
        low[..., :3] = np.asarray(image).astype(np.uint8)[..., None]
        return low
    # Read as little-endian, each value gives its other byte. Grey with alpha is read as four plain bytes.
    grey = data[_COLOUR_TYPE] == 4
    image.tile = [tile._replace(args="RGBA" if grey else f"{image.mode};16L") for tile in image.tile]
    read = np.asarray(image)[..., [1, 1, 1, 3] if grey else slice(None)]
    low[..., : read.shape[2]] = read[..., : low.shape[2]]
    return low


def _reduced(data: bytes, channels: int, ratio: int) -> Array:
    if ratio not in (1, 2, 4, 8):
        raise ValueError(f"ratio is 1, 2, 4 or 8, not {ratio}.")
    whole = _decoded(data, channels)  # Also refuses a damaged file, which Pillow would paint grey.
    if ratio == 1 or not data.startswith(_JPEG):
        return whole
    image, mode = _opened(data), "L" if whole.shape[2] == 1 else "RGB"
    image.draft(mode, (max(image.width // ratio, 1), max(image.height // ratio, 1)))
    return np.atleast_3d(np.array(image.convert(mode)))


@op
def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Array:
    return _reduced(_bytes(contents), channels, ratio)


@op
def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Array:
    data, (y, x, height, width) = _bytes(contents), ints(crop_window)
    if ratio == 1 and channels and data.startswith(_JPEG):
        return codecs.decode_and_crop(data, (y, x, height, width), channels)
    return window(_reduced(data, channels, ratio), [y, x, 0], [height, width, -1])


@op
def extract_jpeg_shape(contents: Any, output_type: Any = "int32") -> Array:
    return np.array(codecs.shape(_bytes(contents)), as_dtype(output_type).dtype)


@op
def is_jpeg(contents: Any) -> Array:
    return each(lambda data: data.startswith(_JPEG), strings_of(contents), bool)


@op
def decode_png(contents: Any, channels: int = 0, dtype: Any = "uint8") -> Any:
    return decode_image(contents, channels, dtype, expand_animations=False)


@op
def decode_bmp(contents: Any, channels: int = 0) -> Array:
    return _decoded(_bytes(contents), channels)


def _frames(data: bytes) -> Array:
    from PIL import ImageSequence

    frames = [codecs.decode(data)]
    for frame in ImageSequence.Iterator(_opened(data)):
        if frame.tell():
            check_pixel_limit(data, frame.height * (len(frames) + 1), frame.width)
            frames.append(np.asarray(frame.convert("RGB")))
    return np.stack(frames)


@op
def decode_gif(contents: Any) -> Array:
    return _frames(_bytes(contents))


@op
def decode_image(
    contents: Any, channels: int | None = None, dtype: Any = "uint8", expand_animations: bool = True
) -> Array:
    data, target = _bytes(contents), as_dtype(dtype).dtype
    if expand_animations and data.startswith(_GIF):
        return converted(_frames(data), target)
    is_deep = target == np.uint16 or (target != _UINT8 and data[_DEPTH : _DEPTH + 1] == b"\x10")
    return converted(_decoded(data, channels or 0, is_deep), target)


@op
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> bytes:
    return codecs.encode_jpeg(array(image), quality, chroma_downsampling=chroma_downsampling, progressive=progressive)


@op
def encode_png(image: Any, compression: int = -1) -> Any:
    pixels = array(image)
    if pixels.ndim > 3:
        return np.array([array(encode_png(one))[()] for one in pixels], object)
    if pixels.dtype == np.uint16 and pixels.shape[2:] == (1,):
        from feedline.image.pillow import encode

        return encode(pixels, "PNG")
    return codecs.encode_png(pixels)


@op
def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "") -> Array:
    given = array(image)
    data = codecs.encode_jpeg(converted(given, _UINT8, saturate=True), int(jpeg_quality))
    return converted(codecs.decode(data, given.shape[-1]), given.dtype, saturate=True)
