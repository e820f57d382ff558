"""Where results go: nothing is replaced unasked, and no shard appears before all are complete."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from feedline._native import framing
from feedline.formats import files, remote
from feedline.formats.compression import compression_name
from feedline.formats.tfrecord_writer import TFRecordWriter
from feedline.tools.errors import UsageError
from feedline.tools.records import Batches, framed_bytes
from feedline.tools.spooling import shuffled, spooled

_SHARD_END = re.compile(r"-\d{5,}-of-\d{5,}")


@dataclass
class _Tally:
    records: int = 0
    size: int = 0

    def counting(self, batches: Batches) -> Iterator[list[bytes]]:
        for batch in batches:
            self.records += len(batch)
            self.size += framed_bytes(batch)
            yield batch


@dataclass(frozen=True)
class Output:
    """A file, or the shards `path@N`, which hold the records in order unless `shuffle_seed` is given.

    `shard_bytes` is before compression. With no `compression`, a name that ends in ".gz" means GZIP.
    """

    path: str
    compression: str | None = None
    shards: int | None = None
    shard_bytes: int | None = None
    shuffle_seed: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        path = files.as_path(self.path)
        if self.shards and self.shard_bytes:
            raise UsageError("Give --shards or --shard-size, not both.")
        if os.path.isdir(path) or not os.path.basename(path):
            raise UsageError(f"{path!r} is a folder. Name the file to write, such as {os.path.join(path, 'train')!r}.")
        default = "GZIP" if path.lower().endswith(".gz") else ""
        vars(self).update(path=path, compression=compression_name(self.compression or default))

    @property
    def is_sharded(self) -> bool:
        return bool(self.shards or self.shard_bytes)

    def check_free(self, inputs: Sequence[str]) -> None:
        """Raises if writing would replace an input, or replace anything without `overwrite`."""
        taken = self._existing()
        if taken and (both := set(map(os.path.realpath, taken)) & set(map(os.path.realpath, inputs))):
            raise UsageError(f"{min(both)} is an input, and would be replaced. Choose another name for the output.")
        if taken and not self.overwrite:
            raise UsageError(f"{taken[0]} exists. Choose another name, or pass --overwrite to replace it.")

    def _existing(self) -> list[str]:
        with suppress(FileNotFoundError):
            if self.is_sharded:
                matches = files.expand(glob.escape(self.path) + "-*-of-*")
                start = len(os.path.basename(self.path))  # A store may spell the folder in its own way.
                return [path for path in matches if _SHARD_END.fullmatch(os.path.basename(path), start)]
            files.stat(self.path)
            if files.is_remote(self.path) or os.path.isfile(self.path):  # Writing to a device replaces nothing.
                return [self.path]
        return []

    def write_records(self, batches: Batches) -> tuple[list[str], int]:
        """Returns the paths written and the number of records."""
        tally = _Tally()
        earlier = self._existing()
        with ExitStack() as stack:
            ordered = self._arranged(tally.counting(batches))
            first = next(ordered, [])  # If there are shards, all the input has now been counted.
            paths = self._names(tally)
            drafts = []
            for path in paths:
                drafts.append(files.Draft(path))
                stack.callback(drafts[-1].discard)
            parts = self._parts(chain([first], ordered), tally, len(paths))
            part = next(parts, None)
            for number, draft in enumerate(drafts):
                with TFRecordWriter(draft.temporary, self.compression) as writer:
                    while part and part[0] == number:
                        writer.write_many(part[1])
                        part = next(parts, None)
            # Earlier shards go first: beside or among the new ones, they would pass for part of the same set.
            for path in earlier if self.is_sharded and self.overwrite else []:
                _remove(path)
            _publish_together(drafts)
        return paths, tally.records

    def _arranged(self, batches: Batches) -> Iterator[list[bytes]]:
        if self.shuffle_seed is None and not self.is_sharded:
            return iter(batches)
        folder = None
        if not files.is_remote(self.path):  # The usual temporary folder is often small, or in memory.
            folder = os.path.dirname(os.path.abspath(self.path))
            os.makedirs(folder, exist_ok=True)
        if self.shuffle_seed is None:
            return spooled(batches, folder)
        return shuffled(batches, np.random.default_rng(self.shuffle_seed), folder)

    def _names(self, tally: _Tally) -> list[str]:
        if self.shard_bytes:
            return files.shard_names(self.path, max(1, min(tally.records, -(-tally.size // self.shard_bytes))))
        return files.shard_names(self.path, self.shards) if self.shards else [self.path]

    def _parts(self, batches: Batches, tally: _Tally, shards: int) -> Iterator[tuple[int, list[bytes]]]:
        """Runs of records with the number of their shard. Shards get equal bytes or equal records, as was asked."""
        done = 0
        for batch in filter(None, batches):
            if shards == 1:
                yield 0, batch
                continue
            weights = np.array([len(record) + framing.OVERHEAD if self.shard_bytes else 1 for record in batch])
            starts = done + np.cumsum(weights) - weights
            numbers = starts * shards // (tally.size if self.shard_bytes else tally.records)
            cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(batch)]
            yield from ((int(numbers[start]), batch[start:stop]) for start, stop in pairwise(cuts))
            done += int(weights.sum())


def _publish_together(drafts: list[files.Draft]) -> None:
    """If one fails or is interrupted, as an upload can be, those before it are withdrawn."""
    with ExitStack() as published:
        for draft in drafts:
            draft.publish()
            published.callback(_remove, draft.path)
        published.pop_all()


def _remove(path: str) -> None:
    if files.is_remote(path):
        remote.filesystem(path).rm_file(path)
    else:
        os.unlink(path)
