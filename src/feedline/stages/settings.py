"""Stages that only carry a setting for the whole pipeline."""

from __future__ import annotations

from dataclasses import field

from feedline.description import tagged
from feedline.engine.options import Options
from feedline.engine.stage import Transparent


@tagged("with_options")
class WithOptions(Transparent):
    options: Options = field(compare=False)
    ignores_order = True

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        return count


@tagged("as_rank")
class AsRank(Transparent):
    """Stands in for the launcher's rank, where several processes must have the same data."""

    rank: tuple[int, int]

    @property
    def stand_in_rank(self) -> tuple[int, int]:
        return self.rank
