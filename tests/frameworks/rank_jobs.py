"""The training jobs that `test_ranks.py` launches: `rank_jobs.py LAUNCHER FOLDER first|resumed`.

A first job trains for three epochs and saves in the middle of the second. A resumed one starts from there. Each rank
writes down what it saw, and the tests judge that.
"""

import gc
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import feedline as fl

WORLD, SIZE, BATCH, EPOCHS = 2, 48, 4, 3
SAVED_EPOCH, SAVED_STEPS = 1, 2
EXECUTORS = "thread", "process", "auto"


def augment(number, rng):
    return {"number": number, "draw": rng.integers(2**31, size=2), "pid": os.getpid()}


def augment_globally(number):
    return {"number": number, "draw": np.random.randint(2**31, size=2), "pid": os.getpid()}


def refuse_extras(number):
    if number >= SIZE:
        raise ValueError(number)
    return number


def dataset(recipe, executor, rank=None):
    numbers = fl.Dataset.range(SIZE)
    if recipe == "permuted":
        ds = numbers.shuffle(seed=1).distribute().random_map(augment, 1, seed=2)
    elif recipe == "buffered":
        good = fl.Dataset.range(SIZE + 5).shuffle(seed=1).map(refuse_extras).ignore_errors()
        ds = good.shuffle(8, seed=2).distribute().shuffle(5).map(augment_globally, 2)
    elif recipe == "unseeded":
        ds = numbers.shuffle(seed=1).distribute().random_map(augment, 1)
    else:
        assert recipe == "sharded"
        # After `shard`, unlike `distribute`, one seed gives every rank the same draws.
        ds = numbers.shuffle(8, seed=1).shard(WORLD, rank).random_map(augment, 1, seed=rank)
    return ds.batch(BATCH).prefetch(2).with_options(fl.Options(executor=executor))


def cases(launcher):
    """Each is named `recipe-executor`, and some have a third part that varies the job."""
    common = [*(f"permuted-{executor}" for executor in EXECUTORS), "unseeded-thread"]
    return {
        "torchrun": [*common, "buffered-process", "sharded-thread"],
        "lightning": [*common, "buffered-thread", "buffered-thread-native"],
        "jax": [*common, "buffered-thread-replicas", "unseeded-process-replicas"],
        "ray": ["permuted-ray", "buffered-ray"],
    }[launcher]


def rows(batch):
    return [list(row) for row in zip(*(batch[name].tolist() for name in ("number", "draw", "pid")))]


def look(case, *datasets):
    """Only `distribute` promises that a look uses up no pass."""
    for ds in () if case.startswith("sharded") else datasets:
        next(iter(ds))


def through_dcp(action, loader, folder):
    import torch.distributed.checkpoint as dcp

    getattr(dcp, action)({"loader": loader}, checkpoint_id=folder)


class Job:
    def __init__(self, launcher, folder, phase):
        self.launcher, self.folder, self.phase = launcher, Path(folder), phase
        self.resumed = phase == "resumed"
        self.seen = {"pid": os.getpid(), "epochs": {}, "errors": {}}

    def train(self, case, rank, ds, loader, step, checkpoint=through_dcp):
        if self.resumed:
            checkpoint("load", loader, self.folder / case)
        elif rank == 0:
            look(case, ds)
        epochs = self.seen["epochs"][case] = []
        for epoch in range(SAVED_EPOCH if self.resumed else 0, EPOCHS):
            if rank == 0 and epoch == SAVED_EPOCH:
                look(case, ds, loader)
            epochs.append([])
            for steps, batch in enumerate(loader, 1):
                epochs[-1] += step(batch)
                if not self.resumed and (epoch, steps) == (SAVED_EPOCH, SAVED_STEPS):
                    checkpoint("save", loader, self.folder / case)
        ds.close()

    def disagree(self, rank):
        for name, size, seed, epoch in [
            ("nothing", SIZE, 0, 0),
            ("seed", SIZE, rank, 0),
            ("recipe", SIZE + rank, 0, 0),
            ("pass", SIZE, 0, rank),
        ]:
            try:
                list(fl.Dataset.range(size).shuffle(seed=seed).distribute().batch(BATCH).iterate(epoch=epoch))
                self.seen["errors"][name] = None
            except ValueError as error:
                self.seen["errors"][name] = str(error)

    def finish(self, rank):
        # The odd size leaves a short round. The resumed job saves over the first one's folder, with other numbers.
        start = 100 * self.resumed
        numbers = fl.Dataset.range(start, start + SIZE + 1).shuffle(seed=0)
        for name in ["saved"] if self.resumed else ["saved", "saved-first"]:
            numbers.distribute().save(self.folder / name)
        if not self.resumed:
            self.disagree(rank)
        (self.folder / f"{self.phase}-{rank}.json").write_text(json.dumps(self.seen))


