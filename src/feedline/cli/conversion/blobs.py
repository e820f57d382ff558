"""Sources whose bytes pass through as they are: records, tar shards and images."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from feedline.cli.conversion.importer import PIECE_BYTES, Piece, Source, SourceOptions, runs
from feedline.cli.errors import UsageError
from feedline.cli.records.reading import chunks, framed_bytes, read_batches
from feedline.cli.records.values import as_picture
from feedline.formats.example.encoding import encode_example
from feedline.formats.tar.format import TarFormat
from feedline.image.listing import list_directory
from feedline.storage import files, remote


class Records(Source):
    kind = "tfrecord"

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        for batch in read_batches(paths):
            step = max(1, len(batch) * PIECE_BYTES // framed_bytes(batch))
            for start in range(0, len(batch), step):
                yield Piece.of(records := batch[start : start + step], framed_bytes(records))

    def encode(self, content: list[bytes]) -> list[bytes]:
        return content


class Tar(Source):
    kind = "tar"

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        samples = (sample for path in paths for chunk in chunks(TarFormat(), path) for sample in chunk.rows())
        for run, size in runs((sample, sum(map(len, (*sample, *sample.values())))) for sample in samples):
            yield Piece.of(run, size)

    def encode(self, content: list[dict[str, Any]]) -> list[bytes]:
        return [encode_example(sample | {"__key__": os.fsencode(sample["__key__"])}) for sample in content]


class ImageFiles(Source):
    """Each record has the `image`, still encoded, and its `path`."""

    kind = "images"
    reads_to_scan = False

    def describe(self, index: int) -> dict[str, Any]:
        return {"path": os.fsencode(self.paths[index])}

    def pieces(self, paths: Sequence[str]) -> Iterator[Piece]:
        for indices, size in runs(enumerate(self.sizes)):
            yield Piece(len(indices), size, partial(self._load, indices))

    def _load(self, indices: list[int]) -> list[tuple[int, bytes]]:
        paths = [self.paths[index] for index in indices]
        return list(zip(indices, remote.map_requests(files.read_file, paths, files.is_remote(paths[0]))))

    def encode(self, content: list[tuple[int, bytes]]) -> list[bytes]:
        for index, data in content:
            if not as_picture(data):
                raise ValueError(f"{self.paths[index]} is not an image: it begins {data[:12]!r}. Remove or replace it.")
        return [encode_example({"image": data, **self.describe(index)}) for index, data in content]


class ImageFolder(ImageFiles):
    """Each record also has a `label` and a `class_name`, and its `path` starts at the class's folder."""

    def __init__(self, paths: list[str], options: SourceOptions) -> None:
        try:
            self._listed = list_directory(paths[0])
        except FileNotFoundError as error:
            pattern = paths[0].rstrip("/") + "/*"
            raise UsageError(f"{error} For other files, or images with no class, give {pattern!r}.") from None
        root = paths[0].rstrip("/") if files.is_remote(paths[0]) else os.path.abspath(paths[0])
        self._prefix = root + "/"
        super().__init__(self._listed.paths, options)

    def describe(self, index: int) -> dict[str, Any]:
        label = self._listed.labels[index]
        name, path = self._listed.class_names[label], self.paths[index].removeprefix(self._prefix)
        return {"label": label, "class_name": os.fsencode(name), "path": os.fsencode(path)}
