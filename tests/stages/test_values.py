import itertools
from math import inf, nan

import numpy as np
import pytest

import feedline as fl
from feedline import ArraySpec, Dataset, Ragged
from feedline.testing import assert_same
from tests.support import until_error

ID, TIME = 2**63 + 5, 1_700_000_001.5


def of(*elements, **options):
    return Dataset.from_generator(lambda: elements, **options)


def singles(values):
    return of(*([value] for value in values))


WAYS = {
    "batch": lambda values: of(*values).batch(9).peek(),
    "dicts": lambda values: of(*({"x": value} for value in values)).batch(9).peek()["x"],
    "lists": lambda values: singles(values).batch(9).peek()[:, 0],
    "one list": lambda values: of(values).batch(1).peek()[0],
    "ragged": lambda values: singles(values).ragged_batch(9).peek().values,
    "padded": lambda values: singles(values).padded_batch(9, [2]).peek()[:, 0],
    "padded twice": lambda values: of(*([[value]] for value in values)).padded_batch(9).peek()[:, 0, 0],
    "slices": lambda values: Dataset.from_tensor_slices(values).batch(9).peek(),
    "nested": lambda values: Dataset.from_tensors([values, values]).peek()[1],
    "unbatch": lambda values: of(values).unbatch().batch(9).peek(),
    "pack": lambda values: singles(values).map(lambda x: {"x": x}).pack(len(values)).peek()["x"],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([ID, ID + 1, 1], "uint64"),
        ([np.uint64(ID), 1], "uint64"),
        ([np.int64(2**62 + 1), np.uint64(ID)], "uint64"),
        ([np.uint64(2**62 + 1), np.int64(-1)], "int64"),
        ([2**24 + 1, nan], "float64"),
        ([0.1, -(2**53)], "float64"),
        ([0.1, np.int64(2**24 + 1)], "float64"),
        ([np.float32(0.5), 2**24 + 1], "float64"),
        ([3, nan, 0.1], "float32"),
        ([-1e9, -1e30, 1e38, inf, nan], "float32"),
    ],
    ids=repr,
)
def test_values_are_kept(way, values, dtype):
    assert_same(WAYS[way](values), np.array(values, dtype))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.5, TIME], r"1700000001.5.*np\.float64"),
        ([1, TIME], r"np\.float64"),
        ([1e39], r"np\.float64"),
        ([ID, -1], "No dtype holds both"),
        ([np.uint64(ID), np.int8(-1)], "No dtype holds both"),
        ([2**53 + 1, nan], "even float64"),
        ([np.float64(1), np.int64(2**53 + 1)], "even float64"),
    ],
    ids=repr,
)
def test_values_that_would_change_are_refused(way, values, message):
    with pytest.raises(ValueError, match=message):
        WAYS[way](values)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "pack"])  # It may measure an example alone.
@pytest.mark.parametrize("neighbour", [np.float64(0.1), 2**30 + 1])
def test_a_timestamp_is_kept_where_a_neighbour_brings_float64(way, neighbour):
    assert_same(WAYS[way]([TIME, neighbour]), np.array([TIME, neighbour]))


def test_empty_lists_are_float32_and_have_no_say_beside_others():
    assert_same(of([[]], [[]]).batch(2).peek(), np.empty((2, 1, 0), np.float32))
    assert_same(of([], [ID], [1]).ragged_batch(3).peek().values, np.uint64([ID, 1]))


def test_python_numbers_widen_a_narrow_neighbour():
    assert_same(WAYS["batch"]([np.float16(1), 70000.5]), np.float32([1, 70000.5]))
    assert_same(WAYS["batch"]([np.float32(1), 1j]), np.complex64([1, 1j]))
    assert WAYS["batch"]([TIME, None]).tolist() == [TIME, None]


@pytest.mark.parametrize("value", [TIME, [TIME], [ID, -1], [2**53 + 1, nan], 1e39, 2**70], ids=repr)
def test_elements_that_are_not_batched_are_not_refused(value):
    assert (of(value).element_spec.shape, list(of(value))) == (np.shape(value), [value])


def test_ragged_values_of_unlike_dtypes_are_joined_exactly():
    parts = Ragged([ID, 1], [0, 2]), Ragged([2], [0, 1]), Ragged([], [0, 0])
    assert of(*parts).batch(3).peek().to_list() == [[[ID, 1]], [[2]], [[]]]
    rows = of({"x": [ID]}, {"x": [1]}, {"x": [2]}).pack(3, split=True)
    assert rows.peek()["x"].tolist() == [ID, 1, 2]


def test_padding_values():
    assert singles([0.5]).padded_batch(1, [2], -1e12).peek().tolist() == [[0.5, float(np.float32(-1e12))]]
    assert singles([ID]).padded_batch(1, [2], 2**64 - 1).peek().tolist() == [[ID, 2**64 - 1]]
    with pytest.raises(TypeError, match="does not fit int64"):
        of({"x": [1]}).pack(2, pad_value=0.5).peek()


