"""Tables in a pipeline, and the errors of vocabulary files."""

import numpy as np
import pytest

import feedline.tf as tf

WORDS = ["a", "b", "c"]


def table_of(path):
    index = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    return tf.lookup.StaticHashTable(initializer, -1)


def test_a_table_goes_to_worker_processes(tmp_path):
    (path := tmp_path / "words.txt").write_text("c\na\n")
    ids = tf.data.Dataset.from_tensor_slices(WORDS).map(table_of(path).lookup, 2, executor="process")
    assert list(ids.as_numpy_iterator()) == [1, -1, 0]


def test_a_cache_follows_the_vocabulary(tmp_path):
    def read(vocabulary):
        (path := tmp_path / "words.txt").write_text(vocabulary)
        table = table_of(path)
        ids = tf.data.Dataset.from_tensor_slices(WORDS).map(lambda word: table[word]).cache(str(tmp_path / "cache"))
        return list(ids.as_numpy_iterator())

    assert (read("a\nb"), read("b\na")) == ([0, 1, -1], [1, 0, -1])


def test_a_byte_order_mark_is_no_part_of_the_first_word(tmp_path):
    (path := tmp_path / "words.txt").write_text("a\r\nb\r\n", encoding="utf-8-sig")
    assert np.asarray(table_of(path)[WORDS]).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("text", "message"), [("a\n\nb", "Line 2 .* is empty"), ("a\nb\na", "b'a' is in the table twice")]
)
def test_a_bad_vocabulary_is_explained(text, message, tmp_path):
    (path := tmp_path / "words.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        table_of(path)
