from itertools import islice

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.interop


def lists(dataset):
    return [element.numpy().tolist() for element in dataset]


def shuffled():
    return fl.Dataset.range(8).shuffle(seed=0).map(lambda x: x + 1).batch(2)


PASSES = [[batch.tolist() for batch in shuffled().iterate(epoch=epoch)] for epoch in range(2)]


def test_declared_axes_are_kept(tf, tmp_path):
    fl.io.write_tfrecords([{"x": [1.0, 2.0], "name": b"a\0", "ids": [1] * n} for n in (1, 2)], tmp_path / "data")
    spec = {
        "x": fl.io.FixedLenFeature([2], "float32"),
        "name": fl.io.FixedLenFeature([], bytes),
        "ids": fl.io.VarLenFeature("int64"),
    }
    rows = fl.Dataset.list_files(str(tmp_path / "data")).interleave(fl.TFRecordDataset).parse_example(spec)
    assert rows.to_tensorflow().element_spec["ids"] == tf.TensorSpec([None], tf.int64)
    converted = rows.batch(2, drop_remainder=True).to_tensorflow()
    assert converted.element_spec == {
        "x": tf.TensorSpec([2, 2], tf.float32),
        "name": tf.TensorSpec([2], tf.string),
        "ids": tf.RaggedTensorSpec([2, None], tf.int64),
    }
    (batch,) = converted
    assert batch["name"].numpy().tolist() == [b"a\0"] * 2 and batch["ids"].to_list() == [[1], [1, 1]]


@pytest.mark.parametrize(
    "ds",
    [
        fl.Dataset.range(100).map(lambda n: np.ones(1 + n // 98)).batch(2),
        fl.Dataset.range(1, 4).flat_map(lambda n: fl.Dataset.from_tensors(np.ones(n))),
        fl.Dataset.from_generator(lambda: [[1], [1, 2], [1, 2, 3]]).padded_batch(2),
    ],
    ids=["map", "flat_map", "padded"],
)
def test_shapes_may_vary_beyond_the_first_element(ds):
    assert lists(ds.to_tensorflow()) == [element.tolist() for element in ds]


def test_an_output_signature_sets_shapes_dtypes_and_kinds(tf):
    ds = fl.Dataset.range(2).map(lambda n: (np.array([n, 2]), "é", fl.Ragged([5, 6], [0, 0, 2])))
    assert ds.to_tensorflow(ds.element_spec).element_spec[0] == tf.TensorSpec([2], tf.int64)
    signature = tf.TensorSpec([2], tf.int32), fl.ArraySpec((), str), tf.SparseTensorSpec([2, None], tf.int64)
    numbers, text, sparse = next(iter(ds.to_tensorflow(signature)))
    assert numbers.dtype == tf.int32 and text.numpy() == "é".encode()
    assert tf.sparse.to_dense(sparse).numpy().tolist() == [[0, 0], [5, 6]]
    with pytest.raises(TypeError, match="output_signature holds"):
        ds.to_tensorflow(tf.int32)


def test_a_value_is_never_cut_to_fit_the_signature(tf):
    with pytest.raises(tf.errors.OpError, match="float32 do not fit the signature's int64"):
        list(fl.Dataset.from_generator(lambda: [1, 0.5]).to_tensorflow())


def test_cardinality(tf):
    ds = fl.Dataset.range(5)
    found = [int(each.to_tensorflow().cardinality()) for each in (ds, ds.take(0), ds.repeat(), ds.filter(bool))]
    assert found == [5, 0, tf.data.INFINITE_CARDINALITY, tf.data.UNKNOWN_CARDINALITY]


def test_only_an_iterator_that_is_read_from_uses_a_pass():
    converted = shuffled().to_tensorflow()
    iter(converted)
    assert lists(converted.repeat(2)) == PASSES[0] + PASSES[1]


def test_a_state_counts_delivered_batches():
    converted = shuffled().to_tensorflow()
    head = lists(islice(converted, 1))
    resumed = shuffled().to_tensorflow(state=converted.state_dict())
    assert [head + lists(resumed), lists(resumed)] == PASSES
    assert len(shuffled().to_tensorflow(state=resumed.state_dict())) == 4


def test_it_runs_in_a_graph_as_an_input_fn_does(tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = tf.compat.v1.data.make_one_shot_iterator(shuffled().to_tensorflow()).get_next()
        assert [session.run(batch).tolist() for _ in range(4)] == PASSES[0]
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(batch)
