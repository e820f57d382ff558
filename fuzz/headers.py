"""The small parsers: .npy and .npz, files of tokens, TFDS metadata, stored indexes, and compressed text.

The first byte of an input picks one of `CHECKS`.
"""

import bz2
import codecs
import gzip
import io
import json
import lzma
import struct
import zlib
from contextlib import suppress

import atheris
import numpy as np
from backports import zstd
from mutating import mutate_json
from reading import assert_same, clear_errors, read_every_way, run
from seeds import INDEXED_LINES, indexed_file

from feedline._native.framing import crc32c
from feedline.formats import npy, stream, text
from feedline.formats.access import RecordTable
from feedline.formats.tfds import decoding, features, splits
from feedline.formats.tfds import folder as tfds_folder
from feedline.formats.tokens import layout, windows
from feedline.storage import compression, detection, index

features._MOST_VALUES = 2**16  # The default of a large optional feature would take gigabytes.

SUFFIXES = ["", ".gz", ".z", ".zst", ".xz", ".bz2"]
UNPACKERS = [gzip.decompress, bz2.decompress, lambda data: lzma.decompress(data, lzma.FORMAT_XZ, 1 << 28)]


def numpy_arrays(content):
    """The arrays in a file, or `None` if NumPy refuses it."""
    with suppress(Exception):
        found = np.load(io.BytesIO(content))
        # NumPy lists a repeated name twice, and gives the last array for both.
        return [found] if isinstance(found, np.ndarray) else list(dict(found).values())
    return None


def check_npy(folder, content, way):
    path = folder / "x.npy"
    path.write_bytes(content)
    rows = read_every_way(npy.NpyFormat(), path, way)
    if rows and (arrays := numpy_arrays(content)):
        for name, array in zip(rows[0], arrays, strict=True):
            assert_same([row[name] for row in rows], list(array))


def tokens_of(path, dtype=None):
    with clear_errors(path.parent):
        table = windows.WindowTable(layout.token_files(str(path), dtype), 1, 1)
    return table.gather(np.arange(len(table))).ravel().tolist() if len(table) else []


def check_tokens(folder, content, way):
    """A header of NumPy or of llm.c, or none."""
    path, dtype = folder / "x.bin", [None, np.dtype("u2"), np.dtype("u4")][way % 3]
    path.write_bytes(content)
    found = tokens_of(path, dtype)
    if content.startswith(b"\x93NUMPY"):
        arrays = numpy_arrays(content)
        assert arrays is None or found == arrays[0].tolist()
    elif (magic := int.from_bytes(content[:4], "little")) in (20240520, 20240801) and dtype is None:
        assert found == np.frombuffer(content[1024:], "<u2" if magic == 20240520 else "<u4").tolist()
        assert len(found) == int.from_bytes(content[8:12], "little")
    else:
        assert np.array(found, dtype).tobytes() in (content, content[1024:])


def check_megatron(folder, content, way):
    """The input is the index of a file of `way` bytes."""
    data = bytes(range(way))
    (folder / "x.idx").write_bytes(content)
    (folder / "x.bin").write_bytes(data)
    found = tokens_of(folder / "x.bin")
    code, count = struct.unpack_from("<BQ", content, 17)
    dtype = np.dtype({1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}[code])
    assert found == np.frombuffer(data, dtype).tolist()
    if count:
        length, offset = np.frombuffer(content, "<u4", count, 34), np.frombuffer(content, "<u8", count, 34 + 4 * count)
        assert int(offset[-1]) // dtype.itemsize + int(length[-1]) == len(found)


def check_tfds(folder, content, way):
    """The input is dataset_info.json, features.json and a split, with NULs between them. No shard is opened."""
    info, described, split = [*content.split(b"\0", 2), b"", b""][:3]
    (folder / "dataset_info.json").write_bytes(info)
    (folder / "features.json").write_bytes(described)
    with clear_errors(folder, "features.json", "Feature "):
        prepared = tfds_folder.open_folder(str(folder))
        decoding.Decoder(features.read_features(prepared.features, None)).signature()
    stated = {each["name"]: each.get("shardLengths", []) for each in json.loads(info).get("splits", [])}
    everything = splits.select(prepared.splits, "all")
    assert sum(part.size for part in everything) == sum(int(size) for sizes in stated.values() for size in sizes)
    with clear_errors("split"):
        chosen = splits.select(prepared.splits, split.decode(errors="replace"))
    assert all(0 <= part.start < part.stop <= part.length for part in chosen)


def check_index(folder, content, way):
    """The input lies beside a file as its index. A damaged one must be passed over."""
    path, beside = indexed_file(folder)
    if way % 2:
        content = content[:12] + struct.pack("<I", crc32c(content[16:])) + content[16:]
    beside.write_bytes(content)
    if way % 2:  # With a checksum that fits, its offsets are believed, so only their parsing can be checked.
        if (found := index.find(str(path), text.TextLineFormat().index_name())) and found.bounds is not None:
            assert len(found.bounds) == found.records + 1 and content.endswith(found.bounds.tobytes())
        return
    table = RecordTable.of_all(text.TextLineFormat(), [str(path)])
    assert list(table.gather(np.arange(len(table))).rows()) == INDEXED_LINES


def lines_of(content):
    *lines, last = content.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"").split(b"\n")
    return lines + [last] * bool(last)


def unpacked(content):
    for unpack in *UNPACKERS, _whole(zlib.decompressobj), _whole(zstd.ZstdDecompressor):
        with suppress(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError):
            return unpack(content)
    return None


def _whole(start):
    def unpack(data):
        parts = []
        while data:
            inflater = start()
            parts.append(inflater.decompress(data))
            if not inflater.eof:
                raise EOFError
            data = inflater.unused_data
        return b"".join(parts)

    return unpack


def check_text(folder, content, way):
    path = folder / f"x{SUFFIXES[way % len(SUFFIXES)]}"
    path.write_bytes(content)
    found = read_every_way(text.TextLineFormat(), path, way)
    if (plain := unpacked(content)) is not None:
        assert found == lines_of(plain)
    elif not stream_is_compressed(path):
        assert found == lines_of(content)


def stream_is_compressed(path):
    with stream.open_stream(str(path), None) as opened:
        return bool(opened.compression)


CHECKS = [check_npy, check_tokens, check_megatron, check_tfds, check_index, check_text]


def check(folder, content, choice, way):
    CHECKS[choice % len(CHECKS)](folder, content, way)


def mutate(data, max_size, seed):
    if data and CHECKS[data[0] % len(CHECKS)] is check_tfds:
        return data[:2] + mutate_json(data[2:], max_size - 2, seed, [0, 0, 1, 1, 1, 2])
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    modules = [npy, layout, tfds_folder, features, splits, decoding, index, detection, compression, text]
    run(check, modules, custom_mutator=mutate)
