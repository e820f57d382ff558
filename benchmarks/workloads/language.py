"""Tokens that are ready for training: in a flat file, or in a Hugging Face dataset."""

from operator import itemgetter

import numpy as np

from benchmarks import data
from benchmarks.timing import Race, contestant, epochs_of, race_feedline

HF_FORMATS = ("python", "numpy", "torch", "transform")


def whole(batch):
    return batch


@contestant("tokens", "feedline")
def tokens_feedline():
    import feedline as fl

    windows = fl.TokenDataset(data.files("tokens"), data.WINDOW, dtype=np.uint16)
    return race_feedline(data.WINDOW_ROWS, whole, windows.shuffle(seed=0).batch(32))


@contestant("tokens", "memmap")
def tokens_by_hand():
    mapped, rng = np.memmap(data.files("tokens")[0], np.uint16, "r"), np.random.default_rng(0)

    def form(tokens):
        def epoch():
            for starts in (rng.permutation(data.WINDOW_ROWS) * data.WINDOW).reshape(-1, 32).tolist():
                yield np.stack([tokens[start : start + data.WINDOW] for start in starts])

        return epochs_of(epoch)

    return Race(data.WINDOW_ROWS, whole, {"memmap": form(mapped), "a plain view of it": form(np.asarray(mapped))})


def count_tokens(batch):
    return {"id": batch["id"], "tokens": [len(ids) for ids in batch["input_ids"]]}


def examples(format):
    import datasets

    table = datasets.load_from_disk(data.folder("examples"))
    if format == "transform":
        return table.with_transform(count_tokens)
    return table.with_format(None if format == "python" else format)


def examples_feedline(format):
    import feedline as fl

    batches = fl.Dataset.from_sequence(examples(format)).shuffle(seed=0).batch(64)
    return race_feedline(data.EXAMPLE_ROWS, itemgetter("id"), batches)


def examples_torch(format):
    """It has no workers, which would only add CPU time."""
    import torch

    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(examples(format), 64, shuffle=True)
    return Race(data.EXAMPLE_ROWS, itemgetter("id"), {"": epochs_of(lambda: loader)})


for each in HF_FORMATS:
    contestant("hf-dataset", f"feedline-{each}", format=each)(examples_feedline)
    contestant("hf-dataset", f"dataloader-{each}", format=each)(examples_torch)
