"""An Estimator `input_fn` with a cache on disk, on scikit-learn's digits.

Needs TensorFlow 2.15, the last release with Estimators: `pip install "tensorflow-cpu==2.15.*" scikit-learn`.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import feedline as fl

train, test = fl.Dataset.from_tensor_slices(load_digits(return_X_y=True)).split([0.8, 0.2])


def prepare(pixels, label):
    return {"pixels": (pixels / 16).astype(np.float32)}, label


with tempfile.TemporaryDirectory() as folder:

    def train_input_fn():
        # The first call fills the cache. Later epochs, and the second model, read it.
        return train.map(prepare).cache(Path(folder, "cache")).shuffle(seed=0).repeat().batch(64).to_tensorflow()

    def test_input_fn():
        return test.map(prepare).batch(64).to_tensorflow()

    columns = [tf.feature_column.numeric_column("pixels", 64)]
    config = tf.estimator.RunConfig(tf_random_seed=0)
    for estimator in (
        tf.estimator.LinearClassifier(columns, f"{folder}/linear", n_classes=10, config=config),
        tf.estimator.DNNClassifier([64], columns, f"{folder}/dnn", n_classes=10, optimizer="Adam", config=config),
    ):
        estimator.train(train_input_fn, steps=1500)
        print(f"{type(estimator).__name__} accuracy: {estimator.evaluate(test_input_fn)['accuracy']:.3f}")
