"""TFRecord framing, text lines and fixed-length records, against TensorFlow."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from feedline.formats.fixed_length import FixedLengthFormat
from feedline.formats.text import TextLineFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.formats.tfrecord.writer import TFRecordWriter
from tests.record_files import COMPRESSORS, random_records, read_all, save

pytestmark = pytest.mark.interop

compressions = st.sampled_from(list(COMPRESSORS))
records = st.lists(st.binary(max_size=50) | st.integers(0, 300_000).map(bytes), max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parity")


def write(writer_class, path, options, contents):
    with writer_class(str(path), options) as writer:
        for record in contents:
            writer.write(record)
    return str(path)


@settings(max_examples=60)
@given(records, compressions)
def test_each_reads_the_others_records(tf, folder, contents, compression):
    theirs = write(tf.io.TFRecordWriter, folder / "theirs", compression, contents)
    ours = write(TFRecordWriter, folder / "ours", compression, contents)
    assert read_all(TFRecordFormat(), theirs) == contents
    assert list(tf.data.TFRecordDataset(ours, compression).as_numpy_iterator()) == contents
    assert compression or (folder / "ours").read_bytes() == (folder / "theirs").read_bytes()


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
@pytest.mark.parametrize("settings", [{}, {"compression_level": 0}, {"mem_level": 2, "compression_strategy": 2}])
def test_tensorflows_options_object(tf, folder, compression, settings):
    contents = random_records(2000)
    options = tf.io.TFRecordOptions(compression, **settings)
    ours = write(TFRecordWriter, folder / "ours", options, contents)
    assert list(tf.data.TFRecordDataset(ours, compression).batch(2000).get_single_element().numpy()) == contents
    assert read_all(TFRecordFormat(), write(tf.io.TFRecordWriter, folder / "theirs", options, contents)) == contents


@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"word", b" ", b"\0.", b"\xe9"]), max_size=12), compressions)
def test_text_lines(tf, folder, pieces, compression):
    content = b"".join(pieces)
    assume(b"\n" in content or b"\r" not in content.strip(b"\r"))
    assume(content.count(0) < 3)
    path = save(folder / "text", content, compression)
    assert read_all(TextLineFormat(), path) == list(tf.data.TextLineDataset(path, compression).as_numpy_iterator())


@settings(max_examples=60)
@given(st.integers(1, 9), st.integers(0, 9), st.integers(0, 9), st.integers(0, 6), compressions, st.data())
def test_fixed_length_records(tf, folder, size, head, foot, count, compression, data):
    total = head + size * count + foot
    path = save(folder / "fixed", data.draw(st.binary(min_size=total, max_size=total)), compression)
    theirs = tf.data.FixedLengthRecordDataset(path, size, head, foot, compression_type=compression)
    assert read_all(FixedLengthFormat(size, head, foot, compression), path) == list(theirs.as_numpy_iterator())
