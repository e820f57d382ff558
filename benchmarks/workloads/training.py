"""A real training step on a CUDA device. It needs torchvision, which `make bench` does not install."""

from itertools import repeat
from time import perf_counter

from benchmarks import CORES, data
from benchmarks.timing import contestant, metered
from benchmarks.workloads.images import SIZE, images_pipeline, load_with_opencv

BATCH = 256
STEPS, WARM_UP = 40, 20


def train(model_name, batches):
    """Images a second, as the device finishes them. `batches` has no end, and is already on the device."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.get_model(model_name, num_classes=data.IMAGE_ROWS)
    model.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def steps(count):
        for _, (images, labels) in zip(range(count), batches):
            with torch.autocast("cuda", torch.bfloat16):
                scores = model(images.permute(0, 3, 1, 2).to(torch.bfloat16) / 255)
                torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()

    def measure():
        steps(4 * CORES)  # Uses up what a loader read ahead between rounds.
        start = perf_counter()
        steps(STEPS)
        return STEPS * BATCH / (perf_counter() - start)

    steps(WARM_UP)
    return metered(measure)


@contestant("training-resnet18", "feedline", model="resnet18")
@contestant("training-resnet50", "feedline", model="resnet50")
def training_feedline(model):
    return train(model, iter(images_pipeline(batch_size=BATCH).repeat().prefetch().to_torch(device="cuda")))


@contestant("training-resnet18", "resident", model="resnet18")
@contestant("training-resnet50", "resident", model="resnet50")
def training_resident(model):
    """The step's own speed: one batch that never leaves the device."""
    import torch

    images = torch.randint(256, (BATCH, *SIZE, 3), dtype=torch.uint8, device="cuda")
    return train(model, repeat((images, torch.arange(BATCH, device="cuda"))))


@contestant("training-resnet18", "dataloader", model="resnet18")
@contestant("training-resnet50", "dataloader", model="resnet50")
def training_dataloader(model):
    import torch

    paths = data.files("jpegs")

    class Images(torch.utils.data.Dataset):
        def __getitem__(self, index):
            return load_with_opencv(paths, index)

    endless = torch.utils.data.RandomSampler(paths, num_samples=1 << 40)
    loader = torch.utils.data.DataLoader(Images(), BATCH, sampler=endless, num_workers=CORES, pin_memory=True)
    return train(model, ([part.to("cuda", non_blocking=True) for part in batch] for batch in iter(loader)))
