"""Keeps the ranks of a job on the same epoch of a dataset that they split among themselves."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.engine import agreement, passes
from feedline.engine.cursor import Run
from feedline.engine.origin import State
from feedline.engine.randomness import Draws
from feedline.engine.settling import settled
from feedline.engine.stage import Stage, Transparent
from feedline.persist import checkpoint
from feedline.stages.transform import Transform

# Peeking at the first element does not use up an epoch, unless a dataset has had more peeks than this and no other use.
# Without the limit, a loop that takes every batch with `next(iter(ds))` would always get the same batch.
_FREE_LOOKS = 16


@dataclass
class _Looks(State):
    count: int = 0
    only: bool = True  # No pass has gone past its first element.


@dataclass
class _Recipe(State):
    lines: list[str] | None = None


def _dealers(root: Stage) -> list[Stage]:
    return [stage for stage in root.walk() if stage.dealing or stage.keeps_one_in > 1]


def is_dealt(root: Stage) -> bool:
    return bool(_dealers(root))


class Lockstep:
    """Keeps one epoch in step with the other ranks.

    The epoch counts only once it goes past its first element, since a single rank often peeks at that element.
    """

    def __init__(self, root: Stage, draws: Draws, counted: bool, run: Run) -> None:
        self._root, self._draws, self._counted, self._lengths = root, draws, counted, run.dealt
        self.confirmed = False
        deals = dict(settled(root, draws.rank).dealings())
        begun = ((deal, agreement.begin(dealing.name, dealing.ranks.resolve())) for deal, dealing in deals.items())
        self._agreements = [(deal, each) for deal, each in begun if each]
        self._looks = _dealers(root)[0].origin.state(_Looks)
        self._looks.count += 1
        if self._looks.only and self._looks.count > _FREE_LOOKS:
            self._count()

    @property
    def is_a_look(self) -> bool:
        """Whether the pipeline ends in `take(1)`, which is only a peek even if it is read to its end."""
        stage = self._root
        while isinstance(stage, (Transparent, Transform)):
            stage = stage.input
        return stage.takes == 1

    def advance(self, final: bool = False) -> None:
        """Counts the epoch and checks that the ranks agree. It is called for each step after the first."""
        if not self.confirmed:
            self.confirmed, self._looks.only = True, False
            self._count()
            for deal, each in self._agreements:
                each.publish(_recipe(deal), self._orders(deal))
        for deal, each in self._agreements:
            each.check(final=final)
            if deal.dealing and (ended := self._lengths.pop(deal.dealing.name, None)):
                each.compare_length(*ended)

    def _count(self) -> None:
        if not self._counted:
            self._counted = True
            passes.go_on_from(self._root, self._draws)

    def _orders(self, deal: Stage) -> str:
        drawn = ((source, *self._draws.passes[source.token]) for source in deal.all_randomness())
        shown = (
            f"seed {seed}" + f", pass {number}" * source.fresh
            for source, seed, number in drawn
            if not source.incidental
        )
        return "; ".join(shown)


def _recipe(deal: Stage) -> list[str]:
    known = deal.origin.state(_Recipe)
    known.lines = known.lines or checkpoint.describe(deal, contents=False)
    return known.lines
