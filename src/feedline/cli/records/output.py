"""Where results go: nothing is replaced unasked, and no shard appears before all are complete."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from feedline._native import framing
from feedline.cli.errors import UsageError
from feedline.cli.records.reading import Batches, framed_bytes
from feedline.cli.records.spooling import shuffled, spooled
from feedline.formats.tfrecord import drafts, generations
from feedline.formats.tfrecord.shard import Shard, TFRecordOptions
from feedline.storage import files
from feedline.storage.compression import writable_name
from feedline.storage.patterns import shard_names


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
        vars(self).update(path=path, compression=writable_name(self.compression or default))

    @property
    def is_sharded(self) -> bool:
        return bool(self.shards or self.shard_bytes)

    def check_free(self, inputs: Sequence[str], records: bool = False) -> None:
        """Raises if writing would replace an input, or replace anything without `overwrite`.

        With `records`, earlier output of this name counts whether it is one file or shards, unless it is an input.
        """
        taken = generations.shards_of(self.path) if self.is_sharded else list(filter(generations.exists, [self.path]))
        if taken and (both := set(map(os.path.realpath, taken)) & set(map(os.path.realpath, inputs))):
            raise UsageError(f"{min(both)} is an input, and would be replaced. Choose another name for the output.")
        if not self.overwrite and (taken := taken or (self._earlier([], inputs) if records else [])):
            raise UsageError(f"{taken[0]} exists. Choose another name, or pass --overwrite to replace it.")

    def _earlier(self, paths: list[str], inputs: Sequence[str]) -> list[str]:
        found = generations.earlier(self.path, paths)
        if set(map(os.path.realpath, found)).isdisjoint(map(os.path.realpath, inputs)):
            return found
        # The input has this name in the other form (one file or shards), and must not be removed.
        return [path for path in found if (path != self.path) == self.is_sharded]

    def write_records(self, batches: Batches, inputs: Sequence[str]) -> tuple[list[str], int]:
        """Returns the paths written and the number of records."""
        tally = _Tally()
        with ExitStack() as stack:
            ordered = self._arranged(tally.counting(batches))
            first = next(ordered, [])  # If there are shards, all the input has now been counted.
            paths = self._names(tally)
            written = []
            for path in paths:
                written.append(drafts.Draft(path, self.path))
                stack.callback(written[-1].discard)
            parts = self._parts(chain([first], ordered), tally, len(paths))
            part = next(parts, None)
            for number, draft in enumerate(written):
                shard = Shard(draft.temporary, TFRecordOptions(self.compression))
                while part and part[0] == number:
                    shard.add(framing.frame(part[1]))
                    part = next(parts, None)
                shard.finish()
            earlier = self._earlier(paths, inputs) if self.overwrite else []
            try:
                drafts.publish(self.path, written, earlier)
            except BaseException:
                # An incomplete set of shards would make the next run ask for --overwrite.
                for path in reversed(paths) if self.is_sharded and not earlier else []:
                    drafts.remove(path)
                raise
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
            return shard_names(self.path, max(1, min(tally.records, -(-tally.size // self.shard_bytes))))
        return shard_names(self.path, self.shards) if self.shards else [self.path]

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
