import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from feedline import _image, image
from tests.image.pictures import difference, needs_turbo, noise, saved, scene

sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))
SIZE_PAIRS = [((75, 100), (45, 45)), ((20, 30), (63, 47)), ((301, 5), (7, 33)), ((1, 1), (3, 3))]


def noise_for(method, *shape):
    """Leaves room for bicubic overshoot, which TensorFlow keeps, and Pillow clips after either pass."""
    return noise(*shape) // 2 + 64 if method == "bicubic" else noise(*shape)


def test_bicubic_overshoot_is_clipped_as_pillow_does_widths_first():
    pixels = noise(20, 20, 3) // 128 * 255
    expected = Image.fromarray(pixels).resize((50, 20)).resize((50, 45))
    assert difference(image.resize(pixels, (45, 50), method="bicubic"), np.asarray(expected)) <= 2


@given(sizes, sizes, st.sampled_from([(), (3,)]), st.sampled_from(["bilinear", "bicubic"]))
def test_antialiased_resizing_agrees_with_pillow(source, size, channels, method):
    pixels = noise_for(method, *source, *channels)
    expected = Image.fromarray(pixels).resize(size[::-1], Image.Resampling[method.upper()])
    assert difference(image.resize(pixels, size, method=method), np.asarray(expected)) <= 2


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_thousands_of_taps_keep_their_precision(method):
    pixels = noise(3, 40_000)
    expected = Image.fromarray(pixels).resize((3, 3), Image.Resampling[method.upper()])
    assert difference(image.resize(pixels, (3, 3), method=method), np.asarray(expected)) <= 1
    assert (image.resize(np.full((40_000, 3), 255, np.uint8), (3, 3), method=method) == 255).all()


@given(sizes, sizes, st.sampled_from([bool, np.uint8, ">i2", np.int32, np.float64]), st.sampled_from([(), (1,), (3,)]))
def test_nearest_takes_the_pixel_under_each_centre(source, size, dtype, channels):
    pixels = (noise(*source, *channels) * -300.5).astype(int).astype(dtype)
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(source, size))
    resized = image.resize(pixels, size, method="nearest")
    assert resized.dtype == pixels.dtype
    assert difference(resized, pixels[rows][:, columns]) == 0


@pytest.mark.interop
@pytest.mark.parametrize(("source", "size"), SIZE_PAIRS)
@pytest.mark.parametrize(("method", "tolerance"), [("nearest", 0), ("bilinear", 1.05), ("bicubic", 2)])
def test_resizing_without_antialiasing_agrees_with_tensorflow(tf, source, size, method, tolerance):
    pixels = noise_for(method, *source, 3)
    expected = tf.image.resize(pixels, size, method).numpy()
    assert difference(image.resize(pixels, size, method=method, antialias=False), expected) <= tolerance


@given(sizes, sizes, st.integers(1, 6), st.sampled_from(_image.Method), st.booleans(), st.booleans())
def test_the_vector_and_portable_paths_agree(source, size, channels, method, antialias, mirror):
    pixels = noise(*source, channels)
    vector, portable = np.empty((2, *size, channels), np.uint8)
    _image.resize(pixels, vector, (0, 0, *source), 1, method, antialias, mirror=mirror)
    _image.resize(pixels, portable, (0, 0, *source), 1, method, antialias, portable=True, mirror=mirror)
    assert difference(vector, portable) == 0


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_paths_agree_on_overshoot_for_each_number_of_taps_and_each_remainder(channels):
    pixels = noise(40, 40, channels) // 128 * 255
    for method, width in itertools.product(_image.Method, range(1, 50)):
        vector, portable = np.empty((2, 50 - width, width, channels), np.uint8)
        _image.resize(pixels, vector, (0, 0, 40, 40), 1, method, True)
        _image.resize(pixels, portable, (0, 0, 40, 40), 1, method, True, portable=True)
        assert difference(vector, portable) == 0


@given(sizes, st.integers(1, 18), st.booleans())
def test_both_paths_mirror(size, channels, portable):
    pixels = noise(*size, channels)
    out = np.empty_like(pixels)
    _image.copy(pixels, out, True, portable)
    assert difference(out, pixels[:, ::-1]) == 0


