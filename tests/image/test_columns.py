"""A simple function crops a whole column of JPEGs at once, which must never show."""

import numpy as np
import pytest

import feedline as fl
from feedline import _image
from feedline.testing import assert_resumes, assert_same
from tests.image.pictures import noise, saved
from tests.support import until_error

JPEGS = [saved(noise(40 + 9 * n, 200 - 7 * n, 3 - 2 * (n % 5 == 0)).squeeze(), "JPEG") for n in range(24)]
crop = fl.image.random_resized_crop
SIMPLE = [
    lambda data, n, rng: (crop(data, 16, rng), n),
    lambda data, n, rng: {"x": fl.image.random_resized_crop(data, (5, 9), rng, flip=True, antialias=False)},
    lambda data, n, rng: crop(data, 8, rng, scale=(0.5, 1), ratio=(1, 2), method="bicubic").astype("float32") / 255,
    lambda data, n, rng: (crop(data, 8, rng, flip=True), crop(data, 8, rng, method="nearest")),
]


def pipelines(function, files):
    """The function as it is, and behind a branch, which has it called for each element."""
    source = fl.Dataset.from_tensor_slices((files, np.arange(len(files))))
    by_row = source.random_map(lambda data, n, rng: function(data, n, rng) if data else None, seed=3)
    return source.random_map(function, seed=3), by_row


@pytest.mark.parametrize("function", SIMPLE)
def test_a_column_gives_what_rows_would(function, monkeypatch):
    by_column, by_row = pipelines(function, JPEGS)
    expected = [list(by_row), list(by_row)]
    if _image.HAS_JPEG:
        monkeypatch.delattr(_image, "resize_jpeg")
    assert_same([list(by_column), list(by_column)], expected)
    assert_resumes(lambda: pipelines(function, JPEGS)[0].batch(5), steps=[2])


@pytest.mark.parametrize(
    "function",
    [
        lambda data, n, rng: fl.image.random_flip(crop(data, 8, rng), rng),
        lambda data, n, rng: (crop(data, 8, rng), rng.random()),
        lambda data, n, rng: crop((data, data), 8, rng),
        lambda data, n, rng: crop(data, n + 1, rng),
        lambda data, n, rng: crop(data, 8, rng, scale=(n / 100, 1)),
        lambda data, n, rng: crop(data, 8, rng, flip=n % 2),
    ],
)
def test_any_other_function_draws_as_before(function):
    assert_same(*map(list, pipelines(function, JPEGS)))


def test_other_formats_and_damage_cost_only_their_own_element():
    files = [*JPEGS[:9], saved(noise(20, 20, 3), "PNG"), *JPEGS[9:15], JPEGS[15][:900], *JPEGS[16:]]
    by_column, by_row = pipelines(SIMPLE[0], files)
    kept = list(by_column.ignore_errors())
    assert_same(kept, list(by_row.ignore_errors()))
    assert [n for _, n in kept] == [n for n in range(25) if n != 16]
    before, error = until_error(iter(by_column))
    assert (len(before), type(error)) == (16, fl.image.ImageError)
