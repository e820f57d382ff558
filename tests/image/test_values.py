import numpy as np
import pytest

from feedline import image
from tests.image.pictures import difference, noise

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.mark.parametrize("shape", [(4, 5, 3), (2, 4, 5, 3)])
@pytest.mark.parametrize("unit", [1, 255])
@pytest.mark.parametrize("channels_first", [False, True])
def test_statistics_are_fractions_or_grey_levels(shape, unit, channels_first):
    expected = (noise(*shape) / 255 - MEAN) / STD
    result = image.normalize(noise(*shape), MEAN * unit, STD * unit, channels_first=channels_first)
    assert result.dtype == np.float32 and result.flags.c_contiguous
    assert difference(result, np.moveaxis(expected, -1, -3) if channels_first else expected) < 1e-5


def test_floats_are_not_scaled_or_changed():
    pixels = np.ones((2, 2, 1), np.float32)
    assert (image.normalize(pixels, 0.5, 0.25) == 2).all()
    assert (pixels == 1).all()


@pytest.mark.parametrize(
    ("pixels", "std", "message"),
    [(noise(3, 4, 5), STD, "5 channels"), (noise(4, 3), STD, "grey image"), (noise(4, 4, 3), 0, "positive")],
)
def test_wrong_arguments_are_explained(pixels, std, message):
    with pytest.raises(ValueError, match=message):
        image.normalize(pixels, 0.5, std)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint16])
def test_grey_levels_in_another_dtype_raise_with_fractions(dtype):
    pixels = noise(4, 5, 3)
    with pytest.raises(ValueError, match="Divide it by 255"):
        image.normalize(pixels.astype(dtype), MEAN, STD)
    expected = image.normalize(pixels, MEAN, STD)
    assert difference(image.normalize(pixels.astype(dtype), MEAN * 255, STD * 255), expected) < 1e-5


def test_a_missing_pixel_does_not_hide_grey_levels():
    with pytest.raises(ValueError, match="up to 200"):
        image.normalize(np.float32([[[np.nan], [200]]]), 0.5, 0.5)


def test_fractions_may_overshoot():
    assert image.normalize(np.full((1, 1, 1), 1.5), 0.5, 0.5).item() == 2


def test_a_channels_first_batch_raises():
    with pytest.raises(ValueError, match="channels-first"):
        image.normalize(noise(2, 3, 8, 8), 0.5, 0.5)
