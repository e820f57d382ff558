"""Every method of `tf.data.Dataset`: its arguments, their corner cases, and `element_spec`."""

import inspect
from collections import namedtuple
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline.elements.spec import as_signature
from tests.chains import build
from tests.parity.oracle import plain

pytestmark = [pytest.mark.interop, pytest.mark.filterwarnings("ignore::feedline.errors.PipelineWarning")]

Pair = namedtuple("Pair", "a b")

# The same elements, cardinality and spec. `rows` is [], [0], [0, 1], [0, 1, 2], and `pairs` has each of them twice.
AGREED = """
D.range(0)
D.range(5, 0, -2)
D.range(3, output_type=tf.float32)
D.range(tf.constant(3, tf.int64))
D.range(2**62, 2**62 + 2)
D.range(124, 128, output_type=tf.int8)
D.counter(2, 0, tf.int32)
D.counter(0.5, 0.25, tf.float32)
D.random(1).take(0)
D.from_tensors((1.5, b'a', {'k': [1.0, 2.0]}))
D.from_tensors([])
D.from_tensors(b'a').repeat(2).batch(2)
D.from_tensor_slices([])
D.from_tensor_slices([1, 2.5])
D.from_tensor_slices([True, False])
D.from_tensor_slices([b'a\\0', b''])
D.from_tensor_slices(np.array([b'a', b'bc'])).batch(2)
D.from_tensor_slices([(1.0, 2.0), (3.0, 4.0)])
D.from_tensor_slices([np.zeros(2), np.ones(2)])
D.from_tensor_slices(tf.constant([1, 2]))
D.from_tensor_slices(tf.constant([b'a', b'b']))
D.from_tensor_slices(tf.ragged.constant([[1], [2, 3]]))
D.from_tensor_slices(np.zeros((2, 0))).batch(2)
D.from_generator(lambda: [1, 2], tf.int32)
D.from_generator(lambda: [(1, [2.0])], (tf.int32, tf.float64), ((), (None,)))
D.from_generator(lambda: [{'a': 1}], {'a': tf.int32}, {'a': []})
D.from_generator(range, tf.int64, args=(2,))
D.range(5).skip(-7)
D.range(2).repeat(-7)
D.counter().repeat(0)
D.counter().take(-1)
D.counter().take(0)
D.counter().shard(2, 1)
D.counter().batch(2).unbatch()
D.range(2).filter(lambda x: x > 0).take(0)
D.range(2).filter(lambda x: x > 0).repeat(0)
D.range(2).filter(lambda x: x > 0).skip(-1)
D.range(5).shard(9, 7)
D.range(1).shuffle(tf.data.UNKNOWN_CARDINALITY, seed=-5)
D.range(5).prefetch(0).prefetch(None)
D.range(5).enumerate(-2)
D.range(3).map(lambda x: (x,))
D.range(3).map(lambda x: (x,)).map(lambda x: x)
D.range(3).map(lambda x: Pair(x, x)).map(lambda pair: pair.a)
D.range(3).map(lambda x: Pair(x, x)).batch(2)
D.range(3).map(lambda x: {'b': x, 'a': x / 2}).batch(2, True)
D.range(3).map(lambda x: 1.5).batch(2)
D.range(4).enumerate().scan(np.int64(0), lambda state, e: (state + e[0], (state, e[1])))
D.range(6).batch(2, True).unbatch()
D.range(6).batch(2, True).rebatch(3, True)
D.range(6).batch(4, True).rebatch(2)
D.zip(D.range(2))
D.zip((D.range(2),))
D.zip(datasets=Pair(D.range(2), D.range(3)))
D.zip(D.range(2), (D.range(3), D.counter()))
D.zip(D.range(0), D.range(2).filter(lambda x: x > 0))
D.range(2).concatenate(D.range(2).batch(2))
D.range(4).batch(2, True).concatenate(D.range(3).batch(3, True))
D.range(2).filter(lambda x: x > 0).concatenate(D.counter())
D.choose_from_datasets([D.counter(), D.counter()], D.range(2).repeat())
D.sample_from_datasets([D.counter(0, 0), D.counter(0, 0)])
D.sample_from_datasets([D.range(2), D.range(5, 9)], [1.0, 0.0])
rows.padded_batch(2, [None])
rows.padded_batch(2, [-1])
rows.padded_batch(2, 3)
rows.padded_batch(2, (3,))
rows.padded_batch(2, tf.TensorShape([None]))
rows.padded_batch(2, tf.constant([3], tf.int64))
rows.padded_batch(3, [3], drop_remainder=True)
pairs.padded_batch(2, ([3], [None]), (np.int64(7), None))
pairs.padded_batch(2, (3, 4), np.int64(7))
D.from_tensors([b'a']).padded_batch(1, [2])
D.from_tensors([True]).padded_batch(1, [2])
D.range(3).padded_batch(2)
D.range(3).ragged_batch(2)
D.from_tensors([1.0, 2.0]).ragged_batch(2)
D.range(3).batch(2).ragged_batch(2)
rows.enumerate().ragged_batch(3, True, tf.int32)
rows.ragged_batch(2).unbatch().batch(2)
rows.bucket_by_sequence_length(length, [], [2])
rows.bucket_by_sequence_length(length, [2], [2, 2], drop_remainder=True)
rows.bucket_by_sequence_length(length, [2, 5], [2, 2, 2], pad_to_bucket_boundary=True)
rows.bucket_by_sequence_length(length, [2, 5], [2, 2, 2], [6], pad_to_bucket_boundary=True)
D.range(4).group_by_window(lambda x: x % 2 - 5, lambda key, window: window, 3)
D.range(4).enumerate().group_by_window(lambda i, x: x % 2, lambda key, window: window.batch(2), 2)
""".strip().splitlines()

