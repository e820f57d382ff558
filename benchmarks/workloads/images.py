"""JPEGs to augmented batches. Libraries with no TFRecord reader get the same JPEGs as single files."""

import math
import random
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from benchmarks import CORES, data
from benchmarks.timing import Race, contestant, race_feedline, race_tensorflow
from benchmarks.workloads.functions import torch_loader

LABELS = itemgetter(1)
SIZE = 224, 224
AREAS = 0.08, 1.0
LOG_RATIOS = math.log(3 / 4), math.log(4 / 3)
TRIES = 10


def augment(jpeg, rng):
    import feedline as fl

    return fl.image.random_resized_crop(jpeg, SIZE, rng, flip=True)


def images_pipeline(antialias=True, batch_size=64):
    import feedline as fl

    def load(example, rng):
        return fl.image.random_resized_crop(example["image"], SIZE, rng, antialias=antialias, flip=True), example[
            "label"
        ]

    spec = {"image": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], "int64")}
    return (
        fl.TFRecordDataset(data.files("images"))
        .shuffle(512, seed=0)
        .parse_example(spec)
        .random_map(load, fl.AUTOTUNE, seed=0)
        .batch(batch_size)
    )


@contestant("images", "feedline", antialias=True)
@contestant("images", "feedline-no-antialias", antialias=False)
def images_feedline(antialias):
    return race_feedline(data.IMAGE_ROWS, LABELS, images_pipeline(antialias))


@contestant("images", "tf.data")
def images_tensorflow():
    import tensorflow as tf

    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def load(record):
        example = tf.io.parse_single_example(record, spec)
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(example["image"]),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=np.exp(LOG_RATIOS).tolist(),
            area_range=AREAS,
            max_attempts=TRIES,
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.io.decode_and_crop_jpeg(example["image"], tf.concat([corner[:2], extent[:2]], 0), channels=3)
        return tf.image.resize(crop, SIZE), example["label"]

    def as_floats(record):
        image, label = load(record)
        return tf.image.random_flip_left_right(image), label

    def as_bytes(record):
        image, label = load(record)
        return tf.image.random_flip_left_right(tf.cast(image, tf.uint8)), label

    records = tf.data.TFRecordDataset(data.files("images")).shuffle(512, seed=0)
    forms = {"uint8": as_bytes, "float32": as_floats}
    batches = {name: records.map(function, tf.data.AUTOTUNE).batch(64) for name, function in forms.items()}
    return race_tensorflow(data.IMAGE_ROWS, LABELS, batches)


def draw_box(width, height):
    """Left, top, right and bottom of a random region."""
    for _ in range(TRIES):
        area, ratio = width * height * random.uniform(*AREAS), math.exp(random.uniform(*LOG_RATIOS))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def load_with_pillow(paths, index):
    from PIL import Image

    with Image.open(paths[index]) as whole:
        image = whole.resize(SIZE, Image.Resampling.BILINEAR, draw_box(*whole.size))
    return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image), index


def load_with_opencv(paths, index):
    import cv2
    import simplejpeg

    cv2.setNumThreads(0)  # The loader already has a worker on every core.
    whole = simplejpeg.decode_jpeg(Path(paths[index]).read_bytes(), fastdct=True, fastupsample=True)
    left, top, right, bottom = draw_box(whole.shape[1], whole.shape[0])
    image = cv2.resize(whole[top:bottom, left:right], SIZE, interpolation=cv2.INTER_LINEAR)
    return cv2.flip(image, 1) if random.random() < 0.5 else image, index


@contestant("images", "dataloader-pillow", load=load_with_pillow)
@contestant("images", "dataloader-opencv", load=load_with_opencv)
def images_torch(load):
    form = torch_loader(partial(load, data.files("jpegs")), data.IMAGE_ROWS, 64, shuffle=True)
    return Race(data.IMAGE_ROWS, LABELS, {"": form})


@contestant("images", "grain-pillow", load=load_with_pillow)
@contestant("images", "grain-opencv", load=load_with_opencv)
def images_grain(load):
    import grain

    images = grain.MapDataset.range(data.IMAGE_ROWS).shuffle(0).map(partial(load, data.files("jpegs")))

    def form(threads, epochs):
        return images.repeat(epochs).batch(64).to_iter_dataset(grain.ReadOptions(threads, 2 * threads))

    return Race(data.IMAGE_ROWS, LABELS, {f"{n} threads": partial(form, n) for n in (CORES, 2 * CORES)})


@contestant("images", "spdl-pillow", load=load_with_pillow)
@contestant("images", "spdl-opencv", load=load_with_opencv)
def images_spdl(load):
    from spdl.pipeline import PipelineBuilder

    paths = data.files("jpegs")

    def load_batch(indices):
        return tuple(map(np.stack, zip(*(load(paths, index) for index in indices))))

    def form(threads, epochs):
        # A task for each batch, since SPDL pays its event loop for each task.
        batches = (part for _ in range(epochs) for part in np.random.permutation(len(paths)).reshape(-1, 64))
        builder = PipelineBuilder().add_source(batches).pipe(load_batch, concurrency=threads).add_sink(2)
        pipeline = builder.build(num_threads=threads)
        with pipeline.auto_stop():
            yield from pipeline

    return Race(data.IMAGE_ROWS, LABELS, {f"{n} threads": partial(form, n) for n in (CORES, 2 * CORES)})
