"""feedline's own promises hold for pipelines that are written with `tf`."""

import functools
import pickle
import subprocess
import sys
import time

import cloudpickle
import numpy as np
import pytest

import feedline as fl
import feedline.tf as tf
from feedline.formats.example.parser import ExampleParser
from feedline.functions.analysis import Analysis
from feedline.tf._core.elements import call, tensors
from feedline.tf.io import _csv
from feedline.tf.strings._hashing import fingerprinter
from tests.tf.harness import assert_same, plain

SPEC = {"x": tf.io.FixedLenFeature([], tf.int64), "ids": tf.io.VarLenFeature(tf.int64)}
RECORDS = tf.data.Dataset.from_tensor_slices([fl.io.encode_example({"x": n, "ids": [n] * n}) for n in range(6)])


@pytest.fixture(autouse=True)
def no_global_seed():
    tf.random.set_seed(None)
    yield
    tf.random.set_seed(None)


def values(ds):
    return [np.asarray(element).tolist() for element in ds]


def noise(_):
    return tf.random.uniform([])


def test_it_needs_neither_tensorflow_nor_protobuf():
    code = (
        "import sys, feedline.tf.compat.v1 as tf; from feedline.tf.io import gfile;"
        "tf.train.Example().SerializeToString();"
        "assert not {'tensorflow', 'google.protobuf', 'pyarrow', 'fsspec', 'farmhash'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


MANY = tf.data.Dataset.from_tensor_slices([fl.io.encode_example({"x": n, "ids": [n] * (n % 3)}) for n in range(300)])


def parsed(record):
    return tf.io.parse_single_example(record, SPEC)


def x_of(record):
    return parsed(record)["x"]


@pytest.fixture
def single_parses(monkeypatch):
    calls, parse_one = [], ExampleParser.parse_one
    monkeypatch.setattr(ExampleParser, "parse_one", lambda *arguments: calls.append(1) or parse_one(*arguments))
    return calls


@pytest.mark.parametrize(
    ("function", "at_once"),
    [
        (parsed, True),
        (functools.partial(tf.io.parse_example, features=SPEC), True),
        (lambda r: [parsed(r)["ids"], {"a": 1 - tf.cast(x_of(r), tf.float32) / 2, "b": x_of(r) % 2 == 0}], True),
        (
            lambda r: (lambda x: (x, x, x * x, tf.strings.as_string(x) + "!", tf.constant(9, tf.int64) < x))(x_of(r)),
            True,
        ),
        (lambda r: x_of(r) + tf.range(2, dtype=tf.int64), False),
        (lambda r: tf.maximum(x_of(r), [[1]]), False),
        (lambda r: tf.one_hot(x_of(r), 2, axis=0), False),
        (lambda r: (x_of(r), 1), False),
        (lambda r: [[x_of(r)]], False),
        (lambda r: tf.sparse.to_dense(parsed(r)["ids"]), False),
        (lambda r: tf.reduce_sum(x_of(r)), False),
        (lambda r: x_of(r) + int(time.time() < 0), False),
    ],
)
def test_whole_chunks_give_what_single_calls_give(function, at_once, single_parses):
    found = plain(MANY.map(function))
    assert (len(single_parses) < 30) == at_once
    singly = (function(record) for record in MANY)
    assert_same(found, ["dataset", *(plain(tensors(call(lambda: result))) for result in singly)])  # noqa: B023


def test_lines_are_decoded_a_chunk_at_a_time(monkeypatch):
    calls, one_row = [], _csv._one_row
    monkeypatch.setattr(_csv, "_one_row", lambda *arguments: calls.append(1) or one_row(*arguments))
    lines = tf.data.Dataset.from_tensor_slices([f'{n},{n % 2 or ""},"a,{n}"' for n in range(300)])
    rows = lines.map(lambda line: tf.io.decode_csv(line, [0, 0.5, ""]))
    assert list(rows.as_numpy_iterator()) == [(n, n % 2 or 0.5, b"a,%d" % n) for n in range(300)]
    assert len(calls) < 30


def test_a_cast_out_of_range_does_not_depend_on_the_chunk():
    floats = tf.constant([-1e10, 1e10, -3.0, 4e9] * 16)
    assert values(tf.cast(floats, tf.uint32)) == values(tf.cast(each, tf.uint32) for each in floats)


def test_a_filter_takes_whole_chunks_too(single_parses):
    assert values(MANY.filter(lambda r: x_of(r) % 100 == 99).map(x_of)) == [99, 199, 299]
    assert len(single_parses) < 30


def test_a_function_with_effects_is_called_for_each_element():
    calls = []
    assert values(tf.data.Dataset.range(99).map(lambda x: calls.append(1) or x)) == list(range(99))
    assert len(calls) == 99


def test_a_function_that_looks_at_a_value_is_called_on_each():
    def parse(record):
        x = x_of(record)
        try:
            return x if x > 99 else 0 - x
        except:  # noqa: E722
            return x

    assert values(MANY.map(parse)) == [n if n > 99 else -n for n in range(300)]


def test_a_bad_record_is_named_and_can_be_skipped():
    ds = RECORDS.concatenate(tf.data.Dataset.from_tensors(b"")).map(lambda r: tf.io.parse_single_example(r, SPEC)["x"])
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(ds)
    assert "in map (added at " + __file__ in caught.value.__notes__[-1]
    assert values(ds.ignore_errors()) == list(range(6))


def test_functions_with_tensors_and_tables_are_shared_by_threads():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    offset, shape = tf.constant([1.0]), tf.TensorShape([1])

    @tf.function
    def function(record):
        return tf.io.parse_single_example(record, SPEC), table.lookup("a"), tf.random.uniform(shape) + offset

    (held,) = RECORDS.map(function, tf.data.AUTOTUNE)._stage.functions
    analysis = Analysis(held.current())
    assert not analysis.unsafe and not analysis.reach.draws and analysis.reach.keyed


def test_speed_settings_and_pickling_change_nothing():
    offset = tf.constant(2.0)

    @tf.function
    def function(record):
        ids = tf.io.parse_single_example(record, SPEC)["ids"]
        return ids, tf.compat.v1.random.uniform([]) + offset

    def build(**options):
        ds = RECORDS.map(function, **options).batch(2)
        return ds.map(lambda ids, x: tf.cast(tf.sparse.to_dense(ids)[:, 0], tf.float32) + x)

    tf.random.set_seed(1)
    expected = values(build())
    assert values(build(num_parallel_calls=3)) == expected
    assert values(build(num_parallel_calls=2, executor="process")) == expected
    assert values(pickle.loads(pickle.dumps(tf.data.Dataset.range(3).map(tf.square)))) == [0, 1, 4]


def test_draws_repeat_only_with_a_seed():
    def twice(function):
        return [values(tf.data.Dataset.range(4).map(function)) for _ in range(2)]

    first, second = twice(noise)
    assert len({*first, *second}) == 8
    first, second = twice(lambda _: tf.random.uniform([], seed=1))
    assert first == second


def test_the_global_seed_decides_unseeded_orders():
    def orders():
        tf.random.set_seed(3)
        return [values(tf.data.Dataset.range(20).shuffle(20).distribute(0, 2)) for _ in range(2)]

    first, second = orders()
    assert first != second and orders() == [first, second]


def test_unseeded_draws_resume_on_another_number_of_ranks():
    def build(rank, ranks):
        return tf.data.Dataset.range(12).map(lambda n: (n, noise(n))).partition(2).distribute(rank, ranks)

    iterators = [iter(build(rank, 2)) for rank in range(2)]
    assert [int(next(iterator)[0]) for iterator in iterators] == [0, 6]
    state = fl.merge_states([iterator.state_dict() for iterator in iterators])
    rest = sorted(pair for iterator in iterators for pair in values(iterator))
    assert sorted(values(build(0, 1).iterate(state=state))) == rest


def test_a_cache_follows_the_tensors_that_a_function_holds(tmp_path):
    def build(scale):
        factor = tf.constant(scale, tf.int64)
        return tf.data.Dataset.range(3).map(lambda x: x * factor).cache(str(tmp_path))

    assert build(2).fingerprint() == build(2).fingerprint()
    assert [values(build(scale)) for scale in (2, 2, 3)] == [[0, 2, 4], [0, 2, 4], [0, 3, 6]]


def test_functions_made_in_a_loop_keep_their_values():
    parts = [tf.data.Dataset.range(1).map(lambda _: label) for label in range(3)]  # noqa: B023
    assert [values(part) for part in parts] == [[0], [1], [2]]


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2, "executor": "process"}])
def test_a_variable_keeps_the_value_that_its_stage_was_added_with(options, tmp_path):
    step = 1
    ds = tf.data.Dataset.range(3).map(lambda x: x * step, **options)
    step = 2
    assert (
        values(ds) == values(ds.cache(str(tmp_path))) == values(cloudpickle.loads(cloudpickle.dumps(ds))) == [0, 1, 2]
    )
    long = tf.data.Dataset.range(5000).map(lambda x: x * step, **options)
    with iter(long) as elements:
        next(elements)
        step = 3
        assert values(elements) == list(range(2, 10_000, 2))


