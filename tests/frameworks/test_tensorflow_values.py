"""TensorFlow's tensors, functions and datasets inside a pipeline."""

import functools

import numpy as np
import pytest

import feedline as fl
from feedline.elements.sizes import size_of
from feedline.testing import assert_resumes, assert_same
from tests.support import ints

pytestmark = pytest.mark.interop
D = fl.Dataset


@pytest.fixture
def values(tf):
    def make(n):
        record = fl.io.encode_example({"v": list(range(1, n + 2))})
        return {
            "dense": tf.fill([2], n),
            "scalar": tf.cast(n, tf.int16),
            "text": tf.constant(b"a\0"),
            "ragged": tf.ragged.constant([[1] * int(n), [2]]),
            "sparse": tf.io.parse_single_example(record, {"v": tf.io.VarLenFeature(tf.int64)})["v"],
        }

    return make


BATCH = {
    "dense": np.array([[0, 0], [1, 1]]),
    "scalar": np.array([0, 1], np.int16),
    "text": np.array([b"a\0", b"a\0"], object),
    "ragged": fl.Ragged(fl.Ragged(np.array([2, 1, 2], np.int32), [0, 0, 1, 2, 3]), [0, 2, 4]),
    "sparse": fl.Ragged([1, 1, 2], [0, 1, 3]),
}


def test_they_batch_as_numpy_values(values):
    ds = D.range(2).map(values)
    assert_same(ds.batch(2).peek(), BATCH)
    assert_same(ds.batch(2).unbatch().batch(2).peek(), BATCH)
    assert_same(ds.unique().batch(2).peek(), BATCH)
    assert_same(D.from_generator(lambda: ds, output_signature=ds.element_spec).batch(2).peek(), BATCH)
    assert ds.batch(2).element_spec["sparse"] == fl.ArraySpec([None, None], "int64", ragged=True)
    padded, ragged = ds.padded_batch(2).peek(), ds.ragged_batch(2).peek()
    assert padded["sparse"].tolist() == [[1, 0], [1, 2]] and padded["ragged"].tolist() == [[[0], [2]], [[1], [2]]]
    assert_same((ragged["ragged"], ragged["sparse"]), (BATCH["ragged"], BATCH["sparse"]))
    assert next(iter(ds.to_tensorflow()))["ragged"].to_list() == [[], [2]]


def test_they_cross_processes(tf, values):
    class Same:
        @tf.function
        def apply(self, n):
            return n * 1

    method = (owner := Same()).apply
    same = tf.function(lambda n: method(n))
    assert ints(D.range(2).map(same)) == ints(D.range(2).map(owner.apply)) == [0, 1]
    assert_same(
        D.range(2).map(same, 1, executor="process").map(values, 1, executor="process").batch(2).peek(),
        BATCH,
    )


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_gives_them_back(tf, values, tmp_path, on_disk):
    for _ in range(2):
        ds = D.range(2).map(values).cache(tmp_path if on_disk else "")
        for _ in range(2):
            assert_same(list(ds.batch(2)), [BATCH])
            assert [row.tolist() for row in ds.map(lambda e: tf.sparse.to_dense(e["sparse"]).numpy())] == [[1], [1, 2]]


def test_they_are_saved_as_numpy_values(values, tmp_path):
    D.range(2).map(values).save(tmp_path)
    assert type(D.load(tmp_path)[0]["dense"]) is np.ndarray
    assert_same(D.load(tmp_path).batch(2).peek(), BATCH)


def test_the_budget_sees_their_size(tf):
    numbers, text = tf.zeros([100, 100]), tf.constant(bytes(40_000))
    for value in numbers, text, tf.RaggedTensor.from_tensor(numbers), tf.sparse.from_dense(numbers + 1):
        assert size_of(value) >= 40_000


