"""Data that is already in memory, where the cost is the library's own."""

from functools import partial
from operator import itemgetter

import numpy as np

from benchmarks import CORES, data
from benchmarks.timing import Race, contestant, epochs_of, race_feedline, race_tensorflow

LABELS = itemgetter(1)
RANGE = 200_000


def arrays_pipeline():
    import feedline as fl

    return fl.Dataset.from_tensor_slices(data.arrays()).shuffle(seed=0).batch(128)


@contestant("arrays", "feedline")
def arrays_feedline():
    return race_feedline(data.ARRAY_ROWS, LABELS, arrays_pipeline())


@contestant("arrays", "tf.data")
def arrays_tensorflow():
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices(data.arrays()).shuffle(data.ARRAY_ROWS, seed=0).batch(128)
    return race_tensorflow(data.ARRAY_ROWS, LABELS, {"": batches})


def race_torch(epoch):
    import torch

    def form(threads, epochs):
        torch.set_num_threads(threads)
        return epochs_of(epoch)(epochs)

    return Race(data.ARRAY_ROWS, LABELS, {"one thread": partial(form, 1), "a thread a core": partial(form, CORES)})


@contestant("arrays", "dataloader")
def arrays_torch():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data.arrays())), 128, shuffle=True)
    return race_torch(lambda: loader)


@contestant("arrays", "dataloader-gather")
def arrays_torch_by_batch():
    """Not a pipeline of elements any more: the user indexes the tensors once for each batch."""
    import torch

    images, labels = map(torch.from_numpy, data.arrays())

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, indices):
            return images.index_select(0, indices), labels.index_select(0, indices)

    def epoch():
        return torch.utils.data.DataLoader(Batches(), None, sampler=torch.randperm(len(labels)).split(128))

    return race_torch(epoch)


# A branch keeps a function from being run on whole columns.
@contestant("overhead", "feedline", function=lambda x: x + 1)
@contestant("overhead", "feedline-by-row", function=lambda x: x + 1 if x is not None else x)
def overhead_feedline(function):
    import feedline as fl

    return race_feedline(RANGE, lambda batch: batch, fl.Dataset.range(-1, RANGE - 1).map(function).batch(1024))


@contestant("map", "by-column", function=lambda image, label: (image + 1, label))
@contestant("map", "by-row", function=lambda image, label: (image + 1, label) if image is not None else None)
def map_feedline(function):
    import feedline as fl

    pairs = fl.Dataset.from_tensor_slices(data.arrays()).shuffle(seed=0)
    return race_feedline(data.ARRAY_ROWS, LABELS, pairs.map(function).batch(128))


@contestant("overhead", "tf.data")
def overhead_tensorflow():
    import tensorflow as tf

    forms = {
        form: tf.data.Dataset.range(-1, RANGE - 1).map(lambda x: x + 1, calls).batch(1024)
        for form, calls in (("serial map", None), ("parallel map", tf.data.AUTOTUNE))
    }
    return race_tensorflow(RANGE, lambda batch: batch, forms)


def cached_feedline(path=""):
    import feedline as fl

    pairs = fl.Dataset.from_tensor_slices(data.arrays())
    cached = pairs.map(lambda image, label: (image.astype(np.float32), label), fl.AUTOTUNE).cache(path)
    for _ in cached.batch(1024):
        pass
    return cached


@contestant("cache", "feedline")
def cache_feedline(path=""):
    return race_feedline(data.ARRAY_ROWS, LABELS, cached_feedline(path).shuffle(10_000, seed=0).batch(128))


@contestant("cache", "tf.data")
def cache_tensorflow(path=""):
    import tensorflow as tf

    pairs = tf.data.Dataset.from_tensor_slices(data.arrays())
    cached = pairs.map(lambda image, label: (tf.cast(image, tf.float32), label)).cache(path)
    for _ in cached.batch(1024):
        pass
    return race_tensorflow(data.ARRAY_ROWS, LABELS, {"": cached.shuffle(10_000, seed=0).batch(128)})