REFUSED = """
D.range()
D.range(1, 5, 0)
D.range(2.0)
D.from_tensor_slices(3)
D.from_tensor_slices(b'ab')
D.from_tensor_slices({})
D.from_tensor_slices(([1, 2], [1]))
D.from_tensor_slices([[1, 2], [1]])
D.from_generator(iter([1]), tf.int32)
D.from_generator(lambda: [[1, 2]], output_signature=tf.TensorSpec([3], tf.int32))
D.range(5).batch(0)
D.range(5).batch(2.0)
D.range(5).unbatch()
D.range(5).rebatch(2)
D.range(5).shuffle(0)
D.range(5).shard(0, 0)
D.range(5).shard(2, 2)
D.range(5).shard(2, -1)
D.range(5).prefetch(-3)
D.range(5).window(0)
D.range(5).window(2, 0)
D.range(5).map(lambda x: x, 0)
D.range(5).interleave(D.range, 0)
D.range(5).interleave(D.range, 2, 0)
D.range(5).interleave(lambda x: x)
D.range(5).flat_map(lambda x: [x])
D.range(5).batch(2).filter(lambda x: x > 0)
D.range(5).scan(np.int64(0), lambda state, x: state)
D.range(5).group_by_window(lambda x: x, lambda key, window: window)
D.range(5).group_by_window(lambda x: x, lambda key, window: window, 0)
D.range(5).group_by_window(lambda x: x / 2, lambda key, window: window, 1)
D.zip()
D.zip(D.range(2), 3)
D.range(2).concatenate(D.range(2, output_type=tf.int32))
D.range(2).concatenate(D.range(2).enumerate())
D.choose_from_datasets([], D.range(2))
D.choose_from_datasets([D.counter()], D.range(2))
D.sample_from_datasets([D.range(2), D.range(2)], [1.0])
rows.batch(2)
rows.padded_batch(2, [1])
rows.padded_batch(2, [3, 3])
rows.padded_batch(2, padding_values=1.5)
rows.padded_batch(2, padding_values=np.array([1, 2]))
rows.bucket_by_sequence_length(length, [2], [2])
rows.bucket_by_sequence_length(length, [2], [2, 2], pad_to_bucket_boundary=True)
[D.range(2).get_single_element()]
[D.range(0).get_single_element()]
[len(D.counter())]
[len(D.range(2).filter(lambda x: x > 0))]
""".strip().splitlines()


