from collections import OrderedDict, namedtuple
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import ArraySpec
from feedline.elements.declared import converter
from feedline.elements.exact import LossError, cast, common_dtype
from feedline.elements.scalars import stack_scalar_dicts, stack_scalars

EDGES = [sign * 2**power + step for sign in (1, -1) for power in (0, 8, 11, 24, 31, 53, 63, 64) for step in (-1, 0, 1)]


@given(st.floats() | st.floats(2**23, 2**26) | st.sampled_from(EDGES).map(float))
def test_the_kernel_refuses_the_same_floats_as_the_rule(value):
    try:
        kept = common_dtype([value]) == np.float32
    except LossError:
        kept = False
    assert (stack_scalars([value]) is not None) == kept == (stack_scalar_dicts([{"x": value}]) is not None)


def test_the_example_encoder_keeps_its_fast_path_for_large_floats():
    assert stack_scalar_dicts([{"x": 1_700_000_001.5}], rounding=True)["x"].tolist() == [1.7e9]


@pytest.mark.parametrize("dtype", list(map(np.dtype, "?bBiIqQefdFD")), ids=str)
def test_an_integer_is_cast_if_and_only_if_it_is_kept(dtype):
    for number in EDGES:
        with np.errstate(all="ignore"):
            wide = np.array(float(number) if dtype.kind in "fc" else np.uint64(number % 2**64))
            fits = wide.astype(dtype).item() == number
        for value in (number, [number], [number, 1.0], np.array([number])):
            if fits:
                assert cast(value, dtype).ravel().tolist()[0] == number
            else:
                with pytest.raises(LossError, match="cannot hold"):
                    cast(value, dtype)


@pytest.mark.parametrize("value", [0.5, nan, inf, 2.0**63, 1j])
def test_what_is_no_integer_is_not_cast_to_one(value):
    for form in (value, [value], np.array([value])):
        with pytest.raises(LossError):
            cast(form, np.dtype(np.int64))


def test_a_signature_without_numbers_needs_no_converter():
    assert converter(None) is converter({"a": (ArraySpec((), bytes),)}) is None


@pytest.mark.parametrize(
    "element",
    [np.zeros(2), (np.float32(1),), ("a",), ([[1], [2, 3]],), ([np.zeros(2)],), (None,), (1, 2), [1], {0: 1}],
    ids=repr,
)
def test_a_converter_leaves_everything_else_as_it_is(element):
    assert converter((ArraySpec(None, "float64"),))(element) is element


def test_a_converter_keeps_the_branches_and_does_not_change_the_original():
    point = namedtuple("point", "x y")
    element = OrderedDict(p=point(1, "a"), extra=2)
    spec = ArraySpec((), "int8")
    result = converter({"p": (spec, spec), "missing": spec})(element)
    assert (result, type(result), type(result["p"].x), type(element["p"].x)) == (element, OrderedDict, np.int8, int)
