"""Draws have TensorFlow's distributions, and belong to their element."""

import functools
import itertools
import json
import threading

import numpy as np
import pytest

import feedline as fl
import feedline.tf as ours
from feedline.tf.random import uniform

COUNT = 600
RAMP = np.linspace(0.1, 0.9, 60, dtype=np.float32).reshape(4, 5, 3)
COLOUR = np.float32([[[0.6, 0.4, 0.3]]])
DRAWS = {
    "uniform": lambda tf: tf.random.uniform([COUNT], -2, 3),
    "one uniform": lambda tf: [tf.random.uniform([], 1, 2) for _ in range(COUNT)],
    "integers": lambda tf: tf.random.uniform([COUNT], -1, 3, tf.int32),
    "one integer": lambda tf: [tf.random.uniform([], -1, 3, tf.int64) for _ in range(COUNT)],
    "normal": lambda tf: tf.random.normal([COUNT], 1, 3),
    "truncated": lambda tf: tf.random.truncated_normal([COUNT], 1, 3),
    "gamma": lambda tf: tf.random.gamma([COUNT], 0.4, 3),
    "poisson": lambda tf: tf.random.poisson([COUNT], 2),
    "categorical": lambda tf: tf.random.categorical([[0.0, 1, -np.inf, 2]], COUNT)[0],
    "shuffle": lambda tf: [tf.random.shuffle([1, 2, 3]) for _ in range(COUNT)],
    "stateless": lambda tf: [tf.random.stateless_uniform([], seed) for seed in tf.random.split([1, 2], COUNT)],
    "flips": lambda tf: tf.image.random_flip_left_right(np.stack([RAMP] * COUNT))[:, 0, 0],
    "crop": lambda tf: [tf.image.random_crop(RAMP, [2, 2, 3])[0, 0] for _ in range(COUNT)],
    "brightness": lambda tf: [tf.image.random_brightness(COLOUR, 0.2)[0, 0] for _ in range(COUNT)],
    "contrast": lambda tf: [tf.image.random_contrast(RAMP, 0.5, 2)[0, 0] for _ in range(COUNT)],
    "saturation": lambda tf: [tf.image.random_saturation(COLOUR, 0.5, 1.5)[0, 0, 1:] for _ in range(COUNT)],
    "hue": lambda tf: [tf.image.random_hue(COLOUR, 0.04)[0, 0, 1] for _ in range(COUNT)],
    "boxes": lambda tf: [
        tf.image.sample_distorted_bounding_box([300, 500, 3], [[[0.1, 0.2, 0.5, 0.6]]], min_object_covered=0.5)[2][0, 0]
        for _ in range(COUNT)
    ],
}


@pytest.fixture(autouse=True)
def no_seed_left():
    yield
    ours.random.set_seed(None)


@pytest.mark.interop
@pytest.mark.parametrize("name", DRAWS)
def test_distributions_are_tensorflows(name, tf):
    samples = []
    for library in ours, tf:
        library.random.set_seed(0)
        samples.append(np.asarray(library.stack(DRAWS[name](library))).reshape(COUNT, -1).T)
    tf.random.set_seed(None)
    for pair in zip(*samples):
        first, second = (np.searchsorted(np.sort(each), np.concatenate(pair), "right") / COUNT for each in pair)
        assert abs(first - second).max() < 0.11  # Kolmogorov and Smirnov's bound for one chance in 700.


def test_ranges_hold():
    assert np.asarray(ours.random.uniform([20_000], dtype=ours.float16)).max() < 1
    assert abs(np.asarray(ours.random.truncated_normal([5000]))).max() <= 2
    assert np.asarray(ours.random.gamma([5000], 0.01)).min() > 0


def two_draws(number):
    return float(ours.random.uniform([])), float(ours.random.normal([]))


def test_draws_differ_by_call_element_pass_and_rank():
    def read(rank, epoch):
        ds = fl.Dataset.range(8).distribute(rank=rank, world_size=2)
        return list(ds.map(lambda _: (float(uniform([])), float(uniform([])))).iterate(epoch=epoch))

    assert read(0, 0) == read(0, 0)
    assert len(np.unique([read(rank, epoch) for rank in (0, 1) for epoch in (0, 1)])) == 32


@pytest.mark.parametrize("executor", ["auto", "thread", "process"])
def test_draws_are_the_same_on_any_executor_and_after_a_resume(executor):
    def build(**how):
        return fl.Dataset.range(200).filter(lambda x: x % 3, **how).map(two_draws, **how)

    ours.random.set_seed(5)
    how = {"num_parallel_calls": 2, "executor": executor}
    expected, elements = list(build()), iter(build(**how))
    assert list(itertools.islice(elements, 70)) == expected[:70]
    state = json.loads(json.dumps(elements.state_dict()))
    elements.close()
    assert list(build(**how).iterate(state=state)) == expected[70:]
    ours.random.set_seed(6)
    assert list(build()) != expected


class Augment:
    def __init__(self, tf):
        self.draw = functools.partial(tf.random.uniform, [])

    def __call__(self, number):
        return float(self.draw()) if number > 20 else 0.0


@pytest.mark.parametrize(
    "function",
    [
        Augment(ours),
        lambda x: float(getattr(ours.random, "uni" + "form")([])) if x > 20 else 0.0,
        lambda x: np.asarray(ours.compat.v1.random_uniform([])).item() if x > 20 else 0.0,
    ],
)
def test_a_late_draw_is_keyed_however_it_is_reached(function):
    ds = fl.Dataset.range(40).map(function)
    assert list(ds.iterate(epoch=0)) == list(ds.iterate(epoch=0)) != list(ds.iterate(epoch=1))


def test_a_function_that_draws_keeps_its_threads():
    both, waited = threading.Barrier(2, timeout=60), threading.local()

    def meet(number):
        if not hasattr(waited, "once"):
            waited.once = both.wait()
        return float(ours.random.uniform([]))

    assert len(set(fl.Dataset.range(20).map(meet, 2, executor="thread"))) == 20


def test_one_seed_pairs_an_image_with_its_mask():
    def flip(_):
        return tuple(np.asarray(ours.image.random_flip_left_right(RAMP, seed=3))[0, 0, 0] for _ in range(2))

    images, masks = zip(*fl.Dataset.range(20).map(flip))
    assert images == masks
    assert len(set(images)) == 2
