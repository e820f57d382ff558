"""`remainder="wrap"` and `"pad"` on uneven ranks: a rank that has run out gives fillers until all have ended."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from feedline.elements.chunk import Columns
from feedline.elements.ownership import copy_arrays
from feedline.engine.ranks import Ranks
from feedline.engine.stage import Dealing, Stage
from feedline.frameworks.batches import Batch, rows_in
from feedline.frameworks.counts import Summary
from feedline.frameworks.exchange import Exchange
from feedline.iterator import Iterator, Pass


class Filling:
    """Makes the fillers for one epoch of `root`, whose ranks are resolved to numbers.

    If `batch_size` is given, every batch must have that many rows.
    """

    def __init__(self, root: Stage, dealing: Dealing, epoch: Iterator, batch_size: int | None) -> None:
        self._root, self._dealing, self._epoch, self._batch_size = root, dealing, epoch, batch_size
        self._draws = epoch.draws
        self._fillers = self._own_batches_again()
        self._blank: Any = None

    def batches(self, own: Iterable[Batch], exchange: Exchange) -> Generator[Batch, None, None]:
        """Yields this rank's batches, and then fillers for as long as any rank has a batch."""
        step, mark = 0, self._epoch.start_mark()
        for batch in own:
            step, mark = step + 1, batch.after
            yield batch
        with closing(self._fillers):
            while (summary := exchange.wait_until(partial(_knows_of, step), step)).most > step:
                # A rank that had ended before the checkpoint has repeated a batch for each step since.
                given = 0 if step else max(summary.resumed_at - exchange.resumed_at, 0)
                filler, step = self._filler(given), step + 1
                self._epoch.leave_lockstep()
                self._epoch.meter_of_dealing().add("filler_batches")
                exchange.note(step, mark)
                yield Batch(filler, mark)

    def is_short(self, batch: Any) -> bool:
        return self._batch_size is not None and rows_in(batch) < self._batch_size

    def made_whole(self, batch: Any) -> Any:
        """Fills a short batch by repeating its own rows."""
        if self._dealing.remainder == "pad":
            self._blank = self._masked(copy_arrays(batch), 0) if self._blank is None else self._blank
        if not self.is_short(batch):
            return batch
        assert self._batch_size
        count = rows_in(batch)
        whole = Columns(batch, count).take(np.arange(self._batch_size) % count).tree
        return self._masked(whole, count) if self._dealing.remainder == "pad" else whole

    def _filler(self, given_before: int) -> Any:
        if self._dealing.remainder == "wrap":
            return self.made_whole(next(islice(self._fillers, given_before, None)))
        if self._blank is None:
            self.made_whole(next(self._fillers))
        return self.made_whole(copy_arrays(self._blank))

    def _masked(self, batch: Any, real: int) -> Any:
        """Sets the batch's mask to false from row `real` on, and returns the batch."""
        key, found = self._dealing.mask_key, []

        def mask(node: Any) -> None:
            if isinstance(node, dict) and key in node:
                old = np.asarray(node[key])
                found.append(key)
                node[key] = (old & (np.arange(len(old)) < real) if old.ndim == 1 else np.zeros_like(old))[()]
            for child in node.values() if isinstance(node, dict) else node if isinstance(node, tuple) else ():
                mask(child)

        mask(batch)
        if not found:
            raise ValueError(
                f'remainder="pad" marks fillers under "{key}", but the batches have lost that key. Keep it.'
            )
        return batch

    def _own_batches_again(self) -> Generator[Any, None, None]:
        """Repeats this rank's batches endlessly, from the epoch's start. A rank that has none uses the next rank's."""
        rank, world = self._dealing.ranks.resolve()
        for other in chain(range(rank, world), range(rank)):

            def as_other(stage: Stage, other: int = other) -> Stage:
                return replace(stage, ranks=Ranks(other, world)) if stage.dealing == self._dealing else stage  # type: ignore[call-arg]

            found = True
            while found:
                found = False
                with Pass(self._root.rewritten(as_other), self._draws) as again:
                    for chunk in again.chunks(1):
                        found = True
                        yield from chunk.rows()
        raise ValueError("No rank has a batch to fill up with.")


def _knows_of(step: int, summary: Summary) -> bool:
    return summary.most > step or summary.all_ended
