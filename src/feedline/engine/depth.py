"""Room on the stack for long chains of stages, each of which reads its input by calling it."""

from __future__ import annotations

import sys

from feedline.engine.stage import Stage

MOST_STAGES = 1000
_FRAMES_PER_STAGE = 12
_FITS_ANYWAY = 20
_PYTHONS_LIMIT = 1000


def make_room(root: Stage) -> None:
    """Raises Python's recursion limit if need be, so that users' functions keep the room that they have by default."""
    if root.chain_length > MOST_STAGES:
        raise ValueError(
            f"A pipeline may chain up to {MOST_STAGES:,} stages. If a loop adds them, loop inside one function instead."
        )
    needed = _PYTHONS_LIMIT + _FRAMES_PER_STAGE * root.chain_length
    if root.chain_length > _FITS_ANYWAY and sys.getrecursionlimit() < needed:
        sys.setrecursionlimit(needed)
