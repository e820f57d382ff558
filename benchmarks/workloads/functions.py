"""A user's own function that computes in Python, or waits."""

import random
import time
from operator import itemgetter

import numpy as np

from benchmarks import BUILD, CORES
from benchmarks.timing import Race, contestant, epochs_of, race_feedline, require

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


RECORD_BYTES = 16 << 10


def packed_dataset():
    """As people write one for DataLoader: each worker opens the file for itself, and draws from `random` and torch."""
    import torch

    path = BUILD / f"packed-{PYTHON_COUNT}.bin"
    np.arange(PYTHON_COUNT, dtype=np.int32).repeat(RECORD_BYTES // 4).tofile(path)

    class Packed(torch.utils.data.Dataset):
        file = None

        def __len__(self):
            return PYTHON_COUNT

        def __getitem__(self, index):
            if self.file is None:
                self.file = open(path, "rb")  # noqa: SIM115
            self.file.seek(index * RECORD_BYTES)
            record = np.frombuffer(self.file.read(RECORD_BYTES), np.int32)
            burn(0.001)
            require(record[0] == record[-1] == index, "A record is another's.")
            return torch.tensor(record) * random.random() + torch.rand(1), int(record[0])

    return Packed()


@contestant("torch-dataset", "feedline")
def packed_feedline():
    import feedline as fl

    loader = fl.Dataset.from_sequence(packed_dataset(), fl.AUTOTUNE).shuffle(seed=0).batch(32).prefetch().to_torch()
    return Race(PYTHON_COUNT, itemgetter(1), {"": epochs_of(lambda: loader)})


@contestant("torch-dataset", "dataloader")
def packed_torch():
    import torch

    loader = torch.utils.data.DataLoader(packed_dataset(), 32, True, num_workers=CORES, persistent_workers=True)
    return Race(PYTHON_COUNT, itemgetter(1), {"": epochs_of(lambda: loader)})


@contestant("latency", "grain")
def latency_grain():
    import grain

    def form(epochs):
        waits = grain.MapDataset.range(LATENCY_COUNT).map(wait).repeat(epochs)
        return waits.to_iter_dataset(grain.ReadOptions(128, 128)).batch(32)

    return Race(LATENCY_COUNT, np.asarray, {"": form})