@pytest.fixture(scope="module")
def libraries(tf):
    """A function that builds a case in feedline, and one that builds it in tf.data."""

    def builder(D, length):
        rows = D.from_generator(lambda: map(np.arange, range(4)), output_signature=tf.TensorSpec([None], tf.int64))
        names = {"D": D, "np": np, "tf": tf, "Pair": Pair, "length": length, "rows": rows, "pairs": D.zip(rows, rows)}
        return lambda case: tf.autograph.experimental.do_not_convert(build)(case, names)

    return builder(fl.Dataset, len), builder(tf.data.Dataset, tf.size)


def test_every_method_takes_the_same_arguments_in_order(tf):
    names = [name for name in dir(tf.data.Dataset) if not name.startswith("_")]
    assert [name for name in names if not hasattr(fl.Dataset, name)] == []
    # `element_spec` is a property, and TensorFlow's `range` declares only *args and **kwargs.
    pairs = [(getattr(fl.Dataset, n), getattr(tf.data.Dataset, n)) for n in {*names} - {"element_spec", "range"}]
    pairs += [(getattr(fl, n), getattr(tf.data, n)) for n in dir(tf.data) if n.endswith("Dataset") and n != "Dataset"]
    assert len(pairs) > 40
    for ours, theirs in pairs:
        found, expected = (list(inspect.signature(method).parameters.values()) for method in (ours, theirs))
        assert [(p.name, p.kind) for p in found[: len(expected)]] == [(p.name, p.kind) for p in expected], ours
        assert all(p.default is not p.empty for p in found[len(expected) :]), ours
        for parameter, wanted in zip(found, expected):
            if isinstance(wanted.default, tf.DType):
                assert parameter.default is wanted.default.as_numpy_dtype, (ours, parameter)
            elif wanted.default is not wanted.empty:
                assert parameter.default == wanted.default, (ours, parameter)


@pytest.mark.parametrize("name", ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY"])
def test_constants(tf, name):
    assert getattr(fl, name) == getattr(tf.data, name)


@pytest.mark.parametrize("case", AGREED)
def test_corner_cases_agree(libraries, case):
    ours, theirs = (library(case) for library in libraries)
    assert list(map(plain, islice(ours, 8))) == list(map(plain, islice(theirs, 8)))
    assert ours.cardinality() == theirs.cardinality()
    assert ours.element_spec == as_signature(theirs.element_spec)


@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse(tf, libraries, case):
    # TensorFlow can fail with an AttributeError while it words its refusal.
    for library, errors in zip(libraries, [(), (tf.errors.OpError, IndexError, AttributeError)]):
        with pytest.raises((TypeError, ValueError, *errors)):
            list(library(case))


@pytest.mark.parametrize(
    "case",
    [
        "D.range(5).reduce(np.int64(1), lambda state, x: state * 2 + x)",
        "D.range(0).reduce(np.float32(1), lambda state, x: state)",
        "D.range(3).enumerate().reduce({'n': np.int64(0)}, lambda state, e: {'n': state['n'] + e[0] * e[1]})",
        "D.range(3).enumerate().batch(5).get_single_element()",
        "len(D.range(9).window(3, 2, 2, True))",
        "bool(D.range(0))",
    ],
)
def test_answers_agree(libraries, case):
    ours, theirs = (plain(library(case)) for library in libraries)
    assert ours == theirs


def test_list_files_sorts_across_patterns(tf, tmp_path):
    for name in "b1", "a2", "a10":
        (tmp_path / name).touch()
    patterns = [f"{tmp_path}/b*", f"{tmp_path}/a*"]
    expected = [path.decode() for path in tf.data.Dataset.list_files(patterns, False).as_numpy_iterator()]
    assert list(fl.Dataset.list_files(patterns, False)) == expected
