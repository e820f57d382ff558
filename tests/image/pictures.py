"""Pictures to test with, and Pillow as the oracle."""

import io

import numpy as np
import pytest
from PIL import Image

from feedline import _image

needs_turbo = pytest.mark.skipif(not _image.HAS_JPEG, reason="built without libjpeg-turbo")


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def scene(height, width):
    """Smooth colours that differ everywhere, as in a photograph."""
    return np.array(Image.fromarray(noise(6, 7, 3)).resize((width, height), Image.Resampling.BICUBIC))


def saved(image, file_format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, file_format, **options)
    return file.getvalue()


def pillow_decode(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()
