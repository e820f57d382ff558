from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.formats.tensor import decode_raw, parse_tensor, serialize_tensor
from feedline.formats.wire import message_field, number_field
from tests.example_records import plain


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1.5, np.float32(1.5)),
        ((1, 2), np.array([1, 2])),
        (["é", b"\0"], np.array(["é".encode(), b"\0"], object)),
        (np.arange(4, dtype=">i2").reshape(2, 2).T, np.array([[0, 2], [1, 3]], np.int16)),
    ],
)
def test_tensors_round_trip(value, expected):
    assert plain(parse_tensor(serialize_tensor(value), expected.dtype)) == plain(expected)


def test_results_are_writable():
    assert decode_raw(b"ab", "uint8").flags.writeable
    assert parse_tensor(serialize_tensor([1]), "int64").flags.writeable


def test_decode_raw_keeps_trailing_zeros_and_the_batch_axes():
    assert decode_raw([[b"\1\0"], [b"\0\0"]], "uint8").tolist() == [[[1, 0]], [[0, 0]]]


def floats_of_shape(size):
    return number_field(1, 1) + message_field(2, message_field(2, number_field(1, size)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: decode_raw(b"abc", "int16"), ValueError, "3 bytes are not a whole number"),
        (lambda: decode_raw([b"a", b"bc"], "uint8"), ValueError, "give fixed_length"),
        (lambda: decode_raw(np.array([b"a\0"]), "uint8"), TypeError, "trailing NULs"),
        (lambda: decode_raw("text", "uint8"), TypeError, "found str"),
        (lambda: decode_raw(b"a", bytes), TypeError, "reads numbers"),
        (lambda: serialize_tensor(np.datetime64("2020")), TypeError, "cannot have dtype"),
        (lambda: serialize_tensor(None), TypeError, "found NoneType"),
        (lambda: parse_tensor(serialize_tensor([1]), "float32"), ValueError, "holds int64, but out_type is float32"),
        (lambda: parse_tensor(b"raw pixels", "uint8"), ValueError, "use decode_raw"),
        (lambda: parse_tensor([serialize_tensor(1)], "int64"), ValueError, "before batching"),
        (lambda: parse_tensor(floats_of_shape(2) + message_field(4, b"1234"), "float32"), ValueError, "damaged"),
        (lambda: parse_tensor(floats_of_shape(2**40), "float32"), ValueError, "limit of 2 GiB"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@given(st.integers(0, 25), st.integers(0, 255))
def test_a_mutated_tensor_parses_or_raises_a_value_error(place, byte):
    mutated = bytearray(serialize_tensor(np.arange(6, dtype=np.int16).reshape(2, 3)))
    mutated[place] = byte
    with suppress(ValueError):
        assert parse_tensor(mutated, "int16").dtype == np.int16
