"""One rank of the jobs that `test_killed_fit.py` launches: `killed_fit.py RANK first|resumed`.

The first job fits once to the end, and is killed in a second fit. The resumed one goes on from two of its checkpoints.
"""

import json
import os
import signal
import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from rank_jobs import leave_group

import feedline as fl


def example(number, rng):
    return {"number": number, "x": np.float32([number / 40, rng.random()])}


def loader(size, keep, remainder):
    """The filter leaves the ranks with different numbers of batches."""
    dealt = fl.Dataset.range(size).shuffle(seed=0).random_map(example, seed=1).distribute(remainder=remainder)
    return (dealt.filter(lambda row: keep(row["number"])) if keep else dealt).batch(2).prefetch(2).to_torch()


class Model(lightning.LightningModule):
    def __init__(self, dies_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.dies_at, self.evaluations = torch.nn.Linear(2, 1), dies_at, []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)

    def train_dataloader(self):
        return loader(40, lambda number: number % 3, "drop")

    def val_dataloader(self):
        return [loader(21, lambda number: number % 2, "pad"), loader(7, None, "pad")]

    test_dataloader = val_dataloader

    def training_step(self, batch):
        if (self.current_epoch, self.trainer.fit_loop.batch_idx) == self.dies_at:
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        return (self.layer(batch["x"]) - 1).square().mean()

    def on_validation_start(self):
        self.evaluations.append([[], []])

    def validation_step(self, batch, index, dataloader_idx):
        self.evaluations[-1][dataloader_idx] += batch["number"][batch["mask"]].tolist()
        self.log("loss", self.layer(batch["x"]).mean(), sync_dist=True, on_step=True)  # Hangs unless steps are even.

    on_test_start, test_step = on_validation_start, validation_step

    def predict_step(self, batch):
        return batch["number"].tolist()


def fit(model, checkpoint=None, callbacks=()):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        plugins=TorchElasticEnvironment(),
        max_epochs=3,
        val_check_interval=3,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, ckpt_path=checkpoint)
    return trainer, torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def first(report):
    trainer, weights = fit(model := Model())
    trainer.test(model, verbose=False)
    predicted = np.concatenate(trainer.predict(model, loader(9, None, "uneven"))).tolist()
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp", plugins=TorchElasticEnvironment())
    fabric.launch()
    dealt = [
        number for batch in fabric.setup_dataloaders(loader(8, None, "drop")) for number in batch["number"].tolist()
    ]
    seen = {"weights": weights, "evaluations": model.evaluations, "predicted": predicted, "fabric": dealt}
    report.write_text(json.dumps(seen))
    savers = (
        ModelCheckpoint(".", "step", every_n_train_steps=1),
        ModelCheckpoint(".", "epoch", save_on_train_epoch_end=True),
    )
    fit(Model(dies_at=(1, 4)), callbacks=savers)


def resumed(report):
    report.write_text(json.dumps({name: fit(Model(), f"{name}.ckpt")[1] for name in ("step", "epoch")}))


if __name__ == "__main__":
    rank, phase = sys.argv[1:]
    os.environ.update(RANK=rank, LOCAL_RANK=rank, GROUP_RANK="0", WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    {"first": first, "resumed": resumed}[phase](Path(f"{phase}-{rank}.json"))
    leave_group()
