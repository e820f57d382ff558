import json
import os
import pickle
import struct
import tracemalloc
from collections import Counter, OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline._native import framing
from feedline.elements.chunk import Columns, Rows
from feedline.elements.columnar import compact
from feedline.elements.ragged import Ragged, VarLenArray
from feedline.persist.segments.file import Segment, SegmentError, UnstorableError, encode_segment, read_segment_header
from tests.sample_elements import Pair, arrays_in, element_lists, exactly

RNG = np.random.default_rng(0)
MIXED = [
    {"a": np.ones((n, 2)), "b": Pair("é" * n, [1.5, None, True] * n), "c": Ragged([b"x"] * n, [0, n]), "d": 2**70}
    for n in range(1, 4)
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "segment"


def replace(path, data):
    path.unlink(missing_ok=True)  # An earlier segment may still have the file mapped.
    path.write_bytes(data)
    return path


def stored(path, *chunks):
    return Segment.open(replace(path, b"".join(encode_segment(chunks, {"next": 7}))))


@settings(max_examples=300)
@given(element_lists, st.data())
def test_elements_come_back_exactly(path, elements, data):
    compacted = compact([Rows(elements)])
    indices = data.draw(st.lists(st.integers(0, len(elements) - 1), max_size=8)) if elements else []
    start, stop = sorted(data.draw(st.tuples(*[st.integers(0, len(elements))] * 2)))
    for chunks in ([Rows(elements)], [compacted.slice(0, start), compacted.slice(start, len(elements))]):
        segment = stored(path, *chunks)
        assert (len(segment), segment.meta) == (len(elements), {"next": 7})
        whole = segment.read(0, len(elements))
        assert exactly(whole.rows()) == exactly(elements)
        assert isinstance(whole, Columns) or isinstance(compacted, Rows)
        assert exactly(segment.read(start, stop).rows()) == exactly(elements[start:stop])
        gathered = segment.gather(indices).rows()
        assert exactly(gathered) == exactly([elements[index] for index in indices])
        assert all(array.flags.writeable for array in arrays_in(gathered + whole.rows()))


@pytest.mark.parametrize(
    "elements",
    [
        MIXED,
        [OrderedDict(a=np.int8(1)), bytearray(b"a"), np.str_("a\0"), np.bytes_(b"a\0"), "\ud83d\ude00"],
        [{f"word{n}": n, n: None} for n in range(40)],
        [RNG.integers(0, 9, (n, 50, 3)).astype(">u2") for n in range(5)],
        [np.arange(12).reshape(3, 4).T, np.arange(24).reshape(4, 6)[:, ::2]],
        [np.zeros(2, [(("title", "name"), "i2"), ("inner", [("x", "M8[D]")])])],
        [-(2**63), 2**63 - 1],
        [[None] * 3_000_000],
    ],
)
def test_unusual_elements(path, elements):
    result = stored(path, Rows(elements)).gather(np.arange(len(elements))[::-1]).rows()[::-1]
    assert result == elements if isinstance(elements[0], list) else exactly(result) == exactly(elements)


@pytest.mark.interop
def test_bfloat16(path):
    import ml_dtypes

    elements = [(np.full(3, n, ml_dtypes.bfloat16), ml_dtypes.bfloat16(n)) for n in range(3)]
    assert exactly(stored(path, Rows(elements)).read(0, 3).rows()) == exactly(elements)


def test_named_tuples_share_a_class_and_pickle(path):
    first, second = (stored(path, Rows([Pair(n, n)])).read(0, 1).rows()[0] for n in range(2))
    assert type(first) is type(second) is type(pickle.loads(pickle.dumps(first)))


def test_reads_are_copies_and_no_descriptor_is_held(path):
    descriptors = len(os.listdir("/proc/self/fd"))
    segment = stored(path, Columns(np.zeros((3, 2)), 3))
    assert len(os.listdir("/proc/self/fd")) == descriptors
    segment.read(0, 3).tree[:] = 1
    assert not segment.read(0, 3).tree.any()
    for read in (lambda: segment.read(0, 4), lambda: segment.gather([3]), lambda: segment.gather([-1])):
        with pytest.raises(IndexError):
            read()


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ({"x": (1, {2})}, r"a set at element\['x'\]\[1\]"),
        ([object()], r"object at element\[\.\.\.\]"),
        ({1.5: 1}, "dict key of type float"),
        (np.array([print]), "builtin_function"),
        (np.zeros(1, [("a", object)]), "an array of"),
        (np.ma.array([1]), "MaskedArray"),
        (Counter("a"), "Counter"),
        (circular(), "nested more than"),
    ],
)
def test_unstorable(element, message):
    with pytest.raises(UnstorableError, match=message):
        encode_segment([Rows([element])], None)


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda n: np.uint8(n), lambda element: 1),
        (lambda n: (np.zeros(2, np.float32), n), lambda element: 9),
        (lambda n: b"x" * (8 + n), len),
        (lambda n: np.zeros(n, np.int32).view(VarLenArray), lambda element: element.nbytes),
        (lambda n: np.zeros((n, 3), np.uint8), lambda element: element.nbytes),
    ],
)
def test_files_are_within_five_percent_of_the_payload(path, make, size):
    elements = list(map(make, RNG.integers(0, 16, 10_000).tolist()))
    assert stored(path, Rows(elements)).size <= 1.05 * sum(map(size, elements))


