"""From pixels to a model's input."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.image.codecs import as_array
from feedline.image.source import Image, check_channels_last

_MOST_OVERSHOOT = 4  # Jitter and noise may take a fraction past 1, but not this far.


def normalize(image: Image, mean: ArrayLike, std: ArrayLike, *, channels_first: bool = False) -> NDArray[np.float32]:
    """Returns `(image - mean) / std` as float32, for an image or a batch of images.

    For a uint8 image, give `mean` and `std` either as fractions, as in torchvision, or on the scale from 0 to 255. They
    count as fractions if none is above 1. Images of other dtypes are not scaled, so fractions with a float image that
    runs to 255 are an error.

    Args:
        image: An array of height x width x channels, a batch of those, or the bytes of an image file.
        mean: What to subtract: one number, or one for each channel.
        std: What to divide by: one number, or one for each channel.
        channels_first: Whether to return channels x height x width, as PyTorch models take it.

    Examples:
        >>> image = np.array([[[0], [255]]], np.uint8)
        >>> fl.image.normalize(image, 0.5, 0.5).ravel().tolist()
        [-1.0, 1.0]
        >>> fl.image.normalize(image, 127.5, 127.5).ravel().tolist()
        [-1.0, 1.0]
    """
    array = as_array(image)
    if array.ndim < 3 or array.dtype.kind not in "buif":
        raise ValueError(
            f"normalize takes [batch x] height x width x channels, not {array.dtype} of shape {array.shape}. "
            "Decode images before batch(), and give a grey image its channel with image[..., None]."
        )
    check_channels_last(array.shape)
    *_, width, channels = array.shape
    shift, spread = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    if not (spread > 0).all():
        raise ValueError(f"std must be positive, not {std!r}.")
    if shift.max() <= 1 and spread.max() <= 1:
        if array.dtype == np.uint8:
            shift, spread = shift * np.float32(255), spread * np.float32(255)
        elif (largest := np.fmax.reduce(array, None, initial=0)) > _MOST_OVERSHOOT:  # A NaN would hide it from `max`.
            raise ValueError(
                f"mean and std are fractions, but this {array.dtype} image has values up to {largest:g}, and only "
                "uint8 is scaled. Divide it by 255 first, or give mean and std in grey levels. If they are in its "
                "units already, write (image - mean) / std."
            )
    if channels_first:
        array, shift, spread = np.moveaxis(array, -1, -3), shift[:, None, None], spread[:, None, None]
    else:  # Tiling the statistics lets NumPy's inner loop run along a whole row, and not just three channels.
        shift, spread = np.tile(shift, (width, 1)), np.tile(spread, (width, 1))
    out: NDArray[np.float32] = array.astype(np.float32, order="C")
    out -= shift
    out /= spread
    return out


def _per_channel(name: str, values: ArrayLike, channels: int) -> NDArray[np.float32]:
    array = np.asarray(values, np.float32).ravel()
    if array.size not in (1, channels):
        raise ValueError(f"{name} has {array.size} values, but the image has {channels} channels on its last axis.")
    return np.broadcast_to(array, channels)
