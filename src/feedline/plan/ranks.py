"""Which rank a pass runs as."""

from __future__ import annotations

from feedline.engine import keys
from feedline.engine.randomness import Draws
from feedline.engine.settling import job_rank, settled
from feedline.engine.stage import Stage
from feedline.functions import turns


def with_rank(draws: Draws, root: Stage) -> Draws:
    """Returns `draws` with this process's rank.

    It also sets `shard`, so that the global generators get different seeds on each rank. For a pipeline that runs
    inside a seeded function, they also differ for each outer element.
    """
    turns.thread.nested_passes += 1
    rank = job_rank(root)
    shares = settled(root, rank).shares() or ([rank[0]] if rank and rank[0] else [])
    return draws._replace(rank=rank, shard=keys.mix(*shares, *filter(None, [turns.thread.seed])))
