import numpy as np
import pytest

from feedline.elements.chunk import Columns, Rows
from feedline.elements.ragged import Ragged
from feedline.formats.example.encoding import encode_chunk, encode_example, encode_sequence_example
from feedline.formats.example.features import VarLenFeature
from feedline.formats.example.parsing import parse_single_sequence_example
from tests.example_records import example, feature


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (True, "int64", [1]),
        (-(2**63), "int64", [-(2**63)]),
        (np.int64(-5), "int64", [-5]),
        (np.uint64(2**63 - 1), "int64", [2**63 - 1]),
        ([np.uint64(2**63 - 1), -1], "int64", [2**63 - 1, -1]),
        (np.arange(4, dtype=">i8").reshape(2, 2).T, "int64", [0, 2, 1, 3]),
        (np.arange(2).view(np.dtype(np.int64).newbyteorder("<")), "int64", [0, 1]),
        (np.frombuffer(bytes(9), np.int64, offset=1), "int64", [0]),
        (np.broadcast_to(7, 2), "int64", [7, 7]),
        ([[1, 2], (3, 4)], "int64", [1, 2, 3, 4]),
        (np.empty(0, np.int8), "int64", []),
        (0.1, "float", [0.1]),
        (np.float32(2), "float", [2]),
        (float("-inf"), "float", [float("-inf")]),
        ([1, 2.5], "float", [1, 2.5]),
        (np.array([1e-300]), "float", [0]),
        ("é", "bytes", ["é".encode()]),
        ([b"a\0", bytearray(b""), "b"], "bytes", [b"a\0", b"", b"b"]),
        (np.array(["a", "bc"]), "bytes", [b"a", b"bc"]),
        ([], None, []),
    ],
)
def test_values_are_stored_as_one_of_three_kinds(value, kind, stored):
    assert encode_example({"x": value}) == example(("x", feature(kind, stored)))


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (None, TypeError, "holds None. Leave the key out"),
        ([1, None], TypeError, "holds None"),
        ({"y": 1}, TypeError, "'x/inner'"),
        ({1, 2}, TypeError, "holds a set"),
        (2**63, ValueError, "range of int64"),
        ([2**63, -1], ValueError, "range of int64"),
        (np.array([2**63], np.uint64), ValueError, "range of int64"),
        (1e39, ValueError, "range of float32"),
        ([1, "a"], TypeError, "mixes strings and numbers"),
        ([[1], [2, 3]], ValueError, "different lengths"),
        (np.array([1j]), TypeError, "complex128"),
        (np.datetime64("2020"), TypeError, "datetime64"),
        (np.ma.array([1], mask=[True]), TypeError, "mask would be lost"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(value, error, message):
    with pytest.raises(error, match=f"'x'.*{message}"):
        encode_example({"x": value})


def test_columns_and_rows_encode_alike():
    columns = {
        "flag": np.array([True, False, True]),
        "a key of more than one block": np.arange(24.0).reshape(3, 2, 4)[:, :, ::2],
        "none": np.empty((3, 0), np.int32),
        "text": np.array(["a", b"\0" * 300, ""], object),
        "pairs": Ragged(np.arange(-4, 4).reshape(4, 2), [0, 1, 1, 4]),
    }
    for tree in (columns, {"flag": columns["flag"]}, {}):
        chunk = Columns(tree, 3)
        assert encode_chunk(chunk) == encode_chunk(Rows(chunk.rows())) == list(map(encode_example, chunk.rows()))
        assert encode_chunk(chunk.slice(1, 1)) == []


def test_bytes_are_records_already():
    assert encode_chunk(Rows([b"raw"])) == encode_chunk(Columns(np.array([b"raw"], object), 1)) == [b"raw"]


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ((np.zeros(1), np.zeros(1)), "not from a tuple"),
        ({1: np.zeros(1)}, "name is a str"),
        ({"x": {"y": np.zeros(1)}}, "is flat"),
        ({"x": Ragged(Ragged([1], [0, 1]), [0, 1])}, "two axes"),
    ],
)
def test_elements_that_are_not_flat_dicts_are_refused(tree, message):
    with pytest.raises(TypeError, match=message):
        encode_chunk(Columns(tree, 1))


def test_the_steps_of_a_feature_list_share_a_kind():
    record = encode_sequence_example(None, {"x": [1, [], [2.5, 3]], "y": np.eye(2)})
    _, lists = parse_single_sequence_example(record, None, dict.fromkeys("xy", VarLenFeature("float32")))
    assert (lists["x"].to_list(), lists["y"].to_list()) == ([[1], [], [2.5, 3]], [[1, 0], [0, 1]])
    with pytest.raises(TypeError, match="mixes strings and numbers"):
        encode_sequence_example(None, {"x": [1, "a"]})
    with pytest.raises(TypeError, match="list or an array of steps"):
        encode_sequence_example(None, {"x": "abc"})
