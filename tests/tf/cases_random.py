"""Random operations agree in shape and dtype. test_random.py compares their distributions."""

import numpy as np

from tests.tf.harness import fails

IMAGE = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
NO_BOXES = np.zeros((1, 0, 4), np.float32)


def form(*tensors):
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def seeds_repeat(tf):
    draws = []
    for seed in 1, 1, 2:
        tf.random.set_seed(seed)
        draws.append([tf.random.uniform([4]).numpy().tolist() for _ in range(2)])
    tf.random.set_seed(None)
    return draws[0] == draws[1], draws[0] == draws[2], draws[0][0] == draws[0][1]


def stateless_repeats(tf):
    first, second, third = (tf.random.stateless_normal([4], seed).numpy().tolist() for seed in ([1, 2], [1, 2], [2, 1]))
    return first == second, first == third


CASES = [
    "form(tf.random.uniform([]), tf.random.uniform((), 0, 5, tf.int64), tf.random.uniform([2], [0, 1], 2, tf.float64))",
    "form(tf.random.normal([2, 1]), tf.random.truncated_normal([], dtype=tf.float16), tf.random.shuffle(['a', 'b']))",
    "form(tf.random.categorical([[0.0, 1]], 3), tf.random.gamma([3], [0.2, 1]))",
    "form(tf.random.gamma([], 1), tf.random.poisson([2], 3))",
    "form(tf.random.stateless_uniform([2], [1, 2], None, None, tf.int32))",
    "form(tf.random.stateless_truncated_normal([2], [1, 2]))",
    "form(tf.random.stateless_categorical([[0.0]], 2, [1, 2]))",
    "form(tf.random.experimental.stateless_shuffle(IMAGE, [1, 2]))",
    "form(tf.random.split([1, 2], 3), tf.random.split(np.int64([1, 2])), tf.random.fold_in([1, 2], 3))",
    fails("tf.random.uniform([], dtype=tf.int32)"),
    fails("tf.random.stateless_uniform([], 1)"),
    seeds_repeat,
    stateless_repeats,
    *(
        f"form({name}(IMAGE{rest}), {twin}(IMAGE / np.float32(255){rest}, seed=(1, 2)))"
        for name, twin, rest in [
            ("tf.image.random_flip_left_right", "tf.image.stateless_random_flip_left_right", ""),
            ("tf.image.random_flip_up_down", "tf.image.stateless_random_flip_up_down", ""),
            ("tf.image.random_crop", "tf.image.stateless_random_crop", ", [4, 5, 3]"),
            ("tf.image.random_brightness", "tf.image.stateless_random_brightness", ", 0.2"),
            ("tf.image.random_hue", "tf.image.stateless_random_hue", ", max_delta=0.2"),
            ("tf.image.random_contrast", "tf.image.stateless_random_contrast", ", 0.5, 2"),
            ("tf.image.random_saturation", "tf.image.stateless_random_saturation", ", lower=0.5, upper=2"),
            ("tf.image.random_jpeg_quality", "tf.image.stateless_random_jpeg_quality", ", 50, 90"),
        ]
    ),
    fails("tf.image.random_crop(IMAGE, [9, 5, 3])"),
    fails("tf.image.random_hue(IMAGE, 0.6)"),
    fails("tf.image.random_contrast(IMAGE, 2, 1)"),
    "form(*tf.image.sample_distorted_bounding_box(tf.shape(IMAGE), NO_BOXES, use_image_if_no_bounding_boxes=True))",
    "tf.image.stateless_sample_distorted_bounding_box([8, 80, 3], [[[0, 0, 1, 1]]], [1, 2], min_object_covered=1)",
    fails("tf.image.sample_distorted_bounding_box([8, 8, 3], NO_BOXES)"),
]
