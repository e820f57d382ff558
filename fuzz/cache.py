"""The cache reader refuses a folder with a `SegmentError`, or gives as many elements as it claims.

An input is the manifest's content, a segment's description and its payload, with NULs between them. The checksums are
computed here, so that mutations get past them.
"""

import json
import random
import struct
import sys
import tempfile
from pathlib import Path

import atheris
from instrumenting import instrument

from feedline._native.framing import crc32c
from feedline.persist.segments import dtypes as segment_dtypes
from feedline.persist.segments import file as segment
from feedline.persist.segments import folder as segment_folder
from feedline.persist.segments import nodes as segment_nodes
from feedline.persist.segments.file import SegmentError
from feedline.persist.segments.folder import MANIFEST, SegmentFolder, _checksum

EXTREMES = [None, True, -1, 0, 1, 3, 64, 2**31, 2**40, 2**63, 2**80, 0.5, 1e999, "", "|O8", "<U1", "|V1", [], [0], {}]


def places_in(node):
    """Each (container, key) of a JSON value."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(node[key])


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Changes to bytes seldom leave valid JSON, so most mutations replace one value of it."""
    rng, parts = random.Random(seed), data.split(b"\0", 2)
    which = min(rng.choice([0, 1, 1, 1, 1, 2]), len(parts) - 1)
    try:
        value = [json.loads(parts[which])]
    except (ValueError, RecursionError):
        value = None
    if value is None or rng.random() < 0.2:
        parts[which] = atheris.Mutate(parts[which], len(parts[which]) + 16)
    else:
        places = list(places_in(value))
        container, key = rng.choice(places)
        others = [other[name] for other, name in places if name == key or rng.random() < 0.05]
        container[key] = json.loads(json.dumps(rng.choice(rng.choice([EXTREMES, others]))))
        parts[which] = json.dumps(value[0]).encode()
    return b"\0".join(parts)[:max_size]


def manifest_file(content: bytes) -> bytes:
    try:
        return b'{"format": 1, "checksum": %d, "content": %b}' % (_checksum(json.loads(content)), content)
    except (ValueError, RecursionError):
        return content


def segment_file(count: int, text: bytes, payload: bytes) -> bytes:
    header = struct.pack("<QQII", count, len(payload), crc32c(payload), len(text)) + text
    return b"FEEDLSEG" + struct.pack("<II", 1, crc32c(header)) + header + payload


def read_all(folder: SegmentFolder) -> None:
    manifest = folder.read_manifest()
    for extent in folder.extents(manifest.run):
        opened = folder.open(manifest.run, extent)
        assert len(opened.read(0, extent.length).rows()) == extent.length
        assert len(opened.read(1, 2).rows()) == 1
        assert len(opened.gather([2, 0, 2]).rows()) == 3


def fuzz(data: bytes) -> None:
    content, text, payload = [*data.split(b"\0", 2), b"", b""][:3]
    with tempfile.TemporaryDirectory() as path:
        Path(path, MANIFEST).write_bytes(manifest_file(content))
        Path(path, "0123456789ab-0-3.seg").write_bytes(segment_file(3, text, payload))
        try:
            read_all(SegmentFolder(path))
        except SegmentError as error:
            assert path in str(error)


if __name__ == "__main__":
    instrument(segment, segment_dtypes, segment_folder, segment_nodes)
    atheris.Setup(sys.argv, fuzz, custom_mutator=mutate)
    atheris.Fuzz()