def test_a_sparse_tensor_keeps_its_places(tf):
    records = [fl.io.encode_example({"v": [7] * n}) for n in (1, 0, 2)]
    parse = functools.partial(tf.io.parse_example, features={"v": tf.io.VarLenFeature(tf.int64)})
    rows = D.from_tensor_slices(records)
    for ds in rows.batch(3).map(parse).unbatch(), rows.map(parse, batched=3):
        assert [row["v"].tolist() for row in ds] == [[7], [], [7, 7]]
    scattered = tf.SparseTensor([[0, 1], [1, 0]], [5, 6], [2, 3])
    assert [row.tolist() for row in D.from_tensor_slices(scattered)] == [[0, 5, 0], [6, 0, 0]]
    with pytest.raises(ValueError, match="too large to fill in"):
        D.range(1).map(lambda _: tf.SparseTensor([[3]], [1], [2**40])).batch(1).peek()


def test_string_tensors_are_names_and_records(tf, tmp_path):
    path = str(tmp_path / "data")
    fl.io.write_tfrecords([{"x": 0}], path)  # The record ends in a NUL.
    spec = {"x": fl.io.FixedLenFeature([], "int64")}
    named = D.from_tensor_slices([path]).map(tf.constant)
    for records in (
        *map(fl.TFRecordDataset, (tf.constant(path), tf.constant([path]), [tf.constant(path)], named)),
        fl.TFRecordDataset(D.list_files(tf.constant(path))),
        fl.TFRecordDataset(D.from_tensor_slices([tf.constant(path)])),
        named.interleave(fl.TFRecordDataset),
    ):
        tensors = records.map(tf.constant)
        assert list(tensors.parse_example(spec)) == [{"x": 0}]
        assert list(tensors.map(lambda record: fl.io.parse_single_example(record, spec))) == [{"x": 0}]
    assert fl.io.read_file(tf.constant(path)) == fl.io.read_file(path)
    assert fl.image.decode(tf.io.encode_png(tf.zeros([2, 2, 3], tf.uint8))).shape == (2, 2, 3)
    assert fl.io.encode_example({"x": tf.constant(b"a\0")}) == fl.io.encode_example({"x": b"a\0"})


@pytest.mark.parametrize("workers", [None, 2])
def test_a_function_is_traced_once_for_all_values_and_lengths(tf, workers):
    traces = []

    def measure(example, scale=1):
        traces.append(None)
        sizes = tf.strings.length(example["text"]) + tf.size(example["row"])
        return (tf.cast(sizes, tf.int64) + example["n"]) * scale

    class Measure(tf.Module):
        __call__ = tf.function(lambda self, example: measure(example))

    ds = D.range(12).map(lambda n: {"text": "a" * int(n), "n": int(n), "row": np.ones(n)})
    for function in tf.function(measure), functools.partial(tf.function(measure), scale=1), Measure():
        traces.clear()
        assert ints(ds.map(function, workers)) == list(range(0, 36, 3)) and len(traces) <= 3
    traces.clear()
    assert len(list(ds.filter(tf.function(lambda example: measure(example) > 5)))) == 10 and len(traces) <= 2


def test_a_function_may_need_its_signature_or_exact_sizes(tf):
    declared = tf.function(lambda n: n + tf.constant(1, tf.int64), input_signature=[tf.TensorSpec([], tf.int64)])
    assert ints(D.range(2).map(int).map(declared)) == [1, 2]
    assert ints(D.range(1, 4).map(np.ones).map(tf.function(lambda row: row.shape[0] * 2))) == [2, 4, 6]


def test_retracing_inside_another_function_is_reported(tf):
    length = tf.function(lambda text: tf.strings.length(text))
    with pytest.warns(fl.PipelineWarning, match="input_signature"):
        assert ints(D.range(10).map(lambda n: length(bytes(n)))) == list(range(10))


