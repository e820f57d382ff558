"""What the groups of `Dataset`'s methods have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from feedline.dataset import arguments as check
from feedline.engine.origin import Origin
from feedline.engine.randomness import Randomness
from feedline.engine.stage import Stage
from feedline.functions.use import IN_ORDER, Use
from feedline.functions.user import UserFunction
from feedline.plan.mistakes import warn_about

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.workers.task import Step


class Recipe:
    _stage: Stage

    @staticmethod
    def _wrap(stage: Stage) -> Dataset:
        raise NotImplementedError

    def _call(self, kind: str, name: str | None, **arguments: Any) -> Origin:
        """Records a call that is being added to this dataset."""
        origin = Origin(kind, name, **arguments)
        warn_about(origin, self._stage)
        return origin

    def _with_step(self, step: Step) -> Dataset:
        from feedline.stages.transform import Transform

        return self._wrap(Transform.of(self._stage, step))

    def _per_element(self, kind: str, seed: int | None, **options: Any) -> Randomness:
        """For a stage that draws for each element. Two in a row differ, even with one seed."""
        earlier = sum(stage.origin.kind == kind for stage in self._stage.walk())
        return randomness(f"{kind} {earlier}", seed, [self._stage], **options)

    def _function(self, name: str, value: Any, use: Use = IN_ORDER) -> UserFunction:
        """For a stage that takes no seed. Its function's draws follow the seeds of the stages before it."""
        earlier = self._stage.all_randomness()
        purpose, tokens = f"{name} {len(earlier)}", [source.token for source in earlier]
        random = randomness(purpose, 0, [self._stage], incidental=True, follows=tokens)
        return UserFunction(check.function(name, value), use, random)


def randomness(purpose: str, seed: int | None, inputs: Sequence[Stage], **options: Any) -> Randomness:
    """After a `distribute`, each rank draws on its own."""
    ranks = next((dealing.ranks for input in inputs for _, dealing in input.dealings()), None)
    source = Randomness(purpose, seed, ranks=ranks, **options)
    # Any rank's state must restore every rank, and it holds only that rank's seeds.
    if ranks and seed is None and not source.inner and not purpose.startswith("random_map"):
        source.seed, source.agreed = sum(1 for input in inputs for _ in input.walk()), True
    return source
