"""Turns an epoch's batches into model inputs, in steps that all ranks take together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import broadcast_object_list, gather
from transformers.trainer_pt_utils import find_batch_size

from feedline.dataset import Dataset
from feedline.elements.ragged import Ragged
from feedline.engine.stage import INFINITE
from feedline.frameworks.leaves import as_numbers, map_parts
from feedline.iterator import Iterator

Batch = dict[str, Any]
_NARROW = torch.int16, torch.uint16, torch.int32, torch.uint32, torch.uint64


class Filler(dict[str, Any]):
    """A stand-in batch that lets a rank with no batch left join the collective calls. Its results are ignored."""


class Step(NamedTuple):
    batches: list[Batch]  # As many as the longest rank has. The last may be `Filler`s.
    rows: list[list[int]]  # For each rank, the number of rows in each of its real batches.


def as_inputs(batch: Any, wanted: Collection[str] | None, masks: Collection[Any], doubles: bool) -> Batch:
    """What transformers' default collator would make of these examples, without the columns that are not wanted."""
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"A Trainer's batches are dicts of the model's arguments, not {type(batch).__name__}. Map them to dicts."
        )

    def tensor(part: Any) -> Any:
        if isinstance(part, np.ndarray) and (array := as_numbers(part)) is not None:
            part = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if not isinstance(part, torch.Tensor):
            return part
        return part.long() if part.dtype in _NARROW else part if doubles or part.dtype != torch.double else part.float()

    inputs = {}
    for key, value in batch.items():
        if key in masks or (wanted is not None and key not in wanted):
            continue
        if isinstance(value, Ragged):
            raise TypeError(f'"{key}" is ragged, which a model cannot take. Use padded_batch(), or pack() and batch().')
        inputs["labels" if key in ("label", "label_ids") and "labels" not in batch else key] = map_parts(tensor, value)
    if not inputs:
        raise ValueError(
            f"The model takes none of the keys {list(batch)}. Rename them, or set remove_unused_columns=False."
        )
    tokens = inputs.get("input_ids")
    if find_batch_size(inputs) is None or (tokens is not None and np.ndim(tokens) < 2):
        raise ValueError("This Trainer takes datasets of batches. End the dataset with batch() or padded_batch().")
    for key in inputs.keys() & {"input_ids", "labels"}:  # Under other keys, 8-bit integers may be pixels.
        if getattr(inputs[key], "dtype", None) in (torch.uint8, torch.int8) and tokens is not None:
            inputs[key] = inputs[key].long()
    return inputs


class Steps:
    """Reads batches in step with the other ranks. All ranks must call `take` together, as it makes collective calls."""

    def __init__(self, dataset: Dataset, iterator: Iterator, convert: Callable[[Any], Batch], state: Any) -> None:
        """`state` is accelerate's, which has the rank and the device."""
        self.iterator, self._convert, self._state = iterator, convert, state
        self._endless = dataset.cardinality() == INFINITE

    def take(self, most: int) -> Step:
        """Up to `most` batches, and none once all ranks have ended."""
        batches = [self._convert(batch) for batch in islice(self.iterator, most)]
        own = [find_batch_size(batch) for batch in batches]
        if self._state.num_processes == 1 or self._endless:
            return Step(batches, [own] * self._state.num_processes)
        told = gather(torch.tensor([own + [-1] * (most - len(own))], device=self._state.device)).tolist()
        rows = [[count for count in counts if count >= 0] for counts in told]
        lengths = list(map(len, rows))
        if min(lengths) < max(lengths):
            # A rank may have no batch at all, so the filler comes from the longest rank. It is fetched each time, so
            # that a resumed run uses the same filler.
            borrowed = broadcast_object_list([batches[-1] if batches else None], lengths.index(max(lengths)))[0]
            batches += [Filler(borrowed) for _ in range(max(lengths) - len(batches))]
        return Step(batches, rows)
