"""Columns as serialized `tf.train.Example`s, by TensorFlow's own classes."""

from itertools import islice

import tensorflow as tf

from benchmarks.data import SHARDS


def feature(values):
    if isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(**lists):
    return tf.train.Example(features=tf.train.Features(feature={name: feature(lists[name]) for name in lists}))


def _rows(columns):
    return zip(*(column.tolist() for column in columns.values()))


def built_anew(columns):
    """A new message for each record, as TensorFlow's guide has it."""
    for row in _rows(columns):
        yield example(**{name: [value] for name, value in zip(columns, row)}).SerializeToString()


def refilled(columns):
    """One message whose values are overwritten, which is the fastest that these classes go."""
    message = example(**{name: column[:1].tolist() for name, column in columns.items()})
    features = [message.features.feature[name] for name in columns]
    slots = [getattr(each, each.WhichOneof("kind")).value for each in features]
    for row in _rows(columns):
        for slot, value in zip(slots, row):
            slot[0] = value
        yield message.SerializeToString()


def write_shards(records, count, folder, compression=None, shards=SHARDS):
    for shard in range(shards):
        with tf.io.TFRecordWriter(str(folder / f"{shard:02}.tfrecord"), compression) as writer:
            for record in islice(records, count // shards):
                writer.write(record)
