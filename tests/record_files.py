"""Making and reading files of records in tests."""

import gzip
import json
import random
import struct
import zlib

from feedline import Block, File
from feedline._native import framing
from feedline.formats.protocol import PlacedChunk

COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}


def random_records(count, longest=200, seed=0):
    draw = random.Random(seed)
    return [draw.randbytes(draw.randint(0, longest)) for _ in range(count)]


def header(length):
    field = struct.pack("<Q", length)
    return field + struct.pack("<I", framing.mask(framing.crc32c(field)))


def save(path, content, compression=""):
    path.write_bytes(COMPRESSORS[compression](content))
    return str(path)


def flipped(content, offset, bits=1):
    changed = bytearray(content)
    changed[offset] ^= bits
    return bytes(changed)


def read_all(file_format, path, place=None):
    """The elements of a sound file."""
    return [row for block in read_file_as(file_format, str(path), place) for row in block.chunk.rows()]


def outcomes(file_format, path):
    """Elements and yielded errors in their order, and the error that ended the file, if any."""
    seen = []
    try:
        for item in read_file_as(file_format, str(path)):
            seen += item.chunk.rows() if isinstance(item, PlacedChunk) else [item]
    except Exception as error:
        return seen, error
    return seen, None


def check_resumes_everywhere(file_format, path, expected):
    done = 0
    for block in list(read_file_as(file_format, path)):
        for count in range(len(block.chunk) + 1):
            place = json.loads(json.dumps(block.place_after(count)))
            assert read_all(file_format, path, place) == expected[done + count :]
        done += len(block.chunk)
    assert done == len(expected)


def read_file_as(file_format, path, place=None):
    return file_format.read(File(str(path)), Block(place=place))


def resolved(file_format, *paths):
    return file_format.resolved([File(str(path)) for path in paths])
