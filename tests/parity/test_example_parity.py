import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline._native.example import read_entries
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Ragged, splits_of
from feedline.formats.example.encoding import encode_chunk, encode_example, encode_sequence_example
from feedline.formats.example.parsing import (
    ParseError,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from tests.example_records import DTYPES, KEYS, KIND, VALUES, feature_list, features_of, plain, sections_of

pytestmark = pytest.mark.interop

SHAPES = st.sampled_from([[], [], [1], [2], [2, 3]])


def draw_feature(draw, tf, layouts, in_example):
    """One of TensorFlow's features, and a strategy for the Feature messages to parse with it."""
    kind, shape, layout = draw(KIND), draw(SHAPES), draw(st.sampled_from(layouts))
    dtype, count = tf.as_dtype(DTYPES[kind]), math.prod(shape)
    if layout == "fixed":
        default = draw(st.none() | st.lists(VALUES[kind], min_size=count, max_size=count))
        default = default and np.array(default, DTYPES[kind]).reshape(shape)
        return tf.io.FixedLenFeature(shape, dtype, default), features_of(kind, count)
    if layout == "sequence" and in_example:
        padding = draw(st.none() | VALUES[kind].map(lambda value: np.array(value, DTYPES[kind])))
        steps = st.integers(0, 3).flatmap(lambda steps: features_of(kind, steps * count))
        return tf.io.FixedLenSequenceFeature(shape, dtype, True, padding), steps
    if layout == "sequence":
        return tf.io.FixedLenSequenceFeature(shape, dtype, draw(st.booleans())), features_of(kind, count)
    return (tf.io.VarLenFeature if layout == "varlen" else tf.io.RaggedFeature)(dtype), features_of(kind, None)


def draw_spec(draw, tf, layouts, in_example=True):
    keys = draw(st.lists(st.sampled_from(KEYS), min_size=1, max_size=3, unique=True))
    drawn = {key: draw_feature(draw, tf, layouts, in_example) for key in keys}
    return {key: pair[0] for key, pair in drawn.items()}, {key: pair[1] for key, pair in drawn.items()}


def from_tensorflow(tf, value):
    if isinstance(value, tf.SparseTensor):
        value = value.values if value.shape.rank == 1 else tf.RaggedTensor.from_sparse(value)
    if isinstance(value, tf.RaggedTensor):
        return Ragged(from_tensorflow(tf, value.values), value.row_splits.numpy())
    return value.numpy()


def assert_same_outcome(tf, ours, theirs, *arguments):
    try:
        expected = theirs(*arguments)
    except tf.errors.InvalidArgumentError:
        with pytest.raises(ParseError):
            ours(*arguments)
    else:
        assert plain(ours(*arguments)) == plain(tf.nest.map_structure(lambda v: from_tensorflow(tf, v), expected))


@settings(max_examples=200)
@given(st.data())
def test_examples_parse_as_in_tensorflow(tf, data):
    spec, values = draw_spec(data.draw, tf, ["fixed", "fixed", "sequence", "varlen", "ragged"])
    records = data.draw(st.lists(sections_of(1, values), min_size=1, max_size=3))
    assert_same_outcome(tf, parse_example, tf.io.parse_example, records, spec)
    # Where a key is repeated with no kind, TensorFlow's two parsers disagree, and feedline follows the batch parser.
    entries = read_entries(records[0], 1)
    keys = [key for key, _, _ in entries]
    if all(message or keys.count(key) == 1 for key, message, _ in entries):
        assert_same_outcome(tf, parse_single_example, tf.io.parse_single_example, records[0], spec)


@settings(max_examples=100)
@given(st.data())
def test_sequence_examples_parse_as_in_tensorflow(tf, data):
    context, context_values = draw_spec(data.draw, tf, ["varlen", "ragged"])
    lists, steps = draw_spec(data.draw, tf, ["sequence", "ragged"], in_example=False)
    list_values = {key: st.lists(step, max_size=3).map(feature_list) for key, step in steps.items()}
    record = st.tuples(sections_of(1, context_values), sections_of(2, list_values)).map(b"".join)
    records = data.draw(st.lists(record, min_size=1, max_size=2))
    assert_same_outcome(tf, parse_sequence_example, tf.io.parse_sequence_example, records, context, lists)
    single = parse_single_sequence_example, tf.io.parse_single_sequence_example
    assert_same_outcome(tf, *single, records[0], context, lists)


def test_a_fixed_context_and_a_sparse_feature_list_hold_tensorflows_values(tf):
    records = [encode_sequence_example({"id": 4}, {"s": [[1, 2], [], [3]]}), encode_sequence_example()]
    specs = {"id": tf.io.FixedLenFeature([], tf.int64, -1)}, {"s": tf.io.VarLenFeature(tf.int64)}
    ours, theirs = parse_sequence_example(records, *specs), tf.io.parse_sequence_example(records, *specs)
    assert plain(ours[0]["id"]) == plain(theirs[0]["id"].numpy())
    assert plain(ours[1]["s"].to_dense()) == plain(tf.sparse.to_dense(theirs[1]["s"]).numpy())


def test_an_eager_tensor_is_a_batch_or_a_record(tf):
    record, spec = encode_example({"x": b"\0"}), {"x": tf.io.FixedLenFeature(tf.TensorShape([]), tf.string)}
    assert parse_example(tf.constant([record]), spec)["x"].tolist() == [b"\0"]
    assert parse_single_example(tf.constant(record), spec) == {"x": b"\0"}


def test_unsupported_tensorflow_features_are_refused(tf):
    with pytest.raises(TypeError, match="must be one of FixedLenFeature"):
        parse_example([], {"x": tf.io.SparseFeature("i", "v", tf.int64, 3)})
    with pytest.raises(NotImplementedError, match="partitions"):
        parse_example([], {"x": tf.io.RaggedFeature(tf.int64, partitions=[tf.io.RaggedFeature.RowLengths("n")])})


def proto_of(tf, kind, values):
    return tf.train.Feature(**{f"{kind}_list": {"value": values}})


ROWS = KIND.flatmap(lambda kind: st.tuples(st.just(kind), st.lists(st.lists(VALUES[kind], max_size=20), max_size=3)))


@given(st.sampled_from(KEYS), ROWS)
def test_encoded_bytes_are_protobufs(tf, key, drawn):
    kind, rows = drawn
    column = Ragged(np.array([value for row in rows for value in row], DTYPES[kind]), splits_of(list(map(len, rows))))
    steps = [proto_of(tf, kind, row.tolist()) for row in column]
    expected = [tf.train.Example(features={"feature": {key: step}}).SerializeToString() for step in steps]
    assert encode_chunk(Columns({key: column}, len(rows))) == expected
    assert [encode_example({key: row}) for row in column] == expected

    sequence = tf.train.SequenceExample(context={}, feature_lists={"feature_list": {key: {"feature": steps}}})
    assert encode_sequence_example({}, {key: column}) == sequence.SerializeToString()
    assert encode_sequence_example({}, {key: list(column)}) == sequence.SerializeToString()


@given(st.dictionaries(st.text(max_size=20), KIND.flatmap(lambda kind: st.tuples(st.just(kind), VALUES[kind]))))
def test_protobuf_reads_an_example_of_many_scalars(tf, drawn):
    decoded = tf.train.Example.FromString(encode_example({key: value for key, (_, value) in drawn.items()}))
    expected = {key: str(proto_of(tf, kind, [value])) for key, (kind, value) in drawn.items()}
    assert {key: str(feature) for key, feature in decoded.features.feature.items()} == expected
