"""Batches as torch tensors, copied to a CUDA device ahead of the step."""

from __future__ import annotations

import sys
from collections.abc import Generator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from feedline.engine.origin import Origin
from feedline.frameworks import lightning
from feedline.frameworks.accelerate import AcceleratedLoader
from feedline.frameworks.loader import Loader, Route
from feedline.frameworks.tensors import map_tensors
from feedline.stages.batch import Collate
from feedline.stages.transform import Transform

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_AHEAD = 2


class _Sampler(DistributedSampler):  # type: ignore[misc]
    """Passes `set_epoch` on to the loader. Its base class tells a trainer that the data is already divided by rank."""

    batch_size = 1  # Each item is a whole batch. Lightning reads this for DeepSpeed's logging.

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        if (number := lightning.pass_for(epoch, self._loader)) is not None:
            self._loader.set_epoch(number)


class TorchLoader(AcceleratedLoader, IterableDataset):  # type: ignore[misc]
    """What `Dataset.to_torch` returns. It takes the place of a DataLoader."""

    def __init__(self, dataset: Dataset, origin: Origin, device: Any, pin_memory: bool) -> None:
        super().__init__(dataset, origin)
        self._device = None if device is None else torch.device(device)
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch finds no CUDA device. Leave it out to stay on the CPU.")
        self._pin_memory = pin_memory
        self._made_in_worker = get_worker_info() is not None
        steps = (step for stage in dataset._stage.walk() if isinstance(stage, Transform) for step in stage.steps)
        # The Python values of a collate_fn are what the model wants, such as the longest length as an int.
        self._converts = not any(isinstance(step, Collate) and step.calls_user for step in steps)

    @property
    def sampler(self) -> _Sampler:
        """Lightning and many DDP loops call `loader.sampler.set_epoch`."""
        return _Sampler(self)

    @property
    def batch_sampler(self) -> _Sampler:
        return self.sampler

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Poses as a DataLoader to Fabric, which accepts nothing else.

        Other trainers see the real class, since they would rebuild a DataLoader and divide its data again.
        """
        asking = sys._getframe().f_back
        for_fabric = asking and asking.f_code.co_qualname.startswith("Fabric._validate_setup_dataloaders")
        return DataLoader if for_fabric else type(self)

    def __iter__(self) -> Generator[Any, None, None]:
        return super().__iter__() if lightning.choose_pass(self) else (batch for batch in list[Any]())

    def _unfinished(self) -> int:
        return lightning.batches_unfinished()

    def _route(self) -> Route:
        if get_worker_info() and not self._made_in_worker:
            raise RuntimeError(
                "A DataLoader's workers would each repeat this dataset, in the same order in every epoch. "
                "Iterate to_torch() itself, in place of the DataLoader: feedline has workers of its own."
            )
        device, convert, held = self._device, self._converts, lightning.batches_held()
        if device and device.type == "cuda":
            # The current device belongs to a thread, so it is read here, on the consumer's.
            stream = _side_stream(torch.cuda.current_device() if device.index is None else device.index)
            return Route(partial(_start_copy, stream, convert), partial(_await_copy, stream.device), _AHEAD, held)
        receive = partial(map_tensors, lambda tensor: tensor.to(device)) if device else Route.receive
        if self._pin_memory and torch.cuda.is_available():
            return Route(partial(_pin, torch.cuda.current_device(), convert), receive, _AHEAD, held)
        return Route(partial(map_tensors, Route.send, convert=convert), receive, held=held)


@cache
def _side_stream(device: int) -> Any:
    """Returns the device's copy stream. All epochs share it, as the allocator reuses a block only on its own stream."""
    return torch.cuda.Stream(device)


def _is_plain(tensor: Any) -> bool:
    """Whether a tensor is one block of memory that can be pinned and copied on the side stream.

    Sparse and nested tensors are not, so the training step's own stream moves them.
    """
    return tensor.layout is torch.strided and not tensor.is_nested


def _pinned(tensor: Any) -> Any:
    if not (tensor.is_cpu and _is_plain(tensor)):
        return tensor
    # Pinning keeps the strides, and with them the gaps of a slice. A clone removes them and keeps the axis order.
    by_stride = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return (tensor if tensor.permute(by_stride).is_contiguous() else tensor.clone()).pin_memory()


def _pin(device: Any, convert: bool, batch: Any) -> Any:
    with torch.cuda.device(device):  # Otherwise this thread would open a context on device 0.
        return map_tensors(_pinned, batch, convert)


def _start_copy(stream: Any, convert: bool, batch: Any) -> tuple[Any, Any]:
    """Starts copying a batch to the device, and returns the copy and an event that marks its completion.

    The pinned tensors may be dropped at once: torch reuses their memory only after the copies from it are done.
    """

    def copy(tensor: Any) -> Any:
        return tensor.to(stream.device, non_blocking=True) if tensor.is_cpu and _is_plain(tensor) else tensor

    pinned = _pin(stream.device, convert, batch)
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        return map_tensors(copy, pinned), stream.record_event()


def _await_copy(device: Any, copy: tuple[Any, Any]) -> Any:
    batch, copied = copy
    current = torch.cuda.current_stream(device)
    current.wait_event(copied)

    def adopt(tensor: Any) -> Any:
        tensor = tensor.to(device)  # This moves only the tensors that the side stream did not copy.
        if _is_plain(tensor):
            # Otherwise, once freed, its memory could be reused for a later batch while the step still reads it.
            tensor.record_stream(current)
        return tensor

    return map_tensors(adopt, batch)
