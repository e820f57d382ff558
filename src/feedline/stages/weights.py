"""A mixture's weights, which a resume may change."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from feedline.elements.structure import Json
from feedline.engine.position import WEIGHTS, Position
from feedline.engine.stage import Change, Stage

_NEVER = 2**62


class Periods:
    """A mixture's weights over time.

    `at` is a position in the mixture's output. Its detail has the weights, and any earlier ones with their ends.
    """

    def __init__(self, weights: tuple[float, ...], at: Position) -> None:
        _, saved, earlier, *reach = at.detail or (WEIGHTS, weights, [])
        if tuple(saved) != weights:
            earlier = [*earlier, [max([at.done, *reach]), saved]]
        self._weights = weights
        self._earlier: list[Any] = earlier
        self.detail: Json = [WEIGHTS, weights, earlier]

    def at(self, done: int) -> tuple[int, Any]:
        """Returns the end of the period that element `done` lies in, and that period's weights."""
        end, weights = next((period for period in self._earlier if period[0] > done), (_NEVER, self._weights))
        return end, weights

    def begins(self, done: int) -> bool:
        return any(end == done for end, _ in self._earlier)


def with_former_weights(stage: Stage, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
    """Returns the stage with a checkpoint's weights, or `None` if the sources of weight 0 are not the same.

    Such a source is left out of the mixture, so a resume cannot change which they are.
    """
    weights = tuple(filter(None, arguments.get("weights", ())))
    drawn = [list(map(bool, given.get("weights", ()))) for given in (arguments, stage.origin.arguments)]
    return (replace(stage, weights=weights), Change.WEIGHTS) if drawn[0] == drawn[1] else None  # type: ignore[call-arg]
