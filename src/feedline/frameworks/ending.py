"""Giving every rank as many batches as the others, by the `remainder` of its `distribute`."""

from __future__ import annotations

import logging
from collections.abc import Generator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from feedline.elements.chunk import Columns
from feedline.elements.ownership import copy_arrays
from feedline.elements.ragged import Ragged
from feedline.elements.structure import leaves
from feedline.engine.randomness import Draws
from feedline.engine.ranks import Ranks
from feedline.engine.stage import Dealing, Stage
from feedline.frameworks.exchange import Exchange
from feedline.iterator import Pass

# After a resume, the ranks must also agree on the first batch, since one of them may have ended already. That wait has
# a time limit, because a single rank may only be peeking at the data.
_FIRST_BATCH_SECONDS = 10.0
_USUAL_REMAINDER = 0.02


def rows_in(batch: Any) -> int:
    """Returns the number of rows in a batch. An unbatched element counts as one."""
    lengths = (len(leaf) for leaf in leaves(batch) if isinstance(leaf, Ragged) or getattr(leaf, "ndim", 0) > 0)
    return next(lengths, 1)


class Ending:
    """Evens out the ranks' numbers of batches in one epoch of `root`, whose ranks are resolved to numbers.

    If `batch_size` is given, every batch must have that many rows.
    """

    def __init__(
        self, root: Stage, dealing: Dealing, draws: Draws, exchange: Exchange, resumed: bool, batch_size: int | None
    ) -> None:
        self._root, self._dealing, self._draws, self._exchange = root, dealing, draws, exchange
        self._resumed, self._batch_size = resumed, batch_size
        self.drops = dealing.remainder == "drop"
        self._fillers = self._own_batches_again()
        self._blank: Any = None
        self._given_before = 0

    def made_whole(self, batch: Any) -> Any | None:
        """Fills a short batch by repeating its own rows. With `remainder="drop"`, returns `None` for a short batch."""
        count = rows_in(batch)
        if self._dealing.remainder == "pad":
            self._blank = self._masked(copy_arrays(batch), 0) if self._blank is None else self._blank
        if self._batch_size is None or count >= self._batch_size:
            return batch
        if self.drops:
            return None
        whole = Columns(batch, count).take(np.arange(self._batch_size) % count).tree
        return self._masked(whole, count) if self._dealing.remainder == "pad" else whole

    def all_have(self, step: int) -> bool:
        """Waits to learn whether every rank has batch `step`.

        With `remainder="drop"`, a rank that has it calls this.
        """
        if not step and not self._resumed:
            return True
        summary = self._exchange.wait_until(
            lambda now: now.least > step or (now.shortest is not None and now.shortest <= step),
            step,
            None if step else _FIRST_BATCH_SECONDS,
        )
        if summary.shortest == 0 and not self._resumed:
            raise self.nothing_to_drop_to()
        return summary.shortest is None or summary.shortest > step

    def any_has(self, step: int) -> bool:
        """Waits to learn whether any rank has batch `step`. A rank that has run out of batches calls this."""
        summary = self._exchange.wait_until(lambda now: now.most > step or now.all_ended, step)
        if self.drops and summary.most > step:
            raise self.nothing_to_drop_to()
        if not step and self._dealing.remainder == "wrap" and summary.most:
            # This rank had ended before the checkpoint, and has repeated a batch for each step since.
            self._given_before = max(summary.resumed_at - self._exchange.resumed_at, 0)
        return summary.most > step

    def note_dropped(self, batches: int, steps: int) -> None:
        """Tells the user if this rank has dropped much more than a remainder."""
        total = batches + steps + self._exchange.resumed_at
        if batches > 1 and batches > _USUAL_REMAINDER * total:
            logging.getLogger("feedline").warning(
                "feedline: rank %d dropped %d of its %d batches, because another rank had no more. To train on them "
                'all, pass remainder="wrap" to distribute(). With partition(count), the ranks are most even if count '
                "is a large multiple of their number, and the files are shuffled with blocks=True.",
                *(self._dealing.ranks.resolve()[0], batches, total),
            )

    def nothing_to_drop_to(self) -> ValueError:
        return ValueError(
            'One rank has no batch at all, so remainder="drop" would drop all that the others have. Check the filters, '
            'or pass remainder="wrap" or "pad" to distribute().'
        )

    def filler(self) -> Any:
        if self._dealing.remainder == "wrap":
            passed, self._given_before = self._given_before, 0
            return self.made_whole(next(islice(self._fillers, passed, None)))
        if self._blank is None:
            self.made_whole(next(self._fillers))
        return self.made_whole(copy_arrays(self._blank))

    def close(self) -> None:
        self._fillers.close()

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
