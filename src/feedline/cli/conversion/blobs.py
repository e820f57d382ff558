"""Inputs whose bytes pass through as they are: records, lines, tar shards and images."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from feedline.cli.conversion.encoder import Column
from feedline.cli.conversion.importer import PORTION_BYTES, Importer, Portion
from feedline.cli.records.reading import chunks, framed_bytes
from feedline.cli.records.values import as_picture
from feedline.elements.chunk import Chunk
from feedline.elements.spec import object_array
from feedline.formats.example.encoding import encode_example
from feedline.storage import files, remote


class RecordImporter(Importer):
    def weight(self, chunk: Chunk) -> int:
        return framed_bytes(chunk.rows())

    def encode(self, content: Chunk) -> list[bytes]:
        return content.rows()


class LineImporter(RecordImporter):
    """Each record has a line as its `text`."""

    def encode(self, content: Chunk) -> list[bytes]:
        return self.encoder.encode({"text": Column(object_array(content.rows()))}, len(content))


class TarImporter(Importer):
    def weight(self, chunk: Chunk) -> int:
        return sum(len(part) for sample in chunk.rows() for part in (*sample, *sample.values()))

    def encode(self, content: Chunk) -> list[bytes]:
        return [encode_example(sample | {"__key__": os.fsencode(sample["__key__"])}) for sample in content.rows()]


class ImageImporter(Importer):
    """Each record has the `image`, still encoded, and its `path`.

    In a folder of classes it also has a `label` and a `class_name`, and its `path` starts at the class's folder.
    """

    reads_to_sample = False

    def portions(self, paths: Sequence[str]) -> Iterator[Portion]:
        start = held = 0
        for stop, size in enumerate(self.sizes, 1):
            held += size
            if held >= PORTION_BYTES or stop == len(self.sizes):
                yield Portion(stop - start, held, partial(self._load, range(start, stop)))
                start, held = stop, 0

    def _load(self, numbers: range) -> list[tuple[int, bytes]]:
        paths = [self.paths[number] for number in numbers]
        return list(zip(numbers, remote.map_requests(self._read, paths, files.is_remote(paths[0]))))

    def _read(self, path: str) -> Any:
        (chunk,) = chunks(self.format, path)
        return chunk.rows()[0]

    def encode(self, content: list[tuple[int, bytes]]) -> list[bytes]:
        for number, data in content:
            if not as_picture(data):
                raise ValueError(
                    f"{self.paths[number]} is not an image: it begins {data[:12]!r}. Remove or replace it."
                )
        return [encode_example({"image": data, **self._describe(number)}) for number, data in content]

    def _describe(self, number: int) -> dict[str, Any]:
        if (listed := self.input.labels) is None:
            return {"path": os.fsencode(self.paths[number])}
        label, path = listed.labels[number], self.paths[number].removeprefix(f"{self.input.folder}/")
        return {"label": label, "class_name": os.fsencode(listed.class_names[label]), "path": os.fsencode(path)}
