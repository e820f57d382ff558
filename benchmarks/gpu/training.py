"""A ResNet-18 training step on the `images` workload, and the share of its time that it waits for a batch."""

import math
from functools import partial
from itertools import repeat
from time import perf_counter

from benchmarks import CORES, data, usage
from benchmarks.timing import Sample, contestant, require, require_each_once
from benchmarks.workloads.images import SIZE, images_pipeline, load_with_opencv, load_with_pillow

BATCH, WIDTH = 256, 64
WARM_UP_SECONDS = ROUND_SECONDS = 10.0


def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


class HostEvent:
    """The CPU's counterpart of a CUDA event."""

    def __init__(self):
        self._seconds = perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, later):
        return 1000 * (later._seconds - self._seconds)


def mark():
    """The moment at which the device gets here. The host runs ahead of a GPU, so its clock would not do."""
    import torch

    if device() == "cpu":
        return HostEvent()
    return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))


def resnet18():
    """Written out, because torchvision is not among the benchmarks' packages."""
    from torch import nn

    def convolution(inputs, outputs, size, stride=1):
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
            self.body = nn.Sequential(first, nn.ReLU(), second)
            self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

        def forward(self, x):
            return (self.body(x) + self.shortcut(x)).relu()

    widths = [WIDTH * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    stem = convolution(3, WIDTH, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], data.IMAGE_ROWS)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def training_step():
    import torch

    torch.backends.cudnn.benchmark = True
    model = resnet18().to(device(), memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    autocast = partial(torch.autocast, device(), torch.bfloat16, enabled=device() == "cuda")

    def step(images, labels):
        with autocast():
            loss = torch.nn.functional.cross_entropy(model(images.permute(0, 3, 1, 2) / 255), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def train(step, batches, seconds):
    """Images a second, and the share of the time from the end of one step until the next batch is on the device."""
    cpu, deadline, waits = usage.cpu_seconds(), perf_counter() + seconds, []
    start = end = mark()
    while not waits or perf_counter() < deadline:
        batch = next(batches)
        waits.append((end, mark()))
        loss = step(*batch)
        end = mark()
    end.synchronize()
    require(math.isfinite(loss.item()), f"The loss is {loss.item()}.")
    milliseconds = start.elapsed_time(end)
    waited = sum(asked.elapsed_time(ready) for asked, ready in waits) / milliseconds
    return Sample(1000 * len(waits) * BATCH / milliseconds, usage.cpu_seconds() - cpu, figures={"waited": waited})


def rounds(batches):
    """`batches` has no end, and is on the device."""
    step = training_step()
    step(*next(batches))  # cuDNN picks its algorithms, while the loader reads ahead.
    train(step, batches, WARM_UP_SECONDS)
    return partial(train, step, batches, ROUND_SECONDS)


def checked(batches):
    """Takes the first epoch, which must hold every image once."""
    require_each_once((next(batches)[1].cpu() for _ in range(data.IMAGE_ROWS // BATCH)), data.IMAGE_ROWS)
    return batches


@contestant("training", "resident")
def training_resident():
    """The step's own speed. A loader that slows the step without making it wait shows against this."""
    import torch

    images = torch.randint(256, (BATCH, *SIZE, 3), dtype=torch.uint8, device=device())
    return rounds(repeat((images, torch.arange(BATCH, device=device()))))


@contestant("training", "feedline")
def training_feedline():
    return rounds(checked(iter(images_pipeline(batch_size=BATCH).repeat().prefetch().to_torch(device=device()))))


class Images:
    def __init__(self, load):
        self._load, self._paths = load, data.files("jpegs")

    def __len__(self):
        return len(self._paths)

    def __getitem__(self, index):
        return self._load(self._paths, index)


@contestant("training", "dataloader-pillow", load=load_with_pillow)
@contestant("training", "dataloader-opencv", load=load_with_opencv)
def training_dataloader(load):
    from torch.utils.data import DataLoader, RandomSampler

    images, target = Images(load), device()
    # An epoch is only a few batches, and the workers would stop at the end of each.
    endless = RandomSampler(images, num_samples=1 << 40)
    loader = DataLoader(images, BATCH, sampler=endless, num_workers=CORES, pin_memory=target == "cuda")
    return rounds(checked([part.to(target, non_blocking=True) for part in batch] for batch in loader))
