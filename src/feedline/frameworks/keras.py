"""A dataset as the input of Keras 3's `fit`, `evaluate` and `predict`, on any backend.

None of Keras's public inputs will do: a generator is read once, and a `PyDataset` is indexed, and endless unless it has
a length. So this is a `DataAdapter`, which Keras takes as it is and drives from an `EpochIterator`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from traceback import walk_stack
from typing import Any

import keras
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from feedline.elements.ragged import Ragged
from feedline.elements.structure import map_leaves
from feedline.engine.position import Position
from feedline.engine.stage import INFINITE, UNKNOWN
from feedline.errors import CheckpointError
from feedline.frameworks.leaves import as_numbers, map_parts
from feedline.frameworks.loader import Loader, Route, calling_frame
from feedline.frameworks.releases import is_before

# Keras's JAX backend reads one execution ahead. It uses the first method up to Keras 3.13, and the second later.
_READERS_AHEAD = "JAXEpochIterator._prefetch_numpy_iterator", "JAXEpochIterator._one_batch_ahead_iterator"


class KerasLoader(Loader, DataAdapter):  # type: ignore[misc]
    """What `Dataset.to_keras` returns."""

    batch_size = has_partial_batch = partial_batch_size = None
    _undo_probe: Callable[[], None] | None = None
    _count_skipped: Callable[[], None] | None = None
    _per_execution = 1  # The number of batches that Keras takes at once.
    _saves_next_epoch = True  # Keras cannot run an empty epoch, so `initial_epoch` must be the next one.
    _last_execution = 0  # The number of batches in a short final execution that Keras still holds.

    @property
    def num_batches(self) -> int | None:
        if call := calling_frame("EpochIterator.__init__"):
            for name in "y", "sample_weight", "class_weight":
                if call.f_locals.get(name) is not None:
                    raise ValueError(
                        f"Keras ignores {name} when its input is to_keras(). "
                        "Map the elements to (inputs, targets, sample_weights) instead."
                    )
            self._undo_probe, self._count_skipped = self._bookmark(), None
            # Before 3.16, Keras warns when an input of unknown length ends.
            if not call.f_locals["self"].steps_per_epoch:
                call.f_locals["self"]._interrupted_warning = lambda: None
        length = self._dataset.cardinality()
        return None if length < 0 else length

    def on_epoch_begin(self) -> None:
        fit = _variables_of("fit")
        # By now `initial_epoch` also reflects BackupAndRestore. A loaded state takes priority over both.
        resumes = fit.get("initial_epoch") and fit.get("epoch") == fit["initial_epoch"] and self._loaded is None
        if resumes and fit["epoch_iterator"].data_adapter is self:
            self._go_to(fit["epoch"], fit["epoch_iterator"])

    def _go_to(self, epoch: int, epochs: Any) -> None:
        """Moves to where an uninterrupted run would begin this Keras epoch.

        With `steps_per_epoch`, a Keras epoch may be only part of one pass over the dataset.
        """
        self.set_epoch(epoch)
        if not epochs.steps_per_epoch:
            return
        steps = -(-epochs.steps_per_epoch // epochs.steps_per_execution) * epochs.steps_per_execution
        with suppress(CheckpointError):  # With deterministic=False there is no position to restore.
            self._dataset.iterate(epoch=0).state_dict()
            number, at = self._place_of(epoch, steps)
            self.set_epoch(number)
            if at.done:
                self._resume = self._dataset.iterate(epoch=number).state_at(at)
                # Keras uses `_steps_seen` to decide when to restart the dataset. It clears that count after this call,
                # so the skipped batches are added later.
                self._count_skipped = lambda: setattr(epochs, "_steps_seen", epochs._steps_seen + at.done)

    def _place_of(self, epoch: int, steps: int) -> tuple[int, Position]:
        length, number = self._dataset.cardinality(), 0
        if length != UNKNOWN:
            number, epoch = (0, epoch) if length == INFINITE else divmod(epoch, -(-length // steps) or 1)
            return number, Position(epoch * steps)
        while True:
            with self._dataset.iterate(epoch=number) as batches:
                found = sum(1 for _ in islice(batches, epoch * steps))
                if found == epoch * steps:
                    return number, batches.mark().position(0)
            number, epoch = number + 1, epoch - (found // steps + 1)  # The epoch that meets the end is cut short.

    def on_epoch_end(self) -> None:
        # What Keras reads between making its iterator and resetting it only serves to build the model.
        undo, self._undo_probe = self._undo_probe, None
        if undo and calling_frame("EpochIterator.reset"):
            undo()
        # Keras would assume that every pass is as long as the first, and would cut a longer one short.
        if call := calling_frame("EpochIterator.catch_stop_iteration"):
            call.f_locals["self"]._num_batches = self.num_batches

    def get_numpy_iterator(self) -> Iterable[Any]:
        return (map_leaves(_dense, batch) for batch in self._next_pass())

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterable[Any]:
        self._per_execution, self._last_execution = super_batch or 1, 0
        return self._executions(super_batch) if super_batch else self.get_numpy_iterator()

    def _executions(self, size: int) -> Iterable[Any]:
        for batches in data_adapter_utils.super_batch_iterator(self.get_numpy_iterator(), size):
            if self._progress and self._progress.ended and self._progress.held:
                self._last_execution = len(batches)
            yield batches
        self._last_execution = 0

    def get_torch_dataloader(self) -> Iterable[Any]:
        return (map_parts(_as_tensor, batch) for batch in self.get_numpy_iterator())

    def get_tf_dataset(self) -> Any:
        from feedline.frameworks.tensorflow import tf_dataset

        model = _variables_of("fit", "evaluate").get("self")
        # These releases build a model as they trace the step, where the axes that a map made are unknown.
        if (
            is_before(keras.__version__, "3.16")
            and model is not None
            and not (model.built or model._distribute_strategy)
        ):
            with suppress(Exception):  # A model with its own step may have no `call`. A real fault shows in the step.
                model(map_leaves(_symbolic, keras.utils.unpack_x_y_sample_weight(self._dataset.peek())[0]))
        return tf_dataset(self._dataset, self._next_pass)

    def _route(self) -> Route:
        return Route(held=self._per_execution if any(map(calling_frame, _READERS_AHEAD)) else 0)

    def _unfinished(self) -> int:
        return self._last_execution

    def _next_pass(self) -> Iterable[Any]:
        """Yields the batches of the next pass.

        Keras fails on an epoch with no batches, so a state saved after the last batch goes on to the following pass.
        """
        rest_is_empty, count_skipped, self._count_skipped = self._resume is not None, self._count_skipped, None
        if count_skipped:
            count_skipped()
        for batch in self:
            rest_is_empty = False
            yield batch
        if rest_is_empty:
            yield from self


def _variables_of(*methods: str) -> Mapping[str, Any]:
    """Returns the local variables of the nearest running model method that has one of these names.

    The class name is not compared, since it differs between backends and between some releases.
    """
    calls = (call for call, _ in walk_stack(sys._getframe()) if call.f_code.co_name in methods)
    return next((call.f_locals for call in calls if "epoch_iterator" in call.f_code.co_varnames), {})


def _symbolic(leaf: Any) -> Any:
    array = _dense(leaf)
    is_tokens = array.ndim == 2 and array.dtype.kind == "i"  # Their length may vary.
    return keras.KerasTensor((None, None) if is_tokens else (None, *array.shape[1:]), array.dtype.name)


def _dense(leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        raise TypeError(
            f"Keras has no ragged tensors on {keras.backend.backend()}. Use padded_batch, or map with to_dense()."
        )
    array = as_numbers(leaf)
    return leaf if array is None else array


def _as_tensor(part: Any) -> Any:
    return part if as_numbers(part) is None else keras.ops.convert_to_tensor(part)
