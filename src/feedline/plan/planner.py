"""The planner, which rewrites a recipe before it runs. No rewrite changes the elements, or the form of a position."""

from __future__ import annotations

from feedline.engine.cursor import Context
from feedline.engine.settling import settled
from feedline.engine.stage import Stage
from feedline.plan.fusion import fuse
from feedline.plan.indexing import Lowering
from feedline.plan.mistakes import refuse_dropping_files
from feedline.plan.references import by_reference
from feedline.plan.screening import screening


def plan(stage: Stage, ctx: Context, rewrite: bool = True) -> Stage:
    """Returns the recipe ready to run. With `rewrite` off, it makes only the changes needed to run as documented."""
    lenient = ctx.tolerance is not None
    stage = settled(stage, ctx.draws.rank)
    refuse_dropping_files(stage)
    stage = Lowering(ctx, rewrite).lower(stage)
    stage = by_reference(stage) if rewrite and not lenient else stage
    stage = screening(stage, lenient)
    return fuse(stage, ctx.run.options, lenient) if rewrite else stage
