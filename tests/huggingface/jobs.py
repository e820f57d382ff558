"""Trainer jobs on real gloo ranks. They are forked from one process, since importing transformers takes seconds.

Run as a script, it pickles what each rank of each job returned.
"""

import gc
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import accelerate
import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler

import feedline as fl
from feedline.huggingface import Trainer
from feedline.huggingface.steps import Filler

SIZE, EPOCHS = 25, 2
NUMBERS = np.arange(SIZE)


def rows(dtype=np.float64):
    features = np.random.default_rng(0).normal(size=(SIZE, 3)).astype(dtype)
    return fl.Dataset.from_tensor_slices({"x": features, "label": NUMBERS % 2, "number": NUMBERS, "unused": NUMBERS})


def texts():
    tokens = [np.random.default_rng(n).integers(1, 16, 2 + n % 6, np.int32) for n in range(SIZE)]
    return fl.Dataset.from_sequence([{"input_ids": each, "labels": each} for each in tokens])


def anything(row):
    return True


def is_own(row):
    return row["number"] % int(os.environ["WORLD_SIZE"]) == int(os.environ["RANK"])


def noisy_tensors(examples):
    batch = torch.utils.data.default_collate(examples)
    return {**batch, "x": batch["x"] + torch.rand(batch["x"].shape)}


def width(row):
    return 1 + row["number"] % 3


class Classifier(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(3, 2))

    def forward(self, x, number, labels=None):
        logits = self.layers(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits, "number": number}


def language_model():
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 16,
        "n_positions": 16,
        "n_embd": 8,
        "n_layer": 1,
        "n_head": 1,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes)
    return transformers.GPT2LMHeadModel(config)


def arguments(folder, **changes):
    usual = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "optim": "sgd", "learning_rate": 0.1}
    return transformers.TrainingArguments(str(folder), **{"num_train_epochs": EPOCHS, **usual, **changes})


class Watched(Trainer):
    def train(self, **keywords):
        self.seen = []
        super().train(**keywords)
        weights = torch.nn.utils.parameters_to_vector(self.model.parameters()).detach().numpy()
        return {"seen": self.seen, "weights": weights, "steps": (self.state.global_step, self.state.max_steps)}

    def training_step(self, model, inputs, *others):
        if "number" in inputs and not isinstance(inputs, Filler):
            self.seen += [(self._epochs.epoch, self.state.global_step, n) for n in inputs["number"].tolist()]
        return super().training_step(model, inputs, *others)


def train(dataset, folder, model=None, resume=None, callbacks=None, **changes):
    trainer = Watched(model or Classifier(), arguments(folder, **changes), train_dataset=dataset, callbacks=callbacks)
    return trainer.train(resume_from_checkpoint=resume and str(resume))


TRAINING = {
    "not dealt": lambda: rows().shuffle(seed=0).batch(4),
    "no seed": lambda: rows().shuffle().batch(4).to_torch(),
    "not dealt, unknown length": lambda: rows().shuffle(8, seed=0).filter(anything).batch(4),
    "batches in the source": lambda: fl.Dataset.from_generator(lambda: rows().batch(4)),
    "dealt": lambda: rows().shuffle(seed=0).distribute().batch(4).prefetch(3),
    "padded": lambda: rows().shuffle(seed=0).distribute(remainder="pad").batch(4),
    "filtered": lambda: rows().shuffle(seed=0).distribute().filter(anything).batch(4),
    "partitions": lambda: rows().shuffle(seed=0).partition(3).distribute().batch(4),
    "partitions, not dealt": lambda: rows().shuffle(seed=0).filter(anything).partition(3).batch(4),
    "all on each rank": lambda: rows().distribute(0, 1).batch(4),
    "all on each rank, as tensors": lambda: rows().distribute(0, 1).batch(4, collate_fn=noisy_tensors),
    "one shard on each rank, no seed": lambda: rows().shard(1, 0).shuffle().batch(4),
    "data of its own": lambda: rows().filter(is_own).distribute(0, 1).shuffle(9).batch(4),
    "buckets": lambda: rows().bucket_by_sequence_length(width, [2], [6, 4]).prefetch(2),
    "batches by tokens": lambda: rows().batch_by_tokens(width, max_tokens=12, sort_window=8),
    "shards": lambda: rows().shard(int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])).batch(4),
    "one batch": lambda: fl.Dataset.from_generator(lambda: rows().batch(SIZE)),
}
RESUMED = {
    "known": (TRAINING["dealt"], {}),
    "unknown": (TRAINING["not dealt, unknown length"], {"max_steps": 6}),
    "partitions": (TRAINING["partitions"], {}),
    "endless": (lambda: rows().shuffle(8, seed=0).repeat().partition(4).distribute().batch(4), {"max_steps": 6}),
}


