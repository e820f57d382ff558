"""Which pass a loader gives in each epoch of Lightning's `fit`, also after a resume.

Lightning opens its training loader before it has settled which epoch comes next, and takes a batch at once if there is
no length. It may also restore no state, or count an epoch twice. So the pass is worked out from its loop's counters.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from feedline.errors import CheckpointError
from feedline.frameworks.loader import Loader, calling_frame


@dataclass
class _Fit:
    """The state of one `fit` call. It is kept outside the loaders, which Lightning may recreate for each epoch."""

    resumed_pass: int | None = None  # The pass to resume. It is cleared once its epoch has begun.
    moves_on: bool = False  # The checkpoint was saved when its epoch had no batch left.
    lag: int = 0  # The number of epochs that Lightning has counted twice.


_fits: WeakKeyDictionary[Any, _Fit] = WeakKeyDictionary()


def choose_pass(loader: Loader) -> bool:
    """Sets the loader's epoch when Lightning begins to iterate it.

    Returns whether the iteration should yield batches.
    """
    call = calling_frame("_FitLoop.setup_data")
    if not (call and calling_frame("_DataFetcher.__iter__")):
        return True
    loop = call.f_locals["self"]
    fit = _fits.setdefault(loop, _Fit())
    if not _is_resuming(loop):
        loader.set_epoch(_pass_of(loop, loop.epoch_progress.current.processed))
        return True
    batches = loop.epoch_loop.batch_progress
    total, current = batches.total, batches.current
    # Lightning goes on to the next epoch by itself only from an epoch's end, or from the end of its last step.
    moves_on = not loop.restarting or (batches.is_last_batch and total.ready == total.processed == total.completed + 1)
    if fit.resumed_pass is None:
        fit.resumed_pass, fit.moves_on = _saved_pass(loop) + moves_on, moves_on
    if moves_on or loader._loaded is None:
        loader._resume = None  # A cycled loader may have begun that pass.
        loader.set_epoch(0 if loop.trainer.overfit_batches else fit.resumed_pass)
    return moves_on or not (batches.is_last_batch and current.ready == current.processed)


def pass_for(epoch: int, loader: Loader) -> int | None:
    """Returns the pass that `sampler.set_epoch(epoch)` should select, or `None` to keep the loader's own count."""
    if calling_frame("_FabricDataLoader.__iter__"):  # Fabric counts from 0, even after a resume.
        return None
    call = calling_frame("_set_sampler_epoch")
    caller = call and call.f_back
    if caller and caller.f_code.co_qualname == "_EvaluationLoop.reset":
        return _pass_of(caller.f_locals["self"].trainer.fit_loop, epoch)
    if not caller or caller.f_code.co_qualname != "_FitLoop.on_advance_start":
        return epoch
    loop = caller.f_locals["self"]
    fit = _fits.setdefault(loop, _Fit())
    if not _is_resuming(loop):
        return _pass_of(loop, epoch)
    if fit.resumed_pass is not None:
        fit.lag, fit.resumed_pass = epoch - fit.resumed_pass, None
        if fit.moves_on:
            _restart_count(loop)
    if loader._resume is not None and not fit.moves_on:
        _recount(loop, loader)
    return None


def _restart_count(loop: Any) -> None:
    """Makes Lightning count from 0 after a checkpoint from an epoch's last step.

    By itself it does so only if the saved count has reached the loader's length, which may be unknown or have changed.
    """
    if getattr(loop.epoch_loop, "restarted_on_train_batch_end", False):
        loop.epoch_loop.batch_progress.current.completed = math.inf


def _recount(loop: Any, loader: Loader) -> None:
    """Corrects Lightning's count of batches after a resume with other ranks or another batch size.

    Lightning ends an epoch when that count reaches the loader's length, whatever the loader still holds.
    """
    resumed, current = loader._progress, loop.epoch_loop.batch_progress.current
    iterator = resumed.iterator if resumed else loader._open()
    if iterator.has_left_lockstep and loader._dataset.cardinality() == loop.trainer.num_training_batches:
        shift = loop.trainer.num_training_batches - iterator.remaining(iterator.start_mark()) - current.processed
        for name in "ready", "started", "processed", "completed":
            setattr(current, name, getattr(current, name) + shift)


def batches_held() -> int:
    """Returns how many batches Lightning has fetched ahead: one if the loader has no length, and otherwise none."""
    call = calling_frame("_PrefetchDataFetcher.__iter__") or calling_frame("_PrefetchDataFetcher.__next__")
    return int(call is not None and call.f_locals["self"].length is None)


def batches_unfinished() -> int:
    """Returns 1 if Lightning is saving a checkpoint in the middle of a step, and otherwise 0.

    That can happen on a signal or an exception, and Lightning repeats the step on resuming.
    """
    call = calling_frame("_FitLoop.on_save_checkpoint")
    current = call and call.f_locals["self"].epoch_loop.batch_progress.current
    return int(current.ready > current.processed) if current else 0


def _is_resuming(loop: Any) -> bool:
    return bool(loop.restarting or getattr(loop, "is_resuming", False))  # Before 2.5 there was only `restarting`.


def _pass_of(loop: Any, epoch: int) -> int:
    return 0 if loop.trainer.overfit_batches else max(epoch - _fits.get(loop, _Fit()).lag, 0)


def _saved_pass(loop: Any) -> int:
    """The pass of the epoch in which the checkpoint was saved."""
    stateful = [loader for loader in loop._combined_loader.flattened if hasattr(loader, "load_state_dict")]
    # At an epoch's end, Lightning does not load these states. They are loaded here for their seeds, unless the new
    # epoch has other data.
    for loader, state in zip(stateful, loop._combined_loader_states_to_load):
        if isinstance(loader, Loader):
            with suppress(CheckpointError):
                loader.load_state_dict({**state, "ended": True})
    saved = [loader._loaded["epoch"] for loader in stateful if isinstance(loader, Loader) and loader._loaded]
    # A short loader that is cycled beside a longer one is further on.
    return int(min([*saved, loop.epoch_progress.current.processed - (not loop.restarting)]))
