from itertools import islice

import numpy as np
import pytest

import feedline as fl
from tests.support import nothing_left_behind

pytestmark = pytest.mark.interop


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.cuda


def converted(element, **options):
    return next(iter(fl.Dataset.range(1).map(lambda _: element).to_torch(**options)))


def test_tensors_share_the_memory_of_the_batch():
    made = []
    ds = fl.Dataset.range(4).batch(4).map(lambda x: made.append((doubled := x * 2).ctypes.data) or doubled)
    (tensor,) = ds.to_torch()
    assert tensor.tolist() == [0, 2, 4, 6] and tensor.data_ptr() == made[-1]


def test_every_kind_of_number_becomes_a_tensor(torch):
    import ml_dtypes

    pair = np.array([1, 2])
    arrays = (
        pair[::-1].copy()[::-1],
        pair.astype(">i4"),
        np.frombuffer(b"\1\2", np.uint8),
        np.array([(0, 1), (0, 2)], "u1,i4")["f1"],
        pair.astype(ml_dtypes.bfloat16),
        torch.tensor([1, 2], dtype=torch.bfloat16),
        [1, 2],
    )
    assert [tensor.tolist() for tensor in converted(arrays)] == [[1, 2]] * len(arrays)
    assert converted(arrays)[4].dtype == torch.bfloat16
    scalars = converted((1, 0.5, True, np.float64(2)))
    assert [tensor.dtype for tensor in scalars] == [torch.int64, torch.float32, torch.bool, torch.float64]


def test_numbers_go_to_the_device_and_all_else_stays(torch):
    host = {"bytes": b"a\0", "text": ["a"], "none": None, "day": np.datetime64("2020-01-01")}
    numbers = {"ragged": fl.Ragged([1, 2, 3], [0, 1, 3]), "boxes": [{"box": np.ones(n)} for n in (1, 2)]}
    batch = converted({"host": host, "names": np.array([b"a"], object), **numbers}, device="meta")
    assert batch["host"] == host and batch["names"].tolist() == [b"a"]
    assert batch["ragged"].values.is_meta and batch["ragged"].row_splits.is_meta and batch["boxes"][1]["box"].is_meta
    assert converted(numbers)["ragged"].to_list() == [[1], [2, 3]]


def test_a_dataloader_never_repeats(torch):
    loader = fl.Dataset.range(4).to_torch()
    assert [batch.tolist() for batch in torch.utils.data.DataLoader(loader, batch_size=2)] == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match="in place of the DataLoader"):
        list(torch.utils.data.DataLoader(loader, num_workers=2))


def test_without_cuda_pinning_is_skipped_and_a_cuda_device_is_refused(torch):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without CUDA")
    assert converted([1], pin_memory=True).tolist() == [1]
    with pytest.raises(ValueError, match="no CUDA device"):
        fl.Dataset.range(1).to_torch(device="cuda")


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("sized", [True, False], ids=["sized", "unsized"])
def test_lightning_resumes_from_each_of_its_checkpoints(torch, tmp_path, sized):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    def dataset():
        numbers = fl.Dataset.range(6).shuffle(seed=0)
        return (numbers if sized else numbers.filter(lambda x: True)).batch(2)

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(*callbacks, checkpoint=None):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet
        )
        trainer.fit(model := Recorder(), dataset().to_torch(), ckpt_path=checkpoint)
        return model.seen

    expected = [batch.tolist() for epoch in range(3) for batch in dataset().iterate(epoch=epoch)]
    for name, when in ("steps", {"every_n_train_steps": 1}), ("epochs", {"every_n_epochs": 1}):
        assert fit(ModelCheckpoint(tmp_path / name, "{step}", save_top_k=-1, **when)) == expected
    for name, step in [*(("steps", step) for step in range(1, 8)), ("epochs", 3), ("epochs", 6)]:
        assert fit(checkpoint=tmp_path / name / f"step={step}.ckpt") == expected[step:], (name, step)


def numbered_blocks():
    """Batches of 16 MiB, so that a copy takes long enough to be overtaken."""
    return fl.Dataset.range(24).map(lambda n: {"block": np.full(1 << 22, n, np.int32), "name": b"%d" % n})


def test_cuda_batches_are_complete_when_the_step_reads_them(cuda):
    with cuda.stream(cuda.Stream()):
        batches = numbered_blocks().to_torch(device="cuda")
        found = [(batch["block"][-1].clone(), batch["name"]) for batch in batches]
        assert all(last.is_cuda for last, _ in found)
        assert [(int(last), name) for last, name in found] == [(n, b"%d" % n) for n in range(24)]


def test_cuda_memory_is_not_reused_while_a_slow_step_has_yet_to_read_it(cuda):
    extremes = []
    for batch in numbered_blocks().to_torch(device="cuda"):
        cuda._sleep(50_000_000)  # Holds the step's stream back, while the host runs on and frees the batch.
        extremes.append(batch["block"].aminmax())
    assert [(int(low), int(high)) for low, high in extremes] == [(n, n) for n in range(24)]


def test_cuda_state_counts_delivered_batches(cuda):
    loader, resumed = (fl.Dataset.range(9).to_torch(device="cuda:0") for _ in range(2))
    head = list(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    with nothing_left_behind():
        assert list(map(int, [*head, *resumed])) == list(range(9))


def test_cuda_pinning_alone_leaves_batches_on_the_host(cuda):
    tensor = converted(np.arange(3), pin_memory=True)
    assert tensor.is_pinned() and tensor.tolist() == [0, 1, 2]


def test_a_dataloader_that_indexes_a_shuffled_dataset_raises(torch):
    with pytest.raises(TypeError, match="same in every"):
        list(torch.utils.data.DataLoader(fl.Dataset.range(4).shuffle(seed=0)))
