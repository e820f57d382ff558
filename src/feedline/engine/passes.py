"""Counting the passes of a recipe.

Random stages are shared by all the datasets built on them, and so are their counts, except that each shard and rank
has counts of its own. Otherwise the shards of one shuffle would each come from another order.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from feedline.engine.randomness import Draws
from feedline.engine.stage import Stage

_counting = threading.RLock()


def _reader(root: Stage) -> tuple[object, ...]:
    return tuple(pick for stage in root.walk() if (pick := stage.pick) is not None)


def with_seeds(root: Stage, passes: Iterable[tuple[int, int]]) -> Draws:
    return Draws.of(root.all_randomness(), passes)


def numbered(root: Stage, number: int) -> Draws:
    return with_seeds(root, [(source.seed, number) for source in root.all_randomness()])


def upcoming(root: Stage) -> Draws:
    """Returns the draws of the next pass, without counting that pass as begun."""
    reader = _reader(root)
    return with_seeds(root, [(source.seed, source.passes.get(reader, 0)) for source in root.all_randomness()])


def go_on_from(root: Stage, draws: Draws) -> None:
    """Makes the next pass the one after that of `draws`."""
    reader = _reader(root)
    for source in root.all_randomness():
        source.seed, number = draws.passes[source.token]
        source.passes[reader] = number + 1


def take(root: Stage) -> Draws:
    with _counting:
        go_on_from(root, draws := upcoming(root))
    return draws


def bookmark(root: Stage) -> Callable[[], None]:
    """Returns a function that sets the pass counts back to what they are now."""
    counts = [(source, dict(source.passes)) for source in root.all_randomness()]

    def rewind() -> None:
        for source, passes in counts:
            source.passes = dict(passes)

    return rewind
