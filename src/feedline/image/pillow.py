"""The formats that Pillow decodes: PNG, WebP, GIF, BMP, CMYK JPEG, and every JPEG if libjpeg-turbo is not linked."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from feedline import _image
from feedline.failures import is_skippable
from feedline.image.source import Array, Box, Pixels, Size, check_pixel_limit, dct_reduction, undecodable

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, Image.DecompressionBombError)
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


class PillowImage:
    """An encoded image that is decoded whole. `channels` is the number of channels in the file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with self._errors():
            self._header = _open(data)
        self.size: Size = self._header.height, self._header.width
        self.channels = len(self._header.getbands())
        self._is_jpeg = isinstance(self._header, JpegImagePlugin.JpegImageFile)
        self.may_be_mask = self.channels == 1 and not self._is_jpeg
        self.loses_labels = self._header.mode.startswith(("P", "I"))
        check_pixel_limit(data, *self.size)

    def crop(self, box: Box, channels: int = 3) -> Array:
        return self._decode(channels, 1).crop(box)

    def resize(self, box: Box, size: Size, method: _image.Method, antialias: bool, mirror: bool = False) -> Array:
        reduction = dct_reduction(box, size, method) if self._is_jpeg else 1
        return self._decode(3, reduction).resize(box, size, method, antialias, mirror, reduction)

    def orientation(self) -> object:
        with self._errors():
            return self._header.getexif().get(ExifTags.Base.Orientation)

    def _decode(self, channels: int, reduction: int) -> Pixels:
        with self._errors():
            if self._header.format == "PNG":
                _open(self._data).verify()  # Decoding alone skips the checksums.
                if not channels and (wide := _sixteen_bits(self._data)) is not None:
                    return Pixels(wide)
            image = _open(self._without_end_marker() if self._is_jpeg else self._data)
            image.draft(_MODES.get(channels), (image.width // reduction, image.height // reduction))
            return Pixels(np.atleast_3d(np.asarray(_converted(image, channels))))

    def _without_end_marker(self) -> bytes:
        """Returns the JPEG without its end marker, so that a truncated scan raises an error.

        Pillow paints the rest grey when a scan meets the end marker early, but raises when it runs out of data.
        """
        data = self._data
        scan = data.rfind(_START_OF_SCAN)
        end = data.find(_END_OF_IMAGE, scan)
        one_scan = not self._header.info.get("progressive") and data[scan + 4 : scan + 5] == bytes([self.channels])
        return data[:end] + bytes(8) if one_scan and end > 0 else data  # The decoder reads up to 8 bytes ahead.

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError:
            raise undecodable(self._data, "it has no whole JPEG, PNG, WebP, GIF or BMP header") from None
        except _FAILURES as error:
            if str(error).startswith("out of memory"):  # Pillow's decoders report this as an OSError.
                raise MemoryError(f"Pillow: {error}") from None
            if not is_skippable(error):
                raise
            raise undecodable(self._data, error) from error


def _open(data: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _sixteen_bits(png: bytes) -> Array | None:
    """Decodes a 16-bit PNG at full depth, or returns `None` for other depths.

    Pillow keeps only the high bytes of colour values. Decoding again as little-endian gives the low bytes.
    """
    image = _open(png)
    codec, extents, offset, stored = image.tile[0]
    if ";16" not in str(stored):
        return None
    if image.mode.startswith("I"):
        return np.atleast_3d(np.asarray(image).astype(np.uint16))
    high, again = np.asarray(image).astype(np.uint16), _open(png)
    # Grey with alpha opens as RGBA, and its four bytes can be read as that.
    mode, channels = ("RGBA", [1, 1, 1, 3]) if stored == "LA;16B" else (f"{image.mode};16L", slice(None))
    again.tile = [ImageFile._Tile(codec, extents, offset, mode)]
    whole: Array = high << 8 | np.asarray(again)[..., channels]
    return whole


def _converted(image: Image.Image, channels: int) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip. Pillow scales 16-bit colour itself.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "1":
        image = image.convert("L")
    elif channels and image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns on any other way out of a palette with alpha.
    mode = _MODES.get(channels, image.mode)
    return image if mode == image.mode else image.convert(mode)


def encode(array: Array, file_format: str, **options: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(array[..., 0] if array.shape[2] == 1 else array).save(file, file_format, **options)
    return file.getvalue()
