from collections import namedtuple

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_same

Point = namedtuple("Point", "x y")


def of(*elements):
    return Dataset.from_generator(lambda: elements)


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ([1, 2], np.array([1, 2])),
        ([1.5, 2.5], np.float32([1.5, 2.5])),
        ([1, 2.5], np.float32([1, 2.5])),
        ([True, False], np.array([True, False])),
        ([np.float64(0.1), 0], np.array([0.1, 0])),
        ([np.float64(0.1), 0.1], np.array([0.1, 0.1])),
        ([np.uint8(1), np.uint8(2)], np.uint8([1, 2])),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        ([b"a\0", b""], np.array([b"a\0", b""], object)),
        (["a", None], np.array(["a", None], object)),
        ([Point(1, {"k": "a"})] * 2, Point(np.array([1, 1]), {"k": np.array(["a", "a"], object)})),
        ([{"a": 1, "b": 2}, {"b": 4, "a": 3}], {"a": np.array([1, 3]), "b": np.array([2, 4])}),
    ],
)
def test_what_elements_batch_as(elements, expected):
    assert_same(of(*elements).batch(2).get_single_element(), expected)


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([{"x": np.ones(2)}, {"x": np.ones(3)}], r"\['x'\].*\(2,\).*\(3,\).*padded_batch"),
        ([{"a": 1}, {"b": 1}], "differ in structure"),
        ([1, (1, 2)], "differ in structure"),
        (["a", 1], "strings with numbers"),
        ([2**70, 1], "too large"),
    ],
)
def test_what_cannot_be_batched_says_why(elements, message):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        list(of(*elements).batch(2))


def test_padding_of_several_axes_and_strings():
    ds = of((np.ones((1, 2), int), ["a"]), (np.ones((2, 1), int), ["b", "c"]))
    numbers, words = ds.padded_batch(2, ([3, None], [None]), (7, "?")).peek()
    assert numbers.tolist() == [[[1, 1], [7, 7], [7, 7]], [[1, 7], [1, 7], [7, 7]]]
    assert words.tolist() == [["a", "?"], ["b", "c"]]
    with pytest.raises(ValueError, match="does not fit the padded shape"):
        list(of([1, 2, 3]).padded_batch(1, [2]))
    with pytest.raises(TypeError, match="does not fit uint8"):
        list(of(np.uint8([1])).padded_batch(1, padding_values=-1))


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    return [rng.integers(1, 99, length) for length in rng.integers(0, 20, 300)]


def parsed(examples):
    records = [fl.io.encode_example({"t": tokens}) for tokens in examples]
    return Dataset.from_tensor_slices(records).parse_example({"t": fl.io.VarLenFeature("int64")})


def test_ragged_values_reach_the_padded_batch_with_no_array_per_row(examples, monkeypatch):
    monkeypatch.setattr(fl.Ragged, "__iter__", None)
    ds = parsed(examples).shuffle(50, seed=0)
    for batches in (
        ds.padded_batch(8),
        ds.bucket_by_sequence_length("t", [9], [8, 4]),
        ds.batch_by_tokens("t", 64),
        ds.pack(32),
    ):
        assert sum(batch["t"].sum() for batch in batches) == sum(map(sum, examples))


def test_token_batches_are_as_large_as_allowed(examples):
    batches = [batch["t"] for batch in parsed(examples).batch_by_tokens(lambda e: len(e["t"]), 64)]
    assert [row[row > 0].tolist() for batch in batches for row in batch] == [tokens.tolist() for tokens in examples]
    for batch, following in zip(batches, batches[1:]):  # noqa: RUF007
        assert batch.size <= 64 < (len(batch) + 1) * max(batch.shape[1], np.count_nonzero(following[0]))


@pytest.mark.parametrize("split", [False, True])
def test_packed_rows_unpack_to_their_examples(examples, split):
    rows, pieces = list(parsed(examples).pack(24, split=split, pad_value=-1)), []
    for row in rows:
        ids = row["t_segment_ids"]
        assert ((row["t"] == -1) == (ids == 0)).all()
        for segment in range(1, ids.max() + 1):
            pieces.append(row["t"][ids == segment].tolist())
            assert row["t_positions"][ids == segment].tolist() == list(range(len(pieces[-1]))) != []
    if split:
        assert np.concatenate(pieces).tolist() == np.concatenate(examples).tolist()
        assert len(rows) == -(-sum(map(len, examples)) // 24)
    else:
        assert pieces == [tokens.tolist() for tokens in examples if len(tokens)]


def test_an_example_that_is_too_long_raises_in_its_place():
    ds = of({"t": [1, 2]}, {"t": [1, 2, 3, 4]}, {"t": [3]}).pack(3)
    with pytest.raises(ValueError, match=r"4 values.*split=True"):
        list(ds)
    assert [row["t"].tolist() for row in ds.ignore_errors()] == [[1, 2, 3]]


def test_a_generator_may_reuse_its_buffer():
    def reusing():
        buffer = np.zeros(2)
        for number in range(50):
            buffer[:] = number
            yield buffer

    assert Dataset.from_generator(reusing).batch(50).peek()[:, 0].tolist() == list(range(50))


def test_the_spec_of_a_map_after_a_batch_leaves_the_batch_size_open():
    ds = Dataset.from_tensor_slices(np.ones((10, 3))).batch(4).map(lambda x: x * 2)
    assert ds.element_spec == fl.ArraySpec((None, 3), float)