DECLARING = {
    "from_generator": lambda value, spec: of(value, output_signature=spec),
    "map": lambda value, spec: Dataset.range(1).map(lambda _: value, output_signature=spec),
    "random_map": lambda value, spec: Dataset.range(1).random_map(lambda *_: value, 2, output_signature=spec),
}


@pytest.mark.parametrize("way", DECLARING)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(TIME, "float64"), ([[0.1, 2]], "float64"), ([ID, 1], "uint64"), ([2**53 + 1, 1.0], "int64"), ([], "int8")],
)
def test_a_declared_dtype_is_the_dtype_of_the_batch(way, value, dtype):
    batch = DECLARING[way]({"x": value}, {"x": ArraySpec(None, dtype)}).batch(1).peek()
    assert_same(batch, {"x": np.array([value], dtype)})


@pytest.mark.parametrize("way", DECLARING)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(TIME, "float32"), ([TIME], "float32"), (2**53 + 1, "float64"), (0.5, "int64"), ([-1], "uint8")],
)
def test_a_declared_dtype_refuses_what_it_cannot_hold(way, value, dtype):
    with pytest.raises(TypeError, match=rf"{dtype} cannot hold.*\['x'\]"):
        DECLARING[way]({"x": value}, {"x": ArraySpec(None, dtype)}).peek()


@pytest.mark.interop
def test_tensorflow_gets_a_declared_float64_unrounded(tf):
    ds = of(TIME).to_tensorflow(output_signature=tf.TensorSpec((), tf.float64))
    assert list(ds.as_numpy_iterator()) == [TIME]


@pytest.mark.parametrize(
    ("ds", "good"),
    [
        (Dataset.range(300, output_type=np.uint8), range(256)),
        (Dataset.counter(3, -1, np.uint32), [3, 2, 1, 0]),
        (Dataset.counter(2**63 - 2), [2**63 - 2, 2**63 - 1]),
        (Dataset.counter(2**24 - 1, dtype=np.float32), [2**24 - 1, 2**24]),
        (Dataset.counter(2.0**24 - 1, dtype=np.float32), [2**24 - 1, 2**24]),
    ],
)
def test_counting_raises_at_the_first_number_that_does_not_fit(ds, good):
    before, error = until_error(iter(ds))
    assert [int(number) for number in before] == list(good)
    assert "wider dtype" in str(error)


def test_a_range_of_64_bit_ids():
    ds = Dataset.range(2**63 - 1, ID, output_type=np.uint64)
    assert sorted(map(int, ds.shuffle(seed=0))) == list(map(int, ds)) == list(range(2**63 - 1, ID))


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"b": 1, "a": 2}),
        ({"k": {"a": 1}}, {"k": {"a": np.int8(1)}}, {"k": {"b": 1}}),
        (((1, 2), 3), ((1, 2), 3.0), (1, (2, 3))),
        ([{"a": 1, "b": 2}], [{"b": 2, "a": 1}], [{"a": 2, "b": 1}]),
        ([ID, 1], np.uint64([ID, 1]), [ID + 1, 1]),
        (np.array([[1, nan]]), [[1, float("nan")]], np.array([[1], [nan]])),
        (Ragged([1, 2], [0, 2, 2]), Ragged([1, 2], [0, 2, 2]), Ragged([1, 2], [0, 1, 2])),
        ([1, "a"], [1, "a"], ["1", "a"]),
        (np.array(1), 1, (1,)),
    ],
)
def test_unique_compares_structure_and_values(first, same, other):
    assert repr(list(of(first, same, other).unique())) == repr([first, other])


@pytest.mark.parametrize(
    "shape",
    [
        lambda ds: ds.take(300),
        lambda ds: ds.map(lambda x: x).take(300),
        lambda ds: ds.batch(3).take(100).unbatch(),
        lambda ds: ds.take(300).prefetch(4),
        lambda ds: ds.take(100).repeat(3),
    ],
)
def test_a_generator_made_outside_goes_on_in_the_next_pass(shape):
    numbers = (n for n in itertools.count())
    ds = shape(Dataset.from_generator(lambda: numbers))
    assert [int(n) for _ in range(3) for n in ds] == list(range(900))


def test_a_generator_made_by_the_call_is_closed_while_its_error_is_still_held():
    closed = []

    class Source:
        def __iter__(self):
            try:
                yield from itertools.repeat(0.5)
            finally:
                closed.append(True)

    for count, function in enumerate([Source, Source().__iter__], 1):
        _, error = until_error(iter(Dataset.from_generator(function, output_types=np.int64)))
        assert (type(error), len(closed)) == (TypeError, count)


def test_a_failed_write_leaves_the_generator_open(tmp_path):
    rows = (None for _ in itertools.count())
    with pytest.raises(TypeError):
        fl.io.write_tfrecords(rows, tmp_path / "data")
    assert next(rows, "closed") is None
