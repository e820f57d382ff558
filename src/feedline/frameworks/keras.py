"""A dataset as the input of Keras 3's `fit`, `evaluate` and `predict`, on any backend.

None of Keras's public inputs will do: a generator is read once, and a `PyDataset` is indexed, and endless unless it has
a length. So this is a `DataAdapter`, which Keras takes as it is and drives from an `EpochIterator`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import keras
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from feedline.elements.ragged import Ragged
from feedline.elements.structure import map_leaves
from feedline.frameworks.leaves import as_numbers, map_parts
from feedline.frameworks.loader import Loader, Route, calling_frame


class KerasLoader(Loader, DataAdapter):  # type: ignore[misc]
    """What `Dataset.to_keras` returns."""

    batch_size = has_partial_batch = partial_batch_size = None
    _undo_probe: Callable[[], None] | None = None

    @property
    def num_batches(self) -> int | None:
        if call := calling_frame("EpochIterator.__init__"):
            for name in "y", "sample_weight", "class_weight":
                if call.f_locals.get(name) is not None:
                    raise ValueError(
                        f"Keras ignores {name} when its input is to_keras(). "
                        "Map the elements to (inputs, targets, sample_weights) instead."
                    )
            self._undo_probe = self._bookmark()
        length = self._dataset.cardinality()
        return None if length < 0 else length

    def on_epoch_end(self) -> None:
        # What Keras reads between making its iterator and resetting it only serves to build the model.
        undo, self._undo_probe = self._undo_probe, None
        if undo and calling_frame("EpochIterator.reset"):
            undo()
        # Keras would take the length of the first pass for that of all, and cut a longer one short.
        if call := calling_frame("EpochIterator.catch_stop_iteration"):
            call.f_locals["self"]._num_batches = self.num_batches

    def get_numpy_iterator(self) -> Iterable[Any]:
        return (map_leaves(_dense, batch) for batch in self._next_pass())

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterable[Any]:
        batches = self.get_numpy_iterator()
        return data_adapter_utils.super_batch_iterator(batches, super_batch) if super_batch else batches

    def get_torch_dataloader(self) -> Iterable[Any]:
        return (map_parts(_as_tensor, batch) for batch in self.get_numpy_iterator())

    def get_tf_dataset(self) -> Any:
        from feedline.frameworks.tensorflow import tf_dataset

        return tf_dataset(self._dataset, self._next_pass)

    def _route(self) -> Route:
        # On an accelerator, the JAX backend stays one execution ahead.
        call = calling_frame("JAXEpochIterator._one_batch_ahead_iterator")
        return Route(held=call.f_locals["self"].steps_per_execution if call else 0)

    def _next_pass(self) -> Iterable[Any]:
        """Keras fails on an epoch with no batches, so a state saved after the last one goes on to the next pass."""
        rest_is_empty = self._resume is not None
        for batch in self:
            rest_is_empty = False
            yield batch
        if rest_is_empty:
            yield from self


def _dense(leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        raise TypeError(
            f"Keras has no ragged tensors on {keras.backend.backend()}. Use padded_batch, or map with to_dense()."
        )
    array = as_numbers(leaf)
    return leaf if array is None else array


def _as_tensor(part: Any) -> Any:
    return part if as_numbers(part) is None else keras.ops.convert_to_tensor(part)
