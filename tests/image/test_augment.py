import io
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from feedline import image
from tests.image.pictures import difference, noise, saved

OPERATIONS = {
    "crop": lambda source, rng: image.random_crop(source, (20, 30), rng),
    "flip": image.random_flip,
    "resized": lambda source, rng: image.random_resized_crop(source, (40, 40), rng, method="nearest"),
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))


def coordinates(height, width):
    return np.stack(np.indices((height, width)), axis=-1)


@each_operation
def test_results_are_new_writable_and_contiguous(operation):
    pixels = noise(20, 30, 3)
    pixels.flags.writeable = False
    rng = np.random.default_rng(0)
    for result in [operation(pixels, rng) for _ in range(4)]:
        assert result.flags.writeable and result.flags.c_contiguous
        assert not np.shares_memory(result, pixels)


@each_operation
def test_a_tuple_shares_one_draw(backend, operation):
    pair = namedtuple("Pair", "picture places")(saved(noise(50, 60, 3), "JPEG"), coordinates(50, 60))
    for seed in range(4):
        result = operation(pair, np.random.default_rng(seed))
        assert difference(result.picture, image.decode(pair.picture)[result.places[..., 0], result.places[..., 1]]) == 0
        assert difference(result.picture, operation(pair.picture, np.random.default_rng(seed))) == 0


@each_operation
def test_a_tuple_of_different_sizes_is_refused(operation):
    with pytest.raises(ValueError, match=r"\(50, 60\), \(50, 61\)"):
        operation((noise(50, 60, 3), noise(50, 61)), np.random.default_rng(0))


def test_each_image_may_have_its_own_method():
    mask, rng = (noise(50, 60) > 127).astype(np.uint8) * 200, np.random.default_rng(0)
    smooth, labels = image.random_resized_crop((mask, mask), 32, rng, method=("bilinear", "nearest"))
    assert len(np.unique(smooth)) > 2 and np.unique(labels).tolist() == [0, 200]
    with pytest.raises(ValueError, match="2 methods for 1 images"):
        image.random_resized_crop(mask, 32, rng, method=("bilinear", "nearest"))


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", [(9, 1), (13, 21), (40, 67)])
def test_flip_gives_what_random_flip_would(backend, method, size):
    pixels = noise(60, 80, 3)
    images = saved(pixels, "JPEG"), saved(pixels, "PNG"), pixels, noise(60, 80, 1), noise(60, 80, 4), noise(60, 80, 5)
    folded, apart = np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(8):
        got = image.random_resized_crop(images, size, folded, method=method, flip=True)
        expected = image.random_flip(image.random_resized_crop(images, size, apart, method=method), apart)
        assert all(map(np.array_equal, got, expected))


def test_crops_and_flips_are_uniform():
    places, rng = coordinates(4, 5), np.random.default_rng(0)
    corners = Counter(tuple(image.random_crop(places, (3, 3), rng)[0, 0]) for _ in range(1200))
    assert sorted(corners) == list(np.ndindex(2, 3)) and min(corners.values()) > 160
    assert 450 < sum(image.random_flip(places, rng)[0, 0, 1] == 4 for _ in range(1000)) < 550


def drawn_size(places, rng, **options):
    seen = image.random_resized_crop(places, places.shape[:2], rng, method="nearest", **options)
    return seen[-1, -1] - seen[0, 0] + 1


def test_regions_fill_the_ranges_of_scale_and_ratio():
    places, rng = coordinates(100, 100).astype(np.uint8), np.random.default_rng(0)
    heights, widths = np.array([drawn_size(places, rng, scale=(0.1, 0.4), ratio=(0.5, 2)) for _ in range(900)], float).T
    assert np.quantile(heights * widths / 1e4, [0, 0.5, 1]) == pytest.approx([0.1, 0.25, 0.4], abs=0.015)
    assert np.quantile(np.log2(widths / heights), [0, 0.5, 1]) == pytest.approx([-1, 0, 1], abs=0.1)


@pytest.mark.parametrize(("size", "expected"), [((6, 900), [6, 8]), ((900, 6), [8, 6]), ((1, 1), [1, 1])])
def test_where_no_draw_fits_the_largest_region_is_taken(size, expected):
    assert drawn_size(coordinates(*size), np.random.default_rng(0)).tolist() == expected


@pytest.mark.parametrize("options", [{"scale": (1, 0.5)}, {"ratio": (0, 1)}, {"scale": (0.1, np.nan)}])
def test_senseless_ranges_are_refused(options):
    with pytest.raises(ValueError, match="least, most"):
        image.random_resized_crop(noise(8, 8), 4, np.random.default_rng(0), **options)


def test_threads_give_the_same_bytes(backend):
    data = saved(noise(90, 120, 3), "JPEG")

    def augment(seed):
        return image.random_resized_crop(data, 32, np.random.default_rng(seed)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(augment, range(100))) == list(map(augment, range(100)))


LABELS = noise(40, 60) // 128 * 200


@pytest.mark.parametrize(
    "mask", [LABELS, LABELS[..., None], LABELS.astype(np.uint16), LABELS.astype(np.float32), saved(LABELS, "PNG")],
    ids=["flat", "channel", "uint16", "float", "encoded"],
)  # fmt: skip
@pytest.mark.parametrize(
    "picture", [noise(40, 60, 3), noise(40, 60, 1), saved(noise(40, 60), "JPEG")], ids=["rgb", "grey", "jpeg"]
)
def test_a_mask_beside_an_image_is_not_blended(picture, mask):
    cropped, labels = image.random_resized_crop((picture, mask), 16, np.random.default_rng(0))
    assert np.array_equal(cropped, image.random_resized_crop(picture, 16, np.random.default_rng(0)))
    assert np.unique(labels).tolist() == [0, 200]


@each_operation
@pytest.mark.parametrize("stored", [Image.fromarray(LABELS.astype(np.uint16)), Image.fromarray(LABELS).convert("P")])
def test_an_encoded_mask_does_not_lose_its_labels(operation, stored):
    stored.save(file := io.BytesIO(), "PNG")
    data, rng = file.getvalue(), np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"Image 1 .* channels=0"):
        operation((noise(40, 60, 3), data), rng)
    assert np.unique(operation((noise(40, 60, 3), image.decode(data, 0)), rng)[1]).tolist() == [0, 200]
    assert operation(data, rng).shape[2] == operation((data, LABELS), rng)[0].shape[2] == 3  # As a picture.


def test_a_mask_may_come_first_and_a_method_is_obeyed():
    pair, rng = (LABELS, noise(40, 60, 3)), np.random.default_rng(0)
    assert len(np.unique(image.random_resized_crop(pair, 16, rng)[0])) == 2
    assert len(np.unique(image.random_resized_crop(pair, 16, rng, method="bilinear")[0])) > 2


@pytest.mark.parametrize("channels", [1, 3, 4, 13])
def test_channels_first_raises_but_many_bands_do_not(channels):
    pixels = noise(channels, 40, 60)
    for operation in *OPERATIONS.values(), lambda x, _: image.resize(x, 8), lambda x, _: image.center_crop(x, 1):
        with pytest.raises(ValueError, match="channels-first"):
            operation(pixels, np.random.default_rng(0))
    patch = image.center_crop(noise(40, 60, 13), channels)
    assert image.random_flip(patch, np.random.default_rng(0)).shape == (channels, channels, 13)
