"""`ignore_errors`."""

from __future__ import annotations

from dataclasses import field, replace
from typing import Any

from feedline.description import tagged
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output, Probe, Stage, Unary
from feedline.engine.tolerance import Tolerance


@tagged("ignore_errors")
class IgnoreErrors(Unary):
    """The stages before it drop their failed elements themselves, so that a batch or a file loses only those."""

    log: bool = field(compare=False)
    limit: int | None = field(compare=False)
    # The tolerance that counted the errors of caches filled during planning.
    planning: Tolerance | None = field(default=None, compare=False)
    absorbs_errors = True
    divisible = True

    def tolerance(self, ctx: Context) -> Tolerance:
        dropped = self.planning.dropped if self.planning else 0
        return Tolerance(ctx.meter(self.origin), self.origin, self.log, self.limit, dropped)

    def run(self, ctx: Context, at: Position) -> Output:
        tolerance = self.tolerance(ctx)
        with ctx.open(self.input, at, tolerance=tolerance, holes=False) as source:
            for chunk, mark in source:
                yield chunk, mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def spec(self, probe: Probe) -> Any:
        return self.input.spec(lambda stage: probe(self.with_inputs((stage,))))

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        """Plans the input with errors ignored, since planning may fill a cache before this stage has been opened."""
        tolerance = self.tolerance(ctx)
        return replace(self, planning=tolerance), ctx.but(tolerance=tolerance)
