"""What a feature's values are, and how JSON spells them."""

from __future__ import annotations

import base64
from typing import Any, NamedTuple

import numpy as np

from feedline import image
from feedline.elements.ragged import Array

# JSON has no bytes, so those that are not UTF-8 are an object with this one key.
BASE64_KEY = "b64"
_IMAGE_MARKS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG\r\n\x1a\n": "PNG", b"GIF8": "GIF", b"RIFF": "WebP", b"BM": "BMP"}


class Picture(NamedTuple):
    format: str
    height: int
    width: int
    channels: int


def as_picture(value: bytes) -> Picture | None:
    """What the header says, if these bytes are an encoded image."""
    name = next((name for mark, name in _IMAGE_MARKS.items() if value.startswith(mark)), None)
    try:
        return Picture(name, *image.shape(value)) if name else None
    except image.ImageError:
        return None


def as_text(value: bytes) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None


def as_base64(value: bytes) -> dict[str, str]:
    return {BASE64_KEY: base64.b64encode(value).decode()}


def json_values(values: Array) -> list[Any]:
    """Values that read back as the same feature. A float has as few digits as that allows."""
    if values.dtype == object:
        return [as_base64(value) if (text := as_text(value)) is None else text for value in values]
    if values.dtype == np.float32:
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
            short = values.astype(str).astype(np.float64)
            values = np.where(short.astype(np.float32) == values, short, values)
    listed: list[Any] = values.tolist()
    return listed
