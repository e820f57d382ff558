"""The kernels that copy whole rows, against NumPy."""

import numpy as np
import pytest

from feedline._native import PartedColumns, line_ends, stack_arrays
from feedline.elements.runs import Runs

DTYPES = ["u1", "<i4", ">i4", "f8", "c16", "?", "S3", "U2", "M8[s]", "i2,f4"]
SHAPES = [(), (0,), (1,), (3, 0), (5, 7), (300, 40)]


def filled(rng, shape, dtype):
    return np.asarray(rng.integers(0, 100, shape)).astype(dtype)


def same(found, expected):
    return (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_stacking_gives_the_rows_in_an_array_of_its_own(dtype, shape):
    whole = filled(np.random.default_rng(0), (9, *shape), dtype)
    stacked = stack_arrays([whole[row, ...] for row in range(9)])
    assert same(stacked, whole)
    assert not np.shares_memory(stacked, whole)


@pytest.mark.parametrize(
    "other",
    [
        np.zeros((2, 4)),
        np.zeros(6),
        np.zeros((2, 3), "f4"),
        np.zeros((2, 3), ">f8"),
        np.zeros((3, 2)).T,
        np.zeros((2, 6))[:, ::2],
        np.ma.zeros((2, 3)),
        [[0.0] * 3] * 2,
    ],
)
def test_stacking_declines_rows_that_differ(other):
    assert stack_arrays([np.zeros((2, 3)), other]) is None
    assert stack_arrays([other, np.zeros((2, 3))]) is None


def test_stacking_declines_objects_and_nothing():
    assert stack_arrays([np.array([None])] * 2) is None
    assert stack_arrays([np.zeros(1, "i4,O")] * 2) is None
    assert stack_arrays([]) is None


@pytest.mark.parametrize("count", [0, 1, 200])
def test_gathering_from_parts_is_indexing_the_whole(count):
    rng, firsts = np.random.default_rng(0), np.array([0, 3, 3, 4])
    whole = [filled(rng, (12, *shape), dtype) for dtype in DTYPES for shape in SHAPES[:-1]]
    whole.append(filled(rng, (12, *SHAPES[-1]), "u1"))
    parts = tuple(zip(*(np.split(column, firsts[1:]) for column in whole)))
    indices = rng.integers(0, 12, count)
    homes = firsts.searchsorted(indices, "right") - 1
    for found, column in zip(PartedColumns(parts).gather(homes, indices - firsts[homes]), whole, strict=True):
        assert same(found, column[indices])


@pytest.mark.parametrize(("part", "row"), [(0, 3), (0, -1), (1, 2), (2, 0), (-1, 0)])
def test_gathering_refuses_places_outside_the_parts(part, row):
    with pytest.raises(IndexError):
        PartedColumns(((np.zeros(3),), (np.zeros(2),))).gather(np.array([part]), np.array([row]))


@pytest.mark.parametrize(
    "second",
    [(np.zeros(2),), (np.zeros(2), np.zeros(3)), (np.zeros(2), np.zeros(2, "f4")), (np.zeros(2), np.zeros((2, 1)))],
)
def test_parts_must_have_the_same_columns(second):
    with pytest.raises(ValueError, match="differ"):
        PartedColumns(((np.zeros(3), np.zeros(3)), second))


@pytest.mark.parametrize("dtype", ["u1", "<i8", ">f4", "S3", object])
@pytest.mark.parametrize("row", [(), (3,), (0,)])
@pytest.mark.parametrize("width", [6, 3000])
def test_padding_runs_is_padding_their_rows(dtype, row, width):
    rng = np.random.default_rng(0)
    sources = [filled(rng, (size, *row), dtype) for size in (20, 9, 14)]
    runs = Runs(sources, rng.integers(0, 3, 50), rng.integers(0, 4, 50), rng.integers(0, 7, 50))
    expected = np.full((50, width, *row), 7).astype(dtype)
    for own, part, start, length in zip(expected, runs.parts, runs.starts, runs.lengths):
        own[:length] = sources[part][start : start + length]
    found = runs.to_dense(7, width)
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("part", "start", "length"), [(1, 0, 1), (-1, 0, 1), (0, 4, 2), (0, -1, 1), (0, 0, 4), (0, 0, -1)]
)
def test_padding_refuses_runs_that_do_not_fit(part, start, length):
    with pytest.raises(IndexError):
        Runs([np.arange(5)], *np.array([[part], [start], [length]])).to_dense(0, 3)


@pytest.mark.parametrize("text", [b"", b"\n", b"abc", b"\n\na\r\nbc\n", b"a\n" * 5000 + b"b"])
def test_line_ends(text):
    assert line_ends(memoryview(text)).tolist() == [at + 1 for at, byte in enumerate(text) if byte == 10]
