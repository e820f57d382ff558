"""Writes sound inputs for one harness to start from: `seeds.py HARNESS FOLDER`."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import struct
import sys
import tarfile
import tempfile
import zlib
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
from backports import zstd
from PIL import Image

import feedline as fl
from feedline.elements.chunk import Rows
from feedline.formats import indexing
from feedline.formats.example.tensor import _TYPES
from feedline.formats.example.wire import message_field, number_field
from feedline.formats.text import TextLineFormat
from feedline.persist.segments.file import encode_segment
from feedline.storage.index import _Subject

RNG = np.random.default_rng(0)
CHOICES = 32  # The bytes in front of the data that the Example and JPEG harnesses draw their choices from.
INDEXED_LINES = [b"one", b"", b"three"]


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


def with_choices(contents, choices):
    """Each content with each of these first bytes, and with a second byte for each way to read it."""
    for content, choice, way in itertools.product(contents, choices, range(125, 130)):
        yield bytes([choice, way]) + content


def json_files():
    rows = [{"a": 1, "b": [1.5, None, {"c": True}]}, {"a": 'é\n"}{', "b": 2**70}, {}, {"a": "\\", "b": -1e-7}]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    texts = ["\n".join(lines) + "\n", "\ufeff" + "\r\n\r\n".join(lines), json.dumps(rows), json.dumps(rows, indent=1)]
    texts += ["".join(json.dumps(row, indent=1) for row in rows), ",\n".join(lines), json.dumps({"data": rows})]
    texts += ["\n".join([lines[0], '{"a": NaN, "b": "\\ud800"}', "[1]", '{"a": ', lines[1]])]
    return with_choices(map(str.encode, texts), [0])


def csv_files():
    texts = [
        "id,score,name\n1,0.5,a\n-2,1e3,b\n3,,c\n",
        'a,b\r\n"x,""y""",1\r\n"two\nlines",2\r\n\r\n"",NA',
        "\ufeffTitle\n\n# note\nx;y;z\n1,5;1.234,5;true\n2,25;7;False\nTotal;1;\n",
        "a\tb\n007\té\n9223372036854775807\t-inf\n1\n",
        'a, b\n1, "x"\n2, 5" nail\n3, "y\n',
        "1,2.5,x\n-3,nan,\n,1e-400,z",
    ]
    return with_choices(map(str.encode, texts), [0, 1, 2, 21])


def tar_files():
    def archive(format, *members):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=format) as tar:
            for name, kind, content in members:
                member = tarfile.TarInfo(name)
                member.type = kind
                member.size, member.linkname = (len(content), "") if kind == tarfile.REGTYPE else (0, content)
                tar.addfile(member, io.BytesIO(content.encode()))
            return file.getvalue() + bytes(512)

    file, folder, hard, symbolic = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE
    long = "é" * 40 + "/" + "n" * 40
    for format in tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        plain = archive(format, ("d", folder, ""), ("d/a.txt", file, "one"), ("d/a.CLS", file, ""), ("b.x", file, "2"))
        linked = archive(format, ("d/a.x", file, "one"), ("b.x", hard, "d/a.x"), ("d/c.x", symbolic, "../b.x"))
        yield from with_choices([plain, linked, archive(format, (f"{long}.x", file, "1"), ("._b.x", file, ""))], [1])


def indexed_file(folder):
    """Writes a file that is the same each time, down to its date. Returns its path and that of its index."""
    path = Path(folder, "lines.txt")
    path.write_bytes(b"\n".join(INDEXED_LINES))
    os.utime(path, (1e9, 1e9))
    return path, Path(_Subject(str(path), TextLineFormat().index_name()).beside)


def tfds_metadata():
    def tensor(dtype, *shape, **options):
        return {"tensor": {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, **options}}

    def sequence(feature):
        return {"sequence": {"feature": feature, "length": "-1"}}

    train = {"name": "train", "numBytes": "9", "shardLengths": ["4", "3"], "filepathTemplate": "{SPLIT}-{SHARD_INDEX}"}
    info = {"name": "toy", "fileFormat": "tfrecord", "alternativeFileFormats": ["array_record"]}
    info["splits"] = [train, {"name": "test", "shardLengths": ["2"]}]
    older = {"type": "tensorflow_datasets.core.features.Tensor", "content": {"shape": [None], "dtype": "int32"}}
    groups = [
        {"a": tensor("float32", 2, optional=True), "b": tensor("uint8", -1, -1, encoding="zlib"), "c": older},
        {"a": sequence(sequence({"text": {}})), "b": {"translation": {"languages": ["de", "en"]}}},
        {"a": {"video": {"shape": {"dimensions": ["-1", "2"]}}}, "b": sequence({"classLabel": {}})},
    ]
    for group, split in zip(groups, ["train[10%:80%]+test", "train[-1shard]", "train[1:-2]"]):
        yield "\0".join([json.dumps(info), json.dumps({"featuresDict": {"features": group}}), split]).encode()


def headers():
    def saved(save, *arrays, **options):
        save(file := io.BytesIO(), *arrays, **options)
        return file.getvalue()

    grid, tokens = np.arange(12, dtype="i2").reshape(3, 2, 2), np.arange(5, dtype="u2")
    arrays = [grid, np.asfortranarray(grid), tokens.astype(">f4"), np.array(["a", "bc"]), np.zeros(2, "i1,2f4")]
    files = [saved(np.save, array) for array in arrays] + [saved(np.lib.format.write_array, grid, version=(3, 0))]
    yield from with_choices(files + [saved(save, grid, tokens[:3]) for save in (np.savez, np.savez_compressed)], [0])
    llmc = struct.pack("<3i", 20240520, 1, len(tokens)).ljust(1024, b"\0") + tokens.tobytes()
    yield from with_choices([saved(np.save, tokens), saved(np.save, tokens.astype(">u4")), llmc, bytes(range(8))], [1])
    for code, width in (1, 1), (8, 2), (4, 4):
        yield bytes([2, 5 * width]) + struct.pack("<9sQBQQ2i4q", b"MMIDIDX", 1, code, 2, 2, 2, 3, 0, 2 * width, 0, 2)
    yield from (b"\3\0" + metadata for metadata in tfds_metadata())
    with tempfile.TemporaryDirectory() as folder:
        path, beside = indexed_file(folder)
        indexing.publish(TextLineFormat(), [str(path)])
        yield from (bytes([4, way]) + beside.read_bytes() for way in range(2))
    text = "\ufeffone\r\n\nx^ two é\n".encode() + b"again " * 20
    packers = bytes, gzip.compress, zlib.compress, zstd.compress, lzma.compress, bz2.compress
    yield from with_choices([pack(text) * count for pack in packers for count in (1, 2)], [5])


if __name__ == "__main__":
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