def leave_group():
    """Stops gloo's threads. One that frees a tensor while the interpreter exits aborts the process."""
    import torch.distributed as dist

    gc.collect()  # A dead trainer's model would keep the group alive.
    dist.destroy_process_group()


def torch_rank(job, **meeting):
    import torch.distributed as dist

    def step(batch):
        dist.all_reduce(batch["number"].sum())
        return rows(batch)

    dist.init_process_group("gloo", **meeting)
    rank = dist.get_rank()
    for case in cases(job.launcher):
        ds = dataset(*case.split("-"), rank)
        job.train(case, rank, ds, ds.to_torch(), step)
    job.finish(rank)
    dist.barrier()


def lightning_rank(job):
    import lightning
    import torch

    class Recorder(lightning.LightningModule):
        """A native case keeps the loader's state in Lightning's own checkpoint, which holds only that of rank 0."""

        def __init__(self, case):
            super().__init__()
            self.case, self.weight = case, torch.nn.Parameter(torch.ones(()))
            self.ds = dataset(*case.split("-")[:2])
            self.loader = self.ds.to_torch()
            self.epochs = {}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def training_step(self, batch):
            self.epochs.setdefault(self.current_epoch, []).extend(rows(batch))
            return self.weight * batch["number"].sum()

        def on_train_epoch_end(self):
            if self.global_rank == 0 and self.current_epoch == 0:
                look(self.case, self.ds)

        def on_save_checkpoint(self, checkpoint):
            if not self.case.endswith("native"):
                del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
                through_dcp("save", self.loader, job.folder / self.case)

        def on_load_checkpoint(self, checkpoint):
            if not self.case.endswith("native"):
                through_dcp("load", self.loader, job.folder / self.case)

    class Saver(lightning.Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            if (trainer.current_epoch, index + 1) == (SAVED_EPOCH, SAVED_STEPS):
                trainer.save_checkpoint(job.folder / f"{model.case}.ckpt")

    # All are built, and one is looked at, before Lightning has started the second rank.
    models = [Recorder(case) for case in cases("lightning")]
    if "LOCAL_RANK" not in os.environ:
        look(models[0].case, models[0].ds, models[0].loader)
    for model in models:
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=WORLD,
            strategy="ddp",
            max_epochs=EPOCHS,
            callbacks=[] if job.resumed else [Saver()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model, model.loader, ckpt_path=job.folder / f"{model.case}.ckpt" if job.resumed else None)
        job.seen["epochs"][model.case] = list(model.epochs.values())
        model.ds.close()
    job.finish(trainer.global_rank)
    trainer.strategy.barrier()


def jax_host(job, host, port):
    import jax
    import torch.distributed as dist
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    @contextmanager
    def torch_group(name):
        """It lasts for one checkpoint, so that at all other times only JAX can tell the rank."""
        dist.init_process_group("gloo", init_method=f"file://{name}.{job.phase}", rank=int(host), world_size=WORLD)
        yield
        dist.barrier()
        dist.destroy_process_group()

    def checkpoint(action, loader, folder):
        with torch_group(folder):
            through_dcp(action, loader, folder)

    def step(batch):
        assert not batch["number"].is_fully_addressable
        return rows({name: leaf.addressable_data(0) for name, leaf in batch.items()})

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, WORLD, int(host), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    rank = jax.process_index()
    for case in cases("jax"):
        shape = (1, WORLD) if case.endswith("replicas") else (WORLD, 1)
        sharding = NamedSharding(Mesh(np.reshape(jax.devices(), shape), ("data", "model")), PartitionSpec("data"))
        ds = dataset(*case.split("-")[:2])
        job.train(case, rank, ds, ds.to_jax(sharding), step, checkpoint)
    job.finish(rank)
    jax.distributed.shutdown()


def ray_driver(folder):
    """Runs both jobs on one cluster. Their ranks are Ray workers, which send their functions to other Ray workers."""
    import psutil

    if any(found.isup for name, found in psutil.net_if_stats().items() if name != "lo"):
        sys.exit("Ray asks cloud metadata addresses, so it runs only where loopback is the only network.")
    import ray

    @ray.remote(num_cpus=0, max_calls=1, max_retries=0)
    def run(phase, rank):
        torch_rank(Job("ray", folder, phase), init_method=f"file://{folder}/meet-{phase}", rank=rank, world_size=WORLD)
        leave_group()

    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
    try:
        for phase in "first", "resumed":
            ray.get([run.remote(phase, rank) for rank in range(WORLD)])
    finally:
        ray.shutdown()


def main(launcher, folder, phase=None, *rest):
    if launcher == "ray":
        ray_driver(folder)
    else:
        run = {"torchrun": torch_rank, "lightning": lightning_rank, "jax": jax_host}[launcher]
        run(Job(launcher, folder, phase), *rest)
        if launcher != "jax":
            leave_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
