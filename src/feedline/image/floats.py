"""Resizing to float32."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _image

KERNELS, _GRIDS = dict(_image.Kernel.__members__), dict(_image.Grid.__members__)


def resample(
    images: NDArray[Any], size: tuple[int, int], kernel: str, antialias: bool, grid: str = "edges"
) -> NDArray[np.float32]:
    """Resizes an image of height x width x channels, or a batch of images, to float32."""
    out = np.empty((*images.shape[:-3], *size, images.shape[-1]), np.float32)
    for image, into in zip(images, out) if images.ndim == 4 else [(images, out)]:
        if image.dtype not in (np.uint8, np.float32) or not (image[0].flags.c_contiguous and image.flags.aligned):
            image = np.array(image, np.uint8 if image.dtype == np.uint8 else np.float32, order="C")
        _image.resample(image, into, KERNELS[kernel], antialias, _GRIDS[grid])
    return out
