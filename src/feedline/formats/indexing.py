"""Counts and indexes of files in any format. Each is made once, a file at a time, and kept."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from feedline.elements.ragged import Indices
from feedline.errors import NoRandomAccessError
from feedline.formats.protocol import WHOLE, ChunkedFormat
from feedline.storage import buffering
from feedline.storage import index as stored
from feedline.storage.failures import reading
from feedline.storage.file import File
from feedline.storage.files import FileStat, listed_stats
from feedline.storage.index import Index, Summary
from feedline.storage.progress import for_each_file


def no_random_access(format: ChunkedFormat, file: File) -> NoRandomAccessError:
    if file.is_pipe or not file.is_compressed:
        return NoRandomAccessError(f"{format.kind} can only read {file.path} in order")
    return NoRandomAccessError(
        f"{file.path} is compressed, so it can only be read in order. Use shuffle(n) with a buffer size, or "
        "cache(path).shuffle(), or rewrite the files without compression (for TFRecord, with `feedline convert`)."
    )


@buffering.allowing(buffering.AMPLE_BYTES)  # Large buffers are fine here, since they are freed on return.
def build(format: ChunkedFormat, file: File, for_access: bool = False) -> Index:
    """Builds a file's index. With `for_access`, a file that has no offsets raises before it is counted."""
    offsets = None if file.is_pipe else format.index(file)
    if offsets is not None:
        bounds = offsets if isinstance(offsets, range) else np.ascontiguousarray(offsets, np.int64)
        return Index(len(bounds) - 1, bounds)
    if for_access:
        raise no_random_access(format, file)
    count = format.count_afresh(file)
    if count is None:  # A bad element counts, as it does in an index.
        count = sum(1 if isinstance(part, Exception) else len(part.chunk) for part in format.read(file, WHOLE))
    return Index(count, None)


def summaries(format: ChunkedFormat, paths: Sequence[str], for_access: bool = False) -> list[Summary]:
    """Returns the files' counts. With `for_access`, raises unless every file has offsets too."""
    name, listed = format.index_name(), listed_stats(paths)

    def summarise(path: str) -> Summary:
        with reading():
            found = stored.summary(path, name, lambda: build(format, File(path), for_access), listed.get(path))
        if for_access and not found.has_bounds:
            raise no_random_access(format, File(path))
        return found

    return for_each_file(summarise, paths, format.is_thread_safe)


def count(format: ChunkedFormat, paths: Sequence[str]) -> int:
    return sum(found.records for found in summaries(format, paths))


def bounds_of(format: ChunkedFormat, file: File, expected: FileStat | None = None) -> Indices | range:
    """Returns the offsets of a file's elements, from its index. Raises if the file is no longer as `expected`."""
    with reading():
        found = stored.load(file.path, format.index_name(), lambda: build(format, file, True), expected)
    if found.bounds is None:
        raise no_random_access(format, file)
    return found.bounds


def publish(format: ChunkedFormat, paths: Sequence[str]) -> list[tuple[str, int]]:
    """Builds each file's index afresh and writes it beside the file. Returns where each lies, and its count."""
    name = format.index_name()
    if name is None:
        raise ValueError("This format holds something that cannot be compared between runs, so no index can be kept.")

    def write(path: str) -> tuple[str, int]:
        with reading():
            target, found = stored.publish(path, name, lambda: build(format, File(path)))
        return target, found.records

    return for_each_file(write, paths, format.is_thread_safe)
