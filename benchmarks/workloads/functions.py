"""A user's own function that computes in Python, or waits."""

import time

import numpy as np

from benchmarks import CORES
from benchmarks.timing import Race, contestant, epochs_of, race_feedline

PYTHON_COUNT = 1600 * CORES
LATENCY_COUNT = 20_000


def burn(seconds):
    """Runs Python for that much of this thread's CPU time, so the cost is the same on any machine."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        total = 0
        for number in range(300):
            total += number * number


def compute(x):
    burn(0.0015)
    return x


def wait(x):
    time.sleep(0.005)
    return x


@contestant("python", "feedline", function=compute, count=PYTHON_COUNT)
@contestant("latency", "feedline", function=wait, count=LATENCY_COUNT)
def function_feedline(function, count):
    import feedline as fl

    return race_feedline(count, np.asarray, fl.Dataset.range(count).map(function, fl.AUTOTUNE).batch(32))


def torch_loader(function, count, batch_size, shuffle=False):
    """A form that calls `function(index)` on a persistent worker a core."""
    import torch

    class Calls(torch.utils.data.Dataset):
        def __len__(self):
            return count

        def __getitem__(self, index):
            return function(index)

    loader = torch.utils.data.DataLoader(Calls(), batch_size, shuffle, num_workers=CORES, persistent_workers=True)
    return epochs_of(lambda: loader)


@contestant("python", "dataloader")
def python_torch():
    return Race(PYTHON_COUNT, np.asarray, {"": torch_loader(compute, PYTHON_COUNT, 32)})


@contestant("latency", "grain")
def latency_grain():
    import grain

    def form(epochs):
        waits = grain.MapDataset.range(LATENCY_COUNT).map(wait).repeat(epochs)
        return waits.to_iter_dataset(grain.ReadOptions(128, 128)).batch(32)

    return Race(LATENCY_COUNT, np.asarray, {"": form})
