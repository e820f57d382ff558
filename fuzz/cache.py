"""The cache reader refuses a folder with a `SegmentError`, or gives as many elements as it claims.

An input is the manifest's content, a segment's description and its payload, with NULs between them. The checksums are
computed here, so that mutations get past them.
"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import atheris
from instrumenting import instrument
from mutating import mutate_json

from feedline._native.framing import crc32c
from feedline.persist.segments import dtypes as segment_dtypes
from feedline.persist.segments import file as segment
from feedline.persist.segments import folder as segment_folder
from feedline.persist.segments import nodes as segment_nodes
from feedline.persist.segments.file import SegmentError
from feedline.persist.segments.folder import MANIFEST, SegmentFolder, _checksum


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    return mutate_json(data, max_size, seed, [0, 1, 1, 1, 1, 2])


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
