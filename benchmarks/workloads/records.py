"""Reading, parsing and writing TFRecord files."""

import tempfile
from operator import itemgetter
from pathlib import Path

import numpy as np

from benchmarks import BUILD, data
from benchmarks.timing import Race, contestant, epochs_of, race_feedline, race_tensorflow, require_each_once

ROW_IDS = itemgetter("id")
BUCKETS = [64, 128, 256], [128] * 4


def tabular_pipeline(files, buffer_size=10_000, **reading):
    import feedline as fl

    records = fl.TFRecordDataset(files, **reading).shuffle(buffer_size, seed=0)
    return records.batch(1024).parse_example(data.tabular_spec(fl.io))


@contestant("tabular", "feedline", name="tabular")
@contestant("gzip", "feedline", name="gzip")
@contestant("shuffled-keys", "feedline", name="shuffled-keys")
@contestant("tenfold", "feedline", name="tenfold", rows=10 * data.TABULAR_ROWS)
@contestant("global-shuffle", "feedline", name="tabular", buffer_size=None)
def tabular_feedline(name, rows=data.TABULAR_ROWS, buffer_size=10_000):
    return race_feedline(rows, ROW_IDS, tabular_pipeline(data.files(name), buffer_size))


@contestant("tabular", "tf.data", name="tabular")
@contestant("gzip", "tf.data", name="gzip", compression="GZIP")
@contestant("shuffled-keys", "tf.data", name="shuffled-keys")
def tabular_tensorflow(name, compression=None):
    import tensorflow as tf

    spec = data.tabular_spec(tf.io)
    forms = {
        form: tf.data.TFRecordDataset(data.files(name), compression, num_parallel_reads=reads)
        .shuffle(10_000, seed=0)
        .batch(1024)
        .map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE)
        for form, reads in (("serial reads", None), ("parallel reads", tf.data.AUTOTUNE))
    }
    return race_tensorflow(data.TABULAR_ROWS, ROW_IDS, forms)


@contestant("per-record", "feedline", by_row=False)
@contestant("per-record", "feedline-by-row", by_row=True)
def per_record_feedline(by_row):
    import feedline as fl

    spec = data.tabular_spec(fl.io)

    def checked(record):
        """The branch keeps it from being run on whole columns."""
        return fl.io.parse_single_example(record, spec) if record else None

    records = fl.TFRecordDataset(data.files("tabular")).shuffle(10_000, seed=0)
    batches = records.map(checked if by_row else lambda record: fl.io.parse_single_example(record, spec)).batch(1024)
    return race_feedline(data.TABULAR_ROWS, ROW_IDS, batches)


@contestant("per-record", "tf.data")
def per_record_tensorflow():
    import tensorflow as tf

    spec = data.tabular_spec(tf.io)
    records = tf.data.TFRecordDataset(data.files("tabular")).shuffle(10_000, seed=0)
    forms = {
        form: records.map(lambda record: tf.io.parse_single_example(record, spec), calls).batch(1024)
        for form, calls in (("serial map", None), ("parallel map", tf.data.AUTOTUNE))
    }
    return race_tensorflow(data.TABULAR_ROWS, ROW_IDS, forms)


@contestant("text", "feedline")
def text_feedline():
    import feedline as fl

    records = fl.TFRecordDataset(data.files("text")).shuffle(10_000, seed=0)
    parsed = records.parse_example({"tokens": fl.io.VarLenFeature("int64")})
    batches = parsed.bucket_by_sequence_length(lambda example: len(example["tokens"]), *BUCKETS)
    return race_feedline(data.TEXT_ROWS, itemgetter("tokens"), batches)