def test_the_kernels_check_their_bounds():
    pixels, nearest = noise(4, 4, 3), _image.Method.nearest
    for box, reduction in [((0, 0, 5, 4), 1), ((0, -1, 4, 4), 1), ((2**31 - 1, 0, 4, 4), 1), ((0, 0, 4, 4), 0)]:
        with pytest.raises(ValueError, match="region"):
            _image.resize(pixels, noise(2, 2, 3), box, reduction, nearest, True)
    with pytest.raises(ValueError, match="channels"):
        _image.resize(pixels, noise(2, 2, 4), (0, 0, 4, 4), 1, nearest, True)
    with pytest.raises(ValueError, match="shape"):
        _image.copy(pixels, noise(4, 3, 3), False)
    with pytest.raises(ValueError, match="contiguous"):
        _image.copy(pixels[:, ::-1], noise(4, 4, 3), False)


@pytest.mark.parametrize(("size", "method"), [((40, 50), "bilinear"), ((20, 99), "bicubic"), ((8, 8), "nearest")])
def test_a_jpeg_that_is_not_reduced_resizes_as_its_pixels_do(backend, size, method):
    data = saved(noise(70, 90, 3), "JPEG")
    assert (
        difference(image.resize(data, size, method=method), image.resize(image.decode(data), size, method=method)) == 0
    )


@pytest.mark.parametrize("side", [100, 50, 25])
def test_a_jpeg_reduced_while_decoding_stays_in_place(backend, side):
    data = saved(scene(403, 501), "JPEG", quality=98, subsampling=0)
    for seed in range(4):
        direct, decoded = (
            image.random_resized_crop(source, (side, side), np.random.default_rng(seed), scale=(0.4, 0.6))
            for source in (data, image.decode(data))
        )
        assert difference(direct[1:-1, 1:-1], decoded[1:-1, 1:-1]) <= 4


@needs_turbo
@given(sizes, st.integers(1, 20), st.integers(0, 2), st.booleans(), st.integers(0, 99))
def test_the_backends_give_the_same_bytes(source, side, subsampling, progressive, seed):
    data = saved(noise(*source, 3), "JPEG", subsampling=subsampling, progressive=progressive)
    turbo = image.random_resized_crop(data, side, np.random.default_rng(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_image, "HAS_JPEG", False)
        assert difference(image.random_resized_crop(data, side, np.random.default_rng(seed)), turbo) == 0


def test_an_int_is_the_shorter_side():
    assert image.resize(noise(30, 50, 3), 12).shape == (12, 20, 3)
    assert image.resize(noise(50, 30), np.int64(7)).shape == (11, 7)
    assert image.resize(noise(50, 30), np.array([3, 4])).shape == (3, 4)


def test_any_memory_layout_is_read_rightly():
    pixels = noise(20, 30, 4)
    for view in pixels[::-2], pixels[:, ::-1], pixels[..., :3], pixels[..., 0], pixels.swapaxes(0, 1), pixels[:, 3:4]:
        assert difference(image.resize(view, (9, 9)), image.resize(view.copy(), (9, 9))) == 0
        assert difference(image.center_crop(view, view.shape[:2]), view) == 0


def test_center_crop(backend):
    data = saved(noise(21, 30, 3), "JPEG")
    for source in data, image.decode(data), Image.fromarray(image.decode(data)):
        assert difference(image.center_crop(source, (10, 8)), image.decode(data)[5:15, 11:19]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.resize(noise(4, 4), (0, 4)), "from 1 to"),
        (lambda: image.resize(noise(1, 60_000), 256), "from 1 to"),
        (lambda: image.resize(noise(4, 4), (2.5, 4)), "two ints"),
        (lambda: image.resize(noise(4, 4), 2.5), "two ints"),
        (lambda: image.resize(noise(4, 4), (2, 2, 3)), "two ints"),
        (lambda: image.resize(noise(4, 4), 2, method="area"), "'bicubic'"),
        (lambda: image.resize(np.zeros((4, 4), np.int32), 2), "float images, not int32"),
        (lambda: image.resize(noise(2, 4, 4, 3), 2), "before batch"),
        (lambda: image.resize(noise(0, 4, 3), 2), r"shape \(0, 4, 3\)"),
        (lambda: image.center_crop(noise(4, 4), (5, 4)), "Resize it first"),
    ],
)
def test_wrong_arguments_are_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
