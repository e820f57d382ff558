"""PyTorch on two gloo ranks, on scikit-learn's digits. A job killed mid-epoch resumes to the very same weights."""

import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

import feedline as fl

images, labels = load_digits(return_X_y=True)
train, test = fl.Dataset.from_tensor_slices(((images / 16).astype(np.float32), labels)).split([0.8, 0.2])


def add_noise(image, label, rng):
    return image + 0.05 * rng.standard_normal(64, np.float32), label


def build():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    return model, torch.optim.Adam(model.parameters(), 0.01)


def work(rank, checkpoint, store, kill_at):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    loader = train.shuffle(seed=0).distribute().random_map(add_noise, seed=0).batch(16).prefetch(4).to_torch()
    model, optimizer = build()
    parts, first_epoch, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0, 0
    if checkpoint.exists():  # Rank 0's state restores every rank.
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch, step = saved["epoch"], saved["step"]

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch, 5):
        loader.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % 25 == 0:
                saved = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**saved, "epoch": epoch, "step": step}, checkpoint.with_suffix(".partial"))
                checkpoint.with_suffix(".partial").replace(checkpoint)
            if step == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
    del parallel  # If it outlived the group, it would join gloo's threads with the GIL held, and could hang.
    torch.distributed.destroy_process_group()


def run_job(checkpoint, kill_at=None):
    """Returns the last checkpoint."""
    with tempfile.TemporaryDirectory() as meeting:
        try:
            arguments = checkpoint, Path(meeting, "store"), kill_at
            torch.multiprocessing.start_processes(work, arguments, nprocs=2, start_method="fork")
        except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
            if kill_at is None:  # Otherwise the slower rank may have raised, on losing its peer.
                raise
            print(f"killed at step: {kill_at}")
    return torch.load(checkpoint)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    model, _ = build()
    with tempfile.TemporaryDirectory() as folder:
        straight = run_job(Path(folder, "straight.pt"))["model"]
        print(f"resuming from step: {run_job(Path(folder, 'killed.pt'), kill_at=110)['step']}")
        resumed = run_job(Path(folder, "killed.pt"))["model"]
    print(f"same weights: {all(torch.equal(straight[name], resumed[name]) for name in straight)}")
    model.load_state_dict(resumed)
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test.batch(128).to_torch())
    print(f"accuracy: {right / len(test):.3f}")