@contestant("text", "tf.data")
def text_tensorflow():
    import tensorflow as tf

    dense = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    ragged = {"tokens": tf.io.RaggedFeature(tf.int64)}
    records = tf.data.TFRecordDataset(data.files("text")).shuffle(10_000, seed=0)
    in_batches = records.batch(256).map(lambda batch: tf.io.parse_example(batch, ragged), tf.data.AUTOTUNE)
    parsed = {
        "serial parse": records.map(lambda record: tf.io.parse_single_example(record, dense)),
        "parallel parse": records.map(lambda record: tf.io.parse_single_example(record, dense), tf.data.AUTOTUNE),
        # The last map turns a ragged row's spec into the dense one that padding needs.
        "batched parse": in_batches.unbatch().map(lambda example: example),
    }
    forms = {
        form: examples.bucket_by_sequence_length(lambda example: tf.shape(example["tokens"])[0], *BUCKETS)
        for form, examples in parsed.items()
    }
    return race_tensorflow(data.TEXT_ROWS, itemgetter("tokens"), forms)


def labelled_text(api, records, length, calls):
    """As tf.data's users write it. `api` is feedline or TensorFlow."""
    spec = {
        "tokens": api.io.FixedLenSequenceFeature([], "int64", allow_missing=True),
        "label": api.io.FixedLenFeature([], "int64"),
    }

    def parse(record):
        example = api.io.parse_single_example(record, spec)
        return example["tokens"], example["label"]

    return records.shuffle(10_000, seed=0).map(parse, calls).bucket_by_sequence_length(length, *BUCKETS)


@contestant("labelled-text", "feedline")
def labelled_text_feedline():
    import feedline as fl

    records = fl.TFRecordDataset(data.files("labelled-text"))
    batches = labelled_text(fl, records, lambda tokens, label: len(tokens), fl.AUTOTUNE)
    return race_feedline(data.TEXT_ROWS, itemgetter(0), batches)


@contestant("labelled-text", "tf.data")
def labelled_text_tensorflow():
    import tensorflow as tf

    def length(tokens, label):
        return tf.shape(tokens)[0]

    records = tf.data.TFRecordDataset(data.files("labelled-text"))
    forms = {
        form: labelled_text(tf, records, length, calls)
        for form, calls in (("serial parse", None), ("parallel parse", tf.data.AUTOTUNE))
    }
    ragged = {"tokens": tf.io.RaggedFeature(tf.int64), "label": tf.io.FixedLenFeature([], tf.int64)}
    in_batches = records.shuffle(10_000, seed=0).batch(256)
    rows = in_batches.map(lambda batch: tf.io.parse_example(batch, ragged), tf.data.AUTOTUNE).unbatch()
    pairs = rows.map(lambda example: (example["tokens"], example["label"]))
    forms["batched parse"] = pairs.bucket_by_sequence_length(length, *BUCKETS)
    return race_tensorflow(data.TEXT_ROWS, itemgetter(0), forms)


def race_writer(columns, write, read_ids):
    """`write(folder)` makes the files, and `read_ids(paths)` reads them back once, untimed."""

    def epoch(check=False):
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            write(Path(folder))
            if check:
                require_each_once([read_ids(sorted(map(str, Path(folder).iterdir())))], len(columns["id"]))
            yield columns

    list(epoch(check=True))
    return Race(len(columns["id"]), ROW_IDS, {"": epochs_of(epoch)})


@contestant("write", "feedline")
def write_feedline():
    import feedline as fl

    columns = data.tabular_columns()
    rows = fl.Dataset.from_tensor_slices(columns)
    return race_writer(
        columns,
        lambda folder: fl.io.write_tfrecords(rows, folder / "rows", num_shards=data.SHARDS),
        lambda paths: np.concatenate([batch["id"] for batch in tabular_pipeline(paths)]),
    )


@contestant("write", "tensorflow", encoding="refilled", rows=data.TABULAR_ROWS)
@contestant("write", "tensorflow-anew", encoding="built_anew", rows=data.TABULAR_ROWS // 10)
def write_tensorflow(encoding, rows):
    import tensorflow as tf

    from benchmarks import examples

    columns = data.tabular_columns(rows)

    def read_ids(paths):
        batches = tf.data.TFRecordDataset(paths).batch(1024)
        return np.concatenate([tf.io.parse_example(batch, data.tabular_spec(tf.io))["id"] for batch in batches])

    return race_writer(
        columns, lambda folder: examples.write_shards(getattr(examples, encoding)(columns), rows, folder), read_ids
    )
