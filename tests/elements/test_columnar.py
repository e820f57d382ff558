import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.elements.chunk import Columns, Rows
from feedline.elements.columnar import compact
from feedline.elements.ragged import Ragged, VarLenArray
from tests.sample_elements import Pair, arrays_in, element_lists, exactly


@settings(max_examples=200)
@given(element_lists, st.integers(0, 6))
def test_keeps_elements_exactly_and_shares_nothing(elements, cut):
    halves = [Rows(elements[:cut]), Rows(elements[cut:])]
    for chunks in (halves, [compact([half]) for half in halves], [compact(halves)]):
        result = compact(chunks).rows()
        assert exactly(result) == exactly(elements)
        given_arrays = arrays_in([chunk.rows() for chunk in chunks])
        assert not any(np.shares_memory(new, old) for new in arrays_in(result) for old in given_arrays)


@pytest.mark.parametrize(
    "elements",
    [
        [(np.zeros((28, 28), np.uint8), np.int64(n)) for n in range(3)],
        [{"text": b"a\0", "tag": None}, {"text": "b", "tag": "x"}],
        [Pair(np.arange(n).view(VarLenArray), np.float32(n)) for n in range(3)],
        [Ragged([1, 2], [0, 2]), Ragged([3], [0, 0, 1])],
    ],
)
def test_makes_columns(elements):
    assert isinstance(compact([Rows(elements)]), Columns)


@pytest.mark.parametrize(
    "elements",
    [
        [1, 2],
        [[1], [2]],
        [np.array(1), np.array(2)],
        [np.zeros(1), np.zeros(2)],
        [np.int32(1), np.int64(1)],
        [np.datetime64(1, "s"), np.datetime64(1, "D")],
        [np.bytes_(b"a\0"), np.bytes_(b"bc")],
        [{1: b""}, {True: b""}],
        [{"a": b"", "b": b""}, {"b": b"", "a": b""}],
        [Pair(b"", b""), (b"", b"")],
    ],
)
def test_keeps_rows_where_columns_would_change_them(elements):
    chunk = compact([Rows(elements)])
    assert isinstance(chunk, Rows)
    assert exactly(chunk.rows()) == exactly(elements)


def test_copies_arrays_hidden_in_object_arrays():
    inner, outer = np.zeros(2), np.empty(1, object)
    outer[0] = inner
    assert not np.shares_memory(compact([Rows([outer])]).rows()[0][0], inner)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(6),
        np.arange(12.0)[::-2],
        np.arange(18, dtype=">i2").reshape(3, 6).T,
        np.arange(6).astype("M8[s]"),
        np.array([b"a", "b", None] * 2, object),
        np.zeros(6, "u1,f4"),
        np.zeros((6, 0)),
        np.frombuffer(bytes(range(6)), np.uint8),
    ],
)
def test_the_rows_of_a_ragged_column_are_what_slicing_gives(values):
    rows = Columns(Ragged(values, [0, 0, 1, 6, 6]), 4).rows()
    for row, expected in zip(rows, [values[:0], values[:1], values[1:], values[6:]], strict=True):
        assert type(row) is VarLenArray
        assert (row.dtype, row.shape, row.tolist()) == (expected.dtype, expected.shape, expected.tolist())
        assert (row.flags.writeable, row.flags.c_contiguous) == (expected.flags.writeable, expected.flags.c_contiguous)
        assert np.shares_memory(row, values) == bool(row.size)


@pytest.mark.parametrize("splits", [[0, 4], [-1, 2], [2, 1]])
def test_no_row_lies_outside_its_column(splits):
    with pytest.raises(IndexError):
        Columns(Ragged.unchecked(np.arange(3), np.array(splits)), 1).rows()