def test_a_cache_follows_the_code_of_a_traced_function(tf, tmp_path):
    class Scale(tf.Module):
        def __init__(self, factor):
            self.factor = tf.Variable(factor, dtype=tf.int64)

        @tf.function
        def apply(self, n):
            return n * self.factor

    scales = {factor: Scale(factor) for factor in (2, 3)}
    for make in lambda factor: tf.function(lambda n: n * factor), lambda factor: scales[factor].apply:
        for factor in 2, 3, 3:
            ds = D.range(3).map(make(factor)).cache(tmp_path)
            assert ints(ds) == ints(ds) == [0, factor, 2 * factor]


def test_from_tensorflow_keeps_the_length_and_the_spec(tf):
    source = tf.data.Dataset.range(1, 6).map(
        lambda n: (
            {"x": tf.ones([n, 2]), "text": tf.strings.as_string(n)},
            tf.RaggedTensor.from_row_lengths(tf.range(n), [n]),
            tf.sparse.from_dense(tf.range(1, n + 1)),
        )
    )
    ds = D.from_tensorflow(source)
    assert len(ds) == 5 and ds.element_spec[0] == {"x": fl.ArraySpec([None, 2]), "text": fl.ArraySpec((), bytes)}
    features, ragged, sparse = ds.padded_batch(2).peek()
    assert features["x"].shape == (2, 2, 2) and features["text"].tolist() == [b"1", b"2"]
    assert ragged.tolist() == [[[0, 0]], [[0, 1]]] and sparse.tolist() == [[1, 0], [1, 2]]
    assert_resumes(lambda: D.from_tensorflow(source).shuffle(2, seed=0).prefetch(1), steps=[2])
    lengths = [D.from_tensorflow(each).cardinality() for each in (source.repeat(), source.filter(lambda *_: True))]
    assert lengths == [fl.INFINITE_CARDINALITY, fl.UNKNOWN_CARDINALITY]
    windows = D.from_tensorflow(tf.data.Dataset.range(4).window(2))
    assert [batch.tolist() for batch in windows.flat_map(lambda window: window.batch(2))] == [[0, 1], [2, 3]]
    with pytest.raises(TypeError, match=r"needs a tf\.data\.Dataset"):
        D.from_tensorflow(ds)


def test_a_shuffle_of_tensorflows_is_neither_dealt_nor_split(tf):
    numbers = tf.data.Dataset.range(20)
    for source in (
        numbers.shuffle(20).map(lambda n: n),
        numbers.shuffle(20, seed=1),
        numbers.shuffle(20, reshuffle_each_iteration=False),
        numbers.flat_map(lambda n: numbers.shuffle(20)),
        tf.data.Dataset.sample_from_datasets([numbers, numbers]),
        tf.data.Dataset.list_files(__file__),
    ):
        with pytest.raises(ValueError, match="lost and repeated"):
            D.from_tensorflow(source).distribute(0, 2)
        with pytest.raises(ValueError, match="lost and repeated"):
            D.from_tensorflow(source).split([0.5, 0.5], seed=0)
    fixed = D.from_tensorflow(numbers.shuffle(20, seed=1, reshuffle_each_iteration=False).map(lambda n: n))
    assert sorted(ints(fixed.distribute(0, 2)) + ints(fixed.distribute(1, 2))) == list(range(20))


def test_from_tensorflow_gives_no_stale_or_repeated_elements(tf, tmp_path):
    for numbers in [1, 2], [3, 4]:
        with pytest.warns(fl.PipelineWarning, match=r"tf\.data\.Dataset"):
            assert ints(D.from_tensorflow(tf.data.Dataset.from_tensor_slices(numbers)).cache(tmp_path)) == numbers
    ds = D.from_tensorflow(tf.data.Dataset.range(100).shuffle(100, seed=0))
    with ds.iterate() as elements:
        next(elements), next(elements)
        state = elements.state_dict()
    with pytest.raises(fl.CheckpointError, match="other elements"):
        list(ds.iterate(state=state))
