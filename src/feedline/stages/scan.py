"""`scan`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from feedline.description import tagged
from feedline.elements.chunk import Rows
from feedline.elements.ownership import copy_arrays
from feedline.elements.spec import spec_of
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output, Probe
from feedline.stages.sequential import Calling, judged
from feedline.workers.task import Job, Limit, call_user


@tagged("scan")
class Scan(Calling):
    initial: Any
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        state = copy_arrays(self.initial)

        def advance(function: Callable[..., Any], element: Any) -> Any:
            nonlocal state
            result = function(state, element)
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError("scan_func must return a pair: the new state, and the element to give out.")
            state = result[0]
            return copy_arrays(result[1])  # It may be the state itself, which the next call may change in place.

        def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            rows = [(row,) for row in job.chunk.rows()]
            return call_user(self.function, rows, job.numbers, job.draws, limit, adapt=lambda f: partial(advance, f))

        with ctx.open(self.input) as source:
            for _, outputs in judged(ctx, self, source, judge):
                yield Rows(outputs), None

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))
