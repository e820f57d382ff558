"""Holding records on disk, to count or shuffle them. Both read all their input before they yield."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO

import numpy as np

from feedline.cli.records.reading import Batches

SHUFFLE_BYTES = 128 << 20
_PILES = 64
_BATCH_BYTES = 1 << 20
_BYTES_PER_OBJECT = 64


def spooled(batches: Batches, folder: str | None) -> Generator[list[bytes], None, None]:
    """Writes all batches to a file in `folder`, then yields them. The file has no name, so even a kill removes it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for batch in batches:
            pickle.dump(batch, file)
        yield from _replayed(file)


def shuffled(
    batches: Batches, random: np.random.Generator, folder: str | None, memory: int = SHUFFLE_BYTES
) -> Generator[list[bytes], None, None]:
    """Shuffles uniformly. Input larger than `memory` is spread at random over temporary files, each then shuffled."""
    remaining = iter(batches)
    held: list[bytes] = []
    size = 0
    for batch in remaining:
        held += batch
        size += sum(map(len, batch)) + _BYTES_PER_OBJECT * len(batch)
        if size > memory and len(held) > 1:
            break
    else:
        yield from _in_batches([held[index] for index in random.permutation(len(held))], size)
        return
    with ExitStack() as stack:
        piles = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(_PILES)]
        for batch in chain(_in_batches(held, size), remaining):
            lots = random.integers(_PILES, size=len(batch))
            for lot in np.unique(lots):
                pickle.dump([batch[index] for index in np.flatnonzero(lots == lot).tolist()], piles[lot])
        held.clear()
        for pile in piles:
            yield from shuffled(_replayed(pile), random, folder, memory)
            pile.close()


def _in_batches(records: list[bytes], size: int) -> Iterator[list[bytes]]:
    step = max(1, len(records) * _BATCH_BYTES // max(size, 1))
    return (records[start : start + step] for start in range(0, len(records), step))


def _replayed(file: IO[bytes]) -> Iterator[list[bytes]]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