def test_any_damage_is_noticed(path):
    data = b"".join(encode_segment([Rows(MIXED)], None))
    for place in range(0, len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            with pytest.raises(SegmentError, match="segment"):
                Segment.open(replace(path, damaged))


def test_the_header_alone(path):
    data = b"".join(encode_segment([Rows(MIXED)], [1]))
    assert read_segment_header(replace(path, data[:-1] + b"\xff"))[:3] == (3, [1], len(data))
    with pytest.raises(SegmentError, match="version 2"):
        read_segment_header(replace(path, data[:8] + b"\2" + data[9:]))


def forged(count, layout, payload):
    text = json.dumps({"meta": None, "layout": layout}).encode()
    header = struct.pack("<QQII", count, len(payload), framing.crc32c(payload), len(text)) + text
    return b"FEEDLSEG" + struct.pack("<II", 1, framing.crc32c(header)) + header + payload


def mutations(node):
    yield from (None, -1, 3, 2**40, 2**62, 2**80, "|O8", "<M8[s/0]", "none", [2**40], [2**40, 0], {"kind": "none"})
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            for changed in mutations(node[key]):
                copy = node.copy()
                copy[key] = changed
                yield copy


def test_forged_headers_neither_crash_nor_allocate(path):
    stored(path, Rows([*MIXED, np.zeros(1, "u1,u2")]))
    header = read_segment_header(path)
    payload = path.read_bytes()[-header.payload_size :]
    forgeries = [(4, layout) for layout in mutations(header.layout)] + [(2**40, {"kind": "none"})]
    refused = 0
    tracemalloc.start()
    try:
        for count, layout in forgeries:
            try:
                Segment.open(replace(path, forged(count, layout, payload))).read(0, count).rows()
            except SegmentError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert refused > 0.8 * len(forgeries)


@pytest.mark.parametrize("dtype", ["<U1", ">U2", [("n", "u1"), ("inner", [("text", "U1", (2,))])]])
def test_text_beyond_unicode_is_refused(path, dtype):
    sound = np.full(3, "7", dtype)
    assert stored(path, Columns(sound, 3)).read(0, 3).tree.tobytes() == sound.tobytes()
    layout = read_segment_header(path).layout
    with pytest.raises(SegmentError, match="not Unicode"):
        Segment.open(replace(path, forged(3, layout, b"\xff" * sound.nbytes)))
