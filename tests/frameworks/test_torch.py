from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType, SimpleNamespace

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


@dataclass(frozen=True, slots=True)
class Sample:
    ids: object
    longest: int


class Encoding(UserDict):
    """Like a tokenizer's result."""

    def __init__(self, ids, version):
        super().__init__(ids=ids)
        self.version = version


class ReadOnly(Mapping):
    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def collated(batch, **options):
    ds = fl.Dataset.range(2).batch(2, collate_fn=lambda rows: batch)
    return next(iter(ds.prefetch(1).to_torch(**options)))


@pytest.mark.parametrize("through", [converted, collated])
def test_tensors_move_in_any_container_which_keeps_its_type(torch, through):
    ids = torch.ones(2)
    mappings = [
        Encoding(ids, 3),
        ReadOnly(ids=ids),
        Attributes(ids=ids),
        OrderedDict(ids=ids),
        defaultdict(list, ids=ids),
    ]
    for mapping in mappings:
        moved = through(mapping, device="meta")
        assert type(moved) is type(mapping) and moved["ids"].is_meta and mapping["ids"].is_cpu
    assert through(MappingProxyType({"ids": ids}), device="meta")["ids"].is_meta
    assert type(through(mappings[0], device="meta").version) is int
    for record in Sample(ids, 2), Sample(np.ones(2), 2), SimpleNamespace(ids=ids, longest=2):
        (moved,) = through([record], device="meta")
        assert type(moved) is type(record) and moved.ids.is_meta and type(moved.longest) is int
    assert through(mappings[2], device="meta").ids.is_meta
    packed = through(torch.nn.utils.rnn.pack_sequence([ids[:1], ids], enforce_sorted=False), device="meta")
    assert packed.data.is_meta and packed.sorted_indices.is_meta and packed.batch_sizes.tolist() == [2, 1]
    views, labels = through([[ids, ids], ids], device="meta")
    assert [view.is_meta for view in views] == [True, True] and labels.is_meta


def test_the_python_values_of_a_collate_fn_stay(torch):
    python = {"longest": 2, "scale": 0.1, "causal": True, "lengths": [1, 2], "sizes": [(3, 4)], "empty": []}
    batch = collated(
        {**python, "ids": np.arange(2), "shape": torch.Size([2]), "losses": [torch.ones(())]}, device="meta"
    )
    assert repr({key: batch[key] for key in python}) == repr(python) and type(batch["shape"]) is torch.Size
    assert batch["ids"].is_meta and type(batch["losses"]) is list and batch["losses"][0].is_meta


def test_pinning_keeps_layouts(torch, monkeypatch):
    pinned = []
    for name, value in {"is_available": True, "current_device": 0, "device": nullcontext()}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or tensor)
    images = np.arange(2 * 8 * 8 * 3).reshape(2, 8, 8, 3).transpose(0, 3, 1, 2)
    arrays = images, images[..., 2:6], images[..., ::-1], np.broadcast_to(images, images.shape)
    *tensors, sparse = converted((*arrays, torch.eye(2).to_sparse()), pin_memory=True)
    assert sparse.is_sparse and len(pinned) == len(arrays)
    for tensor, array in zip(tensors, arrays):
        assert tensor.is_contiguous(memory_format=torch.channels_last) and np.array_equal(tensor, array)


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
