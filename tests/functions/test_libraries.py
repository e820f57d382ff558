"""Real tokenizers, augmenters and torch."""

import random
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_resumes, assert_same

pytestmark = pytest.mark.interop


@pytest.fixture
def tokenizer():
    import tokenizers
    import transformers

    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="?")


TEXTS = Dataset.from_sequence(["a " * 400] * 600)


def length(tokenizer, text, most):
    return len(tokenizer(text, truncation=True, max_length=most)["input_ids"])


def test_a_fast_tokenizer_with_two_lengths_runs_on_several_threads(tokenizer):
    def lengths(text):
        return length(tokenizer, text, 16), length(tokenizer, text, 128), threading.get_ident()

    short, long, threads = map(set, zip(*TEXTS.map(lengths, 4).prefetch()))
    assert (short, long) == ({16}, {128})
    assert len(threads) > 1


def test_two_serial_maps_share_a_fast_tokenizer(tokenizer):
    first = TEXTS.map(lambda text: (text, length(tokenizer, text, 16))).prefetch(8)
    assert set(first.map(lambda text, short: (short, length(tokenizer, text, 128))).prefetch(8)) == {(16, 128)}


def test_a_fast_tokenizer_that_a_class_finds_outside_itself(tokenizer):
    class Texts:
        def __len__(self):
            return 300

        def __getitem__(self, index):
            return length(tokenizer, "a " * 400, 16), length(tokenizer, "a " * 400, 128)

    assert set(Dataset.from_sequence(Texts(), 4)) == {(16, 128)}


def test_copies_of_a_tokenizer_see_its_new_setting(tokenizer):
    def pad(text):
        return tokenizer(text, padding="max_length", max_length=2)["input_ids"]

    with iter(Dataset.from_tensors("a").repeat().map(pad, 2)) as elements:
        assert next(elements) == [1, 0]
        tokenizer.padding_side = "left"
        assert any(ids == [0, 1] for _, ids in zip(range(20_000), elements))


@pytest.mark.parametrize("own_seed", [None, 137])
def test_albumentations_draws_afresh_and_alike_on_every_executor(own_seed):
    import albumentations

    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)

    def build(workers, executor="auto"):
        steps = [albumentations.RandomCrop(32, 32), albumentations.RandomBrightnessContrast(p=1)]
        transform = albumentations.Compose(steps, seed=own_seed)
        return Dataset.range(30).map(lambda _: transform(image=image)["image"].tobytes(), workers, executor=executor)

    processes, threads = build(2, "process"), build(3)
    passes = [list(processes), list(processes)]
    processes.close()
    assert len({*passes[0], *passes[1]}) == 60
    with iter(threads) as elements:
        assert [list(elements), list(threads)] == passes
    assert elements.report().stages[1].notes == []
    assert_resumes(lambda: build(fl.AUTOTUNE), steps=[11])


def test_torchs_generators_are_seeded_and_the_models_is_left_alone():
    import torch

    dropout, own = torch.nn.Dropout(), torch.Generator()

    def mix_up(rows):
        return torch.distributions.Beta(1.0, 1.0).sample() * torch.stack(rows)[torch.randperm(len(rows))]

    def build(executor):
        ds = Dataset.range(60).shuffle(seed=0).map(lambda x: dropout(torch.ones(32)), 2, executor=executor)
        ds = ds.map(lambda x: x + torch.rand(1, generator=own), 2, executor=executor)
        return ds.batch(3, collate_fn=mix_up).prefetch(4)

    torch.manual_seed(0)
    batches, draws = zip(*[(batch, (time.sleep(0.001), torch.rand(1))[1]) for batch in build("auto").to_torch()])
    torch.manual_seed(0)
    assert list(draws) == [torch.rand(1) for _ in draws]
    processes = build("process")
    assert_same(list(processes), list(batches))
    processes.close()


def test_a_module_that_keeps_statistics_keeps_them_all():
    import torch

    norm = torch.nn.BatchNorm1d(2)
    list(Dataset.range(50).map(lambda _: norm(torch.ones(4, 2)).detach(), 4))
    assert norm.num_batches_tracked == 50


def test_a_dataset_inside_a_subset_is_looked_into(tmp_path):
    import torch

    (tmp_path / "packed").write_bytes(np.arange(200).tobytes())

    class Packed(torch.utils.data.Dataset):
        file = None

        def __getitem__(self, index):
            self.file = self.file or open(tmp_path / "packed", "rb")  # noqa: SIM115
            self.file.seek(8 * index)
            time.sleep(0.001)
            return int.from_bytes(self.file.read(8), "little"), random.random()

    def build():
        return Dataset.from_sequence(torch.utils.data.Subset(Packed(), list(range(100, 200))), 4, seed=0)

    found = list(build())
    assert [number for number, _ in found] == list(range(100, 200))
    assert found == list(build())
