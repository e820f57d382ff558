"""Batches as torch tensors, copied to a CUDA device ahead of the step."""

from __future__ import annotations

from collections.abc import Generator
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from feedline.engine.origin import Origin
from feedline.frameworks.accelerate import AcceleratedLoader
from feedline.frameworks.leaves import as_numbers, map_parts
from feedline.frameworks.loader import Route, calling_frame

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_AHEAD = 2


class TorchLoader(AcceleratedLoader, IterableDataset):  # type: ignore[misc]
    """What `Dataset.to_torch` returns. It takes the place of a DataLoader."""

    def __init__(self, dataset: Dataset, origin: Origin, device: Any, pin_memory: bool) -> None:
        super().__init__(dataset, origin)
        self._device = None if device is None else torch.device(device)
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch finds no CUDA device. Leave it out to stay on the CPU.")
        self._pin_memory = pin_memory
        self._made_in_worker = get_worker_info() is not None

    @property
    def sampler(self) -> Self:
        """Lightning and many DDP loops call `loader.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Generator[Any, None, None]:
        # With no length, Lightning takes a batch before it sets the epoch, and at an epoch's end it loads no state.
        call = calling_frame("_FitLoop.setup_data")
        if call and not (loop := call.f_locals["self"]).restarting:
            self.set_epoch(loop.epoch_progress.current.processed)
        return super().__iter__()

    def _route(self) -> Route:
        if get_worker_info() and not self._made_in_worker:
            raise RuntimeError(
                "A DataLoader's workers would each repeat this dataset, in the same order in every epoch. "
                "Iterate to_torch() itself, in place of the DataLoader: feedline has workers of its own."
            )
        # Lightning stays one batch ahead of a loader that has no length.
        held = int(calling_frame("_PrefetchDataFetcher.__iter__") is not None)
        device = self._device
        if device and device.type == "cuda":
            # The current device belongs to a thread, so it is read here, on the consumer's.
            stream = _side_stream(torch.cuda.current_device() if device.index is None else device.index)
            return Route(partial(_start_copy, stream), partial(_await_copy, stream.device), _AHEAD, held)
        receive = partial(_map_tensors, lambda tensor: tensor.to(device)) if device else Route.receive
        if self._pin_memory and torch.cuda.is_available():
            return Route(partial(_pin, torch.cuda.current_device()), receive, _AHEAD, held)
        return Route(partial(map_parts, _as_tensor), receive, held=held)


def _as_tensor(part: Any) -> Any:
    if isinstance(part, torch.Tensor) or (array := as_numbers(part)) is None:
        return part
    if not array.flags.writeable or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    if array.dtype.type.__module__ == "ml_dtypes":  # torch has bfloat16 and the like, but not from NumPy.
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def _map_tensors(function: Any, batch: Any) -> Any:
    def apply(part: Any) -> Any:
        tensor = _as_tensor(part)
        return function(tensor) if isinstance(tensor, torch.Tensor) else part

    return map_parts(apply, batch)


@cache
def _side_stream(device: int) -> Any:
    """One for all passes, because the allocator reuses a block only on the stream that it was made for."""
    return torch.cuda.Stream(device)


def _pin(device: Any, batch: Any) -> Any:
    with torch.cuda.device(device):  # Or this thread would open a context on device 0.
        return _map_tensors(lambda tensor: tensor.contiguous().pin_memory() if tensor.is_cpu else tensor, batch)


def _start_copy(stream: Any, batch: Any) -> tuple[Any, Any]:
    """The pinned tensors may be dropped at once: torch reuses their memory only after the copies from it are done."""
    pinned = _pin(stream.device, batch)
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        moved = _map_tensors(lambda t: t.to(stream.device, non_blocking=True) if t.is_cpu else t, pinned)
        return moved, stream.record_event()


def _await_copy(device: Any, copy: tuple[Any, Any]) -> Any:
    batch, copied = copy
    current = torch.cuda.current_stream(device)
    current.wait_event(copied)

    def adopt(tensor: Any) -> Any:
        tensor = tensor.to(device)  # Only one that the pipeline left on another device moves.
        tensor.record_stream(current)  # Or, once freed, it could take a later batch while the step still reads it.
        return tensor

    return _map_tensors(adopt, batch)
