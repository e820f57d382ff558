"""Our Huffman decoder, with libjpeg-turbo's as the oracle. The kernels return whether ours read the codes."""

import itertools
import re
import struct

import numpy as np
import pytest

import feedline as fl
from feedline import _image
from tests.image.pictures import needs_turbo, noise, pillow_decode, saved, scene

pytestmark = needs_turbo

END = b"\xff\xd9"
ZEROS_16, END_OF_BLOCK = 0xF0, 0x00
AC_SYMBOLS = [END_OF_BLOCK, ZEROS_16, *(run << 4 | size for run in range(16) for size in range(1, 11))]


@pytest.fixture(autouse=True)
def known_library():
    # A known release that fails the check at import must fail these tests, not skip them.
    if not _image.KNOWN_LIBJPEG:
        pytest.skip("this libjpeg-turbo keeps its own Huffman decoder")


def photograph(height, width):
    """Flat, smooth and noisy parts, which give empty, short and full blocks."""
    pixels = scene(height, width)
    pixels[: height // 3, : width // 2] = 90
    pixels[height // 2 :, width // 2 :] = noise(height, width, 3)[height // 2 :, width // 2 :]
    return pixels


def outcome(data, box, huffman, channels=3, reduction=1):
    """The pixels or the error, and whether our decoder gave them."""
    try:
        if reduction == 1:
            out = np.zeros((*box[2:], channels), np.uint8)
            own = _image.decode_jpeg(data, out, *box[:2], huffman)
        else:
            out = np.zeros((-(-box[2] // reduction), -(-box[3] // reduction), channels), np.uint8)
            own = _image.resize_jpeg(data, out, box, reduction, _image.Method.bilinear, True, False, huffman)
    except _image.JpegError as error:
        return str(error), False
    return out.tobytes(), own


def agreed(data, box=None, **options):
    """Checks that all the decoders agree, and gives the outcome of ours."""
    box = box or (0, 0, *fl.image.shape(data)[:2])
    expected, own = outcome(data, box, _image.Huffman.library, **options)
    assert not own
    got = outcome(data, box, _image.Huffman.own, **options)
    assert got[0] == expected
    assert outcome(data, box, _image.Huffman.portable, **options) == got
    return got


def random_box(height, width, rng):
    (top, bottom), (left, right) = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (height, width))
    return top, left, bottom - top, right - left


def check_regions(data, rng, boxes=4):
    height, width, _ = fl.image.shape(data)
    assert agreed(data)[1]
    for reduction in (1,) * boxes + (2, 4, 8):
        box = random_box(height, width, rng)
        assert agreed(data, box, channels=int(rng.choice([1, 3, 3, 4])), reduction=reduction)[1]


def scan_start(data):
    header = data.index(b"\xff\xda")
    return header + 2 + data[header + 3]


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def random_code(symbols, rng):
    """The stored form of a code with words of up to 16 bits, and each symbol's word."""
    room, lengths = 2**16 - 1, []
    for left in reversed(range(len(symbols))):
        lengths.append(max(int(rng.integers(1, 17)), 17 - (room - left).bit_length()))
        room -= 2 ** (16 - lengths[-1])
    lengths.sort()
    symbols = rng.permutation(symbols).tolist()
    starts = itertools.accumulate((2 ** (16 - length) for length in lengths), initial=0)
    words = {symbol: f"{start:016b}"[:length] for symbol, start, length in zip(symbols, starts, lengths)}
    return [*map(lengths.count, range(1, 17)), *symbols], words


def random_block(symbols, rng):
    """The AC symbols of a sound block, which is often full."""
    at, wanted = 0, rng.choice([0, 3, 20, 1000])
    for symbol in itertools.islice(rng.choice(symbols, 200).tolist(), wanted):
        if symbol != END_OF_BLOCK and at + (symbol >> 4) < 63:
            at += (symbol >> 4) + 1
            yield symbol
    if at < 63:
        yield END_OF_BLOCK


def handmade(size, sampling, rng, *, interval=0, symbols=AC_SYMBOLS, block=random_block):
    """A JPEG of random coefficients, with any sampling factors, and a random code for each component."""
    height, width = size
    codes = [(random_code(range(12), rng), random_code(symbols, rng)) for _ in sampling]
    head = b"\xff\xd8" + segment(0xDB, [0, *[1] * 64]) + segment(0xDD, struct.pack(">H", interval))
    parts = [byte for n, (across, down) in enumerate(sampling) for byte in (n + 1, across << 4 | down, 0)]
    head += segment(0xC1, [8, *struct.pack(">HH", height, width), len(sampling), *parts])
    for n, (dc, ac) in enumerate(codes):
        head += segment(0xC4, [n, *dc[0], 16 + n, *ac[0]])
    head += segment(0xDA, [len(codes), *(byte for n in range(len(codes)) for byte in (n + 1, n * 17)), 0, 63, 0])

    def coded(words, symbol):
        return words[symbol] + f"{int(rng.integers(2**16)):016b}"[: symbol & 15]

    def unit():
        for (across, down), (dc, ac) in zip(sampling, codes):
            for _ in range(across * down):
                yield coded(dc[1], int(rng.integers(12)))
                yield from (coded(ac[1], symbol) for symbol in block(symbols, rng))

    if len(sampling) == 1:  # The blocks of a lone component are never grouped.
        sampling = [(1, 1)]
    across, down = (8 * max(factors) for factors in zip(*sampling))
    units = ["".join(unit()) for _ in range(-(-height // down) * -(-width // across))]
    body, each = b"", interval or len(units)
    for number, first in enumerate(range(0, len(units), each)):
        bits = "".join(units[first : first + each])
        bits += "1" * (-len(bits) % 8)
        body += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
        body += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return head + body + END


@pytest.mark.parametrize("sampling", ["grey", "4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("optimize", [False, True])
def test_saved_files_decode_alike(sampling, optimize):
    rng = np.random.default_rng(0)
    sizes = (1, 1), (7, 9), (16, 16), (17, 33), (131, 150)
    for size, quality, interval in itertools.product(sizes, (1, 50, 90, 100), (0, 1, 5)):
        pixels = photograph(*size)
        pixels, options = (pixels[..., 0], {}) if sampling == "grey" else (pixels, {"subsampling": sampling})
        data = saved(pixels, "JPEG", quality=quality, optimize=optimize, restart_marker_blocks=interval, **options)
        check_regions(data, rng)
        assert agreed(data)[0] == pillow_decode(data).tobytes()


@pytest.mark.parametrize(
    "sampling",
    [
        [(2, 2)],
        [(1, 2), (1, 1), (1, 1)],
        [(4, 1), (1, 1), (1, 1)],
        [(1, 4), (1, 2), (1, 1)],
        [(4, 2), (1, 1), (1, 1)],
        [(3, 1), (1, 1), (1, 1)],
        [(2, 2), (2, 1), (1, 2)],
        [(1, 1), (2, 2), (1, 1)],
    ],
    ids=str,
)
def test_any_sampling_and_any_code_decode_alike(sampling):
    rng = np.random.default_rng(sampling)
    few = [END_OF_BLOCK, ZEROS_16, 0x01, 0x02, 0x0A, 0xF1]  # Short words put many in one entry of a table.
    for interval, symbols in itertools.product((0, 2), (AC_SYMBOLS, few, few[:3])):
        check_regions(handmade((41, 70), sampling, rng, interval=interval, symbols=symbols), rng, boxes=10)


@pytest.mark.parametrize("block", [[0x30], [0x0B, END_OF_BLOCK], [ZEROS_16] * 4, [0xF1] * 4], ids=str)
def test_blocks_that_no_encoder_writes_go_to_the_library(block):
    rng = np.random.default_rng(0)
    data = handmade((24, 24), [(1, 1)], rng, symbols=[0x01, *set(block)], block=lambda *_: block)
    for box in (0, 0, 24, 24), (16, 16, 8, 8):
        pixels, own = agreed(data, box)
        assert isinstance(pixels, bytes) and not own


def test_progressive_files_go_to_the_library():
    data = saved(photograph(40, 50), "JPEG", progressive=True)
    assert agreed(data) == (pillow_decode(data).tobytes(), False)


def test_a_file_without_tables_uses_the_standard_ones():
    data = saved(photograph(40, 50), "JPEG")
    bare = data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]
    assert agreed(bare) == (pillow_decode(data).tobytes(), True)


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"\xff\0", b"\xff\xff\0", b"\xff\xd3"], ids=bytes.hex)
def test_padding_is_judged_as_the_library_judges_it(filler):
    data = saved(photograph(40, 50), "JPEG", quality=95, restart_marker_blocks=4)
    assert agreed(data[:-2] + filler + END + b"trailer") == (pillow_decode(data).tobytes(), True)
    for marker, count in itertools.product(re.finditer(rb"\xff[\xd0\xd1\xd9]", data), range(1, 30)):
        agreed(data[: marker.start()] + filler * count + data[marker.start() :])


@pytest.mark.parametrize("interval", [0, 3])
@pytest.mark.parametrize("optimize", [False, True])
def test_damage_gives_the_same_pixels_or_the_same_error(interval, optimize):
    rng = np.random.default_rng(0)
    data = saved(photograph(70, 90), "JPEG", quality=98, optimize=optimize, restart_marker_blocks=interval)
    seen = set()
    for _ in range(400):
        at = rng.integers(scan_start(data) if rng.random() < 0.8 else data.index(b"\xff\xc4"), len(data) - 2)
        patch = [b"", rng.bytes(1), rng.bytes(9), b"\xff\0" * 3, b"\xff\xff\0", b"\xff\xd1", END][rng.integers(7)]
        damaged = data[:at] + patch + data[at + rng.choice([0, 1, len(patch), 300]) :]
        for box in (0, 0, 70, 90), random_box(70, 90, rng):
            result, own = agreed(damaged, box)
            seen.add((type(result), own))
    assert seen == {(bytes, True), (bytes, False), (str, False)}


def test_a_scan_cut_at_any_byte_is_an_error():
    data = saved(photograph(24, 24), "JPEG", quality=90, restart_marker_blocks=2)
    for cut in range(scan_start(data), len(data) - 2):
        assert isinstance(agreed(data[:cut] + END)[0], str)


def test_users_get_our_decoder_unless_the_job_is_tiny(monkeypatch):
    ran = []
    for name in "decode_jpeg", "resize_jpeg":
        kernel = getattr(_image, name)
        monkeypatch.setattr(_image, name, lambda *arguments, kernel=kernel: ran.append(kernel(*arguments)))
    data = fl.image.encode_jpeg(photograph(375, 500))
    fl.image.decode(data)
    fl.image.random_resized_crop(data, 224, np.random.default_rng(0))
    fl.image.decode(fl.image.encode_jpeg(photograph(8, 8)))
    assert ran == [True, True, False]
