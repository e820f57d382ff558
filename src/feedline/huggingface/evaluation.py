"""One pass of evaluation, in which each example counts once however many ranks there are."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import gather, pad_across_processes, recursively_apply

from feedline.dataset import Dataset
from feedline.engine.stage import INFINITE
from feedline.huggingface.dealing import deals_rows
from feedline.huggingface.steps import Batch, Steps


class Evaluation(DataLoaderStateMixin):  # type: ignore[misc]
    """Replaces the evaluation DataLoader. Every evaluation reads epoch 0 of this rank's `dataset`."""

    def __init__(self, dataset: Dataset, convert: Callable[[Any], Batch], state: Any) -> None:
        """`state` is accelerate's, which has the rank and the device."""
        if dataset.cardinality() == INFINITE:
            raise ValueError("The dataset to evaluate has no end. Remove its repeat(), or add take(n).")
        self._source, self._convert, self._state = dataset, convert, state
        self._alternate = deals_rows(dataset)
        self.gradient_state = GradientState()  # It tells `batch_eval_metrics` which batch is the last.
        self.examples = 0
        self._rows: list[int] = []  # The number of rows in each rank's batch in this step.
        self._losses: list[Any] = []  # The summed loss and the weight of each of this rank's batches.
        self._loss_is_next = False

    def __iter__(self) -> Generator[Batch, None, None]:
        self.examples, self._losses = 0, []
        self.begin()
        try:
            with self._source.iterate(epoch=0) as iterator:
                steps = Steps(self._source, iterator, self._convert, self._state)
                following = steps.take(1)
                while following.batches:
                    step, following = following, steps.take(1)
                    self._rows, self.end_of_dataloader = list(map(sum, step.rows)), not following.batches
                    self.examples += sum(self._rows)
                    yield step.batches[0]
        finally:
            self.end()

    def count(self, loss: Any, items: Any) -> None:
        """Records this rank's batch loss, which is a mean over `items` labels or, without `items`, over the rows."""
        rows, self._loss_is_next = self._rows[self._state.process_index], True
        weight = torch.as_tensor(rows if items is None or not rows else items.flatten()[0], device=loss.device).float()
        self._losses.append(torch.stack([torch.where(weight > 0, loss.float() * weight, 0), weight]))

    def mean_loss(self) -> float | None:
        if not self._losses:
            return None
        total, weight = gather(torch.stack(self._losses)).cpu().double().sum(0)
        return float(total / weight)

    def gather(self, values: Any) -> Any:
        """Gathers all ranks' results for this step, in the dataset's order and without those of filler batches."""
        # The Trainer has repeated the loss by the batch size in its arguments, and not by the real batch size.
        if self._loss_is_next:
            self._loss_is_next, values = False, values[:1].repeat(self._rows[self._state.process_index])
        return values if len(self._rows) == 1 else recursively_apply(self._joined, values, error_on_other_type=True)

    def _joined(self, tensor: Any) -> Any:
        tensor = torch.atleast_1d(tensor)
        own = len(tensor) if self._rows[self._state.process_index] else 0
        lengths = gather(torch.tensor([own], device=tensor.device)).cpu()
        for axis in range(tensor.ndim):
            tensor = pad_across_processes(tensor, axis, -100 if axis else 0)
        places = torch.arange(len(lengths) * len(tensor)).view(len(lengths), len(tensor))
        real = torch.arange(len(tensor)) < lengths[:, None]
        alternate = self._alternate and lengths.tolist() == self._rows
        return gather(tensor)[(places.T[real.T] if alternate else places[real]).to(tensor.device)]
