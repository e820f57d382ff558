"""Which of a job's processes this is."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.engine.launchers import find_rank


@dataclass(frozen=True)
class Ranks:
    """A rank and a world size, as the user gave them.

    A missing one is looked up on use, because a pipeline is often built before its job is initialised.
    """

    rank: int | None
    world_size: int | None

    def resolve(self, found: tuple[int, int] | None = None) -> tuple[int, int]:
        """Returns the rank and the world size. `found` is the job's own pair, if that has been looked up already."""
        rank, size = self.rank, self.world_size
        if rank is None or size is None:
            found = found or find_rank()
            if found is None and (rank or size not in (None, 1)):
                raise ValueError(
                    "distribute() got only one of rank and world_size, and found no launcher's variables, nor an "
                    "initialised torch or JAX. Pass both."
                )
            found = found or (0, 1)
            rank, size = found[0] if rank is None else rank, found[1] if size is None else size
        if not 0 <= rank < size:
            raise ValueError(f"rank must be at least 0 and below world_size, but they are {rank} and {size}.")
        return rank, size

    def __feedline_fingerprint__(self) -> tuple[int, int]:
        return self.resolve()
