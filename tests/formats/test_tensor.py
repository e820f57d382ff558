from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.formats.example.tensor import decode_raw, parse_tensor, serialize_tensor
from feedline.formats.example.wire import message_field, number_field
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


def tensor_of(code, shape, values=b""):
    axes = b"".join(message_field(2, number_field(1, size)) for size in shape)
    return number_field(1, code) + message_field(2, axes) + values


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
        (lambda: parse_tensor(tensor_of(1, [2], message_field(4, b"1234")), "float32"), ValueError, "damaged"),
        (lambda: parse_tensor(tensor_of(1, [2**40]), "float32"), ValueError, "limit of 2 GiB"),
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


@pytest.mark.parametrize(
    ("serialized", "dtype", "message"),
    [
        (tensor_of(4, [1], number_field(4, 7)), "uint8", "not a serialized tensor"),
        (tensor_of(1, [], message_field(2, number_field(3, 1))), "float32", "not a serialized tensor"),
        (tensor_of(7, [1], number_field(8, 7)), bytes, "damaged"),
        (tensor_of(1, [1], number_field(5, 2**27)), "float32", "damaged"),
        (tensor_of(1, [1], message_field(5, b"12") * 2), "float32", "damaged"),
        (tensor_of(8, [1], message_field(9, b"1234")), "complex64", "damaged"),
        (tensor_of(9, [1], message_field(10, b"\xff") + message_field(10, b"\1")), "int64", "damaged"),
        (tensor_of(1, [0, 2**62, 2**62]), "float32", "No array can have"),
        (tensor_of(1, [1] * 65), "float32", "No array can have"),
    ],
)
def test_fields_of_the_wrong_form_are_not_read_as_values(serialized, dtype, message):
    with pytest.raises(ValueError, match=message):
        parse_tensor(serialized, dtype)


def test_listed_values_may_be_packed_or_not():
    floats = b"\x2d" + np.float32(1).tobytes() + message_field(5, np.float32([2, 3]).tobytes())
    assert parse_tensor(tensor_of(1, [3], floats), "float32").tolist() == [1, 2, 3]
    integers = number_field(10, 300) + message_field(10, b"\2")
    assert parse_tensor(tensor_of(9, [3], integers), "int64").tolist() == [300, 2, 2]


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 1 has at most 32 axes")
def test_strings_with_many_axes_round_trip():
    strings = np.full([1] * 40, b"a", object)
    assert parse_tensor(serialize_tensor(strings), bytes).tolist() == strings.tolist()
