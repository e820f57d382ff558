"""Keeps the ranks of a job on the same pass of a dataset that they deal among themselves."""

from __future__ import annotations

from feedline.engine import agreement, passes
from feedline.engine.cursor import Run
from feedline.engine.randomness import Draws
from feedline.engine.stage import Stage, Transparent
from feedline.plan import checkpoint
from feedline.stages.distribute import Deal, settled
from feedline.stages.slicing import Shard, Take
from feedline.stages.transform import Transform

# A loop that takes every batch with `next(iter(ds))` would otherwise train on one batch.
_FREE_LOOKS = 16


def _dealers(root: Stage) -> list[Stage]:
    return [
        stage for stage in root.walk() if isinstance(stage, Deal) or (isinstance(stage, Shard) and stage.shards > 1)
    ]


def is_dealt(root: Stage) -> bool:
    return bool(_dealers(root))


class Lockstep:
    """For one pass. It counts only once it goes past its first element, since one rank often looks at that alone."""

    def __init__(self, root: Stage, draws: Draws, counted: bool, run: Run) -> None:
        self._root, self._draws, self._counted, self._lengths = root, draws, counted, run.dealt
        self.confirmed = False
        deals = [stage for stage in dict.fromkeys(settled(root, draws.rank).walk()) if isinstance(stage, Deal)]
        begun = ((deal, agreement.begin(deal.name, deal.ranks.resolve())) for deal in deals)
        self._agreements = [(deal, each) for deal, each in begun if each]
        self._looks = _dealers(root)[0].origin.kept.setdefault("looks", {"count": 0, "only": True})
        self._looks["count"] += 1
        if self._looks["only"] and self._looks["count"] > _FREE_LOOKS:
            self._count()

    @property
    def is_a_look(self) -> bool:
        """Whether it ends in `take(1)`, even if that is read to its end."""
        stage = self._root
        while isinstance(stage, (Transparent, Transform)):
            stage = stage.input
        return isinstance(stage, Take) and stage.count == 1

    def advance(self, final: bool = False) -> None:
        """For each step after the first."""
        if not self.confirmed:
            self.confirmed, self._looks["only"] = True, False
            self._count()
            for deal, each in self._agreements:
                each.publish(_recipe(deal), self._orders(deal))
        for deal, each in self._agreements:
            each.check(final=final)
            if ended := self._lengths.pop(deal.name, None):
                each.compare_length(*ended)

    def _count(self) -> None:
        if not self._counted:
            self._counted = True
            passes.go_on_from(self._root, self._draws)

    def _orders(self, deal: Deal) -> str:
        drawn = ((source, *self._draws.passes[source.token]) for source in deal.all_randomness())
        shown = (
            f"seed {seed}" + f", pass {number}" * source.fresh
            for source, seed, number in drawn
            if not source.incidental
        )
        return "; ".join(shown)


def _recipe(deal: Deal) -> list[str]:
    if "recipe" not in deal.origin.kept:
        deal.origin.kept["recipe"] = checkpoint.describe(deal, contents=False)
    return deal.origin.kept["recipe"]  # type: ignore[no-any-return]
