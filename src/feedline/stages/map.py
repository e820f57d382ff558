"""`map` and `random_map`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Rows
from feedline.elements.declared import converter
from feedline.elements.ragged import Indices
from feedline.engine import keys
from feedline.engine.randomness import Draws, Randomness
from feedline.engine.stage import Probe, Stage
from feedline.functions.user import UserFunction
from feedline.stages.columnwise.calls import map_by_column
from feedline.stages.columnwise.column import Generators
from feedline.workers.task import Limit, Progress, Step, call_user


class Call(Step):
    """Calls a user's function on each element."""

    function: UserFunction
    random: Randomness

    @property
    def calls_user(self) -> bool:
        return True


@tagged("map")
class Map(Call):
    signature: Any = None
    ignores_order = True

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        more = self.stand_ins(numbers, draws)
        if self.by_column and (mapped := map_by_column(self.function.current(), chunk, *more)) is not None:
            return Progress(mapped, len(chunk))
        results, error = call_user(
            self.function,
            chunk.rows(),
            numbers,
            draws,
            limit,
            converter(self.signature),
            random=self.random,
            own=True,
            adapt=lambda function: self.bound(function, numbers, draws),
        )
        return Progress(Rows(results), len(results), error)

    @property
    def by_column(self) -> bool:
        """Whether a simple function may be run on whole columns."""
        return self.signature is None

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        return function

    def stand_ins(self, numbers: Indices, draws: Draws) -> tuple[Any, ...]:
        """Returns stand-ins for the arguments that `bound` adds, for a call on whole columns."""
        return ()

    def spec(self, input: Stage, probe: Probe) -> Any:
        return self.signature


@tagged("random_map")
class RandomMap(Map):
    ignores_order = False

    def stand_ins(self, numbers: Indices, draws: Draws) -> tuple[Any, ...]:
        return (Generators(keys.generators(draws.key(self.random), numbers)),)

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        generators = keys.generators(draws.key(self.random), numbers)
        return lambda *arguments: function(*arguments, next(generators))
