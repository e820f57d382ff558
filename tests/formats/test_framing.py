import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline._native import example, framing
from feedline.elements.chunk import Spans
from tests.record_files import flipped, header


def bitwise_crc32c(data):
    state = 0xFFFFFFFF
    for byte in data:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state ^ 0xFFFFFFFF


@pytest.mark.parametrize("crc32c", [framing.crc32c, framing.crc32c_portable])
class TestChecksum:
    def test_published_vectors(self, crc32c):
        assert crc32c(b"123456789") == 0xE3069283
        assert crc32c(bytes(32)) == 0x8A9136AA
        assert crc32c(np.arange(32, dtype=np.uint8)) == 0x46DD794E

    def test_every_short_length_and_alignment(self, crc32c):
        data = memoryview(np.random.default_rng(0).bytes(90))
        for start in range(8):
            for end in range(start, 90):
                expected = bitwise_crc32c(data[start:end])
                assert crc32c(data[start:end]) == expected
                middle = (start + end) // 2
                assert crc32c(data[middle:end], crc32c(data[start:middle])) == expected


@given(st.binary(min_size=1), st.integers(0, 5000), st.integers(0, 2**32 - 1))
def test_the_portable_and_the_vector_checksum_agree(pattern, size, value):
    data = (pattern * size)[:size]
    assert framing.crc32c(data, value) == framing.crc32c_portable(data, value)


@given(st.integers(0, 2**32 - 1))
def test_a_length_is_recovered_from_its_checksum(length):
    assert framing.length_for_checksum(int.from_bytes(header(length)[8:], "little")) == length


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=6), st.data())
def test_scan_stops_at_the_frame_with_a_changed_byte(records, data):
    content = framing.frame(records)
    bounds, _, _ = framing.scan(content, 100, True)
    assert Spans.within(content, bounds[:-1] + 12, bounds[1:] - 4).rows() == records
    offset = data.draw(st.integers(0, len(content) - 1))
    sound, stop, _ = framing.scan(flipped(content, offset, data.draw(st.integers(1, 255))), 100, True)
    assert sound.tolist() == bounds[bounds <= offset].tolist()
    assert stop is (framing.Stop.BAD_HEADER if offset - sound[-1] < 12 else framing.Stop.BAD_PAYLOAD)


def test_the_largest_length_does_not_wrap_round():
    assert framing.scan(header(2**64 - 1) + bytes(20), 2**64 - 1, True)[1:] == (framing.Stop.INCOMPLETE, 2**64 - 1)


@pytest.mark.parametrize("span", [[0, 0, 33], [0, -1, 20], [0, 20, 0], [1, 0, 1], [-1, 0, 1]])
@pytest.mark.parametrize(
    "kernel", [framing.cut, lambda *spans: framing.pack(*spans, bytearray(99)), example.Parser([], 1, list).parse_spans]
)
def test_spans_are_checked_against_their_blocks(kernel, span):
    with pytest.raises(IndexError):
        kernel((bytes(32),), np.array([span]))


def test_nothing_is_written_past_a_target():
    with pytest.raises(IndexError):
        framing.pack((bytes(32),), np.array([[0, 0, 8], [0, 0, 8]]), bytearray(15))
    with pytest.raises(IndexError):
        framing.gather((b"unused",), *np.array([[0], [0], [32], [0]]), True, None, np.empty(15, np.uint8))


@pytest.mark.parametrize("file, start, end, slot", [(1, 0, 16, 0), (0, -1, 16, 0), (0, 0, 15, 0), (0, 0, 16, 1)])
def test_gather_checks_its_bounds(file, start, end, slot):
    with pytest.raises(IndexError):
        framing.gather((b"unused",), *(np.array([value]) for value in (file, start, end, slot)), True)