def test_what_a_receiver_changes_reaches_no_source():
    constant = tf.constant([1, 2])
    ds = tf.data.Dataset.from_tensor_slices([[5, 6]]).map(lambda row: (row, constant))
    for arrays in ds.as_numpy_iterator():
        for held in arrays:
            held[:] = 0
    np.asarray(constant + 0)[:] = 0
    assert values(ds) == [[[5, 6], [1, 2]]]


def test_gfile_works_on_urls(request):
    folder = f"memory://{request.node.name}"
    tf.io.write_file(f"{folder}/in/a.txt", "text")
    tf.io.gfile.copy(f"{folder}/in/a.txt", f"{folder}/b.txt")
    tf.io.gfile.rename(f"{folder}/b.txt", f"{folder}/c.txt")
    assert tf.io.gfile.listdir(folder) == ["c.txt", "in"] and tf.io.gfile.stat(f"{folder}/c.txt").length == 4
    assert values(tf.data.TextLineDataset(tf.io.gfile.glob(f"{folder}/*.txt"))) == [b"text"]
    tf.io.gfile.rmtree(folder)
    assert not tf.io.gfile.exists(f"{folder}/c.txt")


def test_hashing_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "farmhash", None)
    fingerprinter.cache_clear()
    with pytest.raises(ImportError, match=r"feedline\[hashing\]"):
        list(tf.data.Dataset.from_tensors("a").map(lambda x: tf.strings.to_hash_bucket_fast(x, 2)).ignore_errors())
    with pytest.raises(ImportError, match=r"feedline\[hashing\]"):
        tf.lookup.StaticVocabularyTable(None, 2)


@pytest.mark.parametrize(
    ("owner", "name", "way"),
    [
        (tf, "unravel_index", "np.unravel_index"),
        (tf.ragged, "stack", "a ragged tensor's values"),
        (tf.ragged.constant([[1]]), "row_starts", "NumPy on its values"),
        (tf.TensorShape([1]), "dims", "its as_list"),
    ],
)
def test_advice_fits_the_kind_of_value(owner, name, way):
    with pytest.raises(AttributeError, match=f"Use {way}"):
        getattr(owner, name)


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError, match="private_threadpool_size"):
        tf.data.Options().threading.pool_size = 1


@pytest.mark.interop
def test_keras_fits_it():
    import keras

    ds = tf.data.Dataset.range(32).map(lambda n: ({"x": [tf.cast(n, tf.float32) / 32]}, 1.0)).batch(8)
    inputs = {"x": keras.Input([1], name="x")}
    model = keras.Model(inputs, keras.layers.Dense(1, kernel_initializer="zeros")(inputs["x"]))
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    first, second = model.fit(ds.to_keras(), epochs=2, verbose=0).history["loss"]
    assert second < first and int(model.optimizer.iterations) == 8
