"""The epochs of a training run: how long they are, where the run stands, and its state in a checkpoint."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather

from feedline.dataset import Dataset
from feedline.engine.position import Mark
from feedline.engine.stage import INFINITE
from feedline.errors import CheckpointError
from feedline.huggingface.steps import Batch, Step, Steps
from feedline.iterator import Iterator
from feedline.persist import checkpoint

_FILE = "feedline_state_{}.json"
_WAY_OUT = "To go on from the start of its epoch, set ignore_data_skip=True."


@dataclass
class Saved:
    """One rank's file in a checkpoint."""

    world_size: int
    global_step: int
    epoch: int
    batches: int  # The number of this epoch's batches that have been trained on.
    ended: bool
    lengths: list[int]
    pipeline: list[str]
    iterator: Any


def _read(path: Path) -> Saved:
    try:
        return Saved(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise CheckpointError(
            f"The checkpoint has no {path}, so the place in the data is not known. {_WAY_OUT}"
        ) from None
    except (ValueError, TypeError) as error:
        raise CheckpointError(f"{path} is damaged ({error}). Resume from an earlier checkpoint. {_WAY_OUT}") from None


class Epochs:
    """Replaces the training DataLoader. The Trainer's epoch k reads epoch k of this rank's `dataset`."""

    def __init__(self, dataset: Dataset, convert: Callable[[Any], Batch], state: Any) -> None:
        """`state` is accelerate's, which has the rank and the device."""
        self.source, self._convert, self._state = dataset, convert, state
        # This is the longest rank's number of batches in each epoch. The last entry also holds for later epochs.
        self.lengths: list[int] = []
        self.epoch = self.batches = self.global_step = 0
        # True if the run resumes with another world size or pipeline, so that `batches` is only an estimate.
        self.relaid = False
        self._saved: Saved | None = None
        self._resumed: Iterator | None = None
        self._steps: Steps | None = None
        # This is the global step in progress, with the batch count and the data position from before it.
        self._before: tuple[int, int, Mark] | None = None

    def __len__(self) -> int:
        if not self.lengths:
            raise TypeError("The dataset's length is not known.")
        return self.length_of(self.epoch)

    def __bool__(self) -> bool:
        return True

    def length_of(self, epoch: int) -> int:
        return self.lengths[min(epoch, len(self.lengths) - 1)]

    def steps_done(self, accumulated: int) -> int:
        """Returns how many optimizer steps of this epoch are done.

        They are counted back from the epoch's end, since earlier steps may have accumulated another number of batches.
        """
        if not self.lengths:
            return math.ceil(self.batches / accumulated)
        return math.ceil(len(self) / accumulated) - math.ceil((len(self) - self.batches) / accumulated)

    def measure(self, epochs: float | None) -> None:
        """Finds the lengths of the epochs.

        If `epochs` is given, the schedule needs the lengths, so unknown ones are counted by reading the data.
        """
        saved, layout = self._saved, (self._state.num_processes, checkpoint.describe(self.source._stage))
        self.relaid = saved is not None and (saved.world_size, saved.pipeline) != layout
        if (size := self.source.cardinality()) == INFINITE and epochs is not None:
            raise ValueError("The dataset has no end, so num_train_epochs cannot end the run. Set max_steps.")
        known = saved.lengths if saved and not self.relaid else []
        if size < 0 and epochs is not None:
            with suppress(TypeError):
                size = len(self.source)
        self.lengths = self._longest([size])
        if not self.lengths and epochs is not None:
            varies = any(source.fresh and not source.incidental for source in self.source._stage.all_randomness())
            numbers = range(len(known), math.ceil(epochs) if varies else 1)
            self.lengths = known + self._longest([sum(1 for _ in self.source.iterate(epoch=k)) for k in numbers])
        if self.lengths and not any(self.lengths):
            raise ValueError("The training dataset is empty. Check its filters, and drop_remainder.")
        if saved and self.relaid and self.batches and self.lengths and saved.lengths:
            before = saved.lengths[min(self.epoch, len(saved.lengths) - 1)]
            self.batches = self.batches * len(self) // before

    def _longest(self, own: list[int]) -> list[int]:
        """Returns the longest rank's length for each epoch, or an empty list if any rank does not know its length."""
        counts = gather(torch.tensor([own], device=self._state.device)) if own else None
        return [] if counts is None or counts.min() < 0 else list(counts.amax(0).tolist())

    def begin(self, epoch: int) -> None:
        resumed, self._resumed = self._resumed, None
        self.epoch, self.batches, self._before = epoch, self.batches if resumed else 0, None
        iterator = resumed or self.source.iterate(epoch=epoch)
        self._steps = Steps(self.source, iterator, self._convert, self._state)

    def __iter__(self) -> Generator[Batch, None, None]:
        """Iterates the current epoch for other code, such as a callback, without moving the training's position."""
        with self.source.iterate(epoch=self.epoch) as batches:
            yield from map(self._convert, batches)

    def take(self, most: int, global_step: int) -> Step:
        assert self._steps
        self._before = global_step, self.batches, self._steps.iterator.mark()
        step = self._steps.take(most)
        self.batches += len(step.batches)
        return step

    def close(self) -> None:
        if self._steps:
            self._steps.iterator.close()

    def save(self, folder: Path, global_step: int, ended: bool) -> None:
        iterator = self._steps.iterator if self._steps else self._resumed or self.source.iterate(epoch=self.epoch)
        batches, mark = self.batches, iterator.mark()
        if self._before and self._before[0] == global_step:  # These batches were fetched, but have changed no weight.
            _, batches, mark = self._before
        pipeline, state = checkpoint.describe(self.source._stage), iterator.state_at(mark.position(0))
        saved = Saved(self._state.num_processes, global_step, self.epoch, batches, ended, self.lengths, pipeline, state)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _FILE.format(self._state.process_index)).write_text(json.dumps(asdict(saved)))

    def load(self, folder: Path) -> None:
        own, first = (folder / _FILE.format(rank) for rank in (self._state.process_index, 0))
        # Hosts that share no disk each have only their own ranks' files.
        saved = _read(first if first.exists() or not own.exists() else own)
        if saved.world_size == self._state.num_processes:
            state = _read(own).iterator
        elif saved.ended:
            state = saved.iterator
        else:
            ranks = range(saved.world_size)
            state = checkpoint.merge_states([_read(folder / _FILE.format(rank)).iterator for rank in ranks])
        # After an epoch's end this only checks the pipeline and restores its seeds.
        resumed = self.source.iterate(state=checkpoint.at_start(state) if saved.ended else state)
        self._saved, self._resumed, self.global_step = saved, None if saved.ended else resumed, saved.global_step
        self.epoch, self.batches = (saved.epoch + 1, 0) if saved.ended else (saved.epoch, saved.batches)
