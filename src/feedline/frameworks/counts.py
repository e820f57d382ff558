"""How many batches each process of a job has read in an epoch, and the summary that rank 0 makes of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

READING, ENDED, LEFT = range(3)


class Count(NamedTuple):
    """What one process tells. The defaults stand for a process that has told nothing yet."""

    batches: int = 0
    status: int = READING
    is_gone: bool = False  # Its loop is over.
    resumed_at: int = 0
    data_rank: int = -1


class Summary(NamedTuple):
    """A summary of all ranks' batch counts. A later summary only adds to what an earlier one says."""

    least: int = 0
    most: int = 0
    all_ended: bool = False
    left: tuple[int, int] | None = None  # The batch count and the rank of a process that stopped before its end.
    slowest: int = 0
    all_gone: bool = False
    resumed_at: int = 0  # The most batches that a rank had given before this pass was resumed.
    all_begun: bool = False
    # Once a rank has ended, this has each process's rank in the data, batch count and status.
    table: Sequence[Sequence[int]] = ()


def summed_up(processes: list[Count]) -> Summary:
    counts = [each.batches for each in processes]
    ended = [each.status == ENDED for each in processes]
    left = [(each.batches, number) for number, each in enumerate(processes) if each.status == LEFT]
    return Summary(
        min(counts),
        max(counts),
        all(ended),
        min(left, default=None),
        counts.index(min(counts)),
        all(each.is_gone for each in processes),
        max(each.resumed_at for each in processes),
        all(each.data_rank >= 0 for each in processes),
        [(each.data_rank, each.batches, each.status) for each in processes] if any(ended) else (),
    )
