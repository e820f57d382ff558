"""Writes sound inputs for one harness to start from: `seeds.py HARNESS FOLDER`."""

import io
import itertools
import json
import sys
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as fl
from feedline.elements.chunk import Rows
from feedline.formats.example.tensor import _TYPES
from feedline.formats.example.wire import message_field, number_field
from feedline.persist.segments.file import encode_segment

RNG = np.random.default_rng(0)
CHOICES = 32  # The bytes in front of the data that the Example and JPEG harnesses draw their choices from.


def framing():
    return [RNG.bytes(size) for size in (100, 300, 1000, 8000) for _ in range(8)]


def example():
    features = {"n": 7, "x": 0.5, "text": b"abc", "negative": -1, "a key longer than sixteen bytes": [b"", b"z" * 130]}
    features |= {"ids": 3 ** np.arange(39), "floats": np.ones(6, np.float32)}
    steps = {"ids": [[1, 2], [300, 4]], "words": [[b"a"], [b"b", b"c"]], "floats": [[0.5], [1.5]]}
    records = [fl.io.encode_example({key: value}) for key, value in features.items()]
    records += [fl.io.encode_example(features), fl.io.encode_sequence_example({"n": 1}, steps)]
    for record, section, count in itertools.product(records, range(2), range(1, 5)):
        yield bytes(CHOICES - 2) + bytes([count - 1, section]) + record * count


def jpeg():
    for mode, sampling, progressive, restarts in itertools.product(("L", "RGB", "CMYK"), range(3), (0, 1), (0, 2)):
        file, pixels = io.BytesIO(), RNG.integers(0, 256, (*RNG.integers(1, 50, 2), 3), np.uint8)
        options = {"subsampling": sampling, "progressive": progressive, "restart_marker_blocks": restarts}
        Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=30, **options)
        yield RNG.bytes(CHOICES) + file.getvalue()
    # Choices of zero ask for the whole image. The largest files outgrow the Huffman decoder's buffer.
    for quality, sampling, optimize, restarts in itertools.product((5, 75, 100), range(3), (False, True), (0, 1, 7)):
        file, pixels = io.BytesIO(), RNG.normal(128, RNG.choice([3, 60]), (*RNG.integers(9, 64, 2), 3)).astype(np.uint8)
        options = {"subsampling": sampling, "optimize": optimize, "restart_marker_blocks": restarts}
        Image.fromarray(pixels).save(file, "JPEG", quality=quality, **options)
        yield from (choices + file.getvalue() for choices in (bytes(CHOICES), RNG.bytes(CHOICES)))


def tensor():
    shape = message_field(2, message_field(2, number_field(1, 2)) * 2)
    for choice, (dtype, (code, listed)) in enumerate(_TYPES.items()):
        yield bytes([choice]) + number_field(1, code) + shape + message_field(listed, b"\1" * 4)
        if dtype != "bfloat16":
            yield bytes([choice]) + fl.io.serialize_tensor(np.full((2, 3), b"a" if dtype == "object" else 1, dtype))


def cache():
    pair = namedtuple("Pair", "left right")
    makers = [
        lambda n: {"x": np.full((2, 2), n, "f4"), "y": n, "z": np.datetime64(n, "D")},
        lambda n: pair("é" * n, [1.5, None, True] * n),
        lambda n: (fl.Ragged([b"x"] * n, [0, n]), 2**70 * n, np.str_("a"), bytearray(n)),
        lambda n: OrderedDict(a=np.ones((n, 2)), b=np.array([n, "a"], object)),
        lambda n: np.zeros(2, [(("title", "name"), "i2", (2,)), ("inner", [("x", "U2")])]),
        lambda n: [None, {n: 1j}, b"abc"][n - 1],
        lambda n: (np.arange(n), np.array(["a", "bc"]), np.str_("a"), 1000**n),
    ]
    run = "0123456789ab"
    meta = {"run": run, "first": 0, "following": None}
    for make in makers:
        header, *payload = encode_segment([Rows([make(1), make(2), make(3)])], meta)
        description = bytes(header[40:]).rstrip()
        yield b"\0".join([json.dumps({"run": run, "total": 3, "about": {}}).encode(), description, b"".join(payload)])


if __name__ == "__main__":
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
