"""Strategies for every kind of element that can be stored, and a strict comparison of elements."""

import struct
from collections import namedtuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from feedline.elements.ragged import Ragged, VarLenArray, splits_of

Pair = namedtuple("Pair", "left right")

PADDED = np.dtype([("a", "u1"), ("b", ">f4", (2,))], align=True)
dtypes = st.sampled_from(
    [*map(np.dtype, ["?", "u1", "<i8", ">i4", "f2", ">f8", "c8", "M8[s]", "m8[25ms]", "S3", ">U2", "V2"]), PADDED]
)
strings = st.binary(max_size=4) | st.text(st.characters(), max_size=4)


def arrays(dtype, shape):
    if dtype.kind == "O":
        return hnp.arrays(object, shape, elements=strings)
    seeds = st.integers(0, 999).map(np.random.default_rng)
    top = 2 if dtype.kind == "b" else 256
    if dtype.kind == "U":
        return seeds.map(lambda rng: np.asarray(rng.integers(0, 99, shape)).astype(dtype))
    size = int(np.prod(shape)) * dtype.itemsize
    return seeds.map(lambda rng: rng.integers(0, top, size, np.uint8).view(dtype).reshape(shape))


@st.composite
def leaf_kinds(draw):
    """A strategy for leaves that are alike."""
    dtype = draw(dtypes | st.just(np.dtype(object)))
    shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
    shape = draw(shapes)
    lengths = st.lists(st.integers(0, 3), max_size=3)
    kinds = [
        arrays(dtype, shape),
        shapes.flatmap(lambda shape: arrays(dtype, shape)),
        arrays(dtype, ()).map(lambda array: array[()]),
        st.integers(0, 3).flatmap(lambda n: arrays(dtype, (n, *shape))).map(lambda row: row.view(VarLenArray)),
        lengths.flatmap(lambda ns: arrays(dtype, (sum(ns),)).map(lambda values: Ragged(values, splits_of(ns)))),
        strings | st.none(),
        st.integers() | st.integers(-(2**63), 2**63 - 1),
        st.integers(-3, 9),
        st.floats() | st.complex_numbers() | st.booleans(),
    ]
    return draw(st.sampled_from(kinds))


keys = st.sampled_from(["a", "b", "1", 1, -2])
element_kinds = st.recursive(
    leaf_kinds(),
    lambda kinds: st.one_of(
        st.lists(kinds, max_size=3).map(lambda parts: st.tuples(*parts)),
        st.dictionaries(keys, kinds, max_size=3).map(st.fixed_dictionaries),
        st.tuples(kinds, kinds).map(lambda parts: st.builds(Pair, *parts)),
        st.tuples(kinds, kinds).map(lambda parts: st.one_of(*parts)),
        kinds.map(lambda kind: st.lists(kind, max_size=3)),
        kinds.map(lambda kind: st.lists(kind, max_size=3).map(tuple)),
        kinds.map(lambda kind: st.dictionaries(keys, kind, max_size=3)),
    ),
    max_leaves=4,
)
element_lists = element_kinds.flatmap(lambda kind: st.lists(kind, max_size=6))


def exactly(value):
    """Equal only for values of the same types and bits. Named tuples count by name and fields."""
    kind = type(value).__name__
    if isinstance(value, Ragged):
        return kind, exactly(value.values), value.row_splits.tolist()
    if isinstance(value, (bytes, str)):
        return kind, list(value)
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.names:
            return kind, array.dtype, [exactly(array[name]) for name in array.dtype.names]
        return kind, array.dtype, array.shape, exactly(array.tolist()) if array.dtype == object else array.tobytes()
    if isinstance(value, dict):
        return kind, exactly(list(value.items()))
    if isinstance(value, (list, tuple)):
        return kind, getattr(value, "_fields", None), list(map(exactly, value))
    return kind, struct.pack("dd", value.real, value.imag) if isinstance(value, (float, complex)) else value


def arrays_in(value):
    if isinstance(value, Ragged):
        return [*arrays_in(value.values), value.row_splits]
    if isinstance(value, (np.ndarray, np.void)):
        return [np.asarray(value)]
    if isinstance(value, (list, tuple, dict)):
        return [array for item in (value.values() if isinstance(value, dict) else value) for array in arrays_in(item)]
    return []
