"""`take_while`."""

from __future__ import annotations

from feedline.description import tagged
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.stage import Output
from feedline.stages.filter import truth
from feedline.stages.sequential import Calling, by_calling, judged


@tagged("take_while")
class TakeWhile(Calling):
    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at.inner()) as source:
            for (chunk, mark), answers in judged(ctx, self, source, by_calling(self.function, truth)):
                if not all(answers):
                    yield chunk.slice(0, answers.index(False)), mark.position
                    return
                yield chunk, mark.position
