"""Overrides the data handling of transformers' `Trainer`, for datasets that shard, batch and resume themselves."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from feedline.dataset import Dataset
from feedline.frameworks.loader import Loader
from feedline.huggingface.dealing import batch_size_of, dealt
from feedline.huggingface.epochs import Epochs
from feedline.huggingface.evaluation import Evaluation
from feedline.huggingface.packed import PackedRows
from feedline.huggingface.steps import Batch, Filler, as_inputs

# Models take these through `**kwargs`, so their signatures do not name them.
_UNNAMED = "shift_labels", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"
_SHIFTING = "GPT2LMHeadModel", "OpenAIGPTLMHeadModel", "CTRLLMHeadModel", "BertLMHeadModel"
_ABSENT = object()


@contextmanager
def _setting(owner: Any, **values: Any) -> Generator[None, None, None]:
    """Sets instance attributes within a `with` block. Unlike overrides, they also win over a user's subclass."""
    before = {name: vars(owner).get(name, _ABSENT) for name in values}
    vars(owner).update(values)
    try:
        yield
    finally:
        vars(owner).update(before)
        for name in (name for name, value in before.items() if value is _ABSENT):
            delattr(owner, name)


def _is_ours(dataset: Any) -> bool:
    return isinstance(dataset, Dataset | Loader)


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` that also trains on feedline datasets. It takes the same arguments and methods.

    With feedline datasets, these arguments work differently:

    - `train_dataset`, `eval_dataset` and the dataset given to `predict`: batch them yourself. Each element is one
      rank's batch, as a dict of the model's arguments. A dataset with no `distribute` is divided among the ranks for
      you.
    - `args`: the batch sizes and the `dataloader_` settings are not used.
    - `data_collator`: leave it out, and pass your collator to `batch(size, collate_fn=...)` instead.

    Each example counts once, and training resumes from a checkpoint at exactly the next batch.

    Examples:
        >>> import transformers
        >>> from feedline.huggingface import Trainer
        >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1))
        >>> tokens = np.arange(24).reshape(6, 4) % 8
        >>> batches = fl.Dataset.from_tensor_slices({"input_ids": tokens, "labels": tokens}).batch(4)
        >>> Trainer(model, transformers.TrainingArguments("run", disable_tqdm=True)).predict(batches).predictions.shape
        (6, 4, 8)
    """

    _epochs: Epochs | None = None  # This is set only while training on a feedline dataset.
    _resumed_from: str | None = None

    # The datasets.

    def _validate_args(self) -> None:
        # The base method would refuse a dataset with no length, and would read every file to find the length.
        with _setting(self, train_dataset=None if _is_ours(self.train_dataset) else self.train_dataset):
            super()._validate_args()

    def _parts(self, given: Dataset | Loader, training: bool) -> tuple[Dataset, Callable[[Any], Batch], Any]:
        """This rank's dataset, what turns its batches into the model's inputs, and accelerate's state."""
        self._refuse_what_would_be_ignored()
        state, seed = self.accelerator.state, self.args.seed if self.args.data_seed is None else self.args.data_seed
        dataset = given._dataset if isinstance(given, Loader) else given
        masks = [dealing.mask_key for _, dealing in dataset._stage.dealings() if dealing.remainder == "pad"]
        self._set_signature_columns_if_needed()
        wanted = {*self._signature_columns, *(_UNNAMED if self.model_accepts_loss_kwargs else ())}
        doubles = any(parameter.dtype == torch.double for parameter in self.model.parameters())
        kept = wanted if self.args.remove_unused_columns else None
        packed = PackedRows(self.model, may_run=not (self.is_fsdp_enabled or self.is_deepspeed_enabled))

        def convert(batch: Any) -> Batch:
            inputs = as_inputs(batch, kept, masks, doubles)
            # With a cache, transformers lets the examples of a packed row attend to each other.
            if "position_ids" in inputs and "use_cache" in wanted:
                inputs["use_cache"] = False
            packed.check(batch, inputs)
            return inputs

        # Evaluation distributes whole batches, so that they match those of a single rank. Training distributes the
        # examples early, so that the ranks share the preprocessing.
        return dealt(dataset, (state.process_index, state.num_processes), seed, not training), convert, state

    def _refuse_what_would_be_ignored(self) -> None:
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise ValueError(
                "This Trainer gives each process other batches, so it cannot run with tensor, context or sequence "
                "parallelism. Use DDP, FSDP or ZeRO, or a loop of your own with distribute(rank, world_size)."
            )
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        others = any(each is not None and not _is_ours(each) for each in (self.train_dataset, *evaluated))
        collator = self.data_collator
        default = (
            collator is transformers.default_data_collator or type(collator) is transformers.DataCollatorWithPadding
        )
        if not (default or others):
            raise ValueError(
                "A feedline dataset makes its own batches, so data_collator would not be called. Pass it to "
                "batch(size, collate_fn=...) instead."
            )

    def get_train_dataloader(self) -> Any:
        if not _is_ours(self.train_dataset):
            return super().get_train_dataloader()
        return Epochs(*self._parts(self.train_dataset, training=True))

    def _get_dataloader(self, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _is_ours(dataset):
            return super()._get_dataloader(dataset, *arguments, **keywords)
        return Evaluation(*self._parts(dataset, training=False))

    # The plan of a run.

    def _inner_training_loop(self, *arguments: Any, resume_from_checkpoint: str | None = None, **keywords: Any) -> Any:
        with _setting(self, _epochs=None, _resumed_from=resume_from_checkpoint):
            return super()._inner_training_loop(*arguments, resume_from_checkpoint=resume_from_checkpoint, **keywords)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if not isinstance(dataloader, Epochs):
            return super().set_initial_training_values(args, dataloader)
        epochs = self._epochs = dataloader
        if args.save_strategy != "no":
            # If the state cannot be saved, this fails now and not at the first checkpoint.
            epochs.source.iterate(epoch=0).state_dict()
        if self._resumed_from and not args.ignore_data_skip:
            epochs.load(Path(self._resumed_from))
        epochs.measure(None if args.max_steps > 0 else args.num_train_epochs)
        accumulated, max_steps = args.gradient_accumulation_steps, int(args.max_steps)
        rows = (batch_size_of(epochs.source) or 1) * args.world_size

        def steps_in(epoch: int) -> int:
            return math.ceil(epochs.length_of(epoch) / accumulated) if epochs.lengths else max_steps

        count = math.ceil(max_steps / steps_in(0)) if max_steps > 0 else math.ceil(args.num_train_epochs)
        if max_steps <= 0:
            shares = (min(args.num_train_epochs - epoch, 1) * steps_in(epoch) for epoch in range(epochs.epoch, count))
            max_steps = epochs.global_step + max(math.ceil(sum(shares)) - epochs.steps_done(accumulated), 0)
        elif not epochs.lengths or epochs.global_step:
            count = epochs.epoch + 1 + count if epochs.lengths else sys.maxsize
        batches = len(epochs) if epochs.lengths else max_steps * accumulated
        samples = max_steps * accumulated * rows
        return count, max(steps_in(0), 1), batches * rows, samples, rows * accumulated, batches, max_steps

    def _init_training_state(self, max_steps: int, steps_per_epoch: int, count: int, *arguments: Any) -> Any:
        found = super()._init_training_state(max_steps, steps_per_epoch, count, *arguments)
        if not self._epochs or self.args.ignore_data_skip:
            return found
        return count if self.state.global_step >= max_steps else self._epochs.epoch, 0

    # Training.

    def _run_epoch(self, **keywords: Any) -> None:
        if not (epochs := self._epochs):
            return super()._run_epoch(**keywords)  # type: ignore[no-any-return]
        epochs.begin(keywords["epoch"])
        accumulated = self.args.gradient_accumulation_steps
        length = max(len(epochs), 1) if epochs.lengths else keywords["steps_in_epoch"]
        if epochs.relaid or epochs.batches % accumulated:
            # The Trainer ends an optimizer step at batch number `length`, which is no longer the epoch's last.
            length += -length % accumulated
        keywords |= {
            "steps_in_epoch": length,
            "steps_trained_in_current_epoch": epochs.steps_done(accumulated) * accumulated,
            "num_update_steps_per_epoch": sys.maxsize,  # An epoch ends when the data does, not at a step count.
        }
        try:
            super()._run_epoch(**keywords)
        finally:
            epochs.close()
            epochs.relaid = False

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader if self._epochs else super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        if not self._epochs:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        batches, rows = self._epochs.take(num_batches, self.state.global_step)
        self._batches_per_rank = sum(map(len, rows)) / len(rows)
        self.control.should_epoch_stop |= not batches
        counted = [_without_labels(batch) if isinstance(batch, Filler) else batch for batch in batches]
        return batches, self._get_num_items_in_batch(counted, device)

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> Any:
        if isinstance(inputs, Filler):
            items = num_items_in_batch.clamp(min=1) if torch.is_tensor(num_items_in_batch) else num_items_in_batch
            # The loss is divided by an infinite step count, so this rank adds zeros to the others' gradients.
            with _setting(self, loss_is_scaled_for_ga=False, current_gradient_accumulation_steps=math.inf):
                return torch.zeros_like(super().training_step(model, dict(inputs), items))
        if self._epochs:
            self.current_gradient_accumulation_steps = self._batches_per_rank
        return super().training_step(model, inputs, num_items_in_batch)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._epochs:
            step = self.state.global_step
            folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            self._epochs.save(folder, step, ended=self.control.should_epoch_stop)
            # Waiting ensures that a checkpoint with weights also has every rank's data position. When a signal triggers
            # the checkpoint, some ranks may never get here.
            if not self.args.enable_jit_checkpoint:
                self.accelerator.wait_for_everyone()
        super()._save_checkpoint(model, trial)

    # Evaluation.

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(*arguments)
        predict = self.prediction_step
        # transformers misses that some models, such as GPT-2, never predict a row's first label, and would count it.
        shifts = self._loss_shifts_labels or any(type(part).__name__ in _SHIFTING for part in self.model.modules())

        def counting(model: Any, inputs: Batch, *arguments: Any, **keywords: Any) -> Any:
            with _setting(self, model_accepts_loss_kwargs=True):  # Otherwise the labels would not be counted.
                items = self._get_num_items_in_batch([inputs], self.args.device)
            loss, *outputs = predict(model, dict(inputs), *arguments, **keywords)
            if loss is not None:
                dataloader.count(loss, items)
            return loss, *outputs

        with (
            _setting(self, prediction_step=counting, gather_function=dataloader.gather, _loss_shifts_labels=shifts),
            _setting(self.args, average_tokens_across_devices=self.args.world_size == 1),
        ):
            output = super().evaluation_loop(*arguments)
        if (loss := dataloader.mean_loss()) is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        return output._replace(num_samples=dataloader.examples)


def _without_labels(batch: Batch) -> Batch:
    return {key: value[:0] if key in ("labels", "shift_labels") else value for key, value in batch.items()}
