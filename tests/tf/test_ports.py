"""Whole input functions give the same batches under both imports."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
import feedline.tf as ours
from benchmarks import ports
from feedline.elements.structure import leaves
from tests.tf.harness import Case, assert_same, plain

ROWS = 24


def write_images(folder):
    rng = np.random.default_rng(0)

    def example(number):
        picture = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((50 + number, 70 - number))
        picture.save(encoded := io.BytesIO(), "JPEG", subsampling=0)  # TensorFlow blends colours anew at a crop's edge.
        boxes = {f"box/{edge}": [at] for edge, at in (("ymin", 0.1), ("xmin", 0.2), ("ymax", 0.8), ("xmax", 0.9))}
        return {"image": encoded.getvalue(), "label": number, **(boxes if number % 2 else {})}

    fl.io.write_tfrecords(map(example, range(ROWS)), folder / "part", num_shards=3)


WRITERS = {
    ports.imagenet: write_images,
    ports.keras_recipe: write_images,
    ports.bert: lambda folder: ports.write_bert(ours, folder, ROWS, 3),
    ports.labelled_text: lambda folder: ports.write_reviews(folder, ROWS, 3),
    ports.csv_recommender: lambda folder: ports.write_ratings(folder, ROWS, 3),
    ports.csv_lines: lambda folder: ports.write_ratings(folder, ROWS, 3),
}


@pytest.fixture(params=WRITERS, ids=lambda function: function.__name__)
def port(request, tmp_path):
    WRITERS[request.param](tmp_path)
    files = sorted(map(str, Path(tmp_path).glob("[!.]*")))
    return lambda tf, training: request.param(tf, files, training, batch_size=4)


@pytest.mark.interop
def test_both_imports_give_the_same_batches(port, tf):
    batches = plain(port(ours, False))
    assert len(batches) > ROWS // 4
    assert_same(batches, plain(port(tf, False)), Case(None, rtol=1e-5, atol=1e-4))


@pytest.mark.interop
def test_training_batches_have_the_declared_form(port, tf):
    declared = leaves(port(tf, True).element_spec)
    for batch in port(ours, True):
        found = leaves(batch)
        assert [leaf.dtype.name for leaf in found] == [spec.dtype.name for spec in declared]
        assert all(leaf.shape.is_compatible_with(spec.shape) for leaf, spec in zip(found, declared))


def test_training_resumes_exactly_in_a_new_pipeline(port):
    with iter(port(ours, True)) as batches:
        next(batches), next(batches)
        state, rest = batches.state_dict(), plain(list(batches))
    assert rest
    assert_same(plain(list(port(ours, True).iterate(state=state))), rest)
