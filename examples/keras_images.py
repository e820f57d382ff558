"""A folder of PNGs -> GZIP TFRecords -> Keras, on scikit-learn's digits. KERAS_BACKEND picks the backend."""

import tempfile
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

import feedline as fl

SPEC = {"png": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], "int64")}


def write_pngs(folder):
    digits = load_digits()
    for number, (image, label) in enumerate(zip(digits.images, digits.target)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(label) / f"{number}.png").write_bytes(fl.image.encode_png((image * 15).astype(np.uint8)))


def batches(records):
    return (
        records.parse_example(SPEC)
        .map(lambda example: (fl.image.decode(example["png"], channels=1), example["label"]), fl.AUTOTUNE)
        .batch(32)
        .prefetch(fl.AUTOTUNE)
    )


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    write_pngs(folder / "digits")
    examples = fl.image.from_directory(folder / "digits").map(lambda png, label: {"png": png, "label": label})
    train, test = examples.split([0.8, 0.2])
    # The folder is sorted by class, so it is shuffled once as it is written.
    train_files = fl.io.write_tfrecords(train.shuffle(seed=0), folder / "train", num_shards=4, compression="GZIP")
    test_files = fl.io.write_tfrecords(test, folder / "test", compression="GZIP")

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    model.fit(batches(fl.TFRecordDataset(train_files).shuffle(1000, seed=0)).to_keras(), epochs=4, verbose=2)
    _, accuracy = model.evaluate(batches(fl.TFRecordDataset(test_files)).to_keras(), verbose=0)
    print(f"accuracy: {accuracy:.3f}")
