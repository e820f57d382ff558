"""Batches as JAX arrays, put on their devices ahead of the step."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import jax
import jax.experimental
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from feedline.elements.ragged import Array, Ragged
from feedline.elements.structure import is_branch, leaves, mismatch, rebuild
from feedline.engine.drawing import agree_on_seeds
from feedline.engine.origin import Origin
from feedline.engine.settling import settled
from feedline.engine.stage import Stage
from feedline.frameworks.leaves import as_numbers, map_parts
from feedline.frameworks.loader import Loader, Route
from feedline.frameworks.slices import data_rank
from feedline.stages.settings import AsRank

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_AHEAD = 2


class JaxLoader(Loader):
    """What `Dataset.to_jax` returns."""

    def __init__(self, dataset: Dataset, origin: Origin, sharding: Any) -> None:
        for place in leaves(sharding):
            if place is not None and not isinstance(place, (Sharding, jax.Device)):
                raise TypeError(
                    f"sharding takes a jax.sharding.Sharding, a device, or a tuple or dict of those, not {place!r}. "
                    "For a PartitionSpec, pass NamedSharding(mesh, spec)."
                )
        rank = data_rank(sharding)
        super().__init__(dataset if rank is None else dataset._wrap(_for_slice(dataset._stage, origin, rank)), origin)
        self._sharding = sharding

    def _route(self) -> Route:
        # These settings belong to a thread, so they are read here, on the consumer's.
        device, wide = jax.config.jax_default_device, jax.config.jax_enable_x64

        def send(batch: Any) -> Any:
            with jax.default_device(device), _with_x64(wide):
                return _place(batch, self._sharding)

        return Route(send, ahead=_AHEAD, same_shapes=data_rank(self._sharding) is not None)


def _with_x64(wide: bool) -> AbstractContextManager[Any]:
    if wide == jax.config.jax_enable_x64:
        return nullcontext()
    switch = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64  # It moved in JAX 0.8.
    return switch(wide)  # type: ignore[no-any-return]


def _for_slice(root: Stage, origin: Origin, rank: tuple[int, int]) -> Stage:
    """Makes the pipeline run as `rank`. Hosts that hold replicas of one slice share a rank, and so a batch."""
    root = settled(root, rank)
    if rank[1] < jax.process_count():
        for deal, dealing in root.dealings():
            if dealing.ranks.resolve() not in (rank, (0, 1)):
                raise ValueError(
                    f"The sharding makes this host number {rank[0]} of {rank[1]} that hold different rows, but "
                    f"{deal.origin} says {dealing.ranks.resolve()}. Leave out its rank and world_size."
                )
        agree_on_seeds(root, everywhere=True)
    return AsRank(origin, root, rank)


def _place(node: Any, sharding: Any) -> Any:
    """Puts a batch on its devices. `sharding` mirrors the batch's structure, and a leaf of it covers a subtree."""
    if is_branch(sharding):
        if isinstance(node, Mapping) and isinstance(sharding, Mapping) and node.keys() == sharding.keys():
            return {key: _place(child, sharding[key]) for key, child in node.items()}
        if isinstance(node, tuple) and isinstance(sharding, tuple) and len(node) == len(sharding):
            return rebuild(node, map(_place, node, sharding))
        error = mismatch([node, sharding], "")
        error.add_note("The second is the sharding given to to_jax, which must follow the batch's structure.")
        raise error
    if is_branch(node):
        return rebuild(
            node, (_place(child, sharding) for child in (node.values() if isinstance(node, Mapping) else node))
        )
    if isinstance(sharding, NamedSharding) and (isinstance(node, Ragged) or _is_scalar(node)):
        # There is no batch axis to split. Each process has its own value, so it can be replicated only if all the
        # devices belong to this process.
        if not sharding.is_fully_addressable:
            return node
        sharding = NamedSharding(sharding.mesh, PartitionSpec())
    return map_parts(partial(_put, sharding), node)


def _is_scalar(leaf: Any) -> bool:
    return np.isscalar(leaf) or getattr(leaf, "shape", None) == ()


def _put(sharding: Any, part: Any) -> Any:
    array = as_numbers(part)
    if array is None:
        return part
    _refuse_overflow(array)
    try:
        if isinstance(sharding, Sharding) and not sharding.is_fully_addressable:
            # A process holds whole elements, so the global shape differs from the local one only in the batch axis.
            shape = array.shape and (len(array) * _slice_count(sharding), *array.shape[1:])
            return jax.make_array_from_process_local_data(sharding, array, shape)
        return jax.device_put(array, sharding)
    except ValueError as error:
        error.add_note("If the last batch is too short to divide among the devices, batch with drop_remainder=True.")
        raise


@lru_cache(maxsize=64)
def _slice_count(sharding: Sharding) -> int:
    return (data_rank(sharding) or (0, 1))[1]


def _refuse_overflow(array: Array) -> None:
    """Raises if the values do not fit JAX's dtype, since JAX silently truncates 64-bit integers to 32 bits."""
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and narrow != array.dtype and array.size:
        limits = np.iinfo(narrow)
        if array.min() < limits.min or array.max() > limits.max:
            raise OverflowError(
                f"Values from {array.min()} to {array.max()} do not fit JAX's {narrow}. "
                "Set jax_enable_x64, or drop or narrow them in a map."
            )
