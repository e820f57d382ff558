"""The base of stages that fill one group at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.elements.chunk import Chunk, concatenate
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position, constant
from feedline.engine.stage import Unary
from feedline.stages.batch import Groups
from feedline.stages.sequential import Judge, judged


class Greedy(Unary):
    """Groups of consecutive elements, each as long as it can be. The detail is where the next group begins."""

    divisible = True
    tells_reach = True

    def judge(self) -> Judge:
        """Measures elements, and fails those that could never fit."""
        raise NotImplementedError

    def fitter(self) -> Callable[[Any], bool]:
        """Adds a measured element, and says whether it had to begin a new group."""
        raise NotImplementedError

    def groups(self, ctx: Context, at: Position) -> Iterator[tuple[Groups, Detail, bool]]:
        """Also says whether this is the last group, which the end of the input closed."""
        start = at.inner()
        begun = end = Mark(start.done, constant(start.detail))
        overflows, held = self.fitter(), list[Chunk]()
        with ctx.open(self.input, start) as source:
            for (chunk, mark), sizes in judged(ctx, self, source, self.judge()):
                cuts, end = [index for index, size in enumerate(sizes) if overflows(size)], mark.shift(len(chunk))
                if not cuts:
                    held.append(chunk)
                    continue
                before = sum(map(len, held))
                members = concatenate([*held, chunk.slice(0, cuts[-1])] if cuts[-1] else held)
                marks = [begun, *map(mark.shift, cuts)]
                yield Groups(members, np.array([0, *(before + cut for cut in cuts)])), _at_each(marks), False
                begun, held = marks[-1], [chunk.slice(cuts[-1], len(chunk))]
        if held:
            members = concatenate(held)
            yield Groups(members, np.array([0, len(members)])), _at_each([begun, end]), True


def _at_each(marks: list[Mark]) -> Detail:
    return lambda k: marks[k].position(0)
