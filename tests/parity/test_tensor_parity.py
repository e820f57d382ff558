import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from feedline.formats.example.tensor import decode_raw, parse_tensor, serialize_tensor
from tests.example_records import plain

pytestmark = pytest.mark.interop

SHAPES = hnp.array_shapes(min_dims=0, min_side=0, max_side=3)
NUMBERS = hnp.arrays(st.sampled_from([np.dtype(code) for code in "?bhilBHILefdFD"]), SHAPES)
STRINGS = hnp.arrays(object, SHAPES, elements=st.binary(max_size=3))


@given(NUMBERS | STRINGS)
def test_tensors_serialize_to_tensorflows_bytes_and_back(tf, array):
    theirs = tf.io.serialize_tensor(tf.constant(array, tf.as_dtype(array.dtype))).numpy()
    assert serialize_tensor(array) == theirs
    assert plain(parse_tensor(theirs, array.dtype)) == plain(array)


@pytest.mark.parametrize("dtype", [*"?bhilBHILefdFD", "bfloat16"])
@pytest.mark.parametrize("shape", [[], [2, 2]])
def test_values_that_are_listed_or_repeated_parse_as_in_tensorflow(tf, dtype, shape):
    dtype = tf.as_dtype(np.dtype(dtype))
    value = np.array(-3).astype(dtype.as_numpy_dtype)
    serialized = tf.make_tensor_proto(value, shape=shape).SerializeToString()
    assert plain(parse_tensor(serialized, dtype)) == plain(tf.io.parse_tensor(serialized, dtype).numpy())


@given(
    st.lists(st.sampled_from([0, 3, 16, 16, 16]).flatmap(lambda n: st.binary(min_size=n, max_size=n)), min_size=1),
    st.sampled_from([np.dtype(code) for code in "bhilBHefd"]),
    st.booleans(),
)
def test_decode_raw_agrees_with_tensorflow(tf, strings, dtype, little_endian):
    try:
        expected = tf.io.decode_raw(strings, dtype, little_endian).numpy()
    except tf.errors.InvalidArgumentError:
        with pytest.raises(ValueError):
            decode_raw(strings, dtype, little_endian)
    else:
        assert plain(decode_raw(strings, dtype, little_endian)) == plain(expected)


@pytest.mark.parametrize("little_endian", [True, False])
def test_fixed_length_cuts_and_pads_as_in_tensorflow(tf, little_endian):
    arguments = [[b"abcdef", b"a"], [b"", b"abcd"]], tf.uint16, little_endian, 4
    assert plain(decode_raw(*arguments)) == plain(tf.io.decode_raw(*arguments).numpy())
