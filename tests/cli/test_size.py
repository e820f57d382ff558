import numpy as np
import pytest

import feedline as fl
from tests.cli.inputs import PEOPLE, encoded, write


def table(random):
    """Later rows are longer, so a sample from the start would mislead."""
    rows = (f"{n},{random.normal():.4f},{'word ' * (n // 4000)}{random.integers(99)}x\n" for n in range(60_000))
    write("data.csv", "id,value,text\n" + "".join(rows))
    return "data.csv"


def images(random, kind):
    for number in range(400):
        side = int(random.integers(40, 120)) * (2 if kind == "JPEG" else 1)
        pixels = random.integers(256, size=(side, side, 3))
        write(f"images/{number % 3}/{number}.{kind.lower()}", encoded(pixels, kind))
    return "images"


def one_array(random):
    np.save("data.npy", random.normal(size=(30_000, 64)).astype(np.float32))
    return "data.npy"


def arrays(random):
    pixels = random.integers(256, size=(8000, 28, 28), dtype=np.uint8)
    np.savez("data.npz", x=pixels * (random.random(pixels.shape, np.float32) < 0.2), y=np.arange(8000) % 10)
    return "data.npz --raw x"


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (table, "GZIP"),
        (lambda random: images(random, "PNG"), "none"),
        (lambda random: images(random, "JPEG"), "none"),
        (arrays, "GZIP"),
        (one_array, "none"),
    ],
    ids=["CSV", "PNG", "JPEG", "arrays", "one array"],
)
def test_a_sample_predicts_a_real_conversion_within_five_percent(feedline, make, advice):
    source = make(np.random.default_rng(0))
    sizing = feedline.json(f"size {source} --sample 2MB")
    assert sizing["sampled_records"] < 0.6 * sizing["records"]
    assert sizing["compression"] == advice
    for form, compression in ("plain", "none"), ("GZIP", "gzip"), ("ZLIB", "zlib"):
        done = feedline.json(f"convert {source} {form} --compression {compression}")
        assert sizing["records"] == done["records"]
        assert sizing["forms"]["original"]["bytes"] == done["source_bytes"]
        assert sizing["forms"][form]["bytes"] == pytest.approx(done["bytes"], rel=0.05)


def test_the_parts_of_a_known_record(feedline):
    fl.io.write_tfrecords([{"key": b"12345"}] * 10, "data")
    sizing = feedline.json("size data")
    assert sizing["parts"] == {"payload": 50, "keys": 30, "protobuf": 120, "framing": 160}
    assert sizing["forms"]["plain"]["bytes"] == sizing["forms"]["original"]["bytes"] == 360


def test_a_small_source_is_measured_whole(feedline):
    write("people.csv", PEOPLE)
    text = feedline("size people.csv")
    assert text.startswith("3 records, all measured.")
    assert f"TFRecord, plain  {feedline.json('convert people.csv out')['bytes']} bytes" in text


def test_compressed_records_are_left_alone_and_none_are_no_error(feedline):
    fl.io.write_tfrecords([{"x": 1}] * 1000, "data", compression="GZIP")
    write("empty", b"")
    assert "compressed already" in feedline("size data")
    assert feedline("size empty") == "There are no records.\n"
