import numpy as np
import pytest
from PIL import Image

from feedline import image
from feedline.image.floats import KERNELS, resample

PLANES = np.random.default_rng(0).normal(0, 100, (23, 31, 5)).astype(np.float32)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(7, 9), (50, 41), (1, 1)])
def test_floats_resize_as_in_pillow(method, size):
    resized = image.resize(PLANES, size, method=method)
    for channel in range(5):
        expected = Image.fromarray(PLANES[..., channel]).resize(size[::-1], Image.Resampling[method.upper()])
        np.testing.assert_allclose(resized[..., channel], expected, atol=2e-3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4"])
def test_floats_keep_their_dtype_and_axes(dtype):
    depth = PLANES[::-1, ::2, 0].astype(dtype)
    resized = image.resize(depth, (5, 6))
    assert (resized.dtype, resized.shape) == (depth.dtype, (5, 6))
    np.testing.assert_allclose(resized, image.resize(PLANES[::-1, ::2], (5, 6))[..., 0], atol=0.1)


def test_a_random_region_of_floats_is_that_of_uint8():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    whole, real = image.random_resized_crop((pixels, pixels.astype(np.float32)), 16, np.random.default_rng(1))
    np.testing.assert_allclose(whole, real, atol=1.01)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_small_shape_keeps_a_flat_image_flat(kernel):
    for rows, columns, channels, height, width, antialias in np.ndindex(3, 3, 5, 4, 4, 2):
        flat = np.full((rows + 1, 2 * columns + 1, channels + 1), 200, np.uint8)
        assert abs(resample(flat, (height + 1, 3 * width + 1), kernel, bool(antialias)) - 200).max() < 1e-3
