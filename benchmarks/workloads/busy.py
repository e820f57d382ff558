"""How much a loader slows a training step that is itself Python, when it has a core to spare."""

import time
from functools import partial
from itertools import repeat

from benchmarks import CORES, data, usage
from benchmarks.timing import Sample, contestant
from benchmarks.workloads.images import images_pipeline
from benchmarks.workloads.pretrain import BATCH, packed_rows, tokenize
from benchmarks.workloads.records import tabular_pipeline

TUNING_SECONDS, ALONE_SECONDS = 8.0, 0.75


def tabular():
    return tabular_pipeline(data.files("tabular")).repeat()


def images():
    return images_pipeline().repeat()


def pretrain():
    return packed_rows(data.files("pretrain"), partial(tokenize, data.gpt2()), None, "auto").batch(BATCH)


def eager_step(seconds):
    """A step of about that length. Each of its many small operations lets go of the GIL."""
    import torch

    torch.set_num_threads(1)
    weights = torch.eye(16)

    def step(operations):
        state = weights
        for _ in range(operations):
            state = torch.relu(state @ weights + 0.5) * 0.5

    step(1000)
    start = time.thread_time()
    step(10_000)
    return partial(step, round(10_000 * seconds / (time.thread_time() - start)))


def from_feedline(build):
    return build().prefetch().to_torch()


def from_dataloader(build):
    """Its one worker runs the same pipeline, so that only the way to the trainer differs."""
    import torch

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            import feedline as fl

            return iter(build().with_options(fl.Options(cpu_budget=max(CORES - 1, 1))))

    return torch.utils.data.DataLoader(Batches(), None, num_workers=1)


def seconds_a_step(step, batches, seconds):
    start = time.perf_counter()
    for count, _ in enumerate(batches, 1):
        step()
        if (elapsed := time.perf_counter() - start) > seconds:
            return elapsed / count


def until_idle():
    cpu = -1.0
    while (now := usage.cpu_seconds()) > cpu + 0.02:
        cpu = now
        time.sleep(0.1)


def busy_trainer(loader, build, step_seconds, fed_seconds, turns):
    """The percentage by which a step and its `next` take longer than a step alone, from turns that alternate."""
    batches = iter(loader(build))
    step = eager_step(step_seconds)
    next(batches)
    seconds_a_step(step, batches, TUNING_SECONDS)

    def alone():
        until_idle()
        return seconds_a_step(step, repeat(None), ALONE_SECONDS)

    def play():
        cpu, fed, bare = usage.cpu_seconds(), 0.0, alone() / 2
        for turn in range(turns):
            fed += seconds_a_step(step, batches, fed_seconds)
            bare += alone() / (2 if turn == turns - 1 else 1)
        return Sample(100 * (fed / bare - 1), usage.cpu_seconds() - cpu)

    return play


# A step is about twice as long as a core takes to make its batch, and 10 ms at least. `pretrain` works in long bursts.
for _build, _timing in (tabular, (0.01, 0.75, 3)), (images, (0.12, 2.0, 2)), (pretrain, (0.06, 10.0, 1)):
    for _name, _loader in ("feedline", from_feedline), ("dataloader", from_dataloader):
        _arguments = dict(zip(("step_seconds", "fed_seconds", "turns"), _timing), loader=_loader, build=_build)
        contestant("busy-trainer", f"{_build.__name__}-{_name}", **_arguments)(busy_trainer)
