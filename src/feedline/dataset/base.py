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
        """Returns the randomness of a stage that draws for each element. Two such stages differ even with one seed."""
        earlier = sum(stage.origin.kind == kind for stage in self._stage.walk())
        return randomness(f"{kind} {earlier}", seed, [self._stage], **options)

    def _function(self, name: str, value: Any, use: Use = IN_ORDER) -> UserFunction:
        """Wraps the function of a stage that takes no seed. Its draws derive from the seeds of the earlier stages."""
        earlier = self._stage.all_randomness()
        purpose, tokens = f"{name} {len(earlier)}", [source.token for source in earlier]
        random = randomness(purpose, 0, [self._stage], incidental=True, follows=tokens)
        return self._user_function(name, value, use, random)

    def _user_function(self, name: str, value: Any, use: Use, random: Randomness | None = None) -> UserFunction:
        """Checks and wraps a user's function.

        After `distribute` or `shard`, a random generator that it holds is reseeded. Otherwise every rank would get the
        same numbers.
        """
        on_ranks = any(stage.dealing or stage.keeps_one_in > 1 for stage in self._stage.walk())
        return UserFunction(check.function(name, value), use._replace(seeded=use.seeded or on_ranks), random)


def randomness(purpose: str, seed: int | None, inputs: Sequence[Stage], **options: Any) -> Randomness:
    """Returns the randomness for a new stage. After a `distribute`, each rank draws differently."""
    ranks = next((dealing.ranks for input in inputs for _, dealing in input.dealings()), None)
    source = Randomness(purpose, seed, ranks=ranks, **options)
    # Any rank's state must restore every rank, but it holds only one rank's seeds. So all ranks use the same seed.
    if ranks and seed is None and not source.inner and not purpose.startswith("random_map"):
        source.seed, source.agreed = sum(1 for input in inputs for _ in input.walk()), True
    return source