def evaluate(folder):
    def metrics(found):
        return {"accuracy": np.mean(found.predictions[0].argmax(1) == found.label_ids), "losses": len(found.losses)}

    trainer = Trainer(Classifier(), arguments(folder, include_for_metrics=["loss"]), compute_metrics=metrics)
    results = {name: trainer.predict(build()) for name, build in TRAINING.items()}
    trainer = Trainer(language_model(), arguments(folder, use_cache=True))
    results["texts"] = trainer.predict(texts().distribute().padded_batch(3))
    packed = texts().pack(16, format="causal_lm").partition(3).distribute().batch(2)
    results["packed"] = trainer.evaluate({"packed": packed})
    return results


def same_steps(folder, world):
    """The last step has one batch, which leaves a rank with none."""
    changes = {"gradient_accumulation_steps": 2 // world}
    batches = rows().batch(4), texts().padded_batch(4)
    sources = (fl.Dataset.from_generator(each.__iter__) for each in batches)
    return [train(each, folder, model(), **changes) for each, model in zip(sources, (Classifier, language_model))]


def partly_dealt(folder):
    """The errors for datasets of which only one source is dealt."""
    sources, errors = [rows().take(12).distribute(), rows().skip(12)], []
    mixed = (fl.Dataset.sample_from_datasets(sources, seed=0, by=by) for by in (None, width))
    for dataset in (*mixed, sources[0].concatenate(sources[1])):
        try:
            train(dataset.batch(4), folder)
        except ValueError as error:
            errors.append(str(error))
    return errors


def stock(folder):
    """The numbers that this rank trains on, or the error."""
    even, results = rows(np.float32).take(24), {}

    def attempt(name, dataset, **changes):
        model, seen = Classifier(), []
        model.register_forward_hook(lambda module, inputs, outputs: seen.extend(outputs["number"].tolist()))
        args = arguments(folder, num_train_epochs=1, per_device_train_batch_size=4, **changes)
        try:
            transformers.Trainer(model, args, train_dataset=dataset).train()
        except ValueError as error:
            seen = str(error)
        results[name] = seen

    alone = {"accelerator_config": {"dispatch_batches": False}}
    attempt("dataset", even)
    attempt("loader", even.shuffle().to_torch())
    attempt("loader on each rank", even.shuffle(seed=0).to_torch(), **alone)
    attempt("no seed", even.shuffle().to_torch(), **alone)
    attempt("dealt dataset", even.distribute())
    attempt("dealt loader", even.distribute().to_torch(), **alone)
    prepared = accelerate.Accelerator(cpu=True).prepare(even.distribute().batch(4).to_torch())
    results["prepared"] = [n for batch in prepared for n in batch["number"].tolist()]
    try:
        DataLoader(dealt := even.distribute(), sampler=DistributedSampler(dealt))
    except ValueError as error:
        results["sampler"] = str(error)
    return results


class Kill(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **keywords):
        if state.global_step == 3:
            os.kill(os.getpid(), signal.SIGKILL)


def saving(name, folder, world, **keywords):
    build, changes = RESUMED[name]
    changes = {"save_strategy": "steps", "save_steps": 1, "gradient_accumulation_steps": 4 // world, **changes}
    return train(build(), folder, Classifier(0.2), **changes, **keywords)


def killed(folder, world):
    saving("partitions", folder / "killed", world, callbacks=[Kill()])


def on_two(folder, world):
    return {
        "trained": {name: train(build(), folder, gradient_accumulation_steps=2) for name, build in TRAINING.items()},
        "evaluated": evaluate(folder),
        "same steps": same_steps(folder, world),
        "straight": {name: saving(name, folder / name, world) for name in RESUMED},
        "after the kill": saving("partitions", folder / "again", world, resume=folder / "killed/checkpoint-2"),
        "resumed": resumed(folder, world),
        "partly dealt": partly_dealt(folder),
        "stock": stock(folder),
    }


def resumed(folder, world):
    steps = ((name, step) for name in RESUMED for step in (1, 2, 3))
    return {
        (name, step): saving(name, folder / "again", world, resume=folder / name / f"checkpoint-{step}")
        for name, step in steps
    }


def on_one(folder, world):
    return {"evaluated": evaluate(folder), "same steps": same_steps(folder, world), "resumed": resumed(folder, world)}


def dispatched(folder, world):
    """Only rank 0 reads, so only it can raise."""
    list(accelerate.Accelerator(cpu=True).prepare(DataLoader(rows().distribute().to_torch(), batch_size=4)))


def as_rank(rank, job, folder, world, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world), MASTER_PORT=str(port))
    try:
        result = job(folder, world)
    except ValueError as error:
        if job is not dispatched:
            raise
        result = str(error)
    (folder / f"{job.__name__}-{rank}.pickle").write_bytes(pickle.dumps(result))


def launch(job, folder, world):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torch.multiprocessing.start_processes(as_rank, (job, folder, world, port), nprocs=world, start_method="fork")


if __name__ == "__main__":
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    language_model()  # So that the ranks inherit its modules.
    gc.freeze()  # Each run collects garbage, which would otherwise take most of the time.
    for job in killed, dispatched:
        with suppress(torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
            launch(job, Path(sys.argv[1]), 2)
    launch(on_two, Path(sys.argv[1]), 2)
    launch(on_one, Path(sys.argv[1]), 1)
