"""How a stage uses its function, and what the calls have shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Results = tuple[list[Any], Exception | None]


# Calls the function that it is given on the rows that it is given.
Each = Callable[[Callable[..., Any], Sequence[Any]], Results]


# A seed for each row, or `None` if they cannot be known yet.
Seeds = Callable[[], Sequence[int] | None]


class Use(NamedTuple):
    """How a stage uses its function."""

    parallel: bool = False
    # The stage has a seed or runs on several ranks, so even serial calls reseed the function's own generators.
    seeded: bool = False
    trusted: bool = False  # The user chose threads.
    in_worker: bool = False  # This process has the function, and the global generators, to itself.
    outlives_call: bool = False  # The result, such as a dataset, keeps using the function's objects after the call.
    tried: bool = False  # The same code has just passed its trial.

    @property
    def reseeds(self) -> bool:
        return self.parallel or self.seeded or self.in_worker

    @classmethod
    def of(cls, parallel: int | None, executor: str = "auto", seed: int | None = None) -> Use:
        return cls(parallel is not None, seed is not None, executor == "thread")


IN_ORDER = Use()


@dataclass
class Findings:
    """What calls have shown, which holds for later passes too."""

    draws: bool = False  # The function draws from the global generators.
    keyed: bool = False  # The function draws from the element's seed.
    is_random: bool = False  # Some result depended on a random draw.
    builds_random: bool = False  # The function returned a dataset that draws differently in each epoch.
    changes: str | None = None
