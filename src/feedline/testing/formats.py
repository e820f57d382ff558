"""The conformance suite of file formats."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.dataset.readers import FileDataset
from feedline.errors import DataLossError
from feedline.formats.custom import CustomFormat
from feedline.formats.protocol import Block, ChunkedFormat, Format
from feedline.storage.file import File
from feedline.testing.streams import assert_resumes, assert_same

_MOST_STEPS = 12


def _zstandard(content: bytes) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return bytes(zstd.compress(content))


_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.compress, "z": zlib.compress, "zst": _zstandard, "xz": lzma.compress, "bz2": bz2.compress,
}  # fmt: skip


def check_format(format: Format, path: str | os.PathLike[str], *, compressed: bool = True) -> None:
    """Tests a file format of your own, and raises `AssertionError` unless every way of reading gives the same.

    The file is read whole, by blocks, by index, by three ranks, and from checkpoints.

    Args:
        format: An instance of your subclass of `fl.Format`.
        path: A small, undamaged, uncompressed local file in that format, with at least two elements.
        compressed: Whether to also test copies of the file in each compression, both whole and cut short. Pass `False`
            if your format cannot read compressed files.

    Examples:
        >>> class Lines(fl.Format):
        ...     def read(self, file, block):
        ...         with file.open() as lines:
        ...             yield from lines
        >>> _ = open("sample.txt", "w").write("a\\nb\\nc\\n")
        >>> fl.testing.check_format(Lines(), "sample.txt")
    """
    file, dataset = File(os.fspath(path)), FileDataset(path, format)
    expected = list(dataset)
    if len(expected) < 2:
        raise ValueError(f"{file.path} has {len(expected)} elements. Check a format on a file that has several.")
    steps = np.unique(np.linspace(0, len(expected), _MOST_STEPS, dtype=int)).tolist()
    assert_same(list(dataset), expected, "A second pass")
    assert_same(len(dataset), len(expected), "The length")
    resolved = CustomFormat.of(format).resolved([file])
    assert_same(_read(resolved, file, resolved.blocks(file)), expected, "What the blocks hold")
    _check_index(dataset, resolved, file, expected)
    for rank in range(3):
        own = dataset.distribute(rank, 3, remainder="uneven")
        assert_same(list(own), expected[rank::3], f"What rank {rank} of 3 gets")
    assert_resumes(dataset, max_elements=len(expected), steps=steps)
    with tempfile.TemporaryDirectory() as folder:
        for ending, compress in _COMPRESSORS.items() if compressed else ():
            copy = Path(folder, f"{Path(path).name}.{ending}")
            copy.write_bytes(compress(Path(path).read_bytes()))
            _check_compressed(format, copy, expected, steps[len(steps) // 2])


def _read(format: ChunkedFormat, file: File, blocks: Iterable[Block]) -> list[Any]:
    rows = []
    for block in blocks:
        for part in format.read(file, block):
            if isinstance(part, Exception):
                raise part
            rows += part.chunk.rows()
    return rows


def _check_index(dataset: Dataset, format: ChunkedFormat, file: File, expected: list[Any]) -> None:
    bounds = format.index(file)
    if bounds is None:
        return
    middle = int(bounds[len(bounds) // 2])
    assert_same(_read(format, file, [Block(0, middle), Block(middle)]), expected, "What two halves hold")
    assert_same([dataset[-1], dataset[0]], [expected[-1], expected[0]], "The last and the first by index")
    order = list(Dataset.range(len(expected)).shuffle(seed=0))
    assert_same(list(dataset.shuffle(seed=0)), [expected[index] for index in order], "The shuffled file")


def _check_compressed(format: Format, path: Path, expected: list[Any], step: int) -> None:
    dataset = FileDataset(path, format)
    assert_same(list(dataset), expected, f"What {path.name} holds")
    assert_same(len(dataset), len(expected), f"The length of {path.name}")
    assert_resumes(dataset, max_elements=len(expected), steps=[step])
    path.write_bytes(path.read_bytes()[:-3])
    found: list[Any] = []
    try:
        found.extend(FileDataset(path, format))
    except DataLossError as error:
        if "truncated" not in str(error):
            raise AssertionError(f"The error for a cut {path.name} does not say that it is truncated.") from error
    else:
        raise AssertionError(f"A cut {path.name} was read with no error. Read each file to its end.")
    assert_same(found, expected[: len(found)], f"What comes before the cut in {path.name}")
