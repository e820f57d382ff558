"""Which part of a global batch this process must supply under a JAX sharding."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import jax
from jax.sharding import Sharding

from feedline.elements.structure import leaves

_MOST_AXES = 32


def data_rank(sharding: Any) -> tuple[int, int] | None:
    """This process's slice of the batch axis and the number of slices, or None if no leaf spans processes.

    Processes that hold replicas of one slice get the same number, because they must supply the same data.
    """
    spanning = [leaf for leaf in leaves(sharding) if isinstance(leaf, Sharding) and not leaf.is_fully_addressable]
    if not spanning:
        return None
    first, numbers = spanning[0], _slice_numbers(spanning[0])
    for leaf in spanning[1:]:
        # All processes are compared, so that either all of them raise or none does.
        if leaf != first and _slice_numbers(leaf) != numbers:
            raise ValueError(
                f"The shardings given to to_jax split the batch among processes in different ways: {first} and {leaf}. "
                "A process reads whole elements, so shard every leaf's first axis alike, or give None for a leaf "
                "that stays on this process."
            )
    if jax.process_index() not in numbers:
        raise ValueError(f"Process {jax.process_index()} has no device in the sharding given to to_jax: {first}.")
    return numbers[jax.process_index()], len(set(numbers.values()))


def _slice_numbers(sharding: Any) -> dict[int, int]:
    """Each process's slice, numbered in the order of the global array's rows."""
    starts: dict[int, set[int]] = defaultdict(set)
    for device, index in _indices(sharding).items():
        starts[device.process_index].add(index[0].start or 0)
    slices = sorted({frozenset(held) for held in starts.values()}, key=min)
    if len(set(map(len, slices))) > 1 or sum(map(len, slices)) != len(frozenset().union(*slices)):
        raise ValueError(
            f"The sharding given to to_jax gives processes unequal or partly overlapping parts of the batch: {sharding}"
            ". Order the mesh's devices so that any two processes hold the same rows, or as many different ones."
        )
    numbers = {held: number for number, held in enumerate(slices)}
    return {process: numbers[frozenset(held)] for process, held in starts.items()}


def _indices(sharding: Any) -> Any:
    """Returns each device's index into an example array with this sharding.

    Each axis is as long as the number of devices, so that any sharding divides it. Only a `NamedSharding` says how many
    axes it needs, so more axes are tried until it fits.
    """
    fewest = max(1, len(getattr(sharding, "spec", ())))
    for axes in range(fewest, _MOST_AXES):
        try:
            return sharding.devices_indices_map((len(sharding.device_set),) * axes)
        except (ValueError, IndexError, AssertionError):
            continue
    raise ValueError(f"The sharding given to to_jax does not say which rows each device holds: {sharding}.")
