"""Settling which rank a pass runs as."""

from __future__ import annotations

from feedline.engine.launchers import known_rank
from feedline.engine.stage import Stage


def job_rank(root: Stage) -> tuple[int, int] | None:
    return next(filter(None, (stage.stand_in_rank for stage in root.walk())), None) or known_rank()


def settled(root: Stage, rank: tuple[int, int] | None) -> Stage:
    """Returns the recipe with the rank and world size filled in, so that workers need not look them up."""
    return root.rewritten(lambda stage: stage.with_rank(rank)) if root.dealings() else root
