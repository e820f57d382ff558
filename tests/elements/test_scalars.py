from collections import OrderedDict

import numpy as np
import pytest

from feedline.elements.scalars import stack_scalar_dicts


@pytest.mark.parametrize("code", "?bhilqBHILQefdFD")
def test_numpy_scalars_keep_their_dtype(code):
    expected = np.array([0, 1, -3]).astype(code)
    column = stack_scalar_dicts([{"x": value} for value in expected])["x"]
    assert (column.dtype, column.tolist(), column.flags.writeable) == (expected.dtype, expected.tolist(), True)


def test_python_numbers_in_any_key_order():
    rows = [{"int": -(2**63), "float": 0.5, "bool": True}, {"bool": False, "".join("int"): 7, "float": float("inf")}]
    assert [(key, str(column.dtype), column.tolist()) for key, column in stack_scalar_dicts(rows).items()] == [
        ("int", "int64", [-(2**63), 7]),
        ("float", "float32", [0.5, float("inf")]),
        ("bool", "bool", [True, False]),
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [1],
        [OrderedDict(x=1)],
        [{1: 1}],
        [{"x": b""}],
        [{"x": np.zeros(1)}],
        [{"x": np.timedelta64(1)}],
        [{"x": 2**63}],
        [{"x": 1e39}],
        [{"x": 1}, None],
        [{"x": 1}, {"y": 1}],
        [{"x": 1}, {"x": 1, "y": 1}],
        [{"x": 1}, {"x": True}],
        [{"x": np.int32(1)}, {"x": np.float32(1)}],
    ],
    ids=repr,
)
def test_anything_else_is_left_to_the_caller(rows):
    assert stack_scalar_dicts(rows) is None
